import pytest
import torch

from UpperAirwaySegLib.core.anatomy import IGNORE_LABEL
from UpperAirwaySegLib.networks.occupancy_loss import compute_occupancy_loss


def test_loss_is_stationary_where_the_probabilities_equal_the_fractions():
    classes = torch.tensor([[1, 0, 2, IGNORE_LABEL]], dtype=torch.uint8)
    air_fractions = torch.tensor([[0.7, 0.2, 0.4, 1.0]])
    # The rows are the background, the lumen and a tissue. The ignored voxel is arbitrary.
    probabilities = torch.tensor([[0.3, 0.8, 0, 0.5], [0.7, 0.2, 0.4, 0], [0, 0, 0.6, 0.5]])
    logits = (probabilities + 1e-8).log()[None].requires_grad_()
    loss = compute_occupancy_loss(logits, classes, air_fractions, lumen_class=1)
    loss.backward()
    assert logits.grad.abs().max() == pytest.approx(0, abs=1e-5)
    assert compute_occupancy_loss(3 * logits, classes, air_fractions, lumen_class=1) > loss + 0.1
