import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

from support.image_files import FRAME_TIMES_S, assert_series, make_random_frames, make_series_affine
from support.phantoms import LABEL_VALUES
from UpperAirwaySegLib.core.image import Series
from UpperAirwaySegLib.core.segmentation import Mask
from UpperAirwaySegLib.export.label_files import stack_frame_labels, write_series_label_nifti
from UpperAirwaySegLib.io.labels import read_series_labels
from UpperAirwaySegLib.io.readers import read_scan


def test_series_labels_keep_their_frames_and_need_no_label_map(tmp_path):
    frames = make_random_frames()
    frames[2] = 0
    series = Series(frames, make_series_affine(), np.array(FRAME_TIMES_S))
    masks = [Mask.from_array(frame > 500) for frame in frames]
    expected = np.where(frames > 500, LABEL_VALUES["airway"], 0)
    path = tmp_path / "labels.nii.gz"
    write_series_label_nifti(path, masks, series)
    assert_series(read_scan(path), expected, FRAME_TIMES_S)
    assert np.array_equal(stack_frame_labels(read_series_labels(path, series), series), expected)


@pytest.mark.parametrize("time_axis", range(3))
def test_labels_of_a_stacked_cine_are_written_on_its_stack(tmp_path, time_axis):
    stack = make_random_frames()[0]
    series = Series.from_stack(stack, make_series_affine(), time_axis)
    masks = [Mask.from_array(frame > 500) for frame in series.frames]
    write_series_label_nifti(tmp_path / "labels.nii.gz", masks, series)
    labels = read_scan(tmp_path / "labels.nii.gz")
    assert labels.grid.matches(series.stack_grid)
    assert np.array_equal(labels.voxels > 0, stack > 500)


@pytest.mark.parametrize("times_s", [None, np.array([0, 0.1, 0.2, 0.3, 2, 2.1])])
def test_labels_claim_no_time_step_that_is_unknown_or_varies(tmp_path, times_s):
    series = Series(make_random_frames(), make_series_affine(), times_s)
    write_series_label_nifti(tmp_path / "labels.nii.gz", [None] * len(series), series)
    header = nibabel.load(tmp_path / "labels.nii.gz").header
    assert (header["pixdim"][4], header.get_xyzt_units()) == (0, ("mm", "unknown"))
    assert sitk.ReadImage(tmp_path / "labels.nii.gz").GetDimension() == 4
