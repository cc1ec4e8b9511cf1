"""Reading the consecutive frames of a raw or gzipped file on demand."""

import gzip
import math
import threading
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ..core.types import Array
from ..errors import ScanError
from .stored_image import make_unreadable_file_error

#: Frames are read in blocks of about this size.
BLOCK_BYTES = 16 << 20
MAX_CACHED_BLOCKS = 2
#: Deflate cannot expand data by more than this factor, which bounds a gzip file's content.
MAX_GZIP_COMPRESSION_RATIO = 1032

_CHUNK_BYTES = 1 << 18
_GZIP_MAGIC = b"\x1f\x8b"
#: Accepts a gzip or a zlib stream.
_GZIP_WINDOW_BITS = 32 + zlib.MAX_WBITS


@dataclass(frozen=True, kw_only=True)
class FrameLayout:
    """How a file stores an array, whose values are ``stored * slope + intercept``.

    Attributes
    ----------
    shape
        The array's shape, usually (t, k, j, i). The first axis indexes the frames.
    dtype
        The stored type, with its byte order.
    offset
        The number of bytes before the first voxel, counted after decompression.
    gzip_start
        The file position of the gzip or zlib stream, or None if the voxels are not compressed.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    offset: int
    gzip_start: int | None = None
    slope: float = 1.0
    intercept: float = 0.0


class LazyFrames:
    """Frames by index. The file is open only during a read, which any thread may do.

    A gzip stream is decompressed once up to the requested frame, leaving a seek point at each
    block. Reading the last frame verifies the stream's CRC.

    Parameters
    ----------
    path
        The file, which must not be moved while its frames are in use.
    layout
        How it stores the frames.

    Raises
    ------
    ScanError
        If the file is too small for ``layout``. Indexing raises it too, if the file is truncated,
        corrupt or missing.
    """

    def __init__(self, path: Path, layout: FrameLayout) -> None:
        self._path = path.absolute()
        self._layout = layout
        self._frame_bytes = math.prod(layout.shape[1:]) * layout.dtype.itemsize
        self._frames_per_block = max(1, BLOCK_BYTES // self._frame_bytes)
        self._end_offset = layout.offset + len(self) * self._frame_bytes
        # By block index, from the least to the most recently used.
        self._cached_blocks: dict[int, Array] = {}
        self._lock = threading.Lock()
        # By decompressed offset: the file position, and the decompressor's state there.
        self._seek_points = {0: (layout.gzip_start or 0, zlib.decompressobj(_GZIP_WINDOW_BITS))}
        max_content_bytes = path.stat().st_size
        if layout.gzip_start is not None:
            max_content_bytes *= MAX_GZIP_COMPRESSION_RATIO
        if layout.offset < 0 or max_content_bytes < self._end_offset:
            raise make_truncated_file_error(path)

    def __len__(self) -> int:
        return self._layout.shape[0]

    def __getitem__(self, frame_index: int, /) -> Array:
        block_index, index_in_block = divmod(range(len(self))[frame_index], self._frames_per_block)
        with self._lock:
            block = self._cached_blocks.pop(block_index, None)
            if block is None:
                block = self._read_block(block_index)
            self._cached_blocks[block_index] = block
            if len(self._cached_blocks) > MAX_CACHED_BLOCKS:
                del self._cached_blocks[next(iter(self._cached_blocks))]
        return self._decode(block[index_in_block])

    def load_if_small(self) -> "LazyFrames | Array":
        """Return all frames as an array if they fit in one block, and otherwise this reader."""
        if len(self) <= self._frames_per_block:
            return self._decode(self._read_block(0))
        return self

    def _decode(self, stored: Array) -> Array:
        return decode_voxels(stored, self._layout.slope, self._layout.intercept)

    def _read_block(self, block_index: int) -> Array:
        block_bytes = self._frames_per_block * self._frame_bytes
        start = self._layout.offset + block_index * block_bytes
        byte_count = min(block_bytes, self._end_offset - start)
        try:
            with self._path.open("rb") as file:
                if self._layout.gzip_start is None:
                    file.seek(start)
                    data = file.read(byte_count)
                else:
                    self._add_seek_points(file, start, block_bytes)
                    data = self._decompress(file, start, byte_count)
        except (OSError, EOFError, zlib.error) as error:
            raise make_truncated_file_error(self._path) from error
        if len(data) < byte_count:
            raise make_truncated_file_error(self._path)
        return np.frombuffer(data, self._layout.dtype).reshape(-1, *self._layout.shape[1:])

    def _add_seek_points(self, file: BinaryIO, target_offset: int, block_bytes: int) -> None:
        """Decompress from the nearest seek point to ``target_offset``, a block at a time."""
        offset = max(offset for offset in self._seek_points if offset <= target_offset)
        while offset < target_offset:
            byte_count = (target_offset - offset) % block_bytes or block_bytes
            self._decompress(file, offset, byte_count)
            offset += byte_count

    def _decompress(self, file: BinaryIO, start: int, byte_count: int) -> bytes:
        """Return ``byte_count`` bytes from the seek point ``start``, and add one at their end."""
        position, saved_decompressor = self._seek_points[start]
        decompressor = saved_decompressor.copy()
        # The CRC follows the last voxel, so the last block is read to the end of the stream.
        is_last_block = start + byte_count == self._end_offset
        parts = []
        remaining_bytes = byte_count
        while remaining_bytes > 0 or (is_last_block and not decompressor.eof):
            if decompressor.eof:  # A gzip file may consist of several members.
                decompressor = zlib.decompressobj(_GZIP_WINDOW_BITS)
            file.seek(position)
            chunk = file.read(_CHUNK_BYTES)
            part = decompressor.decompress(chunk, remaining_bytes or _CHUNK_BYTES)
            if not (chunk or part or decompressor.eof):
                raise EOFError
            unread = decompressor.unused_data if decompressor.eof else decompressor.unconsumed_tail
            position += len(chunk) - len(unread)
            parts.append(part[:remaining_bytes])
            remaining_bytes -= len(parts[-1])
        self._seek_points[start + byte_count] = (position, decompressor)
        return b"".join(parts)


def read_header_bytes(path: Path, byte_count: int) -> tuple[bytes, bool]:
    """Return up to ``byte_count`` bytes of content, and whether it is gzipped, whatever the suffix.

    Raises
    ------
    ScanError
        If the file at ``path`` cannot be opened or decompressed.
    """
    try:
        with path.open("rb") as file:
            is_gzipped = file.read(len(_GZIP_MAGIC)) == _GZIP_MAGIC
        with gzip.open(path) if is_gzipped else path.open("rb") as stream:
            return stream.read(byte_count), is_gzipped
    except (OSError, EOFError, zlib.error) as error:
        raise make_unreadable_file_error(path, error) from error


def decode_voxels(stored: Array, slope: float = 1.0, intercept: float = 0.0) -> Array:
    """Return a native-endian copy of ``stored * slope + intercept``, with 0 where not finite."""
    values = stored.astype(stored.dtype.newbyteorder("="))
    if (slope, intercept) != (1, 0):
        values = values.astype(np.promote_types(values.dtype, np.float32)) * slope + intercept
    if values.dtype.kind == "f":
        values[~np.isfinite(values)] = 0
    return values


def make_truncated_file_error(path: Path) -> ScanError:
    """Return the error for the file at ``path``, whose voxels do not match its header or CRC."""
    return ScanError(f"{path.name} is truncated, damaged or missing. Copy or export it again.")
