"""How well a scan resolves the wall of the pharynx: its edge width and its noise."""

from dataclasses import dataclass

import numpy as np

from ..core.anatomy import MEASURED_REGIONS
from ..core.image import Scan
from ..core.segmentation import Segmentation
from .box_filters import dilate_mask

#: The tissue's intensity is read within this distance of the lumen.
WALL_DEPTH_MM = 6.0
#: The lumen's darkest voxels, up to this percentile, are taken as pure air.
AIR_PERCENTILE = 10
#: The slope is taken at this percentile of the wall, where no oblique face blurs it.
SLOPE_PERCENTILE = 75
MIN_LUMEN_VOXEL_COUNT = 30
#: The networks average the noise of smaller voxels over about this volume, a cube of 2 mm.
AVERAGING_VOLUME_ML = 0.008
#: The standard deviation of a normal variable over the median of its absolute value.
_SIGMA_PER_MEDIAN = 1.4826


@dataclass(frozen=True)
class Sharpness:
    """The image at the wall of the pharynx, along the two voxel axes of an axial slice.

    Attributes
    ----------
    edge_width_mm
        The contrast between tissue and air, over the slope of the intensity between them.
    noise_fraction
        The standard deviation of the noise in ``AVERAGING_VOLUME_ML``, over that contrast.
    """

    edge_width_mm: float
    noise_fraction: float


def measure_sharpness(scan: Scan, segmentation: Segmentation) -> Sharpness | None:
    """Measure ``scan`` around its pharynx, or return None if that is absent or is not dark."""
    mask = segmentation.get_union(MEASURED_REGIONS.values())
    if mask is None or mask.voxels.sum() < MIN_LUMEN_VOXEL_COUNT:
        return None
    box = scan.grid.get_covering_box(scan.grid.crop(mask.box).corners_ras, WALL_DEPTH_MM)
    lumen, voxels = mask.to_array(box), np.nan_to_num(scan.voxels[box].astype(float))
    spacing_mm = scan.grid.spacing_mm[::-1]
    # A lumen continues beyond the ends of the regions, so the wall is sought sideways only.
    radii = np.maximum(np.round(WALL_DEPTH_MM / spacing_mm), 1).astype(int)
    vertical_axis = 2 - scan.grid.ras_axes[2]
    radii[vertical_axis] = 0
    wall = dilate_mask(lumen, 2 * radii + 1) & ~lumen
    if not wall.any():
        return None
    contrast = np.median(voxels[wall]) - np.percentile(voxels[lumen], AIR_PERCENTILE)
    if contrast <= 0:
        return None

    slopes, differences = [], []
    for axis in {0, 1, 2} - {vertical_axis}:
        steps = np.abs(np.diff(voxels, axis=axis))
        slopes.append(steps[np.diff(lumen, axis=axis)] / spacing_mm[axis])
        curvatures = np.abs(np.diff(voxels, 2, axis)) / np.sqrt(6)
        differences.append(curvatures[np.delete(wall, [0, -1], axis)])
    noise_sigma = _SIGMA_PER_MEDIAN * np.median(np.concatenate(differences))
    noise_sigma *= np.sqrt(min(scan.grid.voxel_volume_ml / AVERAGING_VOLUME_ML, 1))
    return Sharpness(
        edge_width_mm=float(contrast / np.percentile(np.concatenate(slopes), SLOPE_PERCENTILE)),
        noise_fraction=float(noise_sigma / contrast),
    )
