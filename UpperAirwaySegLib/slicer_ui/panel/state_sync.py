"""Synchronizing a result with the level markups and the panel's settings."""

from ...core.anatomy import LEVELS
from ...core.levels import Levels
from ...pipeline.results import Result, SeriesResult
from ..scene.markups import LevelMarkups
from ..scene.result_nodes import ResultNodes
from ..scene.steps import Steps
from .settings import PanelSettings


def getMarkupLevels(nodes: ResultNodes) -> Levels:
    """Return the user-set levels for the scan of ``nodes``. Raise ``LevelsError`` if unordered."""
    return LevelMarkups(nodes.volumeNode).getUserLevels(nodes.mode)


def showProposedLevels(nodes: ResultNodes) -> None:
    """Move the proposed markups to the levels of ``nodes``, and mark them as synchronized."""
    if planes := nodes.getProposedPlanes():  # an axial cine has no levels
        LevelMarkups(nodes.volumeNode).setProposedPlanes(planes)
    nodes.setSyncedWithPanel()


def syncPanelFromResult(nodes: ResultNodes, settings: PanelSettings) -> None:
    """Adopt the levels and inputs of ``nodes`` in the markups and ``settings``, if not yet done.

    That is the case for a result from the console or a cohort. For any other result, this only
    adds the markups that were deleted, or that an earlier version did not have.
    """
    markups, prediction = LevelMarkups(nodes.volumeNode), nodes.getMeasuredPrediction()
    if not nodes.isSyncedWithPanel():
        wasVisibleIn3D = markups.isVisibleIn3D()
        markups.removeNodes()
        for level, plane in (prediction.levels or Levels()).get_planes().items():
            markups.setPlane(level, plane, prediction.proposed_ras.get(level, plane.point_ras))
        panelInputs = settings.getMeasurementInputs(nodes.volumeNode)
        settings.fatThreshold = nodes.getMeasuredInputs(panelInputs).fatThreshold
        nodes.storeInputsOnScan()
        showProposedLevels(nodes)
        markups.setVisibleIn3D(wasVisibleIn3D)
    elif not all(map(markups.getProposedPlane, prediction.proposed_ras.keys() & set(LEVELS))):
        showProposedLevels(nodes)


def isResultStale(nodes: ResultNodes, settings: PanelSettings) -> bool:
    """Return whether a segment, a markup or a setting has changed since ``nodes`` were measured."""
    if not getMarkupLevels(nodes).coincide_with(nodes.getMeasuredLevels()):
        return True
    inputs = settings.getMeasurementInputs(nodes.volumeNode)
    return not nodes.isMeasuredWith(inputs) or nodes.isOutOfDate()


def measureWithPanelInputs(
    nodes: ResultNodes, settings: PanelSettings
) -> Steps[Result | SeriesResult]:
    """Measure ``nodes`` with the current markups and ``settings``, and return the result."""
    inputs = settings.getMeasurementInputs(nodes.volumeNode)
    result = yield from nodes.measureInSteps(getMarkupLevels(nodes), inputs)
    if not nodes.isSyncedWithPanel():  # measuring a series can move its proposed levels
        showProposedLevels(nodes)
    return result
