"""Combining the labels that a user supplies for a series with the networks' estimates.

A label file holds only each frame's lumen. The tissues and the air fractions are estimated from the
images again, and are used as far as the networks agree with the labels. A saved result therefore
gives its own numbers, and other labels are measured as they were drawn.
"""

from dataclasses import replace

import numpy as np

from ..core.anatomy import Boundary
from ..core.enums import Mode
from ..core.levels import Levels
from ..core.partitioning import is_between_levels
from ..core.prediction import DynamicPrediction, SeriesMetadata, split_mask
from ..core.segmentation import FrameMasks, Mask, get_enclosing_box, merge_masks
from ..core.types import Array

#: The networks' tissues are used in a frame whose labels have at least this Dice with their lumen.
MIN_TISSUE_DICE = 0.6
#: Labels are a saved result if their median Dice with the networks' lumen is at least this. Another
#: device changes a few voxels.
MIN_SAVED_RESULT_DICE = 0.995


def adopt_labels(
    predicted: DynamicPrediction, masks: FrameMasks, levels: Levels, located: SeriesMetadata
) -> DynamicPrediction:
    """Return ``predicted`` with the user's lumen.

    Parameters
    ----------
    predicted
        The networks' output, to which no level has been applied.
    masks, levels
        The user's lumen in each frame, and the user's levels.
    located
        The metadata from the locator alone, which does not depend on the networks' lumen.
    """
    is_beyond_labels = _find_voxels_beyond_labels(replace(predicted, levels=levels), masks)
    splits = [split_mask(mask, is_beyond_labels) for mask in predicted.masks]
    dices = [_compute_dice(mask, within) for mask, (_, within) in zip(masks, splits, strict=True)]
    labelled_dices = [dice for dice, mask in zip(dices, masks, strict=True) if mask]

    closed_frames: set[int] = set()
    if labelled_dices and np.median(labelled_dices) >= MIN_SAVED_RESULT_DICE:
        trimmed, metadata = [beyond for beyond, _ in splits], predicted.metadata
        closed_frames = {index for index, (_, within) in enumerate(splits) if within is None}
        closed_frames.difference_update(metadata.blank_frames)
        details = [
            detail.apply_edit(lumen, merge_masks([mask, beyond]))
            for detail, lumen, mask, beyond in zip(
                predicted.details, predicted.masks, masks, trimmed, strict=True
            )
        ]
    else:
        trimmed = [None] * len(masks)
        metadata = replace(located, selected_slice=None, is_user_supplied=True)
        details = []
        for detail, lumen, mask, dice in zip(
            predicted.details, predicted.masks, masks, dices, strict=True
        ):
            usable = replace(detail, air_fraction=None, confidence=None)
            if dice < MIN_TISSUE_DICE:
                usable = replace(usable, soft_palate=None, epiglottis=None)
            details.append(usable.apply_edit(lumen, mask))
    if predicted.mode != Mode.AXIAL_CINE:
        # An empty frame is unannotated, unless the networks too find it closed throughout.
        blank_frames = tuple(
            index for index, mask in enumerate(masks) if mask is None and index not in closed_frames
        )
        metadata = replace(metadata, blank_frames=blank_frames)
    return replace(predicted, masks=masks, trimmed=trimmed, details=details, metadata=metadata)


def _find_voxels_beyond_labels(predicted: DynamicPrediction, masks: FrameMasks) -> Array:
    """Return the voxels (k, j, i) that the levels of a saved result may have trimmed off.

    No frame labels them, and they are outside the levels or outside the measured regions.
    """
    grid, planes = predicted.grid, predicted.boundary_planes
    is_beyond = np.zeros(grid.shape, bool)
    if planes and (lumen := merge_masks(predicted.masks)):
        points_ras = grid.crop(lumen.box).get_points_ras(lumen.voxels)
        region_planes = {
            Boundary.SUPERIOR: planes[Boundary.HARD_PALATE],
            Boundary.INFERIOR: planes[Boundary.EPIGLOTTIS_BASE],
        }
        is_beyond[lumen.box][lumen.voxels] = ~(
            is_between_levels(points_ras, planes) & is_between_levels(points_ras, region_planes)
        )
    for mask in filter(None, masks):
        is_beyond[mask.box] &= ~mask.voxels
    return is_beyond


def _compute_dice(first: Mask | None, second: Mask | None) -> float:
    if first is None or second is None:
        return 0.0
    box = get_enclosing_box([first, second])
    overlap_count = np.count_nonzero(first.to_array(box) & second.to_array(box))
    return 2 * overlap_count / float(first.voxels.sum() + second.voxels.sum())
