"""Atomic output: files are written in a staging directory, and moved only once all are complete.

The staging directory is inside the output directory, so that a move never crosses file systems.
"""

import hashlib
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

from .archives import open_file

STAGING_PREFIX = ".unfinished-"
#: A staging directory that is older than this was left by a killed process.
MAX_STAGING_AGE_S = 3600.0

_NEW_FILES_NAME = "new"
_ROLLBACK_NAME = "earlier"


@dataclass(frozen=True)
class StagingArea:
    """New files that wait to replace those of an output directory. See ``open_staging_area``.

    Attributes
    ----------
    output_directory
        Where ``commit`` moves the files.
    staging_directory
        Where the new files are written.
    """

    output_directory: Path
    staging_directory: Path

    def compute_checksums(self) -> dict[str, str]:
        """Return the checksum of each staged file by its relative POSIX path, in sorted order."""
        return {
            path.relative_to(self.staging_directory).as_posix(): compute_file_checksum(path)
            for path in sorted(self.staging_directory.rglob("*"))
            if path.is_file()
        }

    def commit(self, names: Iterable[str], backup_paths: Mapping[str, Path] | None = None) -> None:
        """Replace the output directory's files with the staged ones. On an error, move none.

        Parameters
        ----------
        names
            The relative paths to replace, in the order in which the new files arrive. An existing
            file whose name was not staged is deleted. Files with other names are not touched.
        backup_paths
            By name, where to move an existing file instead of deleting it.
        """
        unique_names = list(dict.fromkeys(names))
        backup_paths = backup_paths or {}
        rollback_directory = self.staging_directory.with_name(_ROLLBACK_NAME)
        rollback_directory.mkdir()
        # All existing files leave before any new one arrives, so a kill never mixes two outputs.
        moves = [
            (self.output_directory / name, backup_paths.get(name, rollback_directory / name))
            for name in reversed(unique_names)
            if name in backup_paths or (self.output_directory / name).is_file()
        ]
        moves += [
            (self.staging_directory / name, self.output_directory / name)
            for name in unique_names
            if (self.staging_directory / name).exists()
        ]
        _move_files(moves)
        shutil.rmtree(rollback_directory, ignore_errors=True)
        remove_stale_staging_directories(self.output_directory)


@contextmanager
def open_staging_area(directory: Path) -> Iterator[StagingArea]:
    """Yield a ``StagingArea`` for ``directory``, which is created if needed.

    This is ``stage_output`` for a caller that decides after writing whether to move the files, and
    which ones. Whatever has not been committed is deleted on exit.
    """
    # Not a TemporaryDirectory: on Windows, files moved out of one stay private to their author.
    root = directory / f"{STAGING_PREFIX}{uuid4().hex[:8]}"
    root.mkdir(parents=True)
    try:
        (root / _NEW_FILES_NAME).mkdir()
        yield StagingArea(directory, root / _NEW_FILES_NAME)
    finally:
        # After an interrupted rollback, the staging directory has the only copy of earlier files.
        if not any(path.is_file() for path in (root / _ROLLBACK_NAME).rglob("*")):
            shutil.rmtree(root, ignore_errors=True)


@contextmanager
def stage_output(directory: Path, names: Iterable[str]) -> Iterator[Path]:
    """Yield a staging directory whose files replace those in ``directory`` if nothing is raised.

    Parameters
    ----------
    directory
        The output directory, which is created if needed.
    names
        The relative paths to replace, as for ``StagingArea.commit``.
    """
    with open_staging_area(directory) as area:
        yield area.staging_directory
        area.commit(names)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a staging path of the same name, which replaces ``path`` if nothing is raised.

    Parent directories are created. A concurrent reader always finds a complete file at ``path``.
    """
    with open_staging_area(path.parent) as area:
        staging_path = area.staging_directory / path.name
        yield staging_path
        staging_path.replace(path)


def has_interrupted_commit(directory: Path) -> bool:
    """Return whether a process was killed while it moved staged files into ``directory``."""
    return any(directory.glob(f"{STAGING_PREFIX}*/{_ROLLBACK_NAME}"))


def remove_stale_staging_directories(directory: Path, max_age_s: float = MAX_STAGING_AGE_S) -> None:
    """Delete the staging directories in ``directory`` that are older than ``max_age_s``."""
    for path in directory.glob(f"{STAGING_PREFIX}*"):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > max_age_s:
                shutil.rmtree(path)


def compute_file_checksum(path: Path) -> str:
    """Return the hexadecimal SHA-256 of the file or the archive member at ``path``."""
    with open_file(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _move_files(moves: list[tuple[Path, Path]]) -> None:
    """Move each (source, target), or roll back: Windows locks a CSV that a spreadsheet has open."""
    started_moves = []
    try:
        for source, target in moves:
            target.parent.mkdir(parents=True, exist_ok=True)
            started_moves.append((source, target))
            source.replace(target)
    except BaseException:
        for source, target in reversed(started_moves):
            if not source.exists():
                target.replace(source)
        raise
