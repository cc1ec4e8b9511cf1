import numpy as np
import pytest
import torch

from support.phantoms import LABEL_VALUES
from UpperAirwaySegLib.training.augmentation.childhood import (
    apply_child_proportions,
    invert_child_proportions,
    simulate_immature_mandible,
)

HARD_PALATE_RAS = np.array([2.0, 30.0, -40.0])
#: The uvula's tip, the vallecula, the chin and a globe, relative to the hard palate.
ADULT_OFFSETS_MM = np.array([[0.0, -20, -28], [0, -15, -60], [0, 55, -60], [30, 35, 50]])


@pytest.mark.parametrize("immaturity", [0, 0.5, 1])
def test_inversion_recovers_the_adult_landmarks(immaturity):
    adult_ras = HARD_PALATE_RAS + ADULT_OFFSETS_MM
    child_ras = invert_child_proportions(adult_ras, HARD_PALATE_RAS, immaturity)
    mapped_ras = apply_child_proportions(torch.from_numpy(child_ras), HARD_PALATE_RAS, immaturity)
    assert mapped_ras.numpy() == pytest.approx(adult_ras, abs=0.01)


def test_infant_has_a_high_larynx_and_a_short_face():
    child_ras = invert_child_proportions(HARD_PALATE_RAS + ADULT_OFFSETS_MM, HARD_PALATE_RAS, 1)
    uvula_mm, vallecula_mm, chin_mm, _ = child_ras - HARD_PALATE_RAS
    assert uvula_mm[2] - vallecula_mm[2] < 22
    assert vallecula_mm[2] > chin_mm[2] + 5
    assert chin_mm[1] < 50


def test_immature_mandible_changes_only_the_marrow():
    labels = torch.zeros(24, 24, 24, dtype=torch.uint8)
    labels[4:20, 4:20, 4:20] = LABEL_VALUES["mandible"]
    image = torch.full(labels.shape, 3.0)
    output = simulate_immature_mandible(image, labels, 1.0, np.random.default_rng(0))
    assert torch.equal(output[labels == 0], image[labels == 0])
    assert output[8:16, 8:16, 8:16].max() <= 2
