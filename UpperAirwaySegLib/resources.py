"""Locations of the installed files."""

from pathlib import Path

_PACKAGE_DIRECTORY = Path(__file__).resolve().parent

#: The ``sys.path`` entry from which a child process can import this package.
IMPORT_ROOT = _PACKAGE_DIRECTORY.parent

# A wheel holds the resources inside the package. A checkout and Slicer hold them beside it.
if (_PACKAGE_DIRECTORY / "Resources").is_dir():
    RESOURCES_DIRECTORY = _PACKAGE_DIRECTORY / "Resources"
else:
    RESOURCES_DIRECTORY = IMPORT_ROOT / "Resources"

SHIPPED_MODELS_DIRECTORY = RESOURCES_DIRECTORY / "Models"
