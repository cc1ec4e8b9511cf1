import numpy as np
import torch

from UpperAirwaySegLib.training.optimizer import Muon


def compute_expected_update(direction):
    """Apply the Newton-Schulz polynomial to the singular values of ``direction``."""
    left, values, right = np.linalg.svd(direction.reshape(len(direction), -1), full_matrices=False)
    values /= np.linalg.norm(values)
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    assert np.all((values > 0.65) & (values < 1.25))
    return (left * values @ right).reshape(direction.shape)


def test_step_is_the_orthogonalized_nesterov_momentum_after_weight_decay():
    rng = np.random.default_rng(0)
    expected = rng.normal(size=(4, 2, 3, 3))
    weight = torch.nn.Parameter(torch.tensor(expected))
    optimizer = Muon([weight], learning_rate=0.1)
    first_gradient, second_gradient = rng.normal(size=(2, *expected.shape))
    directions = [0.19 * first_gradient, 0.19 * second_gradient + 0.081 * first_gradient]
    for gradient, direction in zip([first_gradient, second_gradient], directions, strict=True):
        weight.grad = torch.tensor(gradient)
        optimizer.step()
        expected = 0.995 * expected - 0.1 * compute_expected_update(direction)
        np.testing.assert_allclose(weight.detach().numpy(), expected, atol=1e-9)
