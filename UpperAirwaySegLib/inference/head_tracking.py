"""Following the head through a series, by phase correlation with a typical frame.

The skull and the spine move together and the soft tissues do not, so the former make the peak.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..core.frame_detail import FrameSegmentation
from ..core.geometry import Grid, transform_points
from ..core.types import Array
from .resampling import get_downsampling_factors, stack_on_device

#: The window's centre relative to the hard palate: at the skull base, away from the jaw and tongue.
WINDOW_OFFSET_RAS = (0.0, -15.0, 15.0)
#: Frames are compared within this distance of it, averaged to about this spacing.
WINDOW_RADIUS_MM = 75.0
SPACING_MM = 3.6
#: The cross spectrum is divided by this power of its magnitude: 1 whitens it, and 0 does not.
WHITENING_EXPONENT = 0.7
#: A frame loses confidence if its correlation is below this fraction of the typical one.
MIN_RELATIVE_CORRELATION = 0.6


@dataclass(frozen=True)
class FrameAlignment:
    """The head's displacement (3,) in one frame, and how well that frame matches, from 0 to 1."""

    shift_ras: Array
    agreement: float

    def annotate_frame(self, frame: FrameSegmentation) -> FrameSegmentation:
        """Return ``frame`` with the shift, and with its confidence scaled by the agreement."""
        confidence = frame.detail.confidence
        detail = replace(
            frame.detail,
            confidence=None if confidence is None else confidence * self.agreement,
            head_shift_ras=tuple(self.shift_ras.round(2).tolist()),
        )
        return replace(frame, detail=detail)


class HeadTracker:
    """Measures the head's translation from its median position. A single slice shows only two axes.

    Parameters
    ----------
    grid
        The geometry of the frames.
    samples
        Frames (k, j, i) from throughout the series.
    hard_palate_ras
        That landmark (3,), which need not be in view.
    """

    def __init__(self, grid: Grid, samples: Sequence[Array], hard_palate_ras: Array) -> None:
        center_ijk = transform_points(grid.ras_to_ijk, hard_palate_ras + WINDOW_OFFSET_RAS)
        center_ras = transform_points(grid.ijk_to_ras, center_ijk.clip(0, grid.size_ijk - 1))
        self._box = grid.get_covering_box([center_ras], WINDOW_RADIUS_MM)
        self._factors_ijk = get_downsampling_factors(grid.crop(self._box), SPACING_MM)
        self._grid = grid.crop(self._box).downsample(self._factors_ijk)
        windows = [np.hanning(size + 2)[1:-1] for size in self._grid.shape]
        self._window = torch.from_numpy(np.sqrt(reduce(np.multiply.outer, windows))).float()

        # The mean of a head that has moved shows it twice, so the reference is the medoid.
        images = self._preprocess_frames(samples)
        vectors = images.flatten(1)
        self._reference = torch.fft.fftn(images[(vectors @ vectors.T).sum(1).argmax()]).conj()
        shifts_ras, correlations = self._register_images(images)
        self._median_shift_ras = np.median(shifts_ras, axis=0)
        self._typical_correlation = max(float(np.quantile(correlations, 0.5, method="lower")), 1e-3)

    def align_frames(self, frames: Sequence[Array]) -> list[FrameAlignment]:
        """Return the alignment of each of ``frames`` (k, j, i), which are not blank."""
        shifts_ras, correlations = self._register_images(self._preprocess_frames(frames))
        agreements = correlations / (MIN_RELATIVE_CORRELATION * self._typical_correlation)
        return [
            FrameAlignment(shift_ras - self._median_shift_ras, agreement)
            for shift_ras, agreement in zip(shifts_ras, agreements.clip(0, 1).tolist(), strict=True)
        ]

    def _preprocess_frames(self, frames: Sequence[Array]) -> Tensor:
        """Return windowed images (frame, k, j, i) of zero mean and unit norm."""
        axes = (1, 2, 3)
        images = stack_on_device([frame[self._box] for frame in frames], "cpu")
        images = functional.avg_pool3d(images, self._factors_ijk[::-1].tolist(), ceil_mode=True)
        images -= images.amin(axes, keepdim=True)
        # The logarithm turns the coil's gain into an offset of low frequency.
        images = (images / images.mean(axes, keepdim=True).clamp(min=1e-30) + 0.3).log()
        images = (images - images.mean(axes, keepdim=True)) * self._window
        return functional.normalize(images.flatten(1)).view_as(images)

    def _register_images(self, images: Tensor) -> tuple[Array, Array]:
        """Return the RAS shifts (frame, 3) from the reference, and the correlations (frame,)."""
        axes = (1, 2, 3)
        cross_spectra = torch.fft.fftn(images, dim=axes) * self._reference
        correlations = torch.fft.ifftn(cross_spectra, dim=axes).real.amax(axes)
        whitened = cross_spectra / cross_spectra.abs().clamp(min=1e-12) ** WHITENING_EXPONENT
        surfaces = torch.fft.ifftn(whitened, dim=axes).real.numpy()

        shape = np.array(self._grid.shape)
        peaks = np.column_stack(
            np.unravel_index(surfaces.reshape(len(images), -1).argmax(1), self._grid.shape)
        )

        def sample_surfaces(offset_kji: Array) -> Array:
            return np.asarray(surfaces[np.arange(len(peaks)), *((peaks + offset_kji) % shape).T])

        shifts_kji = ((peaks + shape // 2) % shape - shape // 2).astype(float)
        for axis, step in enumerate(np.eye(3, dtype=int)):
            # The vertex of the parabola through the peak and its neighbours.
            before, peak, after = (sample_surfaces(sign * step) for sign in (-1, 0, 1))
            shifts_kji[:, axis] += (after - before) / np.maximum(
                4 * peak - 2 * (before + after), 1e-12
            )
        return shifts_kji[:, ::-1] @ self._grid.ijk_to_ras[:3, :3].T, correlations.numpy()
