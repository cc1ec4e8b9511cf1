"""Removing false positives from the probability maps and the labels of a static scan, in place."""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ..core.anatomy import STRUCTURES, Landmark
from ..core.geometry import Grid
from ..core.levels import LandmarkPoints
from ..core.segmentation import Mask
from ..core.types import Array
from .model import NetworkRole
from .probability_map import ProbabilityMap
from .resampling import dilate_mask, sample_nearest

#: Connected components are formed from the voxels above this probability.
COMPONENT_THRESHOLD = 0.25
#: A component is removed if it is smaller than this fraction of its structure's largest one.
MIN_TISSUE_COMPONENT_FRACTION = 0.08
MIN_NASAL_COMPONENT_FRACTION = 0.03
#: It is also removed if it is further from the largest, for a midline or a bilateral structure.
MAX_MIDLINE_GAP_MM = 12.0
MAX_BILATERAL_GAP_MM = 60.0
#: Even a closed pharynx lies within this distance of one of ``_PHARYNX_AND_LINING``.
MAX_LINING_DISTANCE_MM = 6.0
#: No structure extends further behind the uvula. Beyond lie the spine and the neck muscles.
MAX_POSTERIOR_DISTANCE_MM = 36.0
#: From this depth below the hard palate, air in front of the soft palate is in the mouth.
MIN_ORAL_DEPTH_MM = 5.0
#: A smaller component of the nasal cavity is removed, unless it touches the pharynx.
MIN_NASAL_ISLAND_ML = 0.25

_MIDLINE_STRUCTURES = ("tongue", "soft_palate", "epiglottis")
_PHARYNX_AND_LINING = ("airway", "soft_palate", "epiglottis", "retropalatal_walls")


def remove_false_positives(
    maps: dict[NetworkRole, ProbabilityMap], landmarks_mm: LandmarkPoints
) -> None:
    """Remove spurious components of tissue and nose, and lumen far from the pharynx.

    Parameters
    ----------
    maps
        The map of the tissue network, and those of the lumen networks that are in view.
    landmarks_mm
        The landmarks, in the maps' coordinates.
    """
    tissues = maps[NetworkRole.TISSUES]
    posterior_limit_mm = landmarks_mm[Landmark.PALATE_TIP][1] - MAX_POSTERIOR_DISTANCE_MM
    row_count = (posterior_limit_mm - tissues.grid.ijk_to_ras[1, 3]) / tissues.grid.spacing_mm[1]
    tissues.probabilities[:, :, : max(int(row_count), 0)] = 0
    for label in tissues.labels:
        if label != "airway":
            remove_spurious_components(tissues, label, MIN_TISSUE_COMPONENT_FRACTION)
    if upper_lumen := maps.get(NetworkRole.UPPER_LUMEN):
        remove_spurious_components(upper_lumen, "nasal_cavity", MIN_NASAL_COMPONENT_FRACTION)
    lumen_maps = [maps[role] for role in maps if role != NetworkRole.TISSUES]
    _remove_distant_lumen(lumen_maps, tissues)
    _remove_oral_air(lumen_maps, tissues, landmarks_mm[Landmark.HARD_PALATE][2] - MIN_ORAL_DEPTH_MM)


def remove_nasal_islands(labels: Array, voxel_volume_ml: float) -> None:
    """Erase the fragments that sampling thin nasal passages leaves in undivided ``labels``."""
    is_nasal = labels == STRUCTURES["nasal_cavity"].value
    nasal_mask = Mask.from_array(is_nasal)
    if nasal_mask is None:
        return
    box = tuple(slice(max(extent.start - 1, 0), extent.stop + 1) for extent in nasal_mask.box)
    is_pharynx = labels[box] == STRUCTURES["airway"].value
    components, _ = ndimage.label(is_nasal[box] | is_pharynx, np.ones((3, 3, 3)))
    is_island = np.bincount(components.ravel()) * voxel_volume_ml < MIN_NASAL_ISLAND_ML
    is_island[components[is_pharynx]] = False
    labels[box][is_island[components] & is_nasal[box]] = 0


def remove_spurious_components(
    probability_map: ProbabilityMap, label: str, min_size_fraction: float
) -> None:
    """Zero the connected components of a structure that are small or far from its largest one.

    All large components nearby are kept, because many structures are bilateral, and dental metal
    can split the mandible.

    Parameters
    ----------
    probability_map, label
        The map, and its channel to modify.
    min_size_fraction
        The minimum size of a component, relative to the largest.
    """
    probabilities = probability_map.get_channel(label)
    mask = Mask.from_array((probabilities > COMPONENT_THRESHOLD).cpu().numpy())
    if mask is None:
        return
    components, component_count = ndimage.label(mask.voxels, np.ones((3, 3, 3)))
    if component_count == 1:
        return
    sizes = np.bincount(components[mask.voxels])[1:]
    boxes = ndimage.find_objects(components)
    starts = np.array([[extent.start for extent in box] for box in boxes])
    stops = np.array([[extent.stop for extent in box] for box in boxes])
    largest = sizes.argmax()
    gaps_voxels = np.maximum(starts - stops[largest], starts[largest] - stops).max(axis=1)
    max_gap_mm = MAX_MIDLINE_GAP_MM if label in _MIDLINE_STRUCTURES else MAX_BILATERAL_GAP_MM
    is_distant = gaps_voxels * probability_map.grid.spacing_mm[0] > max_gap_mm
    is_small = sizes < min_size_fraction * sizes.max()
    is_spurious = np.append(False, is_distant | is_small)  # component 0 is the background
    spurious_mask = torch.from_numpy(is_spurious[components]).to(probabilities.device)
    probabilities[mask.box].masked_fill_(spurious_mask, 0)


def _remove_distant_lumen(lumen_maps: list[ProbabilityMap], tissues: ProbabilityMap) -> None:
    """Zero the airway far from the tissue network's pharynx: a vessel, a tooth or a sinus."""
    labels = [label for label in _PHARYNX_AND_LINING if label in tissues.labels]
    lining = torch.stack([tissues.get_channel(label) for label in labels]).sum(0)
    radius_voxels = round(MAX_LINING_DISTANCE_MM / tissues.grid.spacing_mm[0])
    is_distant = ~dilate_mask(lining > 0.05, radius_voxels)
    _remove_airway(lumen_maps, is_distant, tissues.grid)


def _remove_oral_air(
    lumen_maps: list[ProbabilityMap], tissues: ProbabilityMap, max_height_mm: float
) -> None:
    """Zero the airway that has the soft palate behind it, below ``max_height_mm``."""
    if "soft_palate" not in tissues.labels:
        return
    is_palate = tissues.get_channel("soft_palate") > 0.5
    # The most posterior voxel of the palate is excluded, because it borders the pharynx.
    is_oral = is_palate.cumsum(1) - is_palate.long() > 0
    slice_count = (max_height_mm - tissues.grid.ijk_to_ras[2, 3]) / tissues.grid.spacing_mm[2]
    is_oral[max(int(slice_count), 0) :] = False
    _remove_airway([tissues, *lumen_maps], is_oral, tissues.grid)


def _remove_airway(maps: list[ProbabilityMap], mask: Tensor, mask_grid: Grid) -> None:
    """Zero the airway of ``maps`` within the boolean ``mask`` on ``mask_grid``."""
    for probability_map in maps:
        airway = probability_map.get_channel("airway")
        k, j, i = (airway > 1e-3).nonzero().T
        ijk_to_ras = airway.new_tensor(probability_map.grid.ijk_to_ras[:3])
        points_ras = torch.stack([i, j, k], 1) * ijk_to_ras.diagonal() + ijk_to_ras[:, 3]
        airway[k, j, i] *= ~sample_nearest(mask, mask_grid, points_ras)
