import numpy as np
import pytest
import torch
from hypothesis import given, strategies

from support.training import make_patch_phantom
from UpperAirwaySegLib.training.augmentation.intensity import (
    add_vessels,
    reduce_fat_contrast,
    simulate_opposed_phase,
    synthesize_contrast,
)


@given(strategies.integers(0, 2**31))
def test_air_stays_dark_in_every_contrast(seed):
    points_mm, image, labels = make_patch_phantom()
    rng = np.random.default_rng(seed)
    image = synthesize_contrast(image, labels, 1.0, rng)
    image = add_vessels(image, labels, points_mm[..., :2], rng)
    assert image[labels > 0].mean() < 0.1 * image[labels == 0].median()


def test_opposed_phase_darkens_only_the_border_of_fat():
    image = torch.ones(4, 4, 24)
    image[..., 12:] = 2.5
    ratios = (simulate_opposed_phase(image, 1.0, np.random.default_rng(0)) / image)[0, 0]
    assert ratios[11:13].max() < 0.85
    assert ratios[[0, 6, 17, 23]].tolist() == pytest.approx([1] * 4)


def test_reduced_fat_contrast_keeps_air_and_muscle():
    air, muscle, fat = reduce_fat_contrast(torch.tensor([0.1, 0.8, 3]), np.random.default_rng(0))
    assert [air, muscle] == pytest.approx([0.1, 0.8])
    assert 0.9 < fat < 2.1
