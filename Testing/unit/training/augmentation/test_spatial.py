import numpy as np
import pytest
import torch

from support.training import make_patch_phantom
from UpperAirwaySegLib.training.augmentation.spatial import apply_jaw_opening, apply_local_expansion


def test_local_expansion_enlarges_the_lumen_at_its_center():
    points_mm, _, labels = make_patch_phantom()
    source_mm = apply_local_expansion(points_mm, np.zeros(3), 200, 0.2)
    area_ratio = (source_mm[..., :2].norm(dim=-1) < 7).sum() / (labels > 0).sum()
    assert area_ratio == pytest.approx(0.8**-2, rel=0.1)


def test_jaw_opening_moves_the_chin_but_not_the_nose_or_spine():
    points_ras = torch.tensor([[0.0, 60, -70], [0, 60, 10], [0, -30, -70]])
    source_ras = apply_jaw_opening(points_ras, np.zeros(3), 15)
    assert (source_ras - points_ras)[:, 2].tolist() == [15, 0, 0]
