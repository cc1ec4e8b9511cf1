"""Migrating the results in a scene of an earlier version, as soon as it is imported.

Slicer imports this module at startup, because a result's table and overlay are visible without the
panel. The rest of the library is imported only for a scene that has the module's nodes.
"""

from contextlib import suppress
from typing import Any

import slicer

from ...errors import InputError

_ATTRIBUTE_PREFIX = "UpperAirwaySeg."


def observeSceneImports() -> None:
    """Migrate the scene's results now, and after each import. Call this once, at startup."""
    slicer.mrmlScene.AddObserver(slicer.mrmlScene.EndImportEvent, _migrateResults)
    _migrateResults()


def _migrateResults(_scene: Any = None, _event: str = "") -> None:
    names = (name for node in slicer.mrmlScene.GetNodes() for name in node.GetAttributeNames())
    if not any(name.startswith(_ATTRIBUTE_PREFIX) for name in names):
        return
    from .results import findAllResults

    for nodes in findAllResults():
        with suppress(InputError):  # a newer format is reported when the result is read
            nodes.migrateStoredResult()
