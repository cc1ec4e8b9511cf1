"""The Muon optimizer, for convolution weights."""

from collections.abc import Iterable

import torch
from torch import Tensor

MOMENTUM = 0.9
WEIGHT_DECAY = 0.05
NEWTON_SCHULZ_ITERATIONS = 5


class Muon(torch.optim.Optimizer):
    """Nesterov momentum whose update is orthogonalized, with decoupled weight decay.

    ``torch.optim.Muon`` accepts only matrices, and torch 2.2 lacks it.

    Parameters
    ----------
    weights
        Tensors (output channels, ...). Each is treated as a matrix with one row per channel.
    learning_rate
        The approximate spectral norm of an update.
    """

    def __init__(self, weights: Iterable[Tensor], learning_rate: float) -> None:
        super().__init__(weights, {"lr": learning_rate})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Update each weight from its gradient."""
        for group in self.param_groups:
            for weight in group["params"]:
                # The state's key is stored in checkpoints.
                average = self.state[weight].setdefault("average", torch.zeros_like(weight))
                average.lerp_(weight.grad, 1 - MOMENTUM)
                update = _orthogonalize_matrix(weight.grad.lerp(average, MOMENTUM).flatten(1))
                weight.mul_(1 - group["lr"] * WEIGHT_DECAY)
                weight.sub_(update.view(weight.shape), alpha=group["lr"])


def _orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Move all singular values of ``matrix`` towards 1, by a quintic Newton-Schulz iteration."""
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(NEWTON_SCHULZ_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (-4.775 * gram + 2.0315 * gram @ gram) @ matrix
    return matrix
