import numpy as np
import pytest

from support.phantoms import LABEL_VALUES
from support.training import make_box_case, make_xie_config
from UpperAirwaySegLib import Scan
from UpperAirwaySegLib.core.anatomy import Landmark
from UpperAirwaySegLib.inference.model import NetworkRole
from UpperAirwaySegLib.training.data.prepared import PreparedCase
from UpperAirwaySegLib.training.roi_fitting import (
    compute_roi_false_negative_rate,
    fit_slice_roi,
    fit_volume_roi,
)
from UpperAirwaySegLib.training.standard_recipes import STANDARD_RECIPES


def make_case(half_width_mm):
    labels = np.zeros((3, 60, 201), np.uint8)
    labels[:, 30:51, 100 - half_width_mm : 101 + half_width_mm] = LABEL_VALUES["airway"]
    scan = Scan(labels, np.eye(4))
    landmarks = dict.fromkeys(Landmark, np.array([100, 30, 1]))
    return PreparedCase(image=scan, labels=scan, landmarks=landmarks)


def test_volume_roi_holds_all_cases_but_an_outlier():
    cases = [make_case(half_width_mm) for half_width_mm in (14, 16, 18, 20, 20, 90)]
    roi = fit_volume_roi(STANDARD_RECIPES[NetworkRole.LOWER_LUMEN].config, cases).roi
    assert (roi.center_mm, roi.size_mm) == ((0, 10), (64, 48))


def test_slice_roi_is_centered_on_the_mean_and_excludes_an_outlier():
    cases = [make_box_case((20, 40), (130, 170))] * 9 + [make_box_case((20, 40), (100, 200))]
    config = fit_slice_roi(make_xie_config(), cases, whole_slices=False)
    assert (config.roi.center_fractions, config.roi.size_pixels) == ((0.3, 0.75), (32, 48))
    assert compute_roi_false_negative_rate(config, cases) == pytest.approx(52 / 460, abs=1e-5)
