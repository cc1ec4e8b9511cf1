"""The structures that users add: their titles, label values and colours.

A *title* is a segment's name as its user typed it. Titles with the same ``normalize_name`` are one
structure, so "Adenoid" in one case and "adenoid" in another share a column of a cohort.
"""

import colorsys
import unicodedata
import zlib
from collections.abc import Iterable
from dataclasses import replace
from itertools import count

from ..errors import LabelsError
from .anatomy import Structure, normalize_name

MAX_CUSTOM_STRUCTURE_COUNT = 150
#: The length of a DICOM SegmentLabel.
MAX_TITLE_LENGTH = 64
#: The label value of the first custom structure that is not a ready one.
FIRST_UNRESERVED_VALUE = 104

_EMPTY_TITLE_SUBSTITUTE = "Unnamed"
_GENERIC_CODE = "SCT^85756007^Tissue"
#: The Unicode categories of control characters and of unpaired surrogates.
_UNPRINTABLE_CATEGORIES = ("Cc", "Cs")

#: The custom structures that Slicer offers as empty segments. Their label values never change.
READY_CUSTOM_STRUCTURES = {
    normalize_name(title): Structure(value, normalize_name(title), color, code, custom_title=title)
    for value, title, color, code in (
        (101, "Adenoid", (255, 105, 150), "99UASEG^ADE^Adenoid"),
        (102, "Palatine tonsils", (255, 190, 160), "99UASEG^PT^Palatine tonsils"),
        (103, "Pterygoids", (130, 150, 60), "99UASEG^PTG^Pterygoid muscles"),
    )
}


def clean_title(text: str) -> str:
    """Return ``text`` as a title that every label format can store. Cleaning it again is a no-op.

    Control characters become spaces, and a backslash, which separates DICOM values, becomes a
    slash. Text over ``MAX_TITLE_LENGTH`` is cut, and ends in a checksum that keeps it distinct.
    """
    characters = (
        " " if unicodedata.category(character) in _UNPRINTABLE_CATEGORIES else character
        for character in unicodedata.normalize("NFC", text).replace("\\", "/")
    )
    title = " ".join("".join(characters).split()) or _EMPTY_TITLE_SUBSTITUTE
    if len(title) <= MAX_TITLE_LENGTH:
        return title
    suffix = f"~{zlib.crc32(normalize_name(title).encode()):08x}"
    return title[: MAX_TITLE_LENGTH - len(suffix)] + suffix


def check_custom_count(structure_count: int) -> None:
    """Raise ``LabelsError`` if ``structure_count`` is over ``MAX_CUSTOM_STRUCTURE_COUNT``."""
    if structure_count > MAX_CUSTOM_STRUCTURE_COUNT:
        raise LabelsError(
            f"The labels have {structure_count} custom structures, and the limit is "
            f"{MAX_CUSTOM_STRUCTURE_COUNT}. Delete or merge some of the segments."
        )


def create_custom_structures(titles: Iterable[str]) -> list[Structure]:
    """Return a structure for each of the clean, distinct ``titles``, by increasing label value."""
    structures = []
    unreserved_values = count(FIRST_UNRESERVED_VALUE)
    for title in sorted(titles, key=normalize_name):
        name = normalize_name(title)
        structure = READY_CUSTOM_STRUCTURES.get(name) or Structure(
            next(unreserved_values), name, _derive_color_rgb(name), _GENERIC_CODE
        )
        structures.append(replace(structure, custom_title=title))
    return sorted(structures, key=lambda structure: structure.value)


def _derive_color_rgb(name: str) -> tuple[int, int, int]:
    """Return a bright colour that depends only on ``name``, so that it is the same in each case."""
    hue = zlib.crc32(name.encode()) % 360 / 360
    red, green, blue = colorsys.hsv_to_rgb(hue, 0.6, 0.95)
    return round(255 * red), round(255 * green), round(255 * blue)
