"""Imputing landmarks that are out of view."""

import numpy as np

from tools.landmarks import DEFAULT_GLOBE_OFFSET_MM, impute_landmarks
from UpperAirwaySegLib.core.anatomy import Boundary, Landmark


def test_missing_landmarks_follow_the_offsets_in_both_directions():
    offsets_mm = np.array([(0, -30, -50), (0, -20, -25), (0, 5, -30), (0, 0, -35)])
    landmarks_ras = impute_landmarks({Boundary.PALATE_TIP: np.array([2.0, 0, 0])}, offsets_mm)
    assert landmarks_ras[Landmark.HARD_PALATE].tolist() == [2, 20, 25]
    assert landmarks_ras[Landmark.RIGHT_GLOBE].tolist() == [2 + DEFAULT_GLOBE_OFFSET_MM, 50, 75]
    assert landmarks_ras[Landmark.VOCAL_FOLDS].tolist() == [2, 5, -65]
