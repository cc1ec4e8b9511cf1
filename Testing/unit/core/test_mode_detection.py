import numpy as np
import pytest

from UpperAirwaySegLib import Series
from UpperAirwaySegLib.core.enums import Mode
from UpperAirwaySegLib.core.mode_detection import resolve_mode
from UpperAirwaySegLib.errors import Parameter, ScanError

AXIAL_AFFINE = np.diag([1, 1, 5, 1])
SAGITTAL_AFFINE = AXIAL_AFFINE[[2, 0, 1, 3]]
CORONAL_AFFINE = AXIAL_AFFINE[[0, 2, 1, 3]]


def make_series(affine, slice_count=1):
    return Series(np.zeros((3, slice_count, 32, 32)), affine)


@pytest.mark.parametrize(
    ("affine", "slice_count", "expected"),
    [
        (SAGITTAL_AFFINE, 1, Mode.SAGITTAL_CINE),
        (AXIAL_AFFINE, 9, Mode.AXIAL_CINE),
        (AXIAL_AFFINE, 10, Mode.DYNAMIC_3D),
        (np.diag([1, 1, 7, 1]), 10, Mode.AXIAL_CINE),
    ],
)
def test_the_mode_of_a_series_follows_from_its_geometry(affine, slice_count, expected):
    assert resolve_mode(make_series(affine, slice_count))[0] == expected


@pytest.mark.parametrize("mode", [Mode.STATIC, Mode.AXIAL_CINE, Mode.DYNAMIC_3D])
def test_a_mode_that_contradicts_the_image_is_rejected(mode):
    with pytest.raises(ScanError) as rejection:
        resolve_mode(make_series(SAGITTAL_AFFINE), mode)
    assert rejection.value.parameter == Parameter.MODE


def test_a_coronal_cine_is_rejected():
    with pytest.raises(ScanError, match="coronal"):
        resolve_mode(make_series(CORONAL_AFFINE))
