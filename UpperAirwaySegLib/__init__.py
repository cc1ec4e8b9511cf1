"""Segment and measure the upper airway and the tissues around it in MRI.

>>> from UpperAirwaySegLib import read_scan, segment
>>> segment(read_scan("scan.nii.gz")).save("out")  # doctest: +SKIP
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .version import VERSION as __version__  # noqa: N811

if TYPE_CHECKING:
    from .comparison.api import Comparison, compare
    from .core.image import Scan, Series
    from .core.levels import Levels, Plane
    from .errors import InputError
    from .io.readers import read_scan
    from .pipeline.api import measure, segment
    from .pipeline.results import Result, SeriesResult
    from .pipeline.saved_results import load_result

__all__ = [
    "Comparison",
    "InputError",
    "Levels",
    "Plane",
    "Result",
    "Scan",
    "Series",
    "SeriesResult",
    "__version__",
    "compare",
    "load_result",
    "measure",
    "read_scan",
    "segment",
]

# The public names are imported on first use, so that importing the package loads no library.
_MODULE_BY_NAME = {
    "Comparison": "comparison.api",
    "InputError": "errors",
    "Levels": "core.levels",
    "Plane": "core.levels",
    "Result": "pipeline.results",
    "Scan": "core.image",
    "Series": "core.image",
    "SeriesResult": "pipeline.results",
    "compare": "comparison.api",
    "load_result": "pipeline.saved_results",
    "measure": "pipeline.api",
    "read_scan": "io.readers",
    "segment": "pipeline.api",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULE_BY_NAME[name]}", __name__), name)
