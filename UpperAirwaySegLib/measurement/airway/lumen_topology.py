"""Separating a static scan's patent lumen from blind-ending recesses and spurious components.

Arrays are in RAS order, so their first axis runs over the most nearly axial slices, inferior first.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ...core.anatomy import PHARYNX_LUMEN, PHARYNX_PARTS
from ...core.geometry import Grid, transform_points
from ...core.segmentation import Segmentation
from ...core.types import Array, Box

#: A component is spurious if it is smaller than this and than a tenth of the largest component.
MAX_SPURIOUS_VOLUME_ML = 0.3
#: The limit on the scan's first or last slice, where little lumen may be in view beyond a closure.
MAX_SPURIOUS_EDGE_VOLUME_ML = 0.05
#: A component is also spurious if its in-plane distance from the largest one exceeds its vertical
#: distance by more than this.
MAX_OFF_AXIS_DISTANCE_MM = 10.0
#: Unlabelled voxels that lumen encloses are a labelling error, and are filled up to this volume.
MAX_HOLE_VOLUME_ML = 0.1
#: A channel that comes this close to an end of the lumen is patent, because ends may be oblique.
END_PROXIMITY_MM = 12.0
#: A component that spans this fraction of a larger one's slices is a parallel channel of it.
MIN_PARALLEL_OVERLAP_FRACTION = 0.7
#: Lumen must continue this far below the epiglottis base, or it is taken for a vallecula.
VALLECULA_DEPTH_MM = 4.0
#: A region may end this far from its boundary without counting as shortened or closed.
BOUNDARY_TOLERANCE_MM = 4.0

#: Voxels are connected through faces, edges and corners.
FULL_CONNECTIVITY = np.ones((3, 3, 3), bool)
_IN_SLICE_CONNECTIVITY = FULL_CONNECTIVITY & np.array([False, True, False])[:, None, None]


@dataclass(frozen=True, kw_only=True)
class LumenTopology:
    """The pharyngeal lumen, cropped to its bounding box with a margin of one empty voxel.

    Attributes
    ----------
    grid
        The geometry of the arrays.
    lumen
        The mask (k, j, i) with holes filled and without spurious components.
    detached
        The mask (k, j, i) of those spurious components.
    patent_segments
        Masks of the lumen without blind-ending recesses, from superior to inferior. A closure
        separates each segment from the next.
    part_counts
        The voxel counts of ``lumen``, indexed (slice, ``PHARYNX_PARTS``). Undivided lumen is in no
        column.
    has_undivided_lumen
        Whether the segmentation has the structure ``airway``.
    """

    grid: Grid
    lumen: Array
    detached: Array
    patent_segments: list[Array]
    part_counts: Array
    has_undivided_lumen: bool


def analyze_lumen(segmentation: Segmentation, view_grid: Grid) -> LumenTopology | None:
    """Return the topology of the pharynx in ``segmentation``, or None if it is not labelled.

    ``view_grid`` covers the part of the scan that holds signal.
    """
    pharynx = segmentation.get_union(PHARYNX_LUMEN)
    if pharynx is None:
        return None
    box = tuple(slice(extent.start - 1, extent.stop + 1) for extent in pharynx.box)
    box_grid = segmentation.grid.crop(box)
    pharynx_voxels, grid = box_grid.to_ras_order(pharynx.to_array(box))
    filled = _fill_holes(np.ascontiguousarray(pharynx_voxels), grid.voxel_volume_ml)
    segments = _find_segments(filled, grid, view_grid)
    lumen = np.logical_or.reduce(segments)

    part_counts = np.zeros((len(lumen), len(PHARYNX_PARTS)))
    for part_index, name in enumerate(PHARYNX_PARTS):
        if mask := segmentation.masks.get(name):
            part_voxels, _ = box_grid.to_ras_order(mask.to_array(box))
            part_counts[:, part_index] = [np.count_nonzero(plane) for plane in part_voxels & lumen]
    return LumenTopology(
        grid=grid,
        lumen=lumen,
        detached=filled & ~lumen,
        patent_segments=[_remove_recesses(segment, grid.spacing_mm[2]) for segment in segments],
        part_counts=part_counts,
        has_undivided_lumen="airway" in segmentation.masks,
    )


def find_occupied_slices(voxels: Array) -> Array:
    """Return the indices k at which ``voxels`` (k, j, i) has a non-zero value."""
    return np.flatnonzero(voxels.any(axis=(1, 2)))


def _fill_holes(lumen: Array, voxel_volume_ml: float) -> Array:
    tissue_labels, component_count = ndimage.label(~lumen, FULL_CONNECTIVITY)
    if component_count == 1:
        return lumen
    is_hole = np.bincount(tissue_labels.ravel()) * voxel_volume_ml <= MAX_HOLE_VOLUME_ML
    is_hole[tissue_labels[0, 0, 0]] = False  # the margin belongs to the surrounding tissue
    return np.asarray(lumen | is_hole[tissue_labels])


def _find_segments(lumen: Array, grid: Grid, scan_grid: Grid) -> list[Array]:
    """Return the lumen's consecutive components from superior to inferior, as masks.

    A component that runs parallel to a larger one is merged with it. Spurious ones are dropped.
    """
    labels, _ = ndimage.label(lumen, FULL_CONNECTIVITY)
    volumes_ml = np.bincount(labels[lumen])[1:] * grid.voxel_volume_ml
    boxes = ndimage.find_objects(labels)
    extents = [box[0] for box in boxes]
    scan_edges_k = transform_points(grid.ras_to_ijk, scan_grid.corners_ras)[:, 2]
    is_on_edge = [
        extent.start - 1 < scan_edges_k.min() or extent.stop > scan_edges_k.max()
        for extent in extents
    ]
    limits_ml = np.where(is_on_edge, MAX_SPURIOUS_EDGE_VOLUME_ML, MAX_SPURIOUS_VOLUME_ML)
    is_small = volumes_ml < np.minimum(limits_ml, volumes_ml.max() / 10)
    largest_box = boxes[volumes_ml.argmax()]

    # Largest first, a component starts a segment if most of its slices belong to none yet.
    segment_by_slice = np.full(len(lumen), -1)
    components_by_segment: dict[int, list[int]] = {}
    for component in np.argsort(-volumes_ml, kind="stable").tolist():
        if is_small[component] or _is_off_axis(boxes[component], largest_box, grid):
            continue
        slice_segments = segment_by_slice[extents[component]]
        assigned = slice_segments[slice_segments >= 0]
        if 2 * len(assigned) < len(slice_segments):
            slice_segments[slice_segments < 0] = component
            components_by_segment[component] = [component]
        elif len(assigned) > MIN_PARALLEL_OVERLAP_FRACTION * np.sum(
            segment_by_slice == assigned[0]
        ):
            components_by_segment[assigned[0]].append(component)

    order = sorted(
        components_by_segment, key=lambda segment: -extents[segment].start - extents[segment].stop
    )
    return [
        np.logical_or.reduce([labels == index + 1 for index in components_by_segment[segment]])
        for segment in order
    ]


def _is_off_axis(box: Box, largest_box: Box, grid: Grid) -> bool:
    gaps = [
        max(extent.start - other.stop, other.start - extent.stop, 0)
        for extent, other in zip(box, largest_box, strict=True)
    ]
    vertical_mm, anteroposterior_mm, lateral_mm = grid.spacing_mm[::-1] * gaps
    return bool(np.hypot(anteroposterior_mm, lateral_mm) > MAX_OFF_AXIS_DISTANCE_MM + vertical_mm)


def _remove_recesses(segment: Array, slice_spacing_mm: float) -> Array:
    """Remove blind-ending recesses, such as the valleculae or the air anterior to the uvula.

    An in-slice component is kept if it can be reached, slice by slice, from both ends.
    """
    occupied = find_occupied_slices(segment)
    seed_slice_count = min(round(END_PROXIMITY_MM / slice_spacing_mm), len(occupied) // 3) + 1
    labels, label_count = ndimage.label(segment, _IN_SLICE_CONNECTIVITY)
    interior_labels = labels[:, 1:-1, 1:-1]

    def find_reachable_labels(slice_indices: range) -> Array:
        is_reachable = np.zeros(label_count + 1, bool)
        for k in slice_indices[:seed_slice_count]:
            is_reachable[labels[k][segment[k]]] = True
        for k in slice_indices[seed_slice_count:]:
            # Dilate what was reached on the previous slice by a 3 x 3 square.
            reached = is_reachable[labels[k - slice_indices.step]]
            reached = reached[:-2] | reached[1:-1] | reached[2:]
            reached = reached[:, :-2] | reached[:, 1:-1] | reached[:, 2:]
            is_reachable[interior_labels[k][reached]] = True
            is_reachable[0] = False
        return is_reachable

    ascending = range(occupied[0], occupied[-1] + 1)
    is_patent = find_reachable_labels(ascending) & find_reachable_labels(ascending[::-1])
    # No label is patent if the only channel reverses its vertical direction.
    return np.asarray(is_patent[labels]) if is_patent.any() else segment
