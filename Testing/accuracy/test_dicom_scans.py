"""Reading and exporting the two public scans that exist both as DICOM and as NIfTI."""

import numpy as np
import pytest

from support.dicom_export import assert_seg_matches_segmentation, get_dciodvfy_errors
from support.phantoms import LABEL_VALUES, make_segmentation
from support.results import get_volumes_ml
from UpperAirwaySegLib import measure, read_scan, segment

pytestmark = pytest.mark.parametrize("scan_name", ["decub-hfs-t1", "xa30-t1-5"])


def segment_volumes_ml(path):
    volumes_ml = get_volumes_ml(segment(read_scan(path)))
    return {name: volume_ml or 0 for name, volume_ml in volumes_ml.items()}


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_dicom_gives_the_volumes_of_its_nifti_conversion(public_scans_directory, scan_name):
    dicom_ml = segment_volumes_ml(public_scans_directory / "dicom" / scan_name)
    nifti_ml = segment_volumes_ml(public_scans_directory / "static" / f"{scan_name}.nii.gz")
    assert nifti_ml["tongue"] > 30
    assert dicom_ml == pytest.approx(nifti_ml, rel=0.02)


def test_labels_on_the_nifti_conversion_are_exported_on_the_dicom(
    public_scans_directory, tmp_path, scan_name
):
    scan = read_scan(public_scans_directory / "static" / f"{scan_name}.nii.gz")
    source_directory = public_scans_directory / "dicom" / scan_name
    labels = np.zeros(scan.voxels.shape, np.uint8)
    labels[10:14, 12:30, 20:25] = LABEL_VALUES["tongue"]
    labels[15, 20:22, 11:33] = LABEL_VALUES["soft_palate"]
    result = measure(scan, make_segmentation(labels, scan.ijk_to_ras))
    result.save_dicom(tmp_path, source_directory)
    assert_seg_matches_segmentation(tmp_path, source_directory, result.segmentation)
    assert get_dciodvfy_errors(tmp_path) == []
