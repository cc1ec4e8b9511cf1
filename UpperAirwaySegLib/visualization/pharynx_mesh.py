"""The pharynx as one watertight surface, with the topology and the volume of its labels.

Smoothing a mesh freely collapses a narrow passage, and can make opposite walls intersect. Here each
marching-cubes vertex only slides between its two voxel centres, which prevents both.
"""

from dataclasses import dataclass
from functools import cache, partial
from itertools import product

import numpy as np
from scipy import ndimage

from ..core.geometry import Grid
from ..core.segmentation import Segmentation, find_bounding_box
from ..core.types import Array
from ..measurement.airway.lumen_topology import FULL_CONNECTIVITY, LumenTopology, analyze_lumen
from .mesh import Surface, contour_voxels

#: The standard deviation of the smoothing, as a fraction of the largest voxel spacing...
SMOOTHING_SPACING_FRACTION = 0.5
#: ...and the least that it is along any axis.
MIN_SMOOTHING_VOXELS = 0.7
#: The threshold is corrected again at this scale, so that it follows each thick slice's outline.
FINE_THRESHOLD_VOXELS = 1.5
#: Added to the local weight of the boundary, so that the threshold tends to 0.5 far from it.
THRESHOLD_REGULARIZATION = 0.01
#: A vertex keeps this fraction of a voxel from both centres, so that no triangle is degenerate.
MIN_VERTEX_OFFSET = 0.08
#: The empty border around a body's voxels, for the smoothing.
MARGIN_VOXELS = 2
VOLUME_FIT_ITERATIONS = 12
VOLUME_FIT_TOLERANCE = 0.002
#: Detached pieces are omitted, the smallest first, up to this fraction of the labels' volume.
MAX_OMITTED_VOLUME_FRACTION = 0.025
#: No smaller piece is meshed, so that scattered voxels never become hundreds of bodies.
MIN_DETACHED_VOLUME_ML = 0.05

#: The offsets (k, j, i) of a 2 x 2 x 2 block. Corner n is opposite corner 7 - n.
_BLOCK_CORNERS = list(product((0, 1), repeat=3))


@dataclass(frozen=True, kw_only=True)
class LumenBody:
    """One connected piece of lumen: its ``surface``, and the ``voxels`` on ``grid`` within it.

    It ``is_detached`` if it lies beside the airway, so that the calibre measures ignore it.
    """

    surface: Surface
    voxels: Array
    grid: Grid
    is_detached: bool


def extract_pharynx_bodies(segmentation: Segmentation) -> list[LumenBody]:
    """Mesh the pharyngeal lumen of ``segmentation``.

    Returns
    -------
    One body for a patent airway, one for each piece of a closed one, and none without lumen. A
    detached piece is a further body only if omitting it would exceed
    ``MAX_OMITTED_VOLUME_FRACTION``. Enclosed cavities are filled.
    """
    topology = analyze_lumen(segmentation, segmentation.grid)
    if topology is None:
        return []
    labels, body_count = ndimage.label(topology.lumen, FULL_CONNECTIVITY)
    pieces = [labels == label for label in range(1, body_count + 1)]
    bodies = []
    for index, voxels in enumerate([*pieces, *_select_detached_pieces(topology)]):
        if box := find_bounding_box(voxels):
            padded_box = tuple(slice(s.start - MARGIN_VOXELS, s.stop + MARGIN_VOXELS) for s in box)
            padded, grid = np.pad(voxels[box], MARGIN_VOXELS), topology.grid.crop(padded_box)
            bodies.append(_mesh_body(padded, grid, is_detached=index >= body_count))
    return bodies


def _select_detached_pieces(topology: LumenTopology) -> list[Array]:
    """Return the components of ``topology.detached`` that are too large to omit, as masks."""
    detached_count = np.count_nonzero(topology.detached)
    total_count = np.count_nonzero(topology.lumen) + detached_count
    max_omitted_count = MAX_OMITTED_VOLUME_FRACTION * total_count
    if detached_count <= max_omitted_count:
        return []
    labels, _ = ndimage.label(topology.detached, FULL_CONNECTIVITY)
    counts = np.bincount(labels[topology.detached])
    order = np.argsort(counts, kind="stable")
    is_selected = np.cumsum(counts[order]) > max_omitted_count
    is_selected &= counts[order] * topology.grid.voxel_volume_ml >= MIN_DETACHED_VOLUME_ML
    return [labels == label for label in order[is_selected]]


def _mesh_body(voxels: Array, grid: Grid, *, is_detached: bool) -> LumenBody:
    # Label 1 starts at the first voxel, which is in the margin. Any other is an enclosed cavity.
    voxels = ndimage.label(~voxels, FULL_CONNECTIVITY)[0] != 1
    joined = ndimage.label(~_join_diagonal_contacts(voxels))[0] != 1

    midpoints, triangles = Surface.from_poly_data(contour_voxels(joined))
    lower, upper = np.floor(midpoints).astype(int), np.ceil(midpoints).astype(int)
    is_lower_inside = joined[tuple(lower.T[::-1])][:, None]
    inner, outer = np.where(is_lower_inside, lower, upper), np.where(is_lower_inside, upper, lower)
    offsets = _compute_vertex_offsets(voxels, grid.spacing_mm, inner, outer)

    def create_surface(shift: float) -> Surface:
        fractions = np.clip(offsets + shift, MIN_VERTEX_OFFSET, 1 - MIN_VERTEX_OFFSET)
        return Surface(inner + fractions[:, None] * (outer - inner), triangles)

    # Newton's method. Each vertex stands for one voxel face, so their count approximates the slope.
    voxel_count, shift = np.count_nonzero(voxels), 0.0
    for _ in range(VOLUME_FIT_ITERATIONS):
        surface = create_surface(shift)
        missing_volume = voxel_count - surface.compute_volume()
        if abs(missing_volume) < VOLUME_FIT_TOLERANCE * voxel_count:
            break
        shift += missing_volume / len(offsets)
    surface = surface.transform(grid.ijk_to_ras)
    return LumenBody(surface=surface, voxels=joined, grid=grid, is_detached=is_detached)


def _join_diagonal_contacts(voxels: Array) -> Array:
    """Add voxels until no two, inside or outside, are adjacent only at an edge or a corner.

    The measures count such a contact as patent, but marching cubes would cut it. The result is
    *well-composed*, so its surface is a manifold. ``voxels`` must have an empty border.
    """
    joined = voxels.copy()
    corners = [
        joined[
            tuple(
                slice(offset, size - 1 + offset)
                for offset, size in zip(corner, joined.shape, strict=True)
            )
        ]
        for corner in _BLOCK_CORNERS
    ]
    additions_by_pattern = _create_addition_table()
    while True:
        patterns = sum(corner.view(np.uint8) * np.uint8(1 << n) for n, corner in enumerate(corners))
        additions = additions_by_pattern.take(patterns)
        if not additions.any():
            return joined
        block_indices = np.unravel_index(np.flatnonzero(additions), additions.shape)
        for n, corner in enumerate(corners):
            corner[block_indices] |= additions[block_indices] & (1 << n) > 0


@cache
def _create_addition_table() -> Array:
    """Return the corner to add to a block, for each pattern of its corners. Both are bit masks."""
    patterns = np.arange(256)
    additions = np.zeros(256, np.uint8)
    for first, second in product(range(8), repeat=2):
        if (first ^ second).bit_count() < 2:
            continue
        # The face or the block of which the two corners are a diagonal.
        cell = sum(1 << n for n in range(8) if (n ^ first) & ~(first ^ second) == 0)
        diagonal = 1 << first | 1 << second
        for pattern in (diagonal, cell ^ diagonal):
            empty_corners = cell ^ pattern
            additions[patterns & cell == pattern] = empty_corners & -empty_corners  # the first one
    return additions


def _compute_vertex_offsets(voxels: Array, spacing_mm: Array, inner: Array, outer: Array) -> Array:
    """Locate the smooth boundary of ``voxels`` between pairs of their coordinates (n, 3).

    A fixed threshold of the blurred mask would erode a narrow passage and fill a narrow fold. The
    threshold is instead the blurred mask's local mean on the labels' own boundary.

    Returns
    -------
    The fractions (n,) of the way from ``inner`` to ``outer``.
    """
    sigmas = SMOOTHING_SPACING_FRACTION * spacing_mm.max() / spacing_mm[::-1]
    sigmas = np.maximum(sigmas, MIN_SMOOTHING_VOXELS)
    fine_sigmas = FINE_THRESHOLD_VOXELS * spacing_mm.min() / spacing_mm[::-1]
    blur = partial(ndimage.gaussian_filter, output=np.float32, mode="constant", truncate=2.5)

    # A face between thick slices locates the boundary poorly, so it has almost no weight.
    face_weights = (spacing_mm.min() / (np.abs(outer - inner) @ spacing_mm)) ** 4
    inner_indices, outer_indices = tuple(inner.T[::-1]), tuple(outer.T[::-1])
    weights = np.zeros(voxels.shape, np.float32)
    for indices in (inner_indices, outer_indices):
        np.add.at(weights, indices, face_weights.astype(np.float32))
    level = blur(voxels, sigmas) - 0.5
    for window_sigmas in (sigmas, fine_sigmas):
        weight_sums = blur(weights, window_sigmas) + THRESHOLD_REGULARIZATION
        level -= blur(weights * level, window_sigmas) / weight_sums
    inner_level, outer_level = level[inner_indices], level[outer_indices]
    return np.asarray((inner_level / np.maximum(inner_level - outer_level, 1e-6)).clip(0, 1))
