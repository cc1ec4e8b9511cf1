"""The losses of the default networks. A voxel of class ``IGNORE_LABEL`` has no effect."""

import torch
from torch import Tensor
from torch.nn import functional

from ..core.anatomy import IGNORE_LABEL
from .landmark_voting import decode_votes

#: The weights of a vote's three error components. The height becomes a level, so it counts double.
VOTE_ERROR_WEIGHTS = (0.25, 0.25, 0.5)
#: A finite logit whose probability is zero. Negative infinity would give NaN gradients.
_MASKED_LOGIT = -1e4


def compute_dice_cross_entropy_loss(logits: Tensor, classes: Tensor) -> Tensor:
    """Return the cross-entropy plus the mean foreground Dice loss, pooled over the batch.

    Parameters
    ----------
    logits
        The network's output (batch, class, ...).
    classes
        The target class indices (batch, ...).
    """
    class_count = logits.shape[1]
    is_annotated = (classes != IGNORE_LABEL).flatten()
    targets = classes.flatten().long() * is_annotated
    # Softmax is much faster across a few long rows than along many short ones.
    log_probabilities = logits.movedim(1, 0).reshape(class_count, -1).contiguous().log_softmax(0)
    target_log_probabilities = log_probabilities.gather(0, targets[None])[0]
    weights = is_annotated.float()
    cross_entropy = -(target_log_probabilities * weights).sum() / weights.sum().clamp(min=1)

    overlaps = logits.new_zeros(class_count).index_add(
        0, targets, target_log_probabilities.exp() * weights
    )
    predicted_sizes = log_probabilities.exp() @ weights
    target_sizes = logits.new_zeros(class_count).index_add(0, targets, weights)
    dice = (2 * overlaps + 1) / (predicted_sizes + target_sizes + 1)
    return cross_entropy + 1 - dice[1:].mean()


def compute_voting_loss(outputs: Tensor, is_near_airway: Tensor, offsets_mm: Tensor) -> Tensor:
    """Return a locator's loss.

    It is twice the cross-entropy of being near the airway, plus the mean negative Laplace
    log-likelihood of the votes that are cast from there.

    Parameters
    ----------
    outputs
        The network's output (batch, output, ...).
    is_near_airway
        The boolean target (batch, ...).
    offsets_mm
        The target vector from each cell to each landmark (batch, ..., landmark, 3).
    """
    votes = decode_votes(outputs.movedim(1, -1))
    presence_loss = functional.binary_cross_entropy_with_logits(
        votes.near_airway_logit, is_near_airway.float()
    )
    axis_errors_mm = (votes.offsets_mm - offsets_mm)[is_near_airway].abs()
    error_mm = axis_errors_mm @ axis_errors_mm.new_tensor(VOTE_ERROR_WEIGHTS)
    expected_error_mm = votes.expected_error_mm[is_near_airway]
    vote_losses = error_mm / expected_error_mm + expected_error_mm.log()
    return 2 * presence_loss + vote_losses.sum() / max(vote_losses.numel(), 1)


def marginalize_unannotated_classes(
    logits: Tensor, classes: Tensor, is_unannotated: Tensor
) -> tuple[Tensor, Tensor]:
    """Merge each sample's unannotated classes into its background.

    A background voxel can then be predicted as any such class at no cost.

    Parameters
    ----------
    logits
        The network's output (batch, class, ...).
    classes
        The target class indices (batch, ...).
    is_unannotated
        Booleans (batch, class).

    Returns
    -------
    The logits and the classes to pass to a loss, with unchanged shapes.
    """
    is_unannotated = is_unannotated.reshape(*is_unannotated.shape, *[1] * (logits.ndim - 2))
    unannotated_logits = logits[:, 1:].where(is_unannotated[:, 1:], _MASKED_LOGIT)
    background_logits = torch.cat([logits[:, :1], unannotated_logits], 1)
    annotated_logits = logits[:, 1:].where(~is_unannotated[:, 1:], _MASKED_LOGIT)
    class_indices = torch.arange(logits.shape[1], device=logits.device)
    is_class = classes[:, None] == class_indices.reshape(is_unannotated.shape[1:])
    is_merged = (is_class & is_unannotated).any(1)
    merged_logits = torch.cat([background_logits.logsumexp(1, keepdim=True), annotated_logits], 1)
    return merged_logits, classes.where(~is_merged, 0)
