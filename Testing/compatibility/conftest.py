"""Fixtures that extract the files written by the first release; see format_1/README.md."""

import shutil
import tarfile
from pathlib import Path

import pytest

ARCHIVE_PATH = Path(__file__).parent / "format_1" / "data.tar.xz"


@pytest.fixture(scope="session")
def released_directory(tmp_path_factory):
    """The extracted archive. It is shared between tests, so treat it as read-only."""
    directory = tmp_path_factory.mktemp("format_1")
    with tarfile.open(ARCHIVE_PATH) as archive:
        archive.extractall(directory, filter="data")
    return directory


@pytest.fixture
def working_directory(released_directory, tmp_path, monkeypatch):
    """A writable copy of the archive, which is also the current directory."""
    directory = shutil.copytree(released_directory, tmp_path / "data")
    monkeypatch.chdir(directory)
    return directory
