"""A network's class probabilities within its ROI."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..core.geometry import Grid
from ..core.types import Array
from .bias_correction import BiasCorrectedImage
from .device import InferenceDevice
from .model import Model
from .resampling import (
    OUT_OF_VIEW_INTENSITY,
    dilate_mask,
    is_in_view,
    normalize_points,
    sample_trilinear,
)

#: A 2D network is extended by a step while its outermost slices have a probability above this.
EXTENSION_THRESHOLD = 0.25
EXTENSION_GAP_SLICES = 3
EXTENSION_STEP_SLICES = 6


@dataclass(frozen=True)
class ProbabilityMap:
    """The foreground probabilities of one network. The background has the remainder.

    Attributes
    ----------
    labels
        The name of each channel. For a batch of frames, the names repeat for each frame.
    probabilities
        A tensor (channel, S, A, R), on the device that computed it.
    grid
        Its axis-aligned grid.
    """

    labels: tuple[str, ...]
    probabilities: Tensor
    grid: Grid

    def get_channel(self, label: str) -> Tensor:
        """Return a writable view (S, A, R) of the probabilities of ``label``."""
        return self.probabilities[self.labels.index(label)]

    def select_label(self, label: str) -> "ProbabilityMap":
        """Return a view of the one channel of ``label``."""
        return ProbabilityMap((label,), self.get_channel(label)[None], self.grid)

    def sample_points(self, points_ras: Tensor) -> Tensor:
        """Interpolate probabilities (channel, ...) at ``points_ras`` (..., 3); zero outside."""
        points = normalize_points(self.grid, points_ras.to(self.probabilities.device))
        return sample_trilinear(self.probabilities, points).mul_(is_in_view(points))


def predict_probabilities(
    image: BiasCorrectedImage,
    model: Model,
    bounds_ras: Array,
    device: InferenceDevice,
    frames: Sequence[Array] = (),
    *,
    airway_range_mm: tuple[float, float] | None = None,
) -> ProbabilityMap | None:
    """Run a segmentation network within a box.

    Parameters
    ----------
    image, model, device
        The input, the network and where it runs.
    bounds_ras
        The box's minimum and maximum corners (2, 3).
    frames
        Volumes on the grid of ``image.scan`` to segment instead of it, as one batch.
    airway_range_mm
        The S coordinates between which a 2D network's ``airway`` is needed. Beyond them, it runs
        only as far as its other structures continue, and the remaining probabilities are zero.

    Returns
    -------
    The probabilities, or None if the box is outside the field of view.
    """
    config = model.config
    grid = config.create_input_grid(bounds_ras, image)
    if grid is None:
        return None
    frames = frames or [image.scan.voxels]
    context = config.context_slices
    slice_count, row_count, column_count = grid.shape
    padded_grid = grid.crop(
        (slice(-context, slice_count + context), slice(0, row_count), slice(0, column_count))
    )
    voxels = image.resample_frames(frames, padded_grid, config.spacing_mm, device.array_device)
    if airway_range_mm is None or model.network.context_slices is None:
        probabilities = _compute_softmax(voxels, model, device)
    else:
        heights_mm = grid.ijk_to_ras[2, 3] + config.spacing_mm * np.arange(slice_count)
        # One more slice on each side is needed to interpolate at the limits.
        start, stop = np.searchsorted(heights_mm, airway_range_mm).tolist()
        required = slice(max(start - 1, 0), min(stop + 1, slice_count))
        probabilities = _predict_outwards(voxels, required, model, device)
    is_inside = voxels[0, context : context + slice_count] != OUT_OF_VIEW_INTENSITY
    _extrapolate_border(probabilities, is_inside)
    return ProbabilityMap(config.labels * len(frames), probabilities, grid)


def _compute_softmax(voxels: Tensor, model: Model, device: InferenceDevice) -> Tensor:
    logits = device.run_network(model.network, voxels)
    return logits.contiguous().softmax(1)[:, 1:].flatten(0, 1)


def _predict_outwards(
    voxels: Tensor, required: slice, model: Model, device: InferenceDevice
) -> Tensor:
    """Predict the ``required`` slices of one volume, then more until only airway is left."""
    labels, overlap = model.config.labels, 2 * model.config.context_slices
    slice_count = voxels.shape[1] - overlap
    probabilities = voxels.new_zeros(len(labels), slice_count, *voxels.shape[2:])
    channels = [index for index, label in enumerate(labels) if label != "airway"]

    def predict_slices(start: int, stop: int) -> None:
        slab = voxels[:, start : stop + overlap]
        probabilities[:, start:stop] = _compute_softmax(slab, model, device)

    def has_foreground(start: int, stop: int) -> bool:
        return bool((probabilities[channels, max(start, 0) : stop] > EXTENSION_THRESHOLD).any())

    start, stop = required.start, required.stop
    predict_slices(start, stop)
    while start > 0 and has_foreground(start, start + EXTENSION_GAP_SLICES):
        start, previous_start = max(start - EXTENSION_STEP_SLICES, 0), start
        predict_slices(start, previous_start)
    while stop < slice_count and has_foreground(stop - EXTENSION_GAP_SLICES, stop):
        previous_stop, stop = stop, min(stop + EXTENSION_STEP_SLICES, slice_count)
        predict_slices(previous_stop, stop)
    return probabilities


def _extrapolate_border(probabilities: Tensor, is_inside: Tensor) -> None:
    """Overwrite the probabilities outside the field of view, where no network was supervised.

    The first layer outside gets the mean of its inside neighbours, so that interpolation at the
    border is unbiased. The rest becomes zero.
    """
    if is_inside.all():
        return
    probabilities *= is_inside
    border = (dilate_mask(is_inside, 1) & ~is_inside).nonzero()
    steps = torch.arange(-1, 2, device=border.device)
    neighbors = border + torch.cartesian_prod(steps, steps, steps)[:, None]
    neighbors = torch.minimum(neighbors.clamp(min=0), border.new_tensor(is_inside.shape) - 1)
    k, j, i = neighbors.unbind(-1)
    means = probabilities[:, k, j, i].sum(1) / is_inside[k, j, i].sum(0)
    probabilities[:, border[:, 0], border[:, 1], border[:, 2]] = means
