"""Keeping the scan selector, the slice views and the visible result on the same scan."""

from collections.abc import Callable

import slicer
import vtk

from ...core.anatomy import Boundary
from ...core.enums import CINE_MODES
from ...core.geometry import transform_points
from ..scene.markups import LevelMarkups
from ..scene.nodes import Node, getScanNode
from ..scene.result_nodes import ResultNodes
from ..scene.results import findAllResults, showOnlyLatestResult
from ..scene.sequences import getGrid
from ..scene.views import (
    alignViewsWithSlices,
    center3DViews,
    getRedCompositeNode,
    getViewedScanNode,
    jumpToPoint,
    showPlayToolbar,
)
from .settings import PanelSettings
from .widgets import QtObject


class ScanSelection:
    """Makes the views follow the selector, and the selector follow the red view.

    Parameters
    ----------
    selector
        The scan selector. While it is disabled, as during a job, it does not follow the view.
    onScanSelected
        Called after the selection has changed.
    onViewDiverged
        Called when the red view has switched to a scan that the selector could not follow.

    Attributes
    ----------
    isActive
        Whether this is the open module. Otherwise nothing is synchronized.
    """

    def __init__(
        self,
        selector: QtObject,
        settings: PanelSettings,
        onScanSelected: Callable[[], None],
        onViewDiverged: Callable[[], None],
    ) -> None:
        self.isActive = False
        self._selector = selector
        self._settings = settings
        self._onScanSelected = onScanSelected
        self._onViewDiverged = onViewDiverged
        self._isImporting = False
        self._lastSelectedNode: Node = None

        scene = slicer.mrmlScene
        selector.setMRMLScene(scene)
        selector.connect("currentNodeChanged(vtkMRMLNode*)", self._onCurrentNodeChanged)
        self._observers = slicer.util.VTKObservationMixin()
        addObserver = self._observers.addObserver
        addObserver(scene, scene.StartImportEvent, self._onImportStarted)
        for event in (scene.EndCloseEvent, scene.EndImportEvent):
            # The selector picks the first volume on these events, so this observer runs after it.
            addObserver(scene, event, self._onSceneReplaced, priority=-1.0)
        if compositeNode := getRedCompositeNode():
            addObserver(compositeNode, vtk.vtkCommand.ModifiedEvent, self._onViewLayersModified)

    @property
    def volumeNode(self) -> Node:
        """The selected scan, or None."""
        return self._selector.currentNode()

    def activate(self) -> None:
        """Load the settings, select the viewed or else the stored scan, and start synchronizing."""
        self._settings.loadFromScene()
        self._selectViewedScan()
        self.isActive = True
        self._lastSelectedNode = None
        self._onCurrentNodeChanged(self.volumeNode)

    def deactivate(self) -> None:
        """Stop synchronizing until ``activate`` is called."""
        self.isActive = False

    def removeObservers(self) -> None:
        """Stop observing the scene permanently."""
        self._observers.removeObservers()

    def restoreViews(self) -> None:
        """Remove any other scan, and any other scan's result, from the views.

        A scan that is loaded during a job takes over the views, but not the selector. The console
        can add a result for any scan.
        """
        volumeNode = self.volumeNode
        if volumeNode is None:
            return
        if isOtherScanViewed(volumeNode):
            showScan(volumeNode)
        elif any(
            nodes.segmentationNode.GetDisplayVisibility() and getScanNode(nodes.node) != volumeNode
            for nodes in findAllResults()
        ):
            showOnlyLatestResult(volumeNode)

    def _selectViewedScan(self) -> None:
        if self._selector.enabled and (viewedNode := getViewedScanNode()):
            self._selector.setCurrentNode(viewedNode)

    def _onViewLayersModified(self, _compositeNode: Node, _event: str) -> None:
        if self.isActive and not self._isImporting:
            self._selectViewedScan()
            if isOtherScanViewed(self.volumeNode):
                self._onViewDiverged()

    def _onCurrentNodeChanged(self, volumeNode: Node) -> None:
        if not self.isActive or self._isImporting or volumeNode == self._lastSelectedNode:
            return
        self._lastSelectedNode = volumeNode
        if volumeNode:
            showScan(volumeNode, fit=False)
        self._settings.storeSelectedScan(volumeNode)
        self._onScanSelected()

    def _onImportStarted(self, _scene: Node, _event: str) -> None:
        self._isImporting = True

    def _onSceneReplaced(self, _scene: Node, _event: str) -> None:
        if self.isActive:
            self._settings.loadFromScene()
            self._lastSelectedNode = self.volumeNode
            self._onScanSelected()
        self._isImporting = False


def isOtherScanViewed(volumeNode: Node) -> bool:
    """Return whether the red view shows a scan other than ``volumeNode``."""
    return getViewedScanNode() not in (None, volumeNode)


def showScan(volumeNode: Node, *, fit: bool = True) -> None:
    """Show ``volumeNode`` with only its own result, and zoom the slice views to it if ``fit``."""
    slicer.util.setSliceViewerLayers(background=volumeNode, fit=fit)
    showOnlyLatestResult(volumeNode)
    showPlayToolbar(volumeNode)


def centerViewsOnResult(nodes: ResultNodes) -> None:
    """Show ``nodes`` on their own scan, with the slice views through the tip of the palate.

    The level planes, which would hide the airway, leave the 3D views.
    """
    volumeNode = nodes.volumeNode
    showScan(volumeNode, fit=isOtherScanViewed(volumeNode))
    if nodes.mode in CINE_MODES:
        alignViewsWithSlices(volumeNode)
    grid = getGrid(volumeNode)
    centerRas = transform_points(grid.ijk_to_ras, grid.size_ijk // 2)
    jumpToPoint(nodes.getMeasuredPrediction().proposed_ras.get(Boundary.PALATE_TIP, centerRas))
    LevelMarkups(volumeNode).setVisibleIn3D(False)
    nodes.showTimeCurves()
    center3DViews()
