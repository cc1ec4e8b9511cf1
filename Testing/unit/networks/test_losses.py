import math

import pytest
import torch

from UpperAirwaySegLib.networks.losses import compute_voting_loss


def make_locator_batch():
    """Return the outputs and the target offsets of two cells, with one landmark."""
    near_cell = [0.0, 0.5, 0.0, -1.0, 0.0]  # offset (10, 0, -20) mm, expected error 10.5 mm
    far_cell = [math.log(3), 9.0, 9.0, 9.0, 2.0]  # near the airway with probability 0.75
    outputs = torch.tensor([near_cell, far_cell]).T[None]
    offsets_mm = torch.tensor([[[[14.0, -8.0, -8.0]], [[0.0, 0.0, 0.0]]]])
    return outputs, offsets_mm


def test_voting_loss_is_the_presence_loss_plus_the_laplace_loss_of_near_cells():
    outputs, offsets_mm = make_locator_batch()
    loss = compute_voting_loss(outputs, torch.tensor([[True, False]]), offsets_mm)
    presence_loss = -(math.log(0.5) + math.log(0.25)) / 2
    error_mm = 0.25 * 4 + 0.25 * 8 + 0.5 * 12
    assert loss.item() == pytest.approx(2 * presence_loss + error_mm / 10.5 + math.log(10.5))


def test_voting_loss_without_near_cells_is_only_the_presence_loss():
    outputs, offsets_mm = make_locator_batch()
    loss = compute_voting_loss(outputs, torch.tensor([[False, False]]), offsets_mm)
    assert loss.item() == pytest.approx(-math.log(0.5) - math.log(0.25))
