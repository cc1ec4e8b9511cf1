import errno
import json
import sqlite3
from contextlib import closing

import pytest

from UpperAirwaySegLib import InputError
from UpperAirwaySegLib.batch import manifest
from UpperAirwaySegLib.batch.manifest import LOCK_FILE, Manifest, lock_output_directory


def write_sqlite_database(path):
    with closing(sqlite3.connect(path)) as database:
        database.execute("CREATE TABLE t (x)")


@pytest.mark.parametrize(
    "write_lock_file",
    [lambda path: path.touch(), lambda path: path.write_text("unrelated"), write_sqlite_database],
    ids=["empty", "text", "sqlite"],
)
def test_an_existing_lock_file_is_locked_and_released(tmp_path, monkeypatch, write_lock_file):
    monkeypatch.setattr(manifest, "LOCK_TIMEOUT_S", 0)
    write_lock_file(tmp_path / LOCK_FILE)
    for _ in range(2):
        with (
            lock_output_directory(tmp_path),
            pytest.raises(InputError, match="Another batch"),
            lock_output_directory(tmp_path),
        ):
            pass


def test_a_directory_named_like_the_lock_is_ignored(tmp_path):
    (tmp_path / LOCK_FILE).mkdir()
    with lock_output_directory(tmp_path):
        assert (tmp_path / LOCK_FILE).is_dir()


@pytest.mark.parametrize("error_number", [errno.ENOSYS, errno.ENOLCK])
def test_a_file_system_without_locks_is_not_locked(tmp_path, monkeypatch, error_number):
    def raise_os_error(*_arguments):
        raise OSError(error_number, "No locks")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", raise_os_error)
    (tmp_path / LOCK_FILE).touch()
    with lock_output_directory(tmp_path), lock_output_directory(tmp_path):
        Manifest().write(tmp_path)
    assert Manifest.read(tmp_path) == Manifest()


def test_a_newer_format_is_rejected(tmp_path):
    (tmp_path / "cohort.json").write_text(json.dumps({"format": 3, "cases": []}))
    with pytest.raises(InputError, match="format 3"):
        Manifest.read(tmp_path)
