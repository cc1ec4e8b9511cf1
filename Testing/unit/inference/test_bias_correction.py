import numpy as np
import pytest

from support.intensities import convert_to_ct, insert_outliers
from UpperAirwaySegLib.core.image import Scan
from UpperAirwaySegLib.core.intensity import normalize_scan
from UpperAirwaySegLib.errors import ScanError
from UpperAirwaySegLib.inference.bias_correction import BiasCorrectedImage

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

INTENSITY_TRANSFORMS = {
    **{
        dtype: lambda voxels, dtype=dtype: voxels.astype(dtype)
        for dtype in ("u2", ">i2", "i4", "u4", "i8", "u8", "f2")
    },
    "uint8": lambda voxels: np.round(voxels * (255 / voxels.max())).astype(np.uint8),
    "int8": lambda voxels: np.round(voxels * (255 / voxels.max()) - 128).astype(np.int8),
    "scale 1e-60": lambda voxels: voxels * 1e-60,
    "scale 1e60": lambda voxels: voxels * 1e60,
    "float32 maximum": lambda voxels: (voxels * (3e38 / voxels.max())).astype(np.float32),
    "standardized": lambda voxels: (voxels - voxels.mean()) / voxels.std(),
    "large offset": lambda voxels: voxels.astype(np.uint16) + 32768,
    "small offset": lambda voxels: voxels + 40,
    "non-finite": lambda voxels: insert_outliers(voxels.astype("f4"), np.nan, np.inf, -np.inf),
    "NaN background": lambda voxels: np.where(voxels < 12, np.nan, voxels),
    "outliers": lambda voxels: insert_outliers(voxels.astype(float), 1e300, -1e300),
}


@pytest.fixture(scope="module")
def coarse_scan(head_scan):
    return Scan(head_scan.voxels[::2, ::2, ::2], head_scan.ijk_to_ras @ np.diag([2, 2, 2, 1]))


def make_corrected_image(scan, transform=np.asarray):
    return BiasCorrectedImage(normalize_scan(Scan(transform(scan.voxels), scan.ijk_to_ras)))


@pytest.mark.parametrize("name", INTENSITY_TRANSFORMS)
def test_network_input_is_invariant_to_dtype_scale_and_outliers(coarse_scan, name):
    grid = coarse_scan.grid.downsample(np.array([2, 2, 2]))
    expected = make_corrected_image(coarse_scan).resample(grid, 2.0)
    actual = make_corrected_image(coarse_scan, INTENSITY_TRANSFORMS[name]).resample(grid, 2.0)
    assert (actual - expected).abs().quantile(0.99) < 0.06


@pytest.mark.parametrize(
    ("transform", "cause"),
    [
        (convert_to_ct, "CT"),
        (lambda voxels: convert_to_ct(voxels) + 1024, "CT"),
        (lambda voxels: np.full(voxels.shape, np.nan), "blank"),
        (lambda voxels: insert_outliers(np.zeros(voxels.shape), 1e9), "blank"),
        (lambda voxels: np.full(voxels.shape, 1e20), "blank"),
        (lambda voxels: np.random.default_rng(0).rayleigh(20, voxels.shape), "only noise"),
    ],
)
def test_ct_blank_and_noise_are_rejected_before_any_network_runs(coarse_scan, transform, cause):
    with pytest.raises(ScanError, match=cause):
        make_corrected_image(coarse_scan, transform)
