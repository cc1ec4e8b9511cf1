import hashlib
import os
import sys
from pathlib import Path

import pytest

from support.results import read_directory_contents
from UpperAirwaySegLib.io.atomic import open_staging_area, stage_output, write_atomically

NAMES = ("labels.nii.gz", "surfaces/tongue.stl", "measurements.json")


def write_output(directory, text):
    with stage_output(directory, NAMES) as staging_directory:
        (staging_directory / "surfaces").mkdir()
        for name in NAMES:
            (staging_directory / name).write_text(text)


def test_atomic_write_creates_parents_and_keeps_the_name(tmp_path):
    path = tmp_path / "a" / "b" / "movie.gif"
    with write_atomically(path) as staging_path:
        staging_path.write_text("new")
        assert staging_path.name == path.name
        assert not path.exists()
    assert list(path.parent.iterdir()) == [path]
    assert path.read_text() == "new"


def test_failed_atomic_write_keeps_the_existing_file(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("existing")

    def write_and_fail():
        with write_atomically(path) as staging_path:
            staging_path.write_text("partial")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_and_fail()
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "existing"


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
def test_staging_directories_have_default_permissions(tmp_path):
    """On Windows, a file inherits the ACL of a private directory, and keeps it when moved."""
    previous_umask = os.umask(0o022)
    try:
        with stage_output(tmp_path, []):
            modes = {path.stat().st_mode & 0o777 for path in tmp_path.rglob("*")}
    finally:
        os.umask(previous_umask)
    assert modes == {0o755}


def test_staged_files_can_be_checksummed_and_abandoned(tmp_path):
    write_output(tmp_path, "first")
    expected_contents = read_directory_contents(tmp_path)
    with open_staging_area(tmp_path) as area:
        (area.staging_directory / "surfaces").mkdir()
        (area.staging_directory / "surfaces" / "tongue.stl").write_text("second")
        checksums = area.compute_checksums()
    assert checksums == {"surfaces/tongue.stl": hashlib.sha256(b"second").hexdigest()}
    assert read_directory_contents(tmp_path) == expected_contents


def test_commit_deletes_listed_files_that_were_not_staged(tmp_path):
    write_output(tmp_path, "first")
    (tmp_path / "notes.txt").write_text("unlisted")
    with open_staging_area(tmp_path) as area:
        (area.staging_directory / "labels.nii.gz").write_text("second")
        area.commit([*NAMES, "labels.nii.gz"])
    assert read_directory_contents(tmp_path) == {
        tmp_path / "labels.nii.gz": b"second",
        tmp_path / "notes.txt": b"unlisted",
    }


@pytest.mark.parametrize("move_index", range(2 * len(NAMES)))
@pytest.mark.parametrize("error_type", [PermissionError, KeyboardInterrupt])
def test_locked_file_or_interrupt_restores_all_files(tmp_path, monkeypatch, move_index, error_type):
    write_output(tmp_path, "first")
    expected_contents = read_directory_contents(tmp_path)
    replace = Path.replace
    targets = []

    def replace_or_fail(source, target):
        targets.append(target)
        if len(targets) == move_index + 1:
            raise error_type
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_or_fail)
    with pytest.raises(error_type):
        write_output(tmp_path, "second")
    assert read_directory_contents(tmp_path) == expected_contents
