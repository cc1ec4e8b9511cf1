"""The volume of each structure, with a flag if it is missing, partial or implausible."""

import math

import numpy as np

from ..core.anatomy import (
    LATERAL_WALLS,
    LUMEN,
    PHARYNX_PARTS,
    STATIC_STRUCTURES,
    STRUCTURES,
    Boundary,
)
from ..core.flags import Flag, FlagCode
from ..core.geometry import Grid
from ..core.levels import BoundaryPoints
from ..core.segmentation import Mask
from .coverage import Coverage
from .sampling import sample_points_ras
from .schema import CustomStructureEntry, round_measurement, round_point

#: Outside these multiples of the typical volume, a segmentation error is more likely than not.
#: The minimum does not apply to lumen, which can collapse.
MIN_TYPICAL_VOLUME_FACTOR = 0.15
MAX_TYPICAL_VOLUME_FACTOR = 3.0
#: A custom structure's location is the most central of about this many of its voxels.
LOCATION_SAMPLE_COUNT = 2000
_TRUNCATION_TEXT = "partly outside the scan, so its volume is underestimated"

#: The levels that cut each structure, from superior to inferior.
LEVELS_BY_STRUCTURE: dict[str, tuple[Boundary, ...]] = {
    "nasopharynx": (Boundary.HARD_PALATE,),
    "retropalatal_airway": (Boundary.HARD_PALATE, Boundary.PALATE_TIP),
    "retroglossal_airway": (Boundary.PALATE_TIP, Boundary.EPIGLOTTIS_BASE),
    "laryngeal_airway": (Boundary.EPIGLOTTIS_BASE, Boundary.INFERIOR),
    "retropalatal_walls": (Boundary.HARD_PALATE, Boundary.PALATE_TIP),
    "retroglossal_walls": (Boundary.PALATE_TIP, Boundary.EPIGLOTTIS_BASE),
}
#: The boundaries between which a structure lies. It is truncated if one is out of view.
_BOUNDARIES_BY_STRUCTURE = LEVELS_BY_STRUCTURE | {
    "nasal_cavity": (Boundary.SUPERIOR, Boundary.HARD_PALATE),
    "nasopharynx": (Boundary.PHARYNX_ROOF, Boundary.HARD_PALATE),
    "soft_palate": (Boundary.HARD_PALATE, Boundary.PALATE_TIP),
    "epiglottis": (Boundary.EPIGLOTTIS_BASE,),
}


def measure_volumes(coverage: Coverage) -> tuple[dict[str, float | None], list[Flag]]:
    """Measure the ``STATIC_STRUCTURES``, and ``airway`` if it is present.

    Parameters
    ----------
    coverage
        The prediction, and what its scan shows.

    Returns
    -------
    The volumes in millilitres by name, and their flags. An empty structure has the volume zero if
    it is closed lumen, and None otherwise. So has a part between levels that were not observed.
    """
    segmentation = coverage.prediction.segmentation
    names = list(STATIC_STRUCTURES)
    if "airway" in segmentation.masks:
        names.append("airway")
    volumes_ml: dict[str, float | None] = {}
    flags = []
    for name in names:
        mask = segmentation.masks.get(name)
        if mask is None or is_unlocated(name, coverage):
            flags.append(flag := _explain_absence(name, coverage))
            volumes_ml[name] = 0.0 if flag.code == FlagCode.CLOSED else None
        else:
            volumes_ml[name] = volume_ml = segmentation.compute_volume_ml(mask)
            flags += _check_volume(name, mask, volume_ml, coverage)
    return volumes_ml, flags


def measure_custom_structures(
    coverage: Coverage,
) -> tuple[dict[str, CustomStructureEntry], list[Flag]]:
    """Return each custom structure in ``coverage`` by name, and flags for the truncated ones."""
    segmentation = coverage.prediction.segmentation
    entries, flags = {}, []
    for structure, mask in segmentation.get_custom_segments():
        entry = CustomStructureEntry(title=structure.title, volume_ml=None, point_ras=None)
        entries[structure.name] = entry
        if mask is None:
            continue
        points_ras = sample_points_ras(mask, segmentation.grid, LOCATION_SAMPLE_COUNT)
        distances_mm = np.linalg.norm(points_ras - points_ras.mean(axis=0), axis=1)
        entry["volume_ml"] = round_measurement(segmentation.compute_volume_ml(mask))
        entry["point_ras"] = round_point(points_ras[distances_mm.round(3).argmin()])
        if coverage.field_of_view.is_near_edge(mask):
            message = f"{structure.title}: {_TRUNCATION_TEXT}."
            flags.append(Flag(FlagCode.TRUNCATED, message, structure.name))
    return entries, flags


def is_unlocated(name: str, coverage: Coverage) -> bool:
    """Return whether ``coverage`` has observed none of the levels that cut the part ``name``."""
    levels = LEVELS_BY_STRUCTURE.get(name, ())
    if not levels or not coverage.prediction.has_landmarks:
        return False
    return all(coverage.is_unobserved(level) for level in levels)


def _create_flag(code: FlagCode, name: str, text: str) -> Flag:
    return Flag(code, f"{STRUCTURES[name].title}: {text}.", name)


def _explain_absence(name: str, coverage: Coverage) -> Flag:
    if _is_excluded_by_levels(name, coverage.field_of_view.grid, coverage.boundaries_ras):
        return _create_flag(
            FlagCode.OUTSIDE_LEVELS, name, "outside the levels, so it has no volume"
        )
    if _is_closed(name, coverage):
        return _create_flag(FlagCode.CLOSED, name, "no air was found in it")
    if _has_boundary_out_of_view(name, coverage):
        return _create_flag(FlagCode.OUT_OF_VIEW, name, "outside the scan, so it has no volume")
    return _create_flag(FlagCode.NOT_FOUND, name, "not found, so it has no volume")


def _check_volume(name: str, mask: Mask, volume_ml: float, coverage: Coverage) -> list[Flag]:
    flags = []
    is_truncated = coverage.is_truncated(mask) or _has_boundary_out_of_view(name, coverage)
    if is_truncated:
        flags.append(_create_flag(FlagCode.TRUNCATED, name, _TRUNCATION_TEXT))
    typical_ml = STRUCTURES[name].typical_volume_ml
    is_too_small = name not in LUMEN and volume_ml < typical_ml * MIN_TYPICAL_VOLUME_FACTOR
    if (is_too_small and not is_truncated) or volume_ml > typical_ml * MAX_TYPICAL_VOLUME_FACTOR:
        text = f"{volume_ml:.1f} mL is far from the typical {typical_ml:g} mL; check it"
        flags.append(_create_flag(FlagCode.UNUSUAL_VOLUME, name, text))
    return flags


def _has_boundary_out_of_view(name: str, coverage: Coverage) -> bool:
    return any(map(coverage.is_out_of_view, _BOUNDARIES_BY_STRUCTURE.get(name, ())))


def _is_closed(name: str, coverage: Coverage) -> bool:
    """Return whether an empty structure is lumen that was in view and was searched for."""
    segmentation = coverage.prediction.segmentation
    if name not in LUMEN or "airway" in segmentation.masks:
        return False
    if coverage.prediction.has_landmarks:
        return not any(map(coverage.is_unobserved, _BOUNDARIES_BY_STRUCTURE[name]))
    if name not in PHARYNX_PARTS:
        return False
    # Without landmarks, labelled lumen both above and below a part shows that it was annotated.
    indices = [index for index, part in enumerate(PHARYNX_PARTS) if part in segmentation.masks]
    return bool(indices) and indices[0] < PHARYNX_PARTS.index(name) < indices[-1]


def _is_excluded_by_levels(name: str, grid: Grid, boundaries_ras: BoundaryPoints) -> bool:
    """Return whether less than one slice lies between the boundaries that delimit a structure."""
    if name not in PHARYNX_PARTS and name not in LATERAL_WALLS:
        return False
    upper_boundary, lower_boundary = _BOUNDARIES_BY_STRUCTURE[name]
    upper_boundaries, lower_boundaries = [upper_boundary], [lower_boundary]
    if name in PHARYNX_PARTS:
        upper_boundaries.append(
            Boundary.SUPERIOR if name == "nasopharynx" else Boundary.HARD_PALATE
        )
        lower_boundaries.append(Boundary.INFERIOR)
    heights_mm = {boundary: point[2] for boundary, point in boundaries_ras.items()}
    top_mm = min(heights_mm.get(boundary, math.inf) for boundary in upper_boundaries)
    bottom_mm = max(heights_mm.get(boundary, -math.inf) for boundary in lower_boundaries)
    return bool(top_mm - bottom_mm < grid.spacing_mm[grid.ras_axes[2]])
