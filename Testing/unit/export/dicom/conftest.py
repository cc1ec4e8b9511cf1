"""A measured phantom, its DICOM source, and its export."""

import numpy as np
import pytest

from support.dicom import write_source_series
from support.phantoms import make_affine, make_block_phantom, make_segmentation
from UpperAirwaySegLib import Scan, measure


@pytest.fixture(scope="module")
def phantom_result():
    """The slices have an odd pixel count, so that a binary frame does not end on a byte."""
    ijk_to_ras = make_affine((1, 1.2, 3), (10, 5, 170), (30, -20, 5))
    scan, labels = make_block_phantom(ijk_to_ras)
    box = np.s_[::2, :43, :47]
    return measure(
        Scan(scan.voxels[box].astype(np.int16), ijk_to_ras),
        make_segmentation(labels[box].copy(), ijk_to_ras),
        mode="static",
    )


@pytest.fixture(scope="module")
def source_directory(phantom_result, tmp_path_factory):
    return write_source_series(tmp_path_factory.mktemp("source"), phantom_result.scan)


@pytest.fixture(scope="module")
def export_directory(phantom_result, source_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("export")
    phantom_result.save_dicom(directory, source_directory)
    return directory
