"""Keeping a 3D surface for the displayed frame of each 3D+time result, and for no other frame.

Slicer imports this module at startup, so that a reopened scene plays in 3D without the panel. It
therefore imports nothing else from the library.
"""

from typing import Any, NamedTuple

import slicer

#: Marks a segmentation sequence that is displayed in 3D.
SHOW_IN_3D_ATTRIBUTE = "UpperAirwaySeg.In3D"
_SURFACE_REPRESENTATION = "Closed surface"


class _PlayedSequence(NamedTuple):
    sequenceNode: Any
    browserNode: Any
    proxyNode: Any


class _SurfaceUpdater:
    def __init__(self) -> None:
        self._observers = slicer.util.VTKObservationMixin()
        #: The ``vtkSegmentation`` that has a surface, by sequence node ID.
        self._displayedSegmentations: dict[str, Any] = {}

    def observeScene(self, _caller: Any = None, _event: str = "") -> None:
        """Replace the observers with those for the current scene, and update the surfaces."""
        scene, addObserver = slicer.mrmlScene, self._observers.addObserver
        self._observers.removeObservers()
        for event in (scene.EndImportEvent, scene.EndCloseEvent):
            addObserver(scene, event, self.observeScene)
        for _, browserNode, proxyNode in _findPlayedSequences():
            # The low priority lets the Sequences module copy the new frame to the proxy first.
            addObserver(browserNode, "ModifiedEvent", self._updateSurfaces, priority=-1.0)
            addObserver(proxyNode, proxyNode.DisplayModifiedEvent, self._updateSurfaces)
        self._updateSurfaces()

    def _updateSurfaces(self, _caller: Any = None, _event: str = "") -> None:
        if slicer.mrmlScene.IsClosing():
            return
        previous = self._displayedSegmentations
        current = self._displayedSegmentations = {
            sequenceNode.GetID(): proxyNode.GetSegmentation()
            for sequenceNode, _, proxyNode in _findPlayedSequences()
            if proxyNode.GetDisplayVisibility() and proxyNode.GetDisplayNode().GetVisibility3D()
        }
        for sequenceId, segmentation in previous.items():
            if segmentation is not current.get(sequenceId):
                segmentation.RemoveRepresentation(_SURFACE_REPRESENTATION)
        for segmentation in current.values():
            if not segmentation.ContainsRepresentation(_SURFACE_REPRESENTATION):
                segmentation.CreateRepresentation(_SURFACE_REPRESENTATION)


def _findPlayedSequences() -> list[_PlayedSequence]:
    """Return the sequences that are marked for 3D display and have a proxy."""
    sequences = []
    for node in slicer.util.getNodesByClass("vtkMRMLSequenceNode"):
        if not node.GetAttribute(SHOW_IN_3D_ATTRIBUTE):
            continue
        browserNode = slicer.modules.sequences.logic().GetFirstBrowserNodeForSequenceNode(node)
        if browserNode and (proxyNode := browserNode.GetProxyNode(node)):
            sequences.append(_PlayedSequence(node, browserNode, proxyNode))
    return sequences


_surfaceUpdater = _SurfaceUpdater()


def observeFrameSurfaces() -> None:
    """Start the updates. Call this at startup, and after a marked sequence is added or removed."""
    _surfaceUpdater.observeScene()
