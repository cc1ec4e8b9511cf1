import gzip
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.image_files import encode_nifti, write_nifti_file
from UpperAirwaySegLib.errors import ScanError
from UpperAirwaySegLib.io import lazy_frames
from UpperAirwaySegLib.io.lazy_frames import LazyFrames
from UpperAirwaySegLib.io.nifti import read_nifti_description
from UpperAirwaySegLib.io.readers import read_scan

pytestmark = pytest.mark.filterwarnings("error::ResourceWarning", "error::RuntimeWarning")

NIFTI_HEADER_BYTES = 352


@pytest.mark.usefixtures("two_frame_blocks")
def test_multi_member_gzip_is_read_in_any_order_from_any_thread(tmp_path, frames):
    data = encode_nifti(frames)
    members = [gzip.compress(data[start : start + 1000]) for start in range(0, len(data), 1000)]
    (tmp_path / "a.nii.gz").write_bytes(b"".join(members))
    reader = read_scan(tmp_path / "a.nii.gz").frames
    reader[0][:] = 0  # A frame is a copy, so this must not change the cache.
    indices = [5, 0, 3, -1, 2, 4, 1] * 5
    with ThreadPoolExecutor(3) as executor:
        assert np.array_equal(list(executor.map(reader.__getitem__, indices)), frames[indices])
    with pytest.raises(IndexError):
        reader[6]


def test_long_series_is_decompressed_once_and_not_held_in_memory(tmp_path, monkeypatch):
    frames = np.arange(100, dtype=np.float32)[:, None, None, None] * np.ones((16, 64, 64), "f4")
    path = write_nifti_file(tmp_path / "a.nii.gz", frames)
    read_nifti_description(path)  # Imports nibabel before memory is traced.
    monkeypatch.setattr(lazy_frames, "BLOCK_BYTES", 4 * frames[0].nbytes)
    decompress = LazyFrames._decompress
    byte_counts = []

    def record_decompression(reader, file, start, byte_count):
        byte_counts.append(byte_count)
        return decompress(reader, file, start, byte_count)

    monkeypatch.setattr(LazyFrames, "_decompress", record_decompression)
    tracemalloc.start()
    try:
        reader = read_scan(path).frames
        sums = [sum(reader[index + lag].mean() for lag in (-1, 0, 1)) for index in range(1, 99)]
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert sums == list(range(3, 297, 3))
    assert peak_bytes < frames.nbytes / 3
    assert sum(byte_counts) == frames.nbytes + NIFTI_HEADER_BYTES


@pytest.mark.usefixtures("two_frame_blocks")
@pytest.mark.parametrize(
    "corrupt",
    [
        lambda data: data[:-100],
        lambda data: gzip.compress(data[:-100]),
        lambda data: gzip.compress(data)[:-300],
        lambda data: gzip.compress(data)[:-8] + bytes(8),
    ],
    ids=["truncated raw", "truncated content", "truncated gzip", "CRC"],
)
def test_damaged_series_is_rejected_by_its_last_frame(tmp_path, frames, corrupt):
    (tmp_path / "a.nii.gz").write_bytes(corrupt(encode_nifti(frames)))
    with pytest.raises(ScanError, match="truncated"):
        read_scan(tmp_path / "a.nii.gz").frames[5]
