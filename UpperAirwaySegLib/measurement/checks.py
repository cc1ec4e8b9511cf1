"""Checks on a prediction's levels and provenance, which static and dynamic measurements report."""

from collections.abc import Collection

from ..core.anatomy import LATERAL_WALLS, LEVELS, STRUCTURES, Boundary
from ..core.field_of_view import FieldOfView
from ..core.flags import Flag, FlagCode
from ..core.geometry import Grid
from ..core.levels import BoundaryPoints, Levels, Plane, PlaneDict
from ..core.prediction import Prediction
from ..core.provenance import Provenance, QualityEstimate
from ..version import VERSION
from .common_schema import LevelHeights, MeasurementProvenance
from .sharpness import Sharpness

#: A result is flagged if the networks' expected airway Dice is below this.
MIN_CONFIDENCE = 0.8
#: The inferior level may lie this far below the segmented lumen without a flag.
LUMEN_END_TOLERANCE_MM = 1.0
#: A structure's measures are suspect beyond this spacing, on any voxel axis. The epiglottis is
#: about 3 mm thick, and the tongue's muscles are tens of millimetres.
DEFAULT_MAX_SLICE_SPACING_MM = 4.0
MAX_SLICE_SPACINGS_MM = {"epiglottis": 1.5, "tongue": 6.0, "other_tongue": 6.0}
#: Sharp scans have at most 3.2 mm. From a Gaussian blur of 1.5 mm, volumes are over 15% off.
MAX_EDGE_WIDTH_MM = 3.8
MAX_NOISE_FRACTION = 0.24
#: A structure is flagged if the mean probability of its voxels is below this.
DEFAULT_MIN_STRUCTURE_CONFIDENCE = 0.8
MIN_STRUCTURE_CONFIDENCES = {"nasal_cavity": 0.7}
LEVEL_DECIMALS = 2
PLANE_DECIMALS = 5

_ARTIFACT_MESSAGES = {
    FlagCode.METAL: (
        "There is a signal void near the teeth, as from dental metal. "
        "Check the tongue and mandible."
    ),
    FlagCode.MOTION: "The scan has severe motion artefact. Check the borders of all structures.",
    FlagCode.DEFACED: "The scan is defaced, so the nose, tongue and mandible may be incomplete.",
}


def measure_levels(
    boundaries_ras: BoundaryPoints,
    field_of_view: FieldOfView,
    guessed_levels: Collection[Boundary] = (),
) -> tuple[LevelHeights, list[Flag]]:
    """Report the height of each level.

    Parameters
    ----------
    boundaries_ras
        Where each known boundary crosses the airway.
    field_of_view
        What the image shows.
    guessed_levels
        The levels that were extrapolated.

    Returns
    -------
    The heights, with None for a level that is unknown or out of view, and a flag for each level
    that is out of view or guessed.
    """
    heights_mm: LevelHeights = {level.value: None for level in LEVELS}
    flags = []
    for level in LEVELS:
        if level not in boundaries_ras:
            continue
        title = level.replace("_", " ")
        if not field_of_view.contains(boundaries_ras[level]):
            message = f"The {title} level is out of view."
            flags.append(Flag(FlagCode.LEVEL_OUT_OF_VIEW, message, level=level))
            continue
        heights_mm[level.value] = round(float(boundaries_ras[level][2]), LEVEL_DECIMALS)
        if level in guessed_levels:
            message = f"The {title} level is a guess, as its landmark is not clearly seen. Set it."
            flags.append(Flag(FlagCode.LEVEL_GUESSED, message, level=level))
    return heights_mm, flags


def get_lumen_end_flags(boundaries_ras: BoundaryPoints, grid: Grid, structure: str) -> list[Flag]:
    """Flag ``structure`` if the inferior level is below the segmented part of ``grid``."""
    end_ras = boundaries_ras.get(Boundary.LUMEN_END)
    if end_ras is None or not grid.contains(end_ras):
        return []
    if boundaries_ras[Boundary.INFERIOR][2] >= end_ras[2] - LUMEN_END_TOLERANCE_MM:
        return []
    message = "The inferior level lies below the segmented region. Segment the scan again."
    return [Flag(FlagCode.TRUNCATED, message, structure)]


def get_quality_flags(quality: QualityEstimate | None) -> list[Flag]:
    """Return flags for a low confidence and for each artefact in ``quality``, if there is one."""
    if quality is None:
        return []
    flags = []
    if quality.confidence is not None and quality.confidence < MIN_CONFIDENCE:
        message = (
            f"The confidence in the airway is below {MIN_CONFIDENCE}. "
            "Check it slice by slice before use."
        )
        flags.append(Flag(FlagCode.LOW_CONFIDENCE, message))
    for name, confidence in quality.structure_confidences.items():
        if confidence < MIN_STRUCTURE_CONFIDENCES.get(name, DEFAULT_MIN_STRUCTURE_CONFIDENCE):
            message = f"{STRUCTURES[name].title}: its border is uncertain. Check it."
            names = LATERAL_WALLS if name in LATERAL_WALLS else (name,)
            flags += [Flag(FlagCode.UNCERTAIN_STRUCTURE, message, part) for part in names]
    return flags + [Flag(code, _ARTIFACT_MESSAGES[code]) for code in quality.artifacts]


def get_resolution_flags(grid: Grid, structures: Collection[str]) -> list[Flag]:
    """Return a flag for each of ``structures`` that is too small for the slices of ``grid``."""
    spacing_mm = float(grid.spacing_mm.max())
    limits_mm = {
        name: MAX_SLICE_SPACINGS_MM.get(name, DEFAULT_MAX_SLICE_SPACING_MM) for name in structures
    }
    names = [name for name in structures if round(spacing_mm, 1) > limits_mm[name]]
    subject = "the epiglottis" if names == ["epiglottis"] else "the smaller structures"
    if len(names) == len(structures):
        subject = "these measures"
    message = f"The slices are {spacing_mm:.1f} mm apart, which is too coarse for {subject}."
    return [Flag(FlagCode.THICK_SLICES, message, name) for name in names]


def get_sharpness_flags(sharpness: Sharpness | None) -> list[Flag]:
    """Return flags if ``sharpness`` shows that the airway's wall is blurred or noisy."""
    flags = []
    if sharpness is not None and sharpness.edge_width_mm > MAX_EDGE_WIDTH_MM:
        message = f"The airway's wall is blurred over {sharpness.edge_width_mm:.1f} mm."
        flags.append(Flag(FlagCode.BLURRED, message))
    if sharpness is not None and sharpness.noise_fraction > MAX_NOISE_FRACTION:
        message = "The airway's wall is too noisy for reliable measures."
        flags.append(Flag(FlagCode.NOISY, message))
    return flags


def get_device_flags(provenance: Provenance) -> list[Flag]:
    """Return a flag if ``provenance`` says that inference fell back from a GPU to the CPU."""
    if provenance.inference is None or not provenance.inference.device_fallback:
        return []
    return [Flag(FlagCode.DEVICE_FALLBACK, "The GPU failed, so inference ran on the CPU.")]


def serialize_plane(plane: Plane) -> PlaneDict:
    """Round ``plane``, so that a stored prediction reproduces the same text."""
    return {
        "point_ras": [round(value, PLANE_DECIMALS) + 0.0 for value in plane.point_ras],
        "normal_ras": [round(value, PLANE_DECIMALS) + 0.0 for value in plane.normal_ras],
    }


def serialize_provenance(prediction: Prediction) -> MeasurementProvenance:
    """Return the provenance of ``prediction``, with the version and the user's levels."""
    return {
        "version": VERSION,
        **prediction.provenance.to_dict(),
        "levels_set_by_user": (prediction.levels or Levels()).to_dict(),
    }
