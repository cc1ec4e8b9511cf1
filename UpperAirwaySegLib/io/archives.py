"""Reading the members of a ZIP archive in place. Nothing is ever extracted to disk.

A *member path* continues the archive's path, as in ``study.zip/DICOM/IM0001``. The functions that
take one also take an ordinary path, so callers need not distinguish them. Messages name no member,
because scanners name files after the patient.
"""

import errno
import hashlib
import io
import os
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import cast

from ..errors import ScanError

ARCHIVE_SUFFIX = ".zip"
MAX_ARCHIVE_ENTRIES = 100_000
MAX_EXPANDED_BYTES = 20 * 10**9
#: MR images compress by less than a tenth of this.
MAX_COMPRESSION_RATIO = 100
MAX_DIRECTORY_DEPTH = 32

#: Content up to this size is exempt from ``MAX_COMPRESSION_RATIO``, since labels are mostly zeros.
_MAX_RATIO_EXEMPT_BYTES = 64 * 10**6
#: A member up to this size is read in one call, which verifies its CRC.
_MAX_BUFFERED_BYTES = 64 * 10**6
_MAX_CENTRAL_DIRECTORY_BYTES = 500 * MAX_ARCHIVE_ENTRIES
_MAX_CACHED_ARCHIVES = 4
_ARCHIVE_SIGNATURES = (b"PK\x03\x04", b"PK\x05\x06")
_CENTRAL_DIRECTORY_ENTRY_SIGNATURE = b"PK\x01\x02"
_ENCRYPTED_FLAG = 0x1
#: zipfile cannot bound the output of the other methods' decompressors.
_COMPRESSION_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_ZIPFILE_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError)


class _ArchiveFile(io.RawIOBase):
    """A file that is open only during a read, so that a cached archive locks nothing.

    While ``is_reading_directory`` is set, it rejects an oversized central directory, which zipfile
    reads in one call and would parse at any size.
    """

    def __init__(self, path: Path) -> None:
        self.is_reading_directory = True
        self._path = path
        self._size = path.stat().st_size
        self._position = 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = (0, self._position, self._size)[whence] + offset
        if position < 0:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        remaining_bytes = max(0, self._size - self._position)
        size = remaining_bytes if size < 0 else min(size, remaining_bytes)
        if self.is_reading_directory and size > _MAX_CENTRAL_DIRECTORY_BYTES:
            raise self._make_entry_count_error()
        with self._path.open("rb") as file:
            file.seek(min(self._position, self._size))
            data = file.read(size)
        if (
            self.is_reading_directory
            and data.count(_CENTRAL_DIRECTORY_ENTRY_SIGNATURE) > MAX_ARCHIVE_ENTRIES
        ):
            raise self._make_entry_count_error()
        self._position += len(data)
        return data

    def _make_entry_count_error(self) -> ScanError:
        return _make_archive_error(
            self._path, f"exceeds the limit of {MAX_ARCHIVE_ENTRIES:,} entries"
        )


@dataclass(frozen=True)
class _Archive:
    """A validated archive. The keys are POSIX paths relative to it, with ``.`` for its root."""

    zip_file: zipfile.ZipFile
    entry_by_name: dict[str, zipfile.ZipInfo]
    file_names_by_directory: dict[str, list[str]]


def is_archive(path: Path) -> bool:
    """Return whether ``path`` is a file that starts like a ZIP archive, whatever its name."""
    return path.is_file() and read_prefix(path, 4) in _ARCHIVE_SIGNATURES


def list_archive_members(path: Path) -> list[Path]:
    """Return the sorted member paths of all files in the archive at ``path``.

    An archive inside it is listed like any file, and is never opened.

    Raises
    ------
    ScanError
        If the archive is corrupt or encrypted, exceeds a limit, or has an entry outside its root.
    """
    return [path / name for name in sorted(_get_archive(path).entry_by_name)]


def list_directory_files(directory: Path) -> list[Path]:
    """Return the files directly in ``directory``, which may be an archive or lie inside one."""
    if directory.is_dir():
        return [Path(entry) for entry in os.scandir(directory) if entry.is_file()]
    archive, name = _resolve_member(directory)
    return [directory / file_name for file_name in archive.file_names_by_directory.get(name, [])]


def find_containing_file(path: Path) -> Path:
    """Return the archive of a member path, whose status stands for its members', or ``path``."""
    return next((parent for parent in (path, *path.parents) if parent.is_file()), path)


def open_file(path: Path) -> io.BufferedIOBase:
    """Open a file or a member for reading. Raise ``OSError`` if it is absent or corrupt."""
    if path.is_file():
        return path.open("rb")
    zip_file, entry = _find_entry(path)
    with _convert_zipfile_errors():
        if entry.file_size > _MAX_BUFFERED_BYTES:
            return cast(zipfile.ZipExtFile, zip_file.open(entry))
        with zip_file.open(entry) as member:
            # Without a size, zipfile would decompress beyond the size that the entry declares.
            return io.BytesIO(member.read(entry.file_size))


def read_prefix(path: Path, byte_count: int) -> bytes:
    """Return up to ``byte_count`` bytes from the start of a file or a member, as ``open_file``."""
    if path.is_file():
        with path.open("rb") as file:
            return file.read(byte_count)
    zip_file, entry = _find_entry(path)
    with _convert_zipfile_errors(), zip_file.open(entry) as member:
        return member.read(byte_count)


def has_same_content(path: Path, other_path: Path) -> bool:
    """Return whether two files or members have the same bytes. An unreadable one differs."""
    with (
        suppress(OSError, *_ZIPFILE_ERRORS),
        open_file(path) as file,
        open_file(other_path) as other,
    ):
        return (
            hashlib.file_digest(file, "sha256").digest()
            == hashlib.file_digest(other, "sha256").digest()
        )
    return False


@contextmanager
def _convert_zipfile_errors() -> Iterator[None]:
    try:
        yield
    except _ZIPFILE_ERRORS:
        raise OSError(errno.EIO, "Its ZIP archive is truncated or damaged") from None


def _find_entry(path: Path) -> tuple[zipfile.ZipFile, zipfile.ZipInfo]:
    archive, name = _resolve_member(path)
    if name not in archive.entry_by_name:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
    return archive.zip_file, archive.entry_by_name[name]


def _resolve_member(path: Path) -> tuple[_Archive, str]:
    """Return the archive that contains ``path``, and the name of ``path`` in it."""
    archive_path = find_containing_file(path)
    if not archive_path.is_file():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
    return _get_archive(archive_path), path.relative_to(archive_path).as_posix()


def _get_archive(path: Path) -> _Archive:
    status = path.stat()
    return _load_archive(path.absolute(), (status.st_size, status.st_mtime_ns, status.st_ino))


@lru_cache(_MAX_CACHED_ARCHIVES)
def _load_archive(path: Path, _version: tuple[int, ...]) -> _Archive:
    """Parse and validate the central directory. ``_version`` invalidates the cache."""
    file = _ArchiveFile(path)
    try:
        zip_file = zipfile.ZipFile(file)
    except ScanError:
        raise
    except _ZIPFILE_ERRORS:
        raise ScanError(
            f"The archive {path.name} is truncated or damaged. Copy or download it again."
        ) from None
    file.is_reading_directory = False
    entries = [entry for entry in zip_file.infolist() if not entry.filename.endswith(("/", "\\"))]
    _check_entries(path, entries)
    archive = _Archive(zip_file, {}, defaultdict(list))
    for entry_index, entry in enumerate(entries):
        *directories, file_name = _split_entry_name(path, entry.filename)
        # Exporters that flatten several series repeat file names.
        while (name := "/".join([*directories, file_name])) in archive.entry_by_name:
            file_name += f"~{entry_index}"
        archive.entry_by_name[name] = entry
        archive.file_names_by_directory["/".join(directories) or "."].append(file_name)
    return archive


def _check_entries(path: Path, entries: list[zipfile.ZipInfo]) -> None:
    expanded_bytes = sum(entry.file_size for entry in entries)
    if expanded_bytes > MAX_EXPANDED_BYTES:
        raise _make_archive_error(
            path,
            f"expands to {expanded_bytes / 1e9:,.1f} GB, which exceeds the limit of "
            f"{MAX_EXPANDED_BYTES / 1e9:g} GB",
        )
    ratio = expanded_bytes / path.stat().st_size
    if expanded_bytes > _MAX_RATIO_EXEMPT_BYTES and ratio > MAX_COMPRESSION_RATIO:
        raise _make_archive_error(
            path,
            f"expands to {ratio:,.0f} times its size, which exceeds the limit of "
            f"{MAX_COMPRESSION_RATIO}",
        )
    if any(entry.flag_bits & _ENCRYPTED_FLAG for entry in entries):
        raise _make_archive_error(path, "is encrypted with a password")
    if any(entry.compress_type not in _COMPRESSION_METHODS for entry in entries):
        raise _make_archive_error(path, "uses a compression method other than Deflate")


def _split_entry_name(path: Path, name: str) -> list[str]:
    """Return the components of ``name``. As in unzip, an absolute name is made relative."""
    components = [part for part in re.split(r"[/\\:]", name) if part not in ("", ".")]
    if not components or ".." in components:
        raise ScanError(
            f"The archive {path.name} has an entry whose path is empty or leaves its directory. "
            "Export the series again."
        )
    if len(components) - 1 > MAX_DIRECTORY_DEPTH:
        raise _make_archive_error(
            path, f"exceeds the limit of {MAX_DIRECTORY_DEPTH} nested directories"
        )
    return components


def _make_archive_error(path: Path, cause: str) -> ScanError:
    return ScanError(
        f"The archive {path.name} {cause}. If you trust it, extract it and provide the directory."
    )
