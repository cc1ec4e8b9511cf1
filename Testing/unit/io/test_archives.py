"""Reading DICOM in place from ZIP archives, and the limits on them."""

import struct
import subprocess
import sys
import zipfile
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

from support.dicom import (
    assert_scans_equal,
    make_dicom_scan,
    make_dixon_slices,
    make_slices,
    write_archive,
    write_classic_series,
    write_enhanced_series,
)
from UpperAirwaySegLib import read_scan
from UpperAirwaySegLib.errors import ScanError
from UpperAirwaySegLib.io import archives
from UpperAirwaySegLib.io.dixon import read_dixon_image

pytestmark = pytest.mark.filterwarnings("error::ResourceWarning")

MEMORY_CAP_SCRIPT = """
import resource, sys
from pathlib import Path
from UpperAirwaySegLib.errors import ScanError
from UpperAirwaySegLib.io.dicom.reader import read_dicom

page_count = int(Path("/proc/self/statm").read_text().split()[0])
resource.setrlimit(resource.RLIMIT_AS, (page_count * resource.getpagesize() + 60 * 10**6,) * 2)
for name in sys.argv[1:]:
    try:
        read_dicom(Path(name), None)
    except ScanError as error:
        print(error)
"""


def write_entries(path, entries, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", compression, compresslevel=1) as archive:
        for name, data in entries:
            archive.writestr(name, data)
    return path


def write_repeated_entry(path, entry_count, declared_bytes=1):
    """Write a central directory whose entries all refer to one member."""
    data = write_entries(path, [("a", b"x")]).read_bytes()
    start, stop = data.index(b"PK\x01\x02"), data.index(b"PK\x05\x06")
    entry, end_record = bytearray(data[start:stop]), bytearray(data[stop:])
    struct.pack_into("<I", entry, 24, declared_bytes)
    struct.pack_into("<I", end_record, 12, len(entry) * entry_count)
    path.write_bytes(data[:start] + entry * entry_count + end_record)
    return path


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("syntax", ["explicit", "deflated"])
@pytest.mark.parametrize("max_buffered_bytes", [0, 10**6])
def test_archive_is_read_without_writing_a_file(
    tmp_path, monkeypatch, compression, syntax, max_buffered_bytes
):
    monkeypatch.setattr(archives, "_MAX_BUFFERED_BYTES", max_buffered_bytes)
    scan = make_dicom_scan(4)
    directory = write_enhanced_series(tmp_path / "DICOM", make_slices(scan), syntax)
    path = write_archive(tmp_path / "study.ZIP", directory, compression)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    assert_scans_equal(read_scan(path), scan)
    assert_scans_equal(read_scan(tmp_path), scan)
    assert sorted(tmp_path.rglob("*")) == [directory, path]


def test_series_and_dixon_images_are_selected_with_one_directory_parse(tmp_path, monkeypatch):
    directory = write_classic_series(tmp_path / "DICOM", make_dixon_slices())
    path = write_archive(tmp_path / "download", directory)
    zip_file_spy = Mock(wraps=zipfile.ZipFile)
    monkeypatch.setattr(zipfile, "ZipFile", zip_file_spy)
    assert_scans_equal(read_scan(path, series="5:water"), make_dicom_scan(4))
    assert_scans_equal(read_dixon_image(Path("5"), "fat", path), make_dicom_scan(4, 1000))
    assert_scans_equal(read_dixon_image(path, "water", path), make_dicom_scan(4))
    assert zip_file_spy.call_count == 1


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_repeated_absolute_and_windows_names_stay_inside_the_archive(tmp_path):
    scan = make_dicom_scan(4)
    file_paths = write_classic_series(tmp_path / "source", make_slices(scan)).iterdir()
    names = ["a/IM", "a/IM", "/a/IM", "a\\IM"]
    entries = zip(names, map(Path.read_bytes, file_paths), strict=True)
    path = write_entries(tmp_path / "study.zip", [*entries, ("viewer.zip", b"PK\x03\x04")])
    assert_scans_equal(read_scan(path), scan)
    members = archives.list_directory_files(path / "a")
    assert sorted([*members, path / "viewer.zip"]) == archives.list_archive_members(path)
    assert archives.find_containing_file(members[0]) == path


@pytest.mark.parametrize(
    ("name", "compression", "expected_text"),
    [
        ("../DOE", zipfile.ZIP_STORED, "leaves its directory"),
        ("a\\..\\..\\DOE", zipfile.ZIP_STORED, "leaves its directory"),
        ("a/" * 33 + "DOE", zipfile.ZIP_STORED, "32 nested directories"),
        ("DOE.zip", zipfile.ZIP_STORED, "nested archives are not opened"),
        ("DOE", zipfile.ZIP_BZIP2, "compression method"),
    ],
)
def test_unsupported_entry_is_rejected_without_its_name(tmp_path, name, compression, expected_text):
    path = write_entries(tmp_path / "study.zip", [(name, b"PK\x03\x04")], compression)
    with pytest.raises(ScanError, match=expected_text) as raised:
        read_scan(path)
    assert "DOE" not in str(raised.value)


def test_encrypted_archive_is_named(tmp_path):
    path = write_entries(tmp_path / "study.zip", [("a", b"x")])
    data = bytearray(path.read_bytes())
    data[data.index(b"PK\x01\x02") + 8] |= 1
    path.write_bytes(data)
    with pytest.raises(ScanError, match="password"):
        read_scan(path)


def test_corrupt_archive_is_rejected_or_gives_the_same_scan(tmp_path):
    scan, rng = make_dicom_scan(4), np.random.default_rng(0)
    directory = write_enhanced_series(tmp_path / "DICOM", make_slices(scan))
    data = write_archive(tmp_path / "study.zip", directory, zipfile.ZIP_STORED).read_bytes()
    rejection_count = 0
    for offset in [*range(4, 40), *rng.integers(40, len(data), 10), *range(-90, 0)]:
        corrupt_data = bytearray(data)
        corrupt_data[offset] ^= 1 << rng.integers(8)
        path = tmp_path / f"{offset}.zip"
        path.write_bytes(corrupt_data)
        try:
            assert_scans_equal(read_scan(path), scan)
        except ScanError:
            rejection_count += 1
    assert rejection_count > 10


@pytest.mark.skipif(sys.platform != "linux", reason="The memory cap is derived from /proc.")
def test_archives_past_the_limits_are_rejected_under_a_memory_cap(tmp_path):
    expected_text_by_path = {
        write_repeated_entry(tmp_path / "count.zip", 400_000): "100,000 entries",
        write_repeated_entry(tmp_path / "size.zip", 10, 4 * 10**9): "limit of 20 GB",
        write_entries(tmp_path / "ratio.zip", [("a", bytes(65 * 10**6))]): "times its size",
    }
    command = [sys.executable, "-c", MEMORY_CAP_SCRIPT, *expected_text_by_path]
    output = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    for line, text in zip(output.splitlines(), expected_text_by_path.values(), strict=True):
        assert text in line
