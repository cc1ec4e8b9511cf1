import numpy as np
import torch
from hypothesis import given, strategies

from support.phantoms import LABEL_VALUES
from support.training import make_patch_phantom
from UpperAirwaySegLib.training.augmentation.pathology import fill_lumen


@given(strategies.integers(0, 2**31))
def test_filled_lumen_is_tissue_in_both_image_and_labels(seed):
    points_mm, image, labels = make_patch_phantom()
    is_air = labels > 0
    is_left = points_mm[..., 0] < 0
    wall_value = LABEL_VALUES["retropalatal_walls"]
    image, labels = fill_lumen(image, labels, is_left, wall_value, 1.0, np.random.default_rng(seed))
    assert torch.equal(labels == LABEL_VALUES["airway"], is_air & ~is_left)
    assert image[is_air & is_left].median() > 0.7
    assert image[is_air & ~is_left].median() < 0.01
