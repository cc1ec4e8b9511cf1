import json
import os
import signal
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest

from support.results import read_directory_contents
from UpperAirwaySegLib.errors import InputError, OutputConflictError
from UpperAirwaySegLib.export.result_directory import (
    DICOM_FILES,
    check_output_directory,
    check_replaceable_files,
    make_dicom_preamble,
)
from UpperAirwaySegLib.export.verification import has_html_generator
from UpperAirwaySegLib.io.ownership import RECORD_FILE, OutputDirectory

GENERATOR_TAG = '<meta name="generator" content="UpperAirwaySeg">'
NAMES = ("labels.nii.gz", "surfaces/tongue.stl", "measurements.json")


def format_measurements(version):
    return json.dumps({"format": 1, "mode": "static", "provenance": {"version": version}})


def write_fake_result(directory, version):
    with OutputDirectory(directory).stage(NAMES) as staging_directory:
        (staging_directory / "surfaces").mkdir()
        for name in NAMES:
            (staging_directory / name).write_text(format_measurements(version))


@pytest.mark.parametrize(
    "content",
    ['{"provenance": {}}', '{"columns": ["provenance"]}', '["provenance"]', '"provenance', "\0"],
)
def test_foreign_measurements_file_is_not_replaced(tmp_path, content):
    (tmp_path / "measurements.json").write_text(content)
    with pytest.raises(OutputConflictError, match=r"measurements\.json"):
        check_output_directory(tmp_path)


@pytest.mark.parametrize(
    "head",
    [
        f'<meta charset="utf-8">{GENERATOR_TAG}',
        f"<style>{' ' * 5000}</style>{GENERATOR_TAG}",
        "<meta content='UpperAirwaySeg 2.0' name=generator>",
    ],
    ids=["first", "after a style sheet", "other attribute order"],
)
def test_report_is_recognised_by_a_generator_anywhere_in_its_head(tmp_path, head):
    (tmp_path / "report.html").write_text(f"<!DOCTYPE html><html><head>{head}</head><body>")
    assert has_html_generator(tmp_path / "report.html", "UpperAirwaySeg")


@pytest.mark.parametrize(
    "content",
    [
        "<title>Notes on UpperAirwaySeg</title>",
        '<meta name="generator" content="pandoc">',
        f"<body>{GENERATOR_TAG}",
        "<![unknown[",
    ],
)
def test_foreign_report_is_not_replaced(tmp_path, content):
    write_fake_result(tmp_path, "1")
    (tmp_path / "report.html").write_text(content)
    assert not has_html_generator(tmp_path / "report.html", "UpperAirwaySeg")
    with pytest.raises(OutputConflictError, match=r"report\.html"):
        check_output_directory(tmp_path)


def test_dicom_file_is_recognised_by_its_preamble(tmp_path):
    path = tmp_path / DICOM_FILES[0]
    path.write_bytes(make_dicom_preamble({"format": 1}) + b"DICM")
    assert path.read_bytes().index(b"DICM") == 128
    check_replaceable_files(tmp_path, DICOM_FILES)
    path.write_bytes(bytes(128) + b"DICM")
    with pytest.raises(OutputConflictError, match=path.name):
        check_replaceable_files(tmp_path, DICOM_FILES)


def test_output_below_a_file_is_rejected(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="not a writable directory"):
        check_output_directory(tmp_path / "file" / "output")


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork and SIGKILL")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("move_index", range(2 * len([RECORD_FILE, *NAMES])))
def test_kill_never_mixes_two_results_or_loses_the_earlier(tmp_path, monkeypatch, move_index):
    replace = Path.replace
    move_indices = count()

    def replace_or_exit(source, target):
        if next(move_indices) == move_index:
            os.kill(os.getpid(), signal.SIGKILL)
        return replace(source, target)

    write_fake_result(tmp_path, "first")
    child_pid = os.fork()
    if child_pid == 0:
        with suppress(BaseException):
            monkeypatch.setattr(Path, "replace", replace_or_exit)
            write_fake_result(tmp_path, "second")
        os._exit(0)
    assert os.waitpid(child_pid, 0)[1] == signal.SIGKILL

    (staging_root,) = tmp_path.glob(".unfinished-*")
    contents = read_directory_contents(tmp_path)
    contents = {path: data for path, data in contents.items() if path.name != RECORD_FILE}
    visible_contents = [data for path, data in contents.items() if staging_root not in path.parents]
    assert len(set(visible_contents)) <= 1
    assert (tmp_path / "measurements.json").exists() == (len(visible_contents) == len(NAMES))
    assert sum(b"first" in data for data in contents.values()) == len(NAMES)
    check_output_directory(tmp_path)
    os.utime(staging_root, (0, 0))
    write_fake_result(tmp_path, "third")
    assert len(read_directory_contents(tmp_path)) == len([RECORD_FILE, *NAMES])
