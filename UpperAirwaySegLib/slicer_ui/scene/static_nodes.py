"""The nodes of a static result: a segmentation, tables, a chart and optional overlays."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from enum import Enum, auto
from threading import Lock
from typing import Self, TypedDict, cast

import numpy as np
from numpy.typing import ArrayLike
from slicer.i18n import tr as _

from ...core.anatomy import MEASURED_REGIONS, AirwayRegion
from ...core.enums import Mode
from ...core.geometry import transform_points
from ...core.image import Scan
from ...core.levels import BoundaryPlanes, Levels, create_proposed_planes
from ...core.prediction import Prediction, StaticPrediction, StaticPredictionDict
from ...core.segmentation import Segmentation
from ...errors import InputError
from ...measurement.rows import Row
from ...measurement.schema import (
    CaliberMeasurements,
    ProfileMeasurements,
    StaticMeasurements,
    get_region_caliber,
)
from ...pipeline.factory import AnyPipeline
from ...pipeline.results import Result
from ...pipeline.static import StaticPipeline
from .charts import addProfileChart, fillNumericTable, removeChart, showChart, updateProfileChart
from .console import useConsoleKeywords
from .nodes import Node, addNewNodeForScan, getWorldMatrix, removeNode
from .options import DixonNodes, MeasurementInputs, clearPipelineCache, getStaticPipeline
from .overlays import (
    AreaMesh,
    addAreaSurface,
    addFatOverlay,
    computeAreaMesh,
    computeFatImage,
    removeUnusedColorTables,
    showOnlyFatOverlay,
    updateAreaSurface,
    updateFatOverlay,
)
from .result_nodes import (
    CHARTS_ROLE,
    PREDICTION_ATTRIBUTE,
    SEGMENT_FILL_OPACITY,
    ResultNodes,
)
from .segments import addSegments, getSegmentsKey, readSegments, writeSegments
from .steps import Steps, runInThread, runToCompletion
from .views import jumpToPoint
from .volumes import getScan, getScanKey, storeVoxelOrder

#: A Dixon volume has moved if a corner has shifted by more than this many of the scan's voxels.
DIXON_POSITION_TOLERANCE_VOXELS = 0.01

_GEOMETRY_ATTRIBUTE = "UpperAirwaySeg.Places"
_AREA_SURFACE_ROLE = "UpperAirwaySegAreaSurface"
_FAT_OVERLAY_ROLE = "UpperAirwaySegFatOverlay"
_PROFILE_TABLE_ROLES = {
    "perpendicular": "UpperAirwaySegPerpendicularProfile",
    "axial": "UpperAirwaySegAxialProfile",
}
_PROFILE_COLUMNS = ("distance_mm", "level_mm", "area_mm2")
#: Slicer's surface nets with their own smoothing, which are six times as fast as its default.
_SURFACE_PARAMETERS = {"Conversion method": "1", "SurfaceNets smoothing": "1"}

#: A cancelled measurement runs to its end in its thread, on a pipeline that the next one reuses.
_pipelineLock = Lock()
#: By node ID, the last state key in which the segments were found to equal the measured ones.
_unmodifiedStateKeys: dict[str, Hashable] = {}
#: By node ID, the previews that the thread of a running measurement has delivered.
_previews: dict[str, list[StaticMeasurements]] = {}


class _GeometryDict(TypedDict):
    """The scan's inverse affine and ``DixonNodes.getCornersInScan``, as last measured."""

    ras_to_ijk: list[list[float]]
    dixon: list[float]


class _Default(Enum):
    """The default of a parameter for which None is a value."""

    UNCHANGED = auto()


@dataclass(frozen=True, kw_only=True)
class _Measurement:
    """A result, with what else is slow enough to compute in a background thread.

    Attributes
    ----------
    changedNames
        The structures that the levels have changed.
    areaMesh, fatImage
        The content of each overlay, or None if it is not shown.
    """

    result: Result
    predictionData: StaticPredictionDict
    changedNames: list[str]
    areaMesh: AreaMesh | None
    fatImage: Scan | None


def _measureInThread(
    pipeline: StaticPipeline,
    initialPrediction: StaticPrediction,
    levels: Levels | None = None,
    *,
    hasAreaSurface: bool = False,
    hasFatOverlay: bool = False,
    onPreview: Callable[[StaticMeasurements], None] | None = None,
) -> Steps[_Measurement]:
    def measurePrediction() -> _Measurement:
        prediction = initialPrediction if levels is None else initialPrediction.apply_levels(levels)
        with _pipelineLock:
            result = pipeline.measure(prediction, onPreview)
            if onPreview is not None:
                onPreview(result.measurements)
            fatImage = computeFatImage(pipeline, prediction, result) if hasFatOverlay else None
        segmentation = result.segmentation
        return _Measurement(
            result=result,
            predictionData=prediction.to_dict(),
            changedNames=segmentation.find_differing_structures(initialPrediction.segmentation),
            areaMesh=computeAreaMesh(result) if hasAreaSurface else None,
            fatImage=fatImage,
        )

    return runInThread(measurePrediction, _("Measuring"))


class StaticNodes(ResultNodes):
    """The result for a static scan. ``node`` is its segmentation."""

    NODE_CLASS = "vtkMRMLSegmentationNode"
    IS_SLOW_TO_MEASURE = False

    @classmethod
    def createInSteps(
        cls,
        sourceNode: Node,
        pipeline: AnyPipeline,  # noqa: ARG003
        prediction: Prediction,
        inputs: MeasurementInputs,
    ) -> Steps[Self]:
        # The cached pipeline equals the given one, and speeds up the first change of a level.
        measurement = yield from _measureInThread(
            getStaticPipeline(sourceNode, inputs), cast(StaticPrediction, prediction)
        )
        storeVoxelOrder(sourceNode, sourceNode)
        node = addNewNodeForScan(sourceNode, cls.NODE_CLASS, "airway")
        nodes = cls(node)
        try:
            node.SetReferenceImageGeometryParameterFromVolumeNode(sourceNode)
            addSegments(node, measurement.result.segmentation)
            node.GetDisplayNode().SetOpacity2DFill(SEGMENT_FILL_OPACITY)
            nodes._storeResult(measurement, inputs.dixonNodes)
            yield 1.0, _("Building the surfaces")
            for name, value in _SURFACE_PARAMETERS.items():
                node.GetSegmentation().SetConversionParameter(name, value)
            node.CreateClosedSurfaceRepresentation()
        except BaseException:
            nodes.remove()
            raise
        return nodes

    @property
    def segmentationNode(self) -> Node:
        return self.node

    @property
    def areaSurfaceNode(self) -> Node:
        """The model that ``showAreaSurface`` added, or None."""
        return self.node.GetNodeReference(_AREA_SURFACE_ROLE)

    @property
    def fatOverlayNode(self) -> Node:
        """The label map that ``showTongueFat`` added, or None."""
        return self.node.GetNodeReference(_FAT_OVERLAY_ROLE)

    @property
    def mode(self) -> Mode:
        return Mode.STATIC

    @property
    def measurements(self) -> StaticMeasurements:
        return cast(StaticMeasurements, self._readMeasurements())

    def getPreview(self) -> StaticMeasurements | None:
        """Return a running measurement's numbers, at first with the old tongue fat, or None."""
        previews = _previews.get(self.node.GetID())
        return previews[-1] if previews else None

    def getMeasuredLevels(self) -> Levels:
        """The masks, which are slow to decode, are not read."""
        return Levels.from_dict(self._readAttribute(PREDICTION_ATTRIBUTE)["levels"])

    def getMeasuredPrediction(self) -> StaticPrediction:
        grid = getScan(self.volumeNode).grid
        return StaticPrediction.from_dict(self._readAttribute(PREDICTION_ATTRIBUTE), grid)

    def getCurrentPrediction(self) -> StaticPrediction:
        """Return the prediction with the current segments, marked as edited if they differ."""
        prediction = self.getMeasuredPrediction()
        segmentation = readSegments(self.node, prediction.segmentation.grid)
        if segmentation.find_differing_structures(prediction.segmentation):
            return prediction.apply_edit(segmentation)
        return prediction

    def getProposedPlanes(self) -> BoundaryPlanes:
        prediction = self.getMeasuredPrediction()
        return create_proposed_planes(prediction.proposed_ras, prediction.section_pose.superior_ras)

    def getMeasuredInputs(self, defaults: MeasurementInputs | None = None) -> MeasurementInputs:
        return replace(
            defaults or MeasurementInputs(),
            fatThreshold=self.measurements["provenance"]["settings"]["fat_threshold"],
            dixonNodes=DixonNodes.fromNode(self.node).getCompletePair(),
        )

    def isMeasuredWith(self, inputs: MeasurementInputs) -> bool:
        """The Dixon volumes must also be where they were, relative to the scan.

        An overlay that has been added since is empty, which also needs a measurement.
        """
        if self._hasEmptyOverlay() or inputs != self.getMeasuredInputs(inputs):
            return False
        measuredCorners = self._getMeasuredGeometry()["dixon"]
        corners = inputs.dixonNodes.getCornersInScan(self.volumeNode)
        return len(corners) == len(measuredCorners) and np.allclose(
            measuredCorners, corners, rtol=0, atol=DIXON_POSITION_TOLERANCE_VOXELS
        )

    def storeInputsOnScan(self) -> None:
        self.getMeasuredInputs().dixonNodes.storeOnNode(self.volumeNode)

    def hasAddedSegments(self) -> bool:
        return False

    def addEmptySegments(self) -> None:
        """Add an empty segment for each standard or ready custom structure that has none."""
        addSegments(self.node, Segmentation(getScan(self.volumeNode).grid, {}))

    def measureInSteps(
        self, levels: Levels | None = None, inputs: MeasurementInputs | None = None
    ) -> Steps[Result]:
        inputs = (inputs or self.getMeasuredInputs()).selectForMode(self.mode)
        nodeId = self.node.GetID()
        previews = _previews[nodeId] = []
        try:
            while True:  # until nothing is edited or moved while the thread runs
                prediction, stateKey = self.getCurrentPrediction(), self._getStateKey()
                measurement = yield from _measureInThread(
                    getStaticPipeline(self.volumeNode, inputs),
                    prediction,
                    levels,
                    hasAreaSurface=self.areaSurfaceNode is not None,
                    hasFatOverlay=self.fatOverlayNode is not None,
                    onPreview=previews.append,
                )
                if self._getStateKey() == stateKey:
                    break
        finally:
            _previews.pop(nodeId, None)
        writeSegments(self.node, measurement.result.segmentation, measurement.changedNames)
        self._storeResult(measurement, inputs.dixonNodes)
        return measurement.result

    def measureAgain(
        self,
        levels: Levels | None = None,
        fatThreshold: float | _Default | None = _Default.UNCHANGED,
        *,
        dixon: tuple[Node, Node] | None = None,
    ) -> Result:
        """Measure the segments with their edits. An omitted argument keeps its measured value.

        Parameters
        ----------
        levels
            The user's levels to apply first. ``Levels()`` restores the proposed ones.
        fatThreshold
            As for ``process``. None clears the threshold.
        dixon
            The fat and water volume nodes. ``(None, None)`` clears them.

        Raises
        ------
        InputError
            If an argument is invalid, or the scan no longer matches the segments.
        """
        inputs = self.getMeasuredInputs()
        if fatThreshold is not _Default.UNCHANGED:
            inputs = replace(inputs, fatThreshold=fatThreshold)
        if dixon is not None:
            inputs = replace(inputs, dixonNodes=DixonNodes(*dixon))
        with useConsoleKeywords():
            return runToCompletion(self.measureInSteps(levels, inputs))

    def serializeInSteps(self) -> Steps[StaticPredictionDict]:
        yield 1.0, _("Reading the edits")
        return self.getCurrentPrediction().to_dict()

    def showPlot(self, chart: int = 0) -> None:
        if chart < len(self.chartNodes):
            showChart(self.chartNodes[chart], needs3DView=True)

    def showTimeCurves(self) -> None:
        pass

    def showNarrowest(self, part: str | None = None) -> None:
        """Move the slice views to the minimum cross-sectional area.

        Parameters
        ----------
        part
            ``retropalatal`` or ``retroglossal``, or None for the minimum over both.

        Raises
        ------
        InputError
            If ``part`` is invalid, or has no measured minimum.
        """
        airway = self.measurements["airway"]
        caliber: CaliberMeasurements = airway
        if part:
            if part not in MEASURED_REGIONS:
                raise InputError(
                    f"No minimum area is measured for part={part!r}. "
                    f"Set part to one of: {', '.join(MEASURED_REGIONS)}."
                )
            caliber = get_region_caliber(airway, AirwayRegion(part))
        pointRas = caliber["min_area_point_ras"]
        if pointRas is None:
            raise InputError(
                f"No minimum area was measured in the {part or 'pharyngeal'} airway. "
                "Check the airway's segments."
            )
        self._jumpToMeasuredPoint(pointRas)

    def jumpToRow(self, row: Row) -> None:
        if row.point_ras:
            self._jumpToMeasuredPoint(row.point_ras)
            return
        segmentation = self.getCurrentPrediction().segmentation
        if mask := segmentation.masks.get(row.structure or ""):
            # The centroid may lie outside the structure, so its nearest voxel is shown.
            pointsRas = segmentation.get_points_ras(mask)
            distancesMm = np.linalg.norm(pointsRas - pointsRas.mean(axis=0), axis=1)
            jumpToPoint(pointsRas[distancesMm.argmin()])

    def showAreaSurface(self, shown: bool = True) -> None:
        """If ``shown``, replace the segments in 3D with the airway coloured by area."""
        self.setAreaSurfaceEnabled(shown)
        self._fillOverlay(self.setAreaSurfaceEnabled)

    def showTongueFat(self, shown: bool = True) -> None:
        """If ``shown``, overlay the Dixon fat fraction on the slices, or else the estimated one."""
        self.setFatOverlayEnabled(shown)
        self._fillOverlay(self.setFatOverlayEnabled)

    def setAreaSurfaceEnabled(self, isEnabled: bool) -> None:
        """Like ``showAreaSurface``, but a new surface is empty until the next measurement."""
        if not isEnabled:
            removeNode(self.areaSurfaceNode)
        elif self.areaSurfaceNode is None:
            self.node.SetNodeReferenceID(
                _AREA_SURFACE_ROLE, addAreaSurface(self.volumeNode).GetID()
            )
        self.setVisibleIn3D(True)

    def setFatOverlayEnabled(self, isEnabled: bool) -> None:
        """Like ``showTongueFat``, but a new overlay is empty until the next measurement."""
        if not isEnabled:
            removeNode(self.fatOverlayNode)
            removeUnusedColorTables()
        elif self.fatOverlayNode is None:
            self.node.SetNodeReferenceID(_FAT_OVERLAY_ROLE, addFatOverlay(self.volumeNode).GetID())
        showOnlyFatOverlay(self.fatOverlayNode)
        self.node.GetDisplayNode().SetSegmentVisibility2DFill("tongue", not isEnabled)

    def isVisibleIn3D(self) -> bool:
        return bool((self.areaSurfaceNode or self.node).GetDisplayNode().GetVisibility3D())

    def setVisibleIn3D(self, isVisible: bool) -> None:
        """The area surface, if there is one, is shown in place of the segments."""
        super().setVisibleIn3D(isVisible and self.areaSurfaceNode is None)
        if surfaceNode := self.areaSurfaceNode:
            for index in range(surfaceNode.GetNumberOfDisplayNodes()):  # with its colour bar
                surfaceNode.GetNthDisplayNode(index).SetVisibility3D(isVisible)
        elif isVisible:
            self.node.CreateClosedSurfaceRepresentation()

    def getOverlayNodes(self) -> tuple[Node, Node]:
        return self.areaSurfaceNode, self.fatOverlayNode

    def remove(self) -> None:
        self._removeProfileNodes()
        for overlayNode in self.getOverlayNodes():
            removeNode(overlayNode)
        removeUnusedColorTables()
        removeNode(self.tableNode)
        _unmodifiedStateKeys.pop(self.node.GetID(), None)
        removeNode(self.node)
        if not self.findAll():
            clearPipelineCache()

    def _hasModifiedSegments(self) -> bool:
        stateKey = self._getStateKey()
        if _unmodifiedStateKeys.get(self.node.GetID()) == stateKey:
            return False
        measured = self.getMeasuredPrediction().segmentation
        if readSegments(self.node, measured.grid).find_differing_structures(measured):
            return True
        _unmodifiedStateKeys[self.node.GetID()] = stateKey
        return False

    def _getStateKey(self) -> Hashable:
        """Return a value that changes with the segments, the scan and the stored prediction."""
        return (
            getSegmentsKey(self.node),
            getWorldMatrix(self.node).tobytes(),
            getScanKey(self.volumeNode),
            hash(self.node.GetAttribute(PREDICTION_ATTRIBUTE)),
        )

    def _hasEmptyOverlay(self) -> bool:
        surfaceNode, overlayNode = self.getOverlayNodes()
        if surfaceNode and surfaceNode.GetPolyData() is None:
            return True
        return overlayNode is not None and overlayNode.GetImageData() is None

    def _removeOutdatedOverlays(self) -> None:
        # Without Dixon images, the overlay of format 1 holds the weights of its V2.
        if self.fatOverlayNode and not self.measurements["dixon"]:
            self.showTongueFat(False)

    def _getMeasuredGeometry(self) -> _GeometryDict:
        return cast(_GeometryDict, self._readAttribute(_GEOMETRY_ATTRIBUTE))

    def _jumpToMeasuredPoint(self, pointRas: ArrayLike) -> None:
        """Jump to a point of the measurements, following any movement of the scan since."""
        pointIjk = transform_points(np.array(self._getMeasuredGeometry()["ras_to_ijk"]), pointRas)
        jumpToPoint(transform_points(getScan(self.volumeNode).ijk_to_ras, pointIjk))

    def _storeResult(self, measurement: _Measurement, dixonNodes: DixonNodes) -> None:
        result = measurement.result
        self._storeMeasurements(measurement.predictionData, result.measurements)
        _unmodifiedStateKeys[self.node.GetID()] = self._getStateKey()
        dixonNodes.storeOnNode(self.node)
        geometry = _GeometryDict(
            ras_to_ijk=result.segmentation.grid.ras_to_ijk.tolist(),
            dixon=dixonNodes.getCornersInScan(self.volumeNode),
        )
        self._writeAttribute(_GEOMETRY_ATTRIBUTE, geometry)
        if profile := result.measurements["profile"]:
            self._updateProfileNodes(profile)
        else:
            self._removeProfileNodes()
        if self.areaSurfaceNode and measurement.areaMesh:
            updateAreaSurface(self.areaSurfaceNode, measurement.areaMesh)
        if self.fatOverlayNode and measurement.fatImage:
            updateFatOverlay(self.fatOverlayNode, measurement.fatImage)

    def _updateProfileNodes(self, profile: ProfileMeasurements) -> None:
        entriesByName = {"perpendicular": profile["perpendicular"], "axial": profile["axial"]}
        tableNodes = []
        for name, entries in entriesByName.items():
            tableNode = self._ensureTableNode(_PROFILE_TABLE_ROLES[name], f"{name} profile")
            fillNumericTable(tableNode, entries, _PROFILE_COLUMNS)
            tableNodes.append(tableNode)
        if not self.chartNodes:
            chartNode = addProfileChart(self.volumeNode, entriesByName)
            self.node.SetNodeReferenceID(CHARTS_ROLE, chartNode.GetID())
        areasMm2 = [entry["area_mm2"] for entries in entriesByName.values() for entry in entries]
        updateProfileChart(self.chartNodes[0], tableNodes, max(areasMm2))

    def _removeProfileNodes(self) -> None:
        for chartNode in self.chartNodes:
            removeChart(chartNode)
        for role in _PROFILE_TABLE_ROLES.values():
            removeNode(self.node.GetNodeReference(role))

    def _fillOverlay(self, setEnabled: Callable[[bool], None]) -> None:
        """Fill a new overlay by measuring, so that it always agrees with the measurements."""
        if not self._hasEmptyOverlay():
            return
        try:
            runToCompletion(self.measureInSteps())
        except BaseException:
            setEnabled(False)
            raise
