"""File ownership: only a file that UpperAirwaySeg wrote, and that is unchanged since, is replaced.

Each output directory has a record of the relative paths and checksums of the files written to it.
The record is committed with those files. It leaves after the earlier files and arrives before the
new ones, so it describes the directory even if the process is killed between two moves.
"""

import json
import logging
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path, PureWindowsPath

from ..errors import InputError, OutputConflictError
from .atomic import StagingArea, compute_file_checksum, open_staging_area

RECORD_FILE = ".checksums.json"
RECORD_FORMAT = 1
#: Followed by a number, this names a subdirectory of files that were moved instead of replaced.
BACKUP_PREFIX = "backup-"

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class OutputDirectory:
    """A directory in which UpperAirwaySeg's files may lie beside a user's. It need not exist.

    A file is *owned* if it has its recorded checksum, and *edited* if it has another. All file
    names are relative POSIX paths.

    Attributes
    ----------
    adopted_checksums
        By name, for files that were written without a record and whose origin the caller has
        verified. They count as recorded, unless the record has the same name.
    unverified_names
        Files of an earlier output without a record, which may or may not be edited. They never
        conflict: they are backed up instead of being replaced or deleted.
    """

    path: Path
    adopted_checksums: Mapping[str, str] = field(default_factory=dict)
    unverified_names: Collection[str] = ()

    def read_checksums(self) -> dict[str, str]:
        """Return the recorded checksums by name. A missing or corrupt record has none."""
        try:
            checksums = dict(json.loads((self.path / RECORD_FILE).read_bytes())["files"])
        except (OSError, LookupError, TypeError, ValueError, RecursionError):
            checksums = {}
        checksums = {**self.adopted_checksums, **checksums}
        return {name: checksum for name, checksum in checksums.items() if _is_inner_name(name)}

    def find_unowned_files(self, names: Iterable[str]) -> list[str]:
        """Return those of ``names`` that exist, and are edited or were never recorded."""
        checksums = self.read_checksums()
        return [
            name
            for name in dict.fromkeys(names)
            if os.path.lexists(self.path / name)
            and not _has_checksum(self.path / name, checksums.get(name))
        ]

    def find_edited_files(self) -> list[str]:
        """Return the names of the recorded files that exist and have another checksum."""
        return self.find_unowned_files(self.read_checksums())

    def check_replaceable(self, names: Iterable[str]) -> None:
        """Check, before any slow work, that files of ``names`` can be written.

        Raises
        ------
        InputError
            If the directory is not writable.
        OutputConflictError
            If one of the files exists and is not owned.
        """
        check_writable_directory(self.path)
        for name in self.find_unowned_files(names):
            if name not in self.unverified_names:
                raise self._make_conflict_error(name)

    @contextmanager
    def stage(
        self, names: Iterable[str] = (), *, back_up_conflicts: bool = False
    ) -> Iterator[Path]:
        """Yield an empty staging directory, and ``commit`` its files if nothing is raised."""
        with open_staging_area(self.path) as area:
            yield area.staging_directory
            self.commit(area, names, back_up_conflicts=back_up_conflicts)

    def commit(
        self, area: StagingArea, names: Iterable[str] = (), *, back_up_conflicts: bool = False
    ) -> list[Path]:
        """Move all files of ``area`` into the directory and record them. On an error, move none.

        Parameters
        ----------
        area
            From ``open_staging_area(self.path)``.
        names
            The files that this type of output can have. Those that were staged arrive last, in
            this order. The others are obsolete, and are deleted if they are owned.
        back_up_conflicts
            If a staged file would replace different content that is not owned, move that into a
            new backup subdirectory and log a warning, instead of raising.

        Returns
        -------
        The new paths of the files that were backed up.

        Raises
        ------
        OutputConflictError
            If there is such a conflict, and ``back_up_conflicts`` is False.
        """
        new_checksums = area.compute_checksums()
        new_checksums.pop(RECORD_FILE, None)  # The writer may have committed to the staging area.
        listed_names = list(names)
        all_names = [name for name in new_checksums if name not in listed_names] + listed_names
        unowned_names = self.find_unowned_files(all_names)
        conflicts = [
            name
            for name in unowned_names
            if (name in new_checksums or name in self.unverified_names)
            and not _has_checksum(self.path / name, new_checksums.get(name))
        ]
        if not back_up_conflicts:
            self.check_replaceable(conflicts)

        checksums = self.read_checksums()
        retained = {name: checksums[name] for name in checksums if name not in all_names}
        record = {"format": RECORD_FORMAT, "files": retained | new_checksums}
        text = json.dumps(record, indent=1, sort_keys=True)
        (area.staging_directory / RECORD_FILE).write_text(text + "\n", encoding="utf-8")

        backup_directory = self._find_unused_backup_directory()
        backup_paths = {name: backup_directory / name for name in conflicts}
        untouched_names = set(unowned_names).difference(new_checksums, conflicts)
        moved_names = [name for name in all_names if name not in untouched_names]
        area.commit([RECORD_FILE, *moved_names], backup_paths)
        if conflicts:
            _logger.warning(
                "These files may hold edits, so they were moved to %s instead of replaced: %s.",
                backup_directory,
                ", ".join(conflicts),
            )
        return list(backup_paths.values())

    def _find_unused_backup_directory(self) -> Path:
        paths = (self.path / f"{BACKUP_PREFIX}{number}" for number in count(1))
        return next(path for path in paths if not os.path.lexists(path))

    def _make_conflict_error(self, name: str) -> OutputConflictError:
        is_recorded = name in self.read_checksums()
        cause = "was edited after it was written" if is_recorded else "is not UpperAirwaySeg's file"
        return OutputConflictError(
            f"{self.path / name} {cause}, and would be replaced. "
            "Move or delete it, or choose another output."
        )


def check_writable_directory(directory: Path) -> None:
    """Raise ``InputError`` unless ``directory`` is writable, or can be created."""
    existing = next(path for path in (directory, *directory.absolute().parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise InputError(f"{existing} is not a writable directory. Choose another output.")


def _has_checksum(path: Path, checksum: str | None) -> bool:
    return checksum is not None and path.is_file() and compute_file_checksum(path) == checksum


def _is_inner_name(name: object) -> bool:
    """Return whether ``name`` is a path that stays inside its directory on every platform."""
    if not isinstance(name, str):
        return False
    path = PureWindowsPath(name)
    return not path.anchor and ".." not in path.parts
