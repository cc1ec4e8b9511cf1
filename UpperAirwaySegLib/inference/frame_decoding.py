"""Converting a dynamic network's probabilities to the segmentation of a frame.

The lumen's probability is trained to equal the fraction of a voxel that is air. Whether air
passes is decided on the network's grid, because coarser voxels both bridge a short contact between
the walls and dilute a slit. A passage is a connected component of air on that grid.
"""

from collections.abc import Mapping
from itertools import product

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from ..core.frame_detail import FractionMap, FrameDetail, FrameSegmentation
from ..core.geometry import Grid, transform_points
from ..core.segmentation import Mask, find_bounding_box
from ..core.types import Array, Box
from .probability_map import ProbabilityMap
from .resampling import find_voxels_in_view, resample_volumes

#: Only the bounding box of the probabilities above this is resampled.
MIN_FOREGROUND_PROBABILITY = 0.1
#: A voxel of the network's grid is part of a passage if it has this air fraction.
MIN_PASSAGE_FRACTION = 0.2
#: A voxel that no air passes keeps at most this fraction, which the measures treat as closed.
MAX_IMPASSABLE_FRACTION = 0.12
#: A voxel belongs to a tissue that is this fraction of its solid part, and this of all of it.
MIN_SOLID_FRACTION = 0.45
MIN_TISSUE_FRACTION = 0.2
#: This length along each axis is added to both terms of the confidence, as a square or a cube. The
#: partial volumes of a lumen that is nearly closed then do not count as uncertainty.
CONFIDENCE_SMOOTHING_MM = 8.0

_NEIGHBOR_OFFSETS = np.array(list(product((-1, 0, 1), repeat=3)))


def crop_to_foreground(probability_map: ProbabilityMap, *, is_cine: bool) -> ProbabilityMap:
    """Return the bounding box of the structures in ``probability_map``, at least one voxel.

    If ``is_cine``, its slices are frames, and all are kept.
    """
    probabilities, grid = probability_map.probabilities, probability_map.grid
    is_foreground = (probabilities.amax(0) > MIN_FOREGROUND_PROBABILITY).cpu().numpy()
    extents = find_bounding_box(is_foreground) or (slice(0, 1),) * 3
    box = [
        slice(max(extent.start - 1, 0), min(extent.stop + 1, size))
        for extent, size in zip(extents, grid.shape, strict=True)
    ]
    if is_cine:
        box[0] = slice(0, grid.shape[0])
    return ProbabilityMap(probability_map.labels, probabilities[:, *box], grid.crop(tuple(box)))


def label_passages(probability_map: ProbabilityMap, grid: Grid, *, is_cine: bool) -> Array:
    """Return the index of the passage in each voxel of ``grid``, or zero.

    Parameters
    ----------
    probability_map
        Each of its ``airway`` channels is one frame or, if ``is_cine``, each slice of that channel.

    Returns
    -------
    Integers (airway channel, k, j, i).
    """
    source = probability_map.grid
    channels = [index for index, label in enumerate(probability_map.labels) if label == "airway"]
    is_air = (probability_map.probabilities[channels] >= MIN_PASSAGE_FRACTION).cpu().numpy()
    structure = np.zeros((3,) * 4, bool)
    structure[1, 1 if is_cine else slice(None)] = True
    labels, _ = ndimage.label(is_air, structure)
    # Sampling fills a finer grid, and scattering keeps a thin passage in a coarser one.
    sampled = resample_volumes(torch.from_numpy(labels).float(), source, grid, "nearest")
    passages = sampled.int().numpy()
    frames, *indices_kji = np.nonzero(is_air)
    source_ijk = np.column_stack(indices_kji[::-1])
    ijk = np.rint(transform_points(grid.ras_to_ijk @ source.ijk_to_ras, source_ijk)).astype(int)
    is_inside = np.all((ijk >= 0) & (ijk < grid.size_ijk), axis=1)
    passages[frames[is_inside], *ijk[is_inside].T[::-1]] = labels[is_air][is_inside]
    return passages


def average_into_voxels(probability_map: ProbabilityMap, grid: Grid) -> Array:
    """Return the mean (channel, k, j, i) of ``probability_map`` within each voxel of ``grid``.

    Unlike interpolation at the voxel centres, this conserves the size of a thin structure.
    """
    source = probability_map.grid
    factors_ijk = np.ceil(grid.spacing_mm / source.spacing_mm.min() - 0.1).clip(1).astype(int)
    fine_grid = subdivide_grid(grid, factors_ijk)
    values = resample_volumes(probability_map.probabilities, source, fine_grid)
    values *= find_voxels_in_view(source, fine_grid, values.device)
    if factors_ijk.max() > 1:
        values = functional.avg_pool3d(values, factors_ijk[::-1].tolist())
    return values.cpu().numpy()


def subdivide_grid(grid: Grid, factors_ijk: Array) -> Grid:
    """Return the grid that divides each voxel of ``grid`` by the integers ``factors_ijk``."""
    fine_to_coarse = np.diag([*(1 / factors_ijk), 1.0])
    fine_to_coarse[:3, 3] = (1 / factors_ijk - 1) / 2
    return Grid(
        tuple((grid.size_ijk * factors_ijk)[::-1].tolist()), grid.ijk_to_ras @ fine_to_coarse
    )


def estimate_confidences(lumen: Tensor, spacing_mm: float) -> list[float]:
    """Return each frame's expected Dice, from the ``lumen`` (frame, ...) at ``spacing_mm``."""
    smoothing = (CONFIDENCE_SMOOTHING_MM / spacing_mm) ** (lumen.ndim - 1)
    probabilities = lumen.flatten(1)
    is_lumen = (probabilities > 0.5).float()
    overlaps = (probabilities * is_lumen).sum(1)
    sizes = probabilities.sum(1) + is_lumen.sum(1)
    return ((2 * overlaps + smoothing) / (sizes + smoothing)).tolist()


def decode_frame(
    fractions: Mapping[str, Array], passages: Array, grid: Grid, box: Box, confidence: float | None
) -> FrameSegmentation:
    """Create a frame's segmentation.

    Parameters
    ----------
    fractions
        The fraction (k, j, i) of each voxel in ``box`` of ``grid``, by label. Only ``airway`` is
        required.
    passages
        The frame's result (k, j, i) of ``label_passages``.
    confidence
        It is stored as it is.
    """
    is_passable = _separate_passages(passages, fractions["airway"])
    air = np.minimum(fractions["airway"], np.where(is_passable, 1, MAX_IMPASSABLE_FRACTION))
    # The voxel with the most air in each axial slice or row is lumen, so that a slit is visible.
    in_plane_axes = tuple(axis for axis in range(3) if axis != 2 - grid.ras_axes[2])
    peaks = (air * is_passable).max(axis=in_plane_axes, keepdims=True)
    is_lumen = is_passable & ((air > 0.5) | (air == peaks))
    min_fractions = np.maximum(MIN_SOLID_FRACTION * (1 - air), MIN_TISSUE_FRACTION)

    def select_tissue(name: str) -> Mask | None:
        if name not in fractions:
            return None
        return Mask.from_array((fractions[name] > min_fractions) & ~is_lumen, box)

    detail = FrameDetail(
        air_fraction=FractionMap.from_array(air, box),
        soft_palate=select_tissue("soft_palate"),
        epiglottis=select_tissue("epiglottis"),
        confidence=confidence,
    )
    return FrameSegmentation(Mask.from_array(is_lumen, box), detail)


def _separate_passages(passages: Array, air: Array) -> Array:
    """Return the voxels of ``passages``, without those that touch more ``air`` of another one."""
    is_passable = passages > 0
    labels = passages[is_passable]
    if not len(labels) or labels.min() == labels.max():
        return is_passable
    padded_labels, padded_air = np.pad(passages, 1), np.pad(air, 1)
    _, row_count, column_count = padded_labels.shape
    steps = _NEIGHBOR_OFFSETS @ (row_count * column_count, column_count, 1)
    neighbors = np.flatnonzero(padded_labels) + steps[:, None]
    neighbor_labels = padded_labels.take(neighbors)
    is_other = (neighbor_labels > 0) & (neighbor_labels != labels)
    is_bridge = (is_other & (padded_air.take(neighbors) >= air[is_passable])).any(axis=0)
    is_passable[is_passable.copy()] = ~is_bridge
    return is_passable
