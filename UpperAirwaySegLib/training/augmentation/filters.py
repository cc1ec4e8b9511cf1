"""Smoothing, noise fields and masks that the transforms share."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...core.anatomy import IGNORE_LABEL, STRUCTURES

#: A Gaussian that is narrower than this leaves the image unchanged.
MIN_SIGMA_VOXELS = 0.25


def apply_gaussian_blur(image: Tensor, sigmas_voxels: tuple[float, ...]) -> Tensor:
    """Blur the last axes of ``image``, each with its standard deviation in ``sigmas_voxels``.

    For small patches, a matrix product along each axis is faster than a convolution.
    """
    for axis, sigma in enumerate(sigmas_voxels, start=-len(sigmas_voxels)):
        if sigma > MIN_SIGMA_VOXELS:
            indices = torch.arange(image.shape[axis])
            weights = torch.exp(-0.5 * ((indices[:, None] - indices) / sigma) ** 2)
            image = average_along_axis(image, axis, weights.where(weights > 1e-4, 0))
    return image


def average_along_axis(image: Tensor, axis: int, weights: Tensor) -> Tensor:
    """Replace index n on an ``axis`` of ``image`` by the mean weighted by row n of ``weights``."""
    return (image.movedim(axis, -1) @ functional.normalize(weights, p=1).T).movedim(-1, axis)


def sample_smooth_noise(
    shape: tuple[int, ...], cell_voxels: float, rng: np.random.Generator, channel_count: int = 1
) -> Tensor:
    """Sample a noise field with zero mean and about unit amplitude.

    Parameters
    ----------
    shape
        The three sizes of the field.
    cell_voxels
        The distance between the independent values that are interpolated.

    Returns
    -------
    The noise (channel_count, *shape).
    """
    knot_counts = [2 + int(size / cell_voxels) for size in shape]
    knots = torch.from_numpy(rng.standard_normal((1, channel_count, *knot_counts), np.float32))
    return functional.interpolate(knots, shape, mode="trilinear", align_corners=True)[0]


def select_structures(labels: Tensor, names: Iterable[str]) -> Tensor:
    """Return the mask of the voxels of ``labels`` that belong to a structure in ``names``."""
    is_selected = torch.zeros(IGNORE_LABEL + 1, dtype=torch.bool)
    is_selected[[STRUCTURES[name].value for name in names]] = True
    return is_selected[labels.int()]
