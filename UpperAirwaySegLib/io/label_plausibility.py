"""Detecting label values that have another meaning than the standard one, from gross anatomy.

An editor that starts from one of UpperAirwaySeg's label images keeps its header, whatever is drawn.
The limits are one-sided, so a child, a crop or a partly erased structure passes them.
"""

from itertools import permutations

import numpy as np

from ..core.anatomy import STRUCTURES
from ..core.segmentation import Segmentation

#: No structure has more than this multiple of its typical volume.
MAX_VOLUME_RATIO = 5.0
#: Two centroids are never further apart than their typical distance plus this.
MAX_EXCESS_DISTANCE_MM = 45.0
#: One structure is always above another if it typically is by more than this, and by more than
#: their horizontal distance. Pitching the head cannot reverse that.
MIN_ORDERED_HEIGHT_MM = 18.0

#: Each structure's centroid in the atlas, as (A, S) millimetres. All are on the midline. The
#: mandible is left out, because a crop moves its centroid from the chin to the condyles.
_TYPICAL_CENTROIDS_MM = {
    "nasal_cavity": (57, -33),
    "nasopharynx": (16, -40),
    "retropalatal_airway": (9, -60),
    "retroglossal_airway": (6, -93),
    "laryngeal_airway": (7, -118),
    "tongue": (37, -75),
    "other_tongue": (38, -99),
    "soft_palate": (20, -57),
    "epiglottis": (10, -105),
    "fat_pads": (7, -61),
    "retropalatal_walls": (8, -62),
    "retroglossal_walls": (6, -89),
}


def describe_implausibility(segmentation: Segmentation) -> str | None:
    """Return a clause that says why ``segmentation`` cannot be anatomy, or None if it can."""
    centroids_ras = {}
    for name, mask in segmentation.masks.items():
        volume_ml = segmentation.compute_volume_ml(mask)
        typical_ml = STRUCTURES[name].typical_volume_ml
        if volume_ml > MAX_VOLUME_RATIO * typical_ml:
            return f"{_describe(name)} has {volume_ml:.0f} mL, where {typical_ml:g} mL is typical"
        if name in _TYPICAL_CENTROIDS_MM:
            centroids_ras[name] = segmentation.get_points_ras(mask).mean(axis=0)
    for name, other_name in permutations(centroids_ras, 2):
        offset_ras = centroids_ras[name] - centroids_ras[other_name]
        depth_mm, height_mm = np.subtract(
            _TYPICAL_CENTROIDS_MM[name], _TYPICAL_CENTROIDS_MM[other_name]
        )
        if height_mm > max(MIN_ORDERED_HEIGHT_MM, abs(depth_mm)) and offset_ras[2] < 0:
            return f"{_describe(name)} lies below {_describe(other_name)}"
        distance_mm = np.linalg.norm(offset_ras)
        if distance_mm > np.hypot(depth_mm, height_mm) + MAX_EXCESS_DISTANCE_MM:
            return f"{_describe(name)} lies {distance_mm:.0f} mm from {_describe(other_name)}"
    return None


def _describe(structure_name: str) -> str:
    return f"value {STRUCTURES[structure_name].value} ({structure_name})"
