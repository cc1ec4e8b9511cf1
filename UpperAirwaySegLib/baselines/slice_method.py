"""What both baseline methods share: a 2D network classifies a stack of slices."""

from abc import abstractmethod

import numpy as np
import torch
from torch import Tensor

from ..core.image import Scan
from ..core.types import Array
from ..inference.baseline_method import BaselineMethod
from ..inference.device import InferenceDevice
from ..inference.model import Model, ModelConfig, NetworkRole
from ..inference.roi import SliceRoi
from .preprocessing import (
    SIZE_MULTIPLE_PIXELS,
    crop_slices,
    get_crop_start,
    resample_slices,
    resize_slices,
    to_finite_float32,
)

SLICES_PER_BATCH = 8


class SliceMethod(BaselineMethod):
    """A baseline that classifies each slice of a stack: a scan with its slices along k."""

    @abstractmethod
    def standardize_intensities(self, values: Array, intensity_scale: tuple[float, ...]) -> Array:
        """Map a stack's finite float32 ``values`` by the ``intensity_scale`` of a ``SliceRoi``."""

    def normalize_crops(self, crops: Tensor) -> Tensor:
        """Return the network's input for ``crops`` (n, row, column); by default, unchanged."""
        return crops

    def arrange_stack(self, scan: Scan, role: NetworkRole) -> Scan:  # noqa: ARG002
        """Return ``scan`` as the stack for ``role``; by default, axial slices in RAS order."""
        return scan.to_ras_order()

    def preprocess_stack(self, stack: Scan, config: ModelConfig) -> Scan:
        """Return ``stack`` on the intensity scale and at the pixel size of ``config``."""
        intensity_scale = config.get_roi(SliceRoi).intensity_scale
        values = self.standardize_intensities(to_finite_float32(stack.voxels), intensity_scale)
        return resample_slices(values, stack.grid, config.spacing_mm)

    def classify_slices(
        self, stack: Scan, model: Model, device: InferenceDevice, is_selected: Array | None = None
    ) -> Array:
        """Run a network on the slices of a stack.

        Parameters
        ----------
        stack, model, device
            The unprocessed input, the network and where it runs.
        is_selected
            Booleans (k,) that select the slices; by default all.

        Returns
        -------
        Class indices (k, j, i), which are zero outside the ROI and the selected slices.
        """
        config = model.config
        images = torch.from_numpy(self.preprocess_stack(stack, config).voxels)
        shape = tuple(images.shape[1:])
        crop_start, crop_size = _get_crop(config.get_roi(SliceRoi), shape)
        context = config.context_slices

        classes = np.zeros(stack.grid.shape, np.uint8)
        indices = np.arange(len(classes)) if is_selected is None else np.flatnonzero(is_selected)
        for batch_start in range(0, len(indices), SLICES_PER_BATCH):
            batch = indices[batch_start : batch_start + SLICES_PER_BATCH]
            input_indices = np.arange(batch[0] - context, batch[-1] + context + 1)
            inputs = images[input_indices.clip(0, len(images) - 1).tolist()]
            crops = self.normalize_crops(crop_slices(inputs, crop_start, crop_size))
            logits = device.run_with_cpu_fallback(device.run_network, model.network, crops[None])
            foreground = logits[0].cpu().contiguous().softmax(0)[1:]
            for index in batch:
                uncropped = crop_slices(foreground[:, index - batch[0]], -crop_start, shape)
                probabilities = resize_slices(uncropped, classes.shape[1:])
                max_probability, channel = probabilities.max(0)
                is_foreground = max_probability > 1 - probabilities.sum(0)
                classes[index] = ((channel + 1) * is_foreground).numpy()
        return classes

    def segment_cine_frames(self, frames: Scan, model: Model, device: InferenceDevice) -> Scan:
        return self._segment_airway(frames, model, device)

    def segment_volume(self, volume: Scan, model: Model, device: InferenceDevice) -> Scan:
        return self._segment_airway(volume, model, device)

    def _segment_airway(self, scan: Scan, model: Model, device: InferenceDevice) -> Scan:
        stack = self.arrange_stack(scan, model.config.role)
        return Scan(self.classify_slices(stack, model, device) > 0, stack.ijk_to_ras)


def _get_crop(roi: SliceRoi, shape: tuple[int, ...]) -> tuple[Array, tuple[int, ...]]:
    """Return the start and the size of the network's input, in a slice of ``shape``."""
    if roi.center_fractions is not None:
        return get_crop_start(roi.center_fractions, roi.size_pixels, shape), roi.size_pixels
    padded_size = tuple(size + -size % SIZE_MULTIPLE_PIXELS for size in shape)
    return get_crop_start((0.5, 0.5), padded_size, shape), padded_size
