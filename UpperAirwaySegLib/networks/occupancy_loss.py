"""The loss of the dynamic networks, whose lumen output is the fraction of a voxel that is air."""

import torch
from torch import Tensor

from ..core.anatomy import IGNORE_LABEL

#: The weight of a tissue's Dice loss, relative to the lumen's.
TISSUE_DICE_WEIGHT = 0.4


def compute_occupancy_loss(
    logits: Tensor, classes: Tensor, air_fractions: Tensor, lumen_class: int
) -> Tensor:
    """Return the cross-entropy with soft targets plus a Dice loss, pooled over the batch.

    The Dice has squared terms in its denominator. Unlike the usual form, it is then minimal where
    the probabilities equal the fractions, so their sum is an unbiased estimate of the lumen's size.

    Parameters
    ----------
    logits
        The network's output (batch, class, ...).
    classes
        The class (batch, ...) of the part of each voxel that is not air, or ``IGNORE_LABEL``.
        ``lumen_class`` counts as background.
    air_fractions
        The fraction (batch, ...) of each voxel that is lumen.
    lumen_class
        The index of the lumen's output.
    """
    class_count = logits.shape[1]
    classes, air_fractions = classes.flatten(), air_fractions.flatten()
    weights = (classes != IGNORE_LABEL).float()
    class_indices = torch.arange(class_count, device=logits.device)[:, None]
    is_tissue = class_indices == classes.where(classes != lumen_class, 0)
    targets = torch.where(
        class_indices == lumen_class, air_fractions * weights, is_tissue * (1 - air_fractions)
    )
    # Softmax is much faster across a few long rows than along many short ones.
    log_probabilities = logits.movedim(1, 0).reshape(class_count, -1).contiguous().log_softmax(0)
    cross_entropy = -(targets * log_probabilities).sum() / weights.sum().clamp(min=1)

    probabilities = log_probabilities.exp() * weights
    sizes = (probabilities.square() + targets.square()).sum(1)
    dice_losses = (probabilities - targets).square().sum(1) / (sizes + 1)
    tissue_loss = dice_losses[1:].sum() - dice_losses[lumen_class]
    return cross_entropy + dice_losses[lumen_class] + TISSUE_DICE_WEIGHT * tissue_loss
