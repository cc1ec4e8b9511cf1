"""The segmented structures, the landmarks, and the boundaries that divide the airway."""

import re
import unicodedata
import zlib
from dataclasses import dataclass
from enum import StrEnum

from .enums import Mode

#: The display names that are not derived from a structure's stored name.
_CLINICAL_TITLES = {
    "fat_pads": "Parapharyngeal fat pads",
    "retropalatal_walls": "Retropalatal lateral walls",
    "retroglossal_walls": "Retroglossal lateral walls",
}
#: Windows device names, and the surface of the whole pharynx.
_RESERVED_FILE_STEM_PATTERN = r"con|prn|aux|nul|(com|lpt)\w|pharynx"
MAX_FILE_STEM_BYTES = 128


def format_title(name: str) -> str:
    """Convert an identifier to display text: ``"soft_palate"`` gives ``"Soft palate"``."""
    return name.replace("_", " ").capitalize()


def normalize_name(title: str) -> str:
    """Convert display text to an identifier: ``"Soft-palate"`` gives ``"soft_palate"``."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFC", title.strip().lower()))


@dataclass(frozen=True)
class Structure:
    """One segmented structure.

    Attributes
    ----------
    value
        Its value in a label image.
    code
        Its DICOM code, as ``scheme^value^meaning``.
    typical_volume_ml
        A rounded adult mean, used to detect gross errors. It is not a normal range.
    custom_title
        For a structure that a user added, the name that they gave it.
    """

    value: int
    name: str
    color_rgb: tuple[int, int, int]
    code: str
    typical_volume_ml: float = 0.0
    custom_title: str = ""

    @property
    def is_custom(self) -> bool:
        """Whether a user added it."""
        return bool(self.custom_title)

    @property
    def title(self) -> str:
        """The name as display text."""
        return _CLINICAL_TITLES.get(self.name, self.segment_name)

    @property
    def segment_name(self) -> str:
        """The name of its segment in a label file or a scene."""
        return self.custom_title or format_title(self.name)

    @property
    def file_stem(self) -> str:
        """A file name without a suffix that is valid on every platform, and unique to ``name``."""
        encoded_name = self.name.encode()
        stem = re.sub(r"\W", "_", self.name)
        is_reserved = re.fullmatch(_RESERVED_FILE_STEM_PATTERN, stem)
        is_portable = stem == stem.casefold() and len(encoded_name) <= MAX_FILE_STEM_BYTES
        if stem == self.name and is_portable and not is_reserved:
            return stem
        return f"{stem[: MAX_FILE_STEM_BYTES // 4]}-{zlib.crc32(encoded_name):08x}"


# Structures without a SNOMED CT code (SCT) use the private coding scheme 99UASEG.
_STRUCTURE_TABLE = (
    Structure(1, "nasal_cavity", (120, 200, 255), "SCT^279549004^Nasal cavity", 20.0),
    Structure(2, "nasopharynx", (40, 120, 235), "SCT^360955006^Nasopharynx", 6.0),
    Structure(3, "retropalatal_airway", (0, 215, 200), "99UASEG^RPA^Retropalatal airway", 3.5),
    Structure(4, "retroglossal_airway", (60, 190, 90), "99UASEG^RGA^Retroglossal airway", 6.7),
    Structure(5, "laryngeal_airway", (170, 225, 90), "99UASEG^LA^Laryngeal airway", 5.0),
    Structure(6, "mandible", (241, 228, 200), "SCT^91609006^Mandible", 56.0),
    Structure(7, "tongue", (225, 85, 90), "SCT^21974007^Tongue", 84.0),
    Structure(8, "other_tongue", (160, 90, 60), "99UASEG^OT^Other tongue muscles", 30.0),
    Structure(9, "soft_palate", (245, 140, 210), "SCT^49460000^Soft palate", 8.6),
    Structure(10, "epiglottis", (255, 150, 40), "99UASEG^EPI^Epiglottis", 1.5),
    Structure(11, "fat_pads", (250, 225, 50), "99UASEG^FAT^Parapharyngeal fat pads", 4.4),
    Structure(12, "retropalatal_walls", (170, 120, 230), "99UASEG^RPW^Retropalatal walls", 11.0),
    Structure(13, "retroglossal_walls", (110, 80, 180), "99UASEG^RGW^Retroglossal walls", 9.7),
    Structure(14, "airway", (70, 170, 220), "SCT^89187006^Airway structure", 40.0),
)
STRUCTURES = {structure.name: structure for structure in _STRUCTURE_TABLE}
STRUCTURE_NAME_BY_VALUE = {structure.value: structure.name for structure in _STRUCTURE_TABLE}
_STRUCTURE_NAME_BY_CLINICAL_NAME = {
    normalize_name(title): name for name, title in _CLINICAL_TITLES.items()
}


def parse_structure_name(text: str) -> str | None:
    """Return the standard structure that ``text`` names, in any case and separators, or None."""
    name = normalize_name(text)
    return name if name in STRUCTURES else _STRUCTURE_NAME_BY_CLINICAL_NAME.get(name)


#: The 13 structures of a static result. The 14th, ``airway``, is lumen that is not divided.
STATIC_STRUCTURES = tuple(name for name in STRUCTURES if name != "airway")
#: The four parts of the pharyngeal lumen, from superior to inferior.
PHARYNX_PARTS = ("nasopharynx", "retropalatal_airway", "retroglossal_airway", "laryngeal_airway")
#: All lumen but the nasal cavity, divided or not.
PHARYNX_LUMEN = (*PHARYNX_PARTS, "airway")
LUMEN = ("nasal_cavity", *PHARYNX_LUMEN)
#: The lumen from the hard palate to the epiglottis base.
OROPHARYNX_PARTS = ("retropalatal_airway", "retroglossal_airway")
WHOLE_TONGUE = ("tongue", "other_tongue")
LATERAL_WALLS = ("retropalatal_walls", "retroglossal_walls")
SOFT_TISSUES = ("tongue", "other_tongue", "soft_palate", "epiglottis", "fat_pads", *LATERAL_WALLS)

#: The value of an unannotated voxel in training labels. The loss ignores it.
IGNORE_LABEL = 255


class AirwayRegion(StrEnum):
    """A region of the pharynx, from superior to inferior."""

    NASOPHARYNGEAL = "nasopharyngeal"
    RETROPALATAL = "retropalatal"
    RETROGLOSSAL = "retroglossal"
    LARYNGEAL = "laryngeal"


#: The regions whose length and calibre are measured, with the structure that holds each one's air.
MEASURED_REGIONS = {
    AirwayRegion.RETROPALATAL: "retropalatal_airway",
    AirwayRegion.RETROGLOSSAL: "retroglossal_airway",
}


class Landmark(StrEnum):
    """A point that the locator networks detect. The values are stored in ``model.json``."""

    #: The top of the globe.
    RIGHT_GLOBE = "right_globe"
    LEFT_GLOBE = "left_globe"
    #: The underside of the posterior nasal spine.
    HARD_PALATE = "hard_palate"
    #: The lowest point of the uvula.
    PALATE_TIP = "palate_tip"
    #: The floor of the vallecula.
    EPIGLOTTIS_BASE = "epiglottis_base"
    VOCAL_FOLDS = "cords"


#: The landmarks that a cine's locator detects.
CINE_LANDMARKS = (
    Landmark.HARD_PALATE,
    Landmark.PALATE_TIP,
    Landmark.EPIGLOTTIS_BASE,
    Landmark.VOCAL_FOLDS,
)


class Boundary(StrEnum):
    """A roughly axial plane that bounds or divides the airway."""

    SUPERIOR = "superior"
    HARD_PALATE = "hard_palate"
    PALATE_TIP = "palate_tip"
    EPIGLOTTIS_BASE = "epiglottis_base"
    INFERIOR = "inferior"
    #: The lowest height that the nasopharynx's roof can have.
    PHARYNX_ROOF = "pharynx_roof"
    #: The height below which no lumen was segmented.
    LUMEN_END = "lumen_end"


#: The boundaries that users can set, from superior to inferior.
LEVELS = (
    Boundary.SUPERIOR,
    Boundary.HARD_PALATE,
    Boundary.PALATE_TIP,
    Boundary.EPIGLOTTIS_BASE,
    Boundary.INFERIOR,
)
#: The three levels that Xie et al. have the user mark.
PRIMARY_LEVELS = (Boundary.SUPERIOR, Boundary.HARD_PALATE, Boundary.INFERIOR)
#: The boundaries between the four ``PHARYNX_PARTS``.
DIVISIONS = (Boundary.HARD_PALATE, Boundary.PALATE_TIP, Boundary.EPIGLOTTIS_BASE)

#: Where each level belongs in a static scan, for help texts.
LEVEL_DESCRIPTIONS = {
    Boundary.SUPERIOR: "the top of the higher globe",
    Boundary.HARD_PALATE: "the underside of the posterior nasal spine",
    Boundary.PALATE_TIP: "the tip of the uvula",
    Boundary.EPIGLOTTIS_BASE: "the floor of the vallecula",
    Boundary.INFERIOR: "the vocal folds",
}
#: Where the superior level belongs in a series, for help texts.
SUPERIOR_LEVEL_DESCRIPTIONS = {
    Mode.SAGITTAL_CINE: "the top of the hard palate",
    Mode.DYNAMIC_3D: "the floor of the sphenoid sinus",
}
#: Even a child's nasopharynx extends this far above the hard palate.
MIN_NASOPHARYNX_HEIGHT_MM = 12.0
#: From the hard palate level to the top of the palate, where a sagittal cine's airway ends.
PALATE_THICKNESS_MM = 4.0
