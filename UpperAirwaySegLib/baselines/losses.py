"""The losses of the baseline methods.

Each takes ``logits`` (batch, class, ...) and target ``classes`` (batch, ...), and is pooled over
the batch. A voxel of class ``IGNORE_LABEL`` has no effect.
"""

from torch import Tensor
from torch.nn import functional

from ..core.anatomy import IGNORE_LABEL

XIE_EPSILON = 1e-5
XIE_DICE_WEIGHT = 0.8


def compute_cross_entropy_loss(logits: Tensor, classes: Tensor) -> Tensor:
    """Return the mean cross-entropy of ``logits``; zero if none of ``classes`` is annotated."""
    total = functional.cross_entropy(
        logits, classes.long(), ignore_index=IGNORE_LABEL, reduction="sum"
    )
    return total / (classes != IGNORE_LABEL).sum().clamp(min=1)


def compute_dice_loss(logits: Tensor, classes: Tensor) -> Tensor:
    """Return one minus the soft Dice between two-class ``logits`` and ``classes``."""
    overlap, predicted_size, target_size = _compute_soft_sizes(logits, classes)
    return 1 - 2 * overlap / (predicted_size + target_size + XIE_EPSILON)


def compute_fp_fn_loss(logits: Tensor, classes: Tensor) -> Tensor:
    """Return Xie's equations 2 and 3 for two-class ``logits`` and ``classes``.

    The L1 penalty on the weights is not included.
    """
    overlap, predicted_size, target_size = _compute_soft_sizes(logits, classes)
    false_positive_rate = (predicted_size - overlap) / (predicted_size + XIE_EPSILON)
    false_negative_rate = (target_size - overlap) / (target_size + XIE_EPSILON)
    dice = 2 * overlap / (predicted_size + target_size + XIE_EPSILON)
    return false_positive_rate**2 + false_negative_rate**2 - XIE_DICE_WEIGHT * dice


def _compute_soft_sizes(logits: Tensor, classes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the voxel counts of the overlap, the predicted foreground and the target."""
    probabilities = (logits[:, 1] - logits[:, 0]).sigmoid() * (classes != IGNORE_LABEL)
    is_foreground = classes == 1
    return (probabilities * is_foreground).sum(), probabilities.sum(), is_foreground.sum()
