"""Damaged, oversized and identifying inputs."""

import gzip
import os
import subprocess
import sys

import pytest
import SimpleITK as sitk

from support.cli import run_cli
from support.image_files import (
    make_oblique_phantom,
    make_random_frames,
    patch_nifti_header,
    write_phantom_file,
    write_series_nrrd,
)
from support.paths import REPOSITORY_ROOT
from support.phantoms import LABEL_VALUES, make_segmentation
from support.results import read_directory_contents
from UpperAirwaySegLib import read_scan
from UpperAirwaySegLib.core.limits import SERIES_SPACING_LIMITS_MM
from UpperAirwaySegLib.errors import LabelsError, ScanError
from UpperAirwaySegLib.export.label_files import write_segmentation_nrrd
from UpperAirwaySegLib.io.labels import read_labels

requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits")

NIFTI_HEADER_BYTES = 352
#: Coprime with 8, so that flips reach every bit position.
BIT_STRIDE = 29

MEMORY_LIMIT_SCRIPT = """
import resource
import nibabel, nrrd
from UpperAirwaySegLib import cli
from UpperAirwaySegLib.pipeline import api

used_bytes = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used_bytes + 200_000_000,) * 2)
for name in ("huge.nii", "huge.nii.gz", "huge.nrrd", "large.nrrd"):
    assert cli.main(["segment", name, "-o", "output"]) == 2
for name in ("huge.nii.gz", "huge.mha"):
    assert cli.main(["measure", "scan.nii", name, "--mode", "static", "-o", "output"]) == 2
"""


@pytest.fixture
def labels():
    return make_oblique_phantom()[1]


def read_standard_labels(path):
    return read_labels(path, "standard")


@requires_linux
def test_damaged_files_give_a_result_or_one_message():
    script = REPOSITORY_ROOT / "Testing" / "benchmarks" / "damaged.py"
    subprocess.run([sys.executable, script, "--no-networks", "--count", "17"], check=True)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["a.nii", "a.nrrd", "frames.nrrd", "a.seg.nrrd"])
def test_flipped_header_bit_gives_a_valid_grid_or_a_rejection(
    tmp_path, capfd, caplog, labels, name
):
    path = tmp_path / name
    read_file, error_type = read_scan, ScanError
    if name == "frames.nrrd":
        write_series_nrrd(path, make_random_frames())
    elif name == "a.seg.nrrd":
        write_segmentation_nrrd(
            path, make_segmentation(labels * (labels == LABEL_VALUES["tongue"]))
        )
        read_file, error_type = read_standard_labels, LabelsError
    else:
        write_phantom_file(path, labels[10:14, :6, 18:24])
    original = path.read_bytes()
    header_bytes = NIFTI_HEADER_BYTES if name == "a.nii" else original.index(b"\n\n")
    bit_indices = range(0, 8 * header_bytes, BIT_STRIDE)

    accepted_grids = []
    for bit_index in bit_indices:
        data = bytearray(original)
        data[bit_index // 8] ^= 1 << bit_index % 8
        path.write_bytes(data)
        try:
            accepted_grids.append(read_file(path).grid)
        except error_type:
            continue
    assert 0 < len(accepted_grids) < len(bit_indices)
    for grid in accepted_grids:
        grid.validate(SERIES_SPACING_LIMITS_MM)
    assert not caplog.records
    assert not any(capfd.readouterr())


@pytest.mark.parametrize("name", ["a.nii.gz", "a.nrrd"])
def test_gzip_crc_is_verified(tmp_path, labels, name):
    path = write_phantom_file(tmp_path / name, labels)
    data = path.read_bytes()
    path.write_bytes(data[:-8] + bytes(4) + data[-4:])
    with pytest.raises(ScanError, match="damaged"):
        read_scan(path)
    with pytest.raises(LabelsError, match="damaged"):
        read_standard_labels(path)


@requires_linux
def test_oversized_header_is_rejected_under_a_memory_limit(tmp_path, labels):
    write_phantom_file(tmp_path / "scan.nii")
    nifti_path = patch_nifti_header(write_phantom_file(tmp_path / "huge.nii"), sizes=(2000,) * 3)
    (tmp_path / "huge.nii.gz").write_bytes(gzip.compress(nifti_path.read_bytes()))
    frames = make_random_frames()
    write_series_nrrd(tmp_path / "huge.nrrd", frames, fields=["sizes: 3000 700 700 700"])
    # Within the limits, but far more than the file can hold.
    write_series_nrrd(tmp_path / "large.nrrd", frames, fields=["sizes: 5 700 700 700"])
    mha_path = write_phantom_file(tmp_path / "huge.mha", labels)
    mha_path.write_bytes(mha_path.read_bytes().replace(b"48 44 40", b"4800 4400 40"))
    process = subprocess.run(
        [sys.executable, "-c", MEMORY_LIMIT_SCRIPT], cwd=tmp_path, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    expected_causes = ["exceeds the limit"] * 6
    expected_causes[3] = "truncated"
    for line, cause in zip(process.stderr.splitlines(), expected_causes, strict=True):
        assert cause in line


def test_read_only_output_is_rejected_before_the_scan_is_read(tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(os, "access", lambda *_: False)  # File permissions do not apply to root.
    assert run_cli("segment", tmp_path / "absent.nii", "-o", tmp_path) == 2
    assert "not a writable directory" in capfd.readouterr().err


def test_no_result_or_message_repeats_a_name_from_the_input(tmp_path, capfd, labels):
    image = sitk.ReadImage(write_phantom_file(tmp_path / "a.nii"))
    for key in ("ITK_FileNotes", "aux_file", "DICOM.PatientName"):
        image.SetMetaData(key, "Doe^Jane")
    labels_path = write_phantom_file(tmp_path / "Doe^Jane labels.nii", labels)
    output_directory = tmp_path / "output"
    options = ("--label-map", "standard", "-o", output_directory)
    for scan_path in (tmp_path / "Doe^Jane.nii", tmp_path / "Doe^Jane.nrrd"):
        sitk.WriteImage(image, scan_path)
        assert run_cli("measure", scan_path, labels_path, *options) == 0
        contents = list(read_directory_contents(output_directory).values())
        contents.append(gzip.decompress((output_directory / "labels.nii.gz").read_bytes()))
        assert not any(b"Doe^Jane" in data for data in contents)
    assert "Jane" not in "".join(capfd.readouterr())
