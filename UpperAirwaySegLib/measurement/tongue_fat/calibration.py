"""The intensities of air, lean muscle and fat, between which the tongue's intensity is read."""

import math
from dataclasses import dataclass

import numpy as np

from ...core.anatomy import LUMEN
from ...core.types import Array
from .bias_field import REFERENCE_MUSCLES, BiasField, fit_bias_field
from .region import TongueRegion, compute_local_means

#: Air is this percentile of the region, which is above ringing and below the noise floor.
AIR_PERCENTILE = 0.25
#: Without a dark lumen label, air is recognized as darker than muscle by this fraction of the
#: difference between muscle and the fat pads.
MIN_AIR_CONTRAST = 0.25
#: Lean muscle is the reference muscle between these percentiles of local intensity. Brighter parts
#: hold fat, and darker ones tendon or bone.
LEAN_PERCENTILES = (15, 45)
LEAN_WINDOW_MM = 5.0
#: Under this fraction of lean muscle, there is air, bone or a signal void.
MAX_VOID_TO_MUSCLE_RATIO = 0.5
#: Pure fat is this volume of the fat pads, of the highest local intensity. Unlike a percentile, it
#: does not depend on how much of the pads' border is labelled.
PURE_FAT_VOLUME_ML = 0.4
PURE_FAT_WINDOW_MM = 3.0


@dataclass(frozen=True, kw_only=True)
class Calibration:
    """The intensity scale of a ``TongueRegion``.

    Attributes
    ----------
    air
        The stored intensity of air.
    muscle, fat
        The corrected intensities of lean muscle and of pure fat.
    """

    region: TongueRegion
    air: float
    bias_field: BiasField
    muscle: float
    fat: float

    @classmethod
    def estimate(cls, region: TongueRegion) -> "Calibration":
        """Calibrate ``region``, in which all the required structures have intensities."""
        air = _estimate_air(region)
        signal = region.voxels - air
        bias_field = fit_bias_field(region, signal)
        muscle = region.get_interior(region.get_union(REFERENCE_MUSCLES))
        fat_pads = region.get_union(["fat_pads"])
        tongue = region.get_interior(region.get_union(["tongue"]))
        references = muscle | fat_pads | tongue
        signal[references] /= bias_field.evaluate(region.grid.get_points_ras(references))

        lean_intensity = _estimate_lean_intensity(region, signal, muscle)
        # No part of the tongue is leaner than lean muscle, so a brighter reference holds fat.
        tongue &= signal >= MAX_VOID_TO_MUSCLE_RATIO * lean_intensity
        if tongue.any():
            lean_intensity = min(lean_intensity, _estimate_lean_intensity(region, signal, tongue))
        fat_values = _sort_by_neighbors(region, signal, fat_pads, PURE_FAT_WINDOW_MM)
        pure_count = max(round(PURE_FAT_VOLUME_ML / region.grid.voxel_volume_ml), 1)
        return cls(
            region=region,
            air=air,
            bias_field=bias_field,
            muscle=lean_intensity,
            fat=float(np.median(fat_values[-pure_count:])),
        )

    def correct(self, mask: Array) -> Array:
        """Return the intensities (n,) in ``mask`` (k, j, i), without offset and bias field."""
        gains = self.bias_field.evaluate(self.region.grid.get_points_ras(mask))
        return np.asarray((self.region.voxels[mask] - self.air) / gains)

    def unmix(self, intensities: Array) -> Array:
        """Rescale corrected ``intensities`` from lean muscle (0) to fat (1), without clipping."""
        return np.asarray((intensities - self.muscle) / (self.fat - self.muscle))


def _estimate_air(region: TongueRegion) -> float:
    """Return the intensity of air. If ``region`` shows none, use its darkest padding, or zero."""
    darkest = _compute_darkest_percentile(region.voxels[region.has_intensity])
    muscle_values = region.voxels[region.get_union(REFERENCE_MUSCLES)]
    lumen_values = region.voxels[region.get_union(LUMEN)]
    if lumen_values.size and np.percentile(lumen_values, 25) < np.percentile(muscle_values, 5):
        return darkest
    muscle = np.median(muscle_values)
    fat = np.median(region.voxels[region.get_union(["fat_pads"])])
    max_air = muscle - MIN_AIR_CONTRAST * abs(fat - muscle)
    # Averaging keeps the noise of muscle from being taken for air.
    local_means = compute_local_means(region.voxels, region.has_intensity, np.full(3, 3))
    if _compute_darkest_percentile(local_means) < max_air:
        return darkest
    return next((value for value in region.padding_values if value < max_air), 0.0)


def _compute_darkest_percentile(values: Array) -> float:
    """Return the ``AIR_PERCENTILE`` of ``values`` (n,), which are reordered."""
    position = AIR_PERCENTILE / 100 * (len(values) - 1)
    upper_index = math.ceil(position)
    values.partition(upper_index)  # One index is several times faster than np.percentile's two.
    upper = values[upper_index]
    lower = values[:upper_index].max() if upper_index else upper
    return float(upper - (upper_index - position) * (upper - lower))


def _estimate_lean_intensity(region: TongueRegion, signal: Array, muscle: Array) -> float:
    values = _sort_by_neighbors(region, signal, muscle, LEAN_WINDOW_MM)
    start, stop = (len(values) * percentile // 100 for percentile in LEAN_PERCENTILES)
    return float(np.median(values[start : stop + 1]))


def _sort_by_neighbors(region: TongueRegion, values: Array, mask: Array, width_mm: float) -> Array:
    """Return the ``values`` (n,) in ``mask``, in ascending order of their neighbours' mean.

    A voxel's own noise does not affect its rank, so it does not bias a selection by rank.
    """
    window_shape = region.get_window_shape(width_mm)
    if window_shape.max() == 1:
        window_shape += 2
    means = compute_local_means(values, mask, window_shape, includes_center=False)
    selected = values[mask]
    return np.asarray(selected[np.argsort(np.where(np.isnan(means), selected, means))])
