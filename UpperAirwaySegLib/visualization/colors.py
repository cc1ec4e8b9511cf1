"""The colours of plots and annotations, as CSS values."""

from ..core.anatomy import STRUCTURES, Structure

BLUE = "#12608f"
ORANGE = "#d9821b"
GREEN = "#2d8a4e"
RED = "#c2303a"
GRAY = "#66737f"
TEXT_COLOR = "#33414d"


def get_structure_color(structure: Structure | str) -> str:
    """Return the colour of ``structure``, or of the standard one of that name, as ``#rrggbb``."""
    if isinstance(structure, str):
        structure = STRUCTURES[structure]
    return "#" + bytes(structure.color_rgb).hex()
