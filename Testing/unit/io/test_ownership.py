import json
from pathlib import Path

import pytest

from support.results import read_directory_contents
from UpperAirwaySegLib.errors import OutputConflictError
from UpperAirwaySegLib.io.atomic import compute_file_checksum
from UpperAirwaySegLib.io.ownership import RECORD_FILE, OutputDirectory

NAMES = ("movie.gif", "labels.nii.gz", "table.csv")


def write_files(output, text, names=NAMES, **options):
    with output.stage(NAMES, **options) as staging_directory:
        for name in names:
            (staging_directory / name).write_text(text)


def read_texts(directory):
    return {
        path.relative_to(directory).as_posix(): data.decode()
        for path, data in read_directory_contents(directory).items()
        if path.name != RECORD_FILE
    }


@pytest.fixture
def output(tmp_path):
    output = OutputDirectory(tmp_path / "output")
    write_files(output, "first")
    return output


def test_owned_files_are_replaced_and_obsolete_ones_deleted(output):
    write_files(output, "second", ["table.csv"])
    assert read_texts(output.path) == {"table.csv": "second"}
    assert output.read_checksums() == {
        "table.csv": compute_file_checksum(output.path / "table.csv")
    }


def test_edit_is_rejected_before_and_at_the_commit(output):
    (output.path / "labels.nii.gz").write_text("edit")
    expected_contents = read_directory_contents(output.path)
    assert output.find_edited_files() == ["labels.nii.gz"]
    with pytest.raises(OutputConflictError, match=r"labels\.nii\.gz was edited"):
        output.check_replaceable(NAMES)
    with pytest.raises(OutputConflictError, match=r"labels\.nii\.gz was edited"):
        write_files(output, "second")
    assert read_directory_contents(output.path) == expected_contents


def test_obsolete_file_is_not_deleted_unless_owned(output):
    (output.path / "movie.gif").write_text("user")
    for _ in range(2):
        write_files(output, "second", ["table.csv"])
        assert read_texts(output.path) == {"table.csv": "second", "movie.gif": "user"}


def test_conflicts_are_backed_up_and_reported(output, caplog):
    for text in ("note 1", "note 2"):
        (output.path / "table.csv").write_text(text)
        write_files(output, "second", ["table.csv"], back_up_conflicts=True)
    assert read_texts(output.path) == {
        "table.csv": "second",
        "backup-1/table.csv": "note 1",
        "backup-2/table.csv": "note 2",
    }
    assert str(output.path / "backup-2") in caplog.text


def test_another_type_of_output_keeps_its_entries(output):
    with output.stage(["other.txt"]) as staging_directory:
        (staging_directory / "other.txt").write_text("other")
    assert output.read_checksums().keys() == {*NAMES, "other.txt"}


def test_unrecorded_file_is_replaced_only_if_adopted_or_identical(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("first")
    with pytest.raises(OutputConflictError, match=path.name):
        write_files(OutputDirectory(tmp_path), "second")
    write_files(OutputDirectory(tmp_path), "first")
    (tmp_path / RECORD_FILE).unlink()
    adopted_checksums = dict.fromkeys(NAMES, compute_file_checksum(path))
    write_files(OutputDirectory(tmp_path, adopted_checksums), "second")
    assert read_texts(tmp_path) == dict.fromkeys(NAMES, "second")


@pytest.mark.parametrize("content", ["", "[]", '{"files": 1}', '{"files": [[1, 2]]}'])
def test_corrupt_record_owns_nothing(output, content):
    (output.path / RECORD_FILE).write_text(content)
    assert output.find_unowned_files(NAMES) == list(NAMES)


def test_record_cannot_name_files_outside_its_directory(output):
    names = ["../a", "/a", "C:/a", "..\\a", "inner/a"]
    (output.path / RECORD_FILE).write_text(json.dumps({"files": dict.fromkeys(names, "0")}))
    assert list(output.read_checksums()) == ["inner/a"]


@pytest.mark.parametrize("move_index", range(2 * len([RECORD_FILE, *NAMES])))
def test_interrupt_restores_files_edits_and_record(output, monkeypatch, move_index):
    (output.path / "table.csv").write_text("edit")
    expected_contents = read_directory_contents(output.path)
    replace, targets = Path.replace, []

    def replace_and_interrupt(source, target):
        replace(source, target)
        targets.append(target)
        if len(targets) == move_index + 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", replace_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        write_files(output, "second", back_up_conflicts=True)
    assert read_directory_contents(output.path) == expected_contents
