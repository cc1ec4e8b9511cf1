"""Slicer's Segment Editor, embedded in the Results section."""

import slicer
import vtk

from ..scene.markups import LevelMarkups
from ..scene.nodes import Node
from ..scene.result_nodes import ResultNodes
from ..scene.segments import getSegmentStructures
from ..scene.sequences import getBrowserNode
from ..scene.static_nodes import StaticNodes
from ..scene.views import alignViewsWithSlices
from .widgets import QtObject

MAX_UNDO_STATE_COUNT = 10

#: It differs from the Segment Editor module's, so that neither changes the other's selection.
_EDITOR_NODE_TAG = "UpperAirwaySeg"
_EDITOR_NODE_CLASS = "vtkMRMLSegmentEditorNode"


class EmbeddedSegmentEditor:
    """Edits one result at a time, in the layout of the widget ``container``.

    Attributes
    ----------
    widget
        The ``qMRMLSegmentEditorWidget``. It loads every effect, so it is None until first opened.
    nodes
        The result that is being edited, or None if the editor is closed.
    """

    def __init__(self, container: QtObject) -> None:
        self.widget: QtObject = None
        self.nodes: ResultNodes | None = None
        self._container = container
        self._volumeNode: Node = None
        self._selectedSegmentId: str | None = None
        self._observers = slicer.util.VTKObservationMixin()

    def open(self, nodes: ResultNodes) -> None:
        """Start editing ``nodes``. Raise ``ScanError`` if their scan is invalid."""
        self.close()
        volumeNode = nodes.volumeNode
        if isinstance(nodes, StaticNodes):
            nodes.addEmptySegments()
        if browserNode := getBrowserNode(volumeNode):
            browserNode.SetPlaybackActive(False)
        alignViewsWithSlices(volumeNode)
        LevelMarkups(volumeNode).setLocked(True)
        self.nodes, self._volumeNode, self._selectedSegmentId = nodes, volumeNode, None

        editorNode = _ensureEditorNode()
        if self.widget is None:
            self.widget = _createEditorWidget()
            self._container.layout().addWidget(self.widget)
        self.widget.setMRMLSegmentEditorNode(editorNode)  # it must precede the scene
        self.widget.setMRMLScene(slicer.mrmlScene)
        self.widget.setSegmentationNode(nodes.segmentationNode)
        self.widget.setSourceVolumeNode(volumeNode)
        self.widget.installKeyboardShortcuts()
        self._observers.addObserver(editorNode, vtk.vtkCommand.ModifiedEvent, self._updateOverlap)
        self._updateOverlap(editorNode)

    def close(self) -> None:
        """Stop editing, so that clicks in the views and key presses no longer reach an effect."""
        if self.nodes is None:
            return
        self._observers.removeObservers()
        LevelMarkups(self._volumeNode).setLocked(False)
        self.nodes = self._volumeNode = None
        self.widget.setActiveEffect(None)
        self.widget.uninstallKeyboardShortcuts()
        self.widget.removeViewObservations()
        self.widget.setSegmentationNode(None)

    def cleanup(self) -> None:
        """Close the editor, and detach it from the scene."""
        self.close()
        if self.widget is not None:
            self.widget.setMRMLScene(None)

    def _updateOverlap(self, editorNode: Node, _event: str = "") -> None:
        """Let a newly selected custom structure overlap others, as tonsils do the lateral walls."""
        segmentId, segmentationNode = (
            editorNode.GetSelectedSegmentID(),
            editorNode.GetSegmentationNode(),
        )
        if segmentId == self._selectedSegmentId or not (segmentId and segmentationNode):
            return
        self._selectedSegmentId = segmentId
        isStandard = getSegmentStructures(segmentationNode).get(segmentId) is not None
        editorNode.SetOverwriteMode(
            editorNode.OverwriteAllSegments if isStandard else editorNode.OverwriteNone
        )


def _ensureEditorNode() -> Node:
    editorNode = slicer.mrmlScene.GetSingletonNode(_EDITOR_NODE_TAG, _EDITOR_NODE_CLASS)
    if editorNode is None:
        editorNode = slicer.vtkMRMLSegmentEditorNode()
        editorNode.SetSingletonTag(_EDITOR_NODE_TAG)
        editorNode = slicer.mrmlScene.AddNode(editorNode)
    return editorNode


def _createEditorWidget() -> QtObject:
    widget = slicer.qMRMLSegmentEditorWidget()
    widget.setMaximumNumberOfUndoStates(MAX_UNDO_STATE_COUNT)
    widget.setSegmentationNodeSelectorVisible(False)
    widget.setSourceVolumeNodeSelectorVisible(False)
    widget.setSwitchToSegmentationsButtonVisible(False)
    widget.setSpecifyGeometryButtonVisible(False)
    return widget
