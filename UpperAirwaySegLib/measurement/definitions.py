"""The display name and the one-sentence definition of each static measure."""

from collections.abc import Mapping
from typing import NamedTuple

from .dimensions import DimensionKey


class Description(NamedTuple):
    """A measure's ``title``, and its ``definition``."""

    title: str
    definition: str


STRUCTURE_DEFINITIONS = {
    "nasal_cavity": "The volume of air in the nasal passages, without the sinuses.",
    "nasopharynx": "The volume of air in the pharynx above the hard palate level.",
    "retropalatal_airway": "The volume of air from the hard palate level to the soft palate's tip.",
    "retroglossal_airway": "The volume of air from the soft palate's tip to the epiglottis base.",
    "laryngeal_airway": "The volume of air from the epiglottis base to the vocal folds.",
    "mandible": "The volume of the mandible's cortex and marrow, without the crowns of the teeth.",
    "tongue": "The volume of the genioglossus and the intrinsic muscles of the tongue.",
    "other_tongue": (
        "The volume of the geniohyoid, mylohyoid, digastric, hyoglossus and styloglossus."
    ),
    "soft_palate": "The volume of the soft palate, from the posterior nasal spine to the uvula.",
    "epiglottis": "The volume of the leaf of the epiglottis.",
    "fat_pads": "The volume of both parapharyngeal fat pads.",
    "retropalatal_walls": "The volume of both lateral walls beside the retropalatal airway.",
    "retroglossal_walls": "The volume of both lateral walls beside the retroglossal airway.",
}
CUSTOM_STRUCTURE_DEFINITION = "The volume of the user's segment of this name, which no level cuts."

#: By the row key without ``_volume_ml``.
TOTAL_DESCRIPTIONS = {
    "airway": Description("Whole airway", "The volume of air from the nose to the vocal folds."),
    "airway_pharynx": Description(
        "Pharynx and larynx", "The volume of the whole airway without the nasal cavity."
    ),
    "airway_oropharynx": Description(
        "Retropalatal and retroglossal airway",
        "The volume of air from the hard palate level to the epiglottis base.",
    ),
    "lateral_walls": Description(
        "Lateral walls", "The volume of the retropalatal and the retroglossal lateral walls."
    ),
    "whole_tongue": Description(
        "Whole tongue", "The volume of the tongue and the other tongue muscles."
    ),
    "soft_tissue": Description(
        "Soft tissue", "The volume of all standard structures but the airway and the mandible."
    ),
}

#: What ``{region}`` stands for in a calibre's definition, by the row key's first word.
REGION_PHRASES = {
    "airway": "from the hard palate to the epiglottis base",
    "nasopharynx": "from the choanae to the hard palate level",
    "retropalatal": "behind the soft palate",
    "retroglossal": "behind the tongue",
}
#: The calibre rows of the airway and of each measured region, in order, by the rest of the key.
CALIBER_DESCRIPTIONS = {
    "length_mm": Description("length", "The length of the airway's centreline {region}."),
    "min_area_mm2": Description(
        "minimum cross-sectional area", "The smallest area across the airway {region}."
    ),
    "min_area_below_palate_mm": Description(
        "minimum, below the hard palate",
        "How far the narrowest section {region} lies below the hard palate level.",
    ),
    "min_area_level_mm": Description(
        "minimum, level", "The scanner's S coordinate of the narrowest section {region}."
    ),
    "min_area_ap_mm": Description(
        "minimum, AP diameter",
        "The most air on one anteroposterior line of the narrowest section {region}.",
    ),
    "min_area_lateral_mm": Description(
        "minimum, lateral diameter",
        "The most air on one lateral line of the narrowest section {region}.",
    ),
    "mean_area_mm2": Description(
        "mean cross-sectional area",
        "The area across the airway {region}, averaged over its length.",
    ),
    "closure_length_mm": Description(
        "closure length", "The length of the centreline {region} that no air crosses."
    ),
    "min_axial_area_mm2": Description(
        "minimum axial area", "The smallest area of the airway in an axial plane {region}."
    ),
    "min_axial_area_level_mm": Description(
        "axial minimum, level", "The scanner's S coordinate of the smallest axial section {region}."
    ),
    "min_axial_area_ap_mm": Description(
        "axial minimum, AP diameter",
        "The most air on one anteroposterior line of the smallest axial section {region}.",
    ),
    "min_axial_area_lateral_mm": Description(
        "axial minimum, lateral diameter",
        "The most air on one lateral line of the smallest axial section {region}.",
    ),
    "mean_axial_area_mm2": Description(
        "mean axial area", "The airway's area in axial planes {region}, averaged over its length."
    ),
}
TENTH_DESCRIPTION = Description(
    "Cross-sectional area at {percent}%",
    "The area across the airway at {percent}% of its length from the hard palate to the "
    "epiglottis base.",
)

_WALL_DEFINITION = (
    "The length of {side} lateral wall on the lateral line through the centre of the smallest "
    "axial section behind the soft palate."
)
DIMENSION_DESCRIPTIONS: Mapping[DimensionKey, Description] = {
    DimensionKey.SOFT_PALATE_LENGTH: Description(
        "Soft palate length", "The soft palate's midsagittal extent along its long axis."
    ),
    DimensionKey.SOFT_PALATE_THICKNESS: Description(
        "Soft palate thickness",
        "The diameter of the largest circle inside the soft palate's midsagittal section.",
    ),
    DimensionKey.TONGUE_LENGTH: Description(
        "Tongue length", "The anteroposterior extent of the tongue's midsagittal section."
    ),
    DimensionKey.TONGUE_HEIGHT: Description(
        "Tongue height", "The vertical extent of the tongue's midsagittal section."
    ),
    DimensionKey.LEFT_WALL_THICKNESS: Description(
        "Left lateral wall thickness", _WALL_DEFINITION.format(side="left")
    ),
    DimensionKey.RIGHT_WALL_THICKNESS: Description(
        "Right lateral wall thickness", _WALL_DEFINITION.format(side="right")
    ),
    DimensionKey.MANDIBLE_LENGTH: Description(
        "Mandibular length", "The mandible's anteroposterior extent, from the chin to the rami."
    ),
    DimensionKey.MANDIBLE_WIDTH: Description(
        "Mandibular width", "The mandible's lateral extent, between its outer surfaces."
    ),
    DimensionKey.MANDIBLE_ENCLOSED_VOLUME: Description(
        "Mandibular enclosed volume",
        "The volume that has mandible to its left and to its right, without the bone.",
    ),
}

_RATIO_DEFINITION = "The tongue's mean T1 intensity relative to the {} of the fat pads."
_ESTIMATE_DEFINITION = "The mean T1 intensity of {} on a scale from lean muscle (0) to fat (1)."
_DIXON_DEFINITION = "The mean of fat / (fat + water) in {}."
_FRONT = "the tongue's anterior two thirds"
_BASE = "the tongue's posterior third"
T1_FAT_DESCRIPTIONS = {
    "v1": Description("Tongue fat ratio V1", _RATIO_DEFINITION.format("maximum")),
    "v2": Description("Tongue fat ratio V2", _RATIO_DEFINITION.format("99th percentile")),
    "estimated_fraction": Description(
        "Estimated tongue fat fraction", _ESTIMATE_DEFINITION.format("the tongue")
    ),
    "estimated_fraction_front": Description(
        "Estimated fat fraction, tongue front", _ESTIMATE_DEFINITION.format(_FRONT)
    ),
    "estimated_fraction_base": Description(
        "Estimated fat fraction, tongue base", _ESTIMATE_DEFINITION.format(_BASE)
    ),
    "fat_volume_ml": Description(
        "Estimated tongue fat", "The estimated fat fraction times the tongue's volume."
    ),
}
DIXON_DESCRIPTIONS = {
    "tongue_fat_fraction": Description(
        "Dixon tongue fat fraction", _DIXON_DEFINITION.format("the tongue")
    ),
    "tongue_front_fat_fraction": Description(
        "Dixon fat fraction, tongue front", _DIXON_DEFINITION.format(_FRONT)
    ),
    "tongue_base_fat_fraction": Description(
        "Dixon fat fraction, tongue base", _DIXON_DEFINITION.format(_BASE)
    ),
    "tongue_fat_volume_ml": Description(
        "Dixon tongue fat", "The Dixon fat fraction times the tongue's volume."
    ),
}

POSE_DEFINITIONS = {
    "pitch": "The head's rotation in the scanner, positive if the chin is raised.",
    "roll": "The head's rotation in the scanner, positive if the vertex tilts to the right.",
    "yaw": "The head's rotation in the scanner, positive if the face turns to the left.",
}
CONFIDENCE_DEFINITION = "The networks' expected Dice coefficient for the airway, from 0 to 1."
