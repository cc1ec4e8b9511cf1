"""Moving labels to another grid by their position in patient space."""

__lazy_modules__ = ["SimpleITK"]  # it is slow to import, and few runs need it

from dataclasses import replace

import numpy as np
import SimpleITK as sitk

from ..core.flags import Flag, FlagCode
from ..core.geometry import GRID_MATCH_TOLERANCE, Grid, transform_points
from ..core.segmentation import Mask, Segmentation
from ..core.types import Array
from ..errors import LabelsError
from .sitk_images import to_sitk_geometry, to_sitk_image


def resample_nearest(voxels: Array, source: Grid, target: Grid) -> Array:
    """Return the nearest of ``voxels`` (on ``source``) for each voxel of ``target``; 0 outside."""
    origin, spacing, direction = to_sitk_geometry(target)
    resampled = sitk.Resample(
        to_sitk_image(voxels, source),
        size=target.size_ijk.tolist(),
        interpolator=sitk.sitkNearestNeighbor,
        outputOrigin=origin,
        outputSpacing=spacing,
        outputDirection=direction,
    )
    return np.asarray(sitk.GetArrayFromImage(resampled))


def resample_mask(mask: Mask, source: Grid, target: Grid) -> Mask | None:
    """Return ``mask``, which is on ``source``, on ``target``; None if it lies outside."""
    mask_grid = source.crop(mask.box)
    target_box = target.get_covering_box(mask_grid.corners_ras)
    cropped_target = target.crop(target_box)
    if 0 in cropped_target.shape:
        return None
    voxels = resample_nearest(mask.voxels.view(np.uint8), mask_grid, cropped_target)
    return Mask.from_array(voxels > 0, target_box)


def resample_labels(
    segmentation: Segmentation, grid: Grid, *, is_cropped: bool
) -> tuple[Segmentation, tuple[Flag, ...]]:
    """Move a user's labels to their scan's grid.

    Parameters
    ----------
    segmentation
        The labels, on their own grid.
    grid
        The scan's grid.
    is_cropped
        Whether the labels' grid was cropped to their bounding box, as Slicer saves them. A
        structure that touches its edge is then not flagged as truncated.

    Returns
    -------
    The labels on ``grid``, and flags for resampling and for truncation by the labels' own grid.

    Raises
    ------
    LabelsError
        If the labels lie outside the scan, or have its shape but another position.
    """
    source = segmentation.grid
    if source.matches(grid):
        return replace(segmentation, grid=grid), ()
    is_aligned = has_same_voxel_lattice(source, grid)
    first_and_last_ijk = np.outer((0, 1), source.size_ijk - 1)
    is_inside = grid.contains(transform_points(source.ijk_to_ras, first_and_last_ijk)).all()
    if source.shape == grid.shape and not (is_aligned and is_inside):
        raise LabelsError(
            "The labels have the scan's shape but another position in patient space. "
            "Check that they belong to this scan, and save them with its geometry."
        )
    named_masks = [
        (name, resample_mask(mask, source, grid)) for name, mask in segmentation.masks.items()
    ]
    resampled = Segmentation.from_masks(named_masks, grid).add_custom_masks(
        (title, resample_mask(mask, source, grid) if mask else None)
        for title, mask in segmentation.custom_masks.items()
    )
    if resampled.is_empty:
        raise LabelsError("The labels lie outside the scan. Check that they belong to this scan.")

    flags = []
    if not is_aligned:
        message = "The labels were resampled to the scan's grid, which changes volumes slightly."
        flags.append(Flag(FlagCode.LABELS_RESAMPLED, message))
    if not is_cropped:
        source_masks = segmentation.get_all_masks()
        for structure, mask in resampled.get_segments():
            # Measurement flags a structure that touches the scan's own edge.
            if mask is None or mask.touches_edge(grid):
                continue
            if source_masks[structure.name].touches_edge(source):
                message = f"{structure.title}: it reaches the edge of the label image."
                flags.append(Flag(FlagCode.TRUNCATED, message, structure.name))
    return replace(resampled, head_pose=segmentation.head_pose), tuple(flags)


def has_same_voxel_lattice(source: Grid, target: Grid) -> bool:
    """Return whether the grids differ only by axis order, flips and a shift by whole voxels."""
    source_to_target = (target.ras_to_ijk @ source.ijk_to_ras)[:3]
    step_sizes = np.abs(source_to_target[:, :3]).sum(axis=0)
    is_integral = np.allclose(source_to_target, source_to_target.round(), atol=GRID_MATCH_TOLERANCE)
    return is_integral and np.allclose(step_sizes, 1, atol=GRID_MATCH_TOLERANCE)
