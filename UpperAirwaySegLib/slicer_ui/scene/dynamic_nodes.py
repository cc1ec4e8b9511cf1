"""The nodes of a series' result: a segmentation sequence that plays with it, tables and charts."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np
import slicer
from slicer.i18n import tr as _

from ...core.anatomy import LUMEN
from ...core.enums import Mode
from ...core.flags import Flag, FlagCode
from ...core.frame_sets import FrameSet
from ...core.levels import BoundaryPlanes, Levels, create_proposed_planes
from ...core.prediction import DynamicPrediction, DynamicPredictionDict, Prediction, PredictionDict
from ...core.segmentation import FrameMasks, Mask
from ...errors import ScanError
from ...measurement.dynamic_schema import DynamicMeasurements
from ...measurement.dynamic_tables import find_row_frame
from ...measurement.rows import Row
from ...pipeline.dynamic import DynamicPipeline
from ...pipeline.factory import AnyPipeline
from ...pipeline.results import SeriesResult
from .charts import (
    addCurveChart,
    addMapChart,
    fillNumericTable,
    groupCurvesByChart,
    removeChart,
    setTimeAxis,
    showChart,
    updateMapChart,
)
from .console import useConsoleKeywords
from .frame_surfaces import SHOW_IN_3D_ATTRIBUTE, observeFrameSurfaces
from .nodes import (
    Node,
    addNodeForScan,
    copyParentTransform,
    findScanNodes,
    getScanNode,
    getWorldMatrix,
    removeNode,
)
from .options import FrameOptions, MeasurementInputs, createNodePipeline
from .result_nodes import (
    CHARTS_ROLE,
    PREDICTION_ATTRIBUTE,
    SEGMENT_FILL_OPACITY,
    ResultNodes,
)
from .segments import FRAME_SEGMENT_ID, FrameConverter, computeMaskChecksum, getSegmentStructures
from .sequences import (
    createSequence,
    ensureProxyNode,
    getBrowserNode,
    getFrameNodes,
    getGrid,
    getIndexValues,
    getProxyNode,
    getSequenceNode,
    removeSequence,
    showFrame,
)
from .steps import Steps, mapInSteps, runInThread, runToCompletion
from .views import jumpToPoint
from .volumes import storeVoxelOrder

#: The masks are stored apart from the rest of the prediction, which is read far more often.
_MASKS_ATTRIBUTE = "UpperAirwaySeg.Masks"
_MASK_KEYS = ("masks", "cut_off", "details")
_CHECKSUMS_ATTRIBUTE = "UpperAirwaySeg.Checksums"
#: Marks an image sequence that was copied from a plain volume. It is removed with its last result.
_COPIED_SEQUENCE_ATTRIBUTE = "UpperAirwaySeg.Copy"
_FRAMES_TABLE_ROLE = "UpperAirwaySegFrames"
_MAP_CHART_ROLE = "UpperAirwaySegMapChart"
_MAP_TABLE_ROLE = "UpperAirwaySegMapTable"
_IGNORED_SEGMENTS_FLAG = Flag(
    FlagCode.IGNORED_SEGMENTS,
    "In a series only the airway is measured and exported, so the other segments are not.",
)


@dataclass(frozen=True, kw_only=True)
class _SerializedResult:
    """A result with its stored forms, which are slow enough to compute in a background thread.

    Attributes
    ----------
    predictionData
        The prediction without ``_MASK_KEYS``, which ``masksJson`` holds.
    checksums
        That of each frame's mask.
    """

    result: SeriesResult
    predictionData: PredictionDict
    masksJson: str
    checksums: list[int]


def _measureAndSerialize(
    pipeline: DynamicPipeline, prediction: DynamicPrediction
) -> _SerializedResult:
    result = pipeline.measure(prediction)
    data = dict(prediction.to_dict())
    masksJson = json.dumps({key: data.pop(key) for key in _MASK_KEYS})
    return _SerializedResult(
        result=result,
        predictionData=cast(PredictionDict, data),
        masksJson=masksJson,
        checksums=[computeMaskChecksum(mask) for mask in prediction.masks],
    )


class DynamicNodes(ResultNodes):
    """The result for a series. ``node`` is its segmentation sequence.

    ``segmentationNode`` and ``volumeNode`` are proxies, which hold the displayed frame.
    """

    NODE_CLASS = "vtkMRMLSequenceNode"
    IS_SLOW_TO_MEASURE = True

    @classmethod
    def createInSteps(
        cls,
        sourceNode: Node,
        pipeline: AnyPipeline,
        prediction: Prediction,
        inputs: MeasurementInputs,
    ) -> Steps[Self]:
        serialized = yield from runInThread(
            lambda: _measureAndSerialize(
                cast(DynamicPipeline, pipeline), cast(DynamicPrediction, prediction)
            ),
            _("Measuring"),
        )
        imageSequenceNode = getSequenceNode(sourceNode)
        sourceVolumeNode = getProxyNode(imageSequenceNode) if imageSequenceNode else sourceNode
        worldMatrix = getWorldMatrix(sourceVolumeNode) if sourceVolumeNode else np.eye(4)
        if imageSequenceNode is None:
            # The frame time is left out of the copy, so that it remains an option.
            imageSequenceNode = yield from createSequence(
                replace(pipeline.image, times_s=None), f"{sourceNode.GetName()} frames", worldMatrix
            )
            imageSequenceNode.SetAttribute(_COPIED_SEQUENCE_ATTRIBUTE, "true")
        converter = FrameConverter(pipeline.grid, worldMatrix)
        sequenceNode = yield from _createSegmentationSequence(
            imageSequenceNode, serialized.result.masks, converter
        )
        nodes = cls(sequenceNode)
        try:
            volumeNode = ensureProxyNode(imageSequenceNode)
            if sourceVolumeNode:
                volumeNode.SetAndObserveTransformNodeID(sourceVolumeNode.GetTransformNodeID())
            storeVoxelOrder(imageSequenceNode.GetNthDataNode(0), imageSequenceNode)
            nodes._addToBrowser(volumeNode)
            nodes._storeResult(serialized, inputs.frameOptions)
        except BaseException:
            nodes.remove()
            raise
        return nodes

    @classmethod
    def findAll(cls) -> list[Self]:
        """A sequence that no browser plays is omitted."""
        return [nodes for nodes in super().findAll() if nodes.segmentationNode]

    @property
    def sequenceNode(self) -> Node:
        """The sequence that holds each frame's segmentation."""
        return self.node

    @property
    def segmentationNode(self) -> Node:
        return getProxyNode(self.node)

    @property
    def browserNode(self) -> Node:
        """The browser that plays the images and the segmentations."""
        return getBrowserNode(self.node)

    @property
    def framesTableNode(self) -> Node:
        """The table with a row for each frame, or None if it has been deleted."""
        return self.node.GetNodeReference(_FRAMES_TABLE_ROLE)

    @property
    def mapChartNode(self) -> Node:
        """The chart of calibre by position and time, which is one of ``chartNodes``, or None."""
        return self.node.GetNodeReference(_MAP_CHART_ROLE)

    @property
    def mode(self) -> Mode:
        return Mode(self._readAttribute(PREDICTION_ATTRIBUTE)["mode"])

    @property
    def measurements(self) -> DynamicMeasurements:
        return cast(DynamicMeasurements, self._readMeasurements())

    def getMeasuredPrediction(self) -> DynamicPrediction:
        data = self._readAttribute(PREDICTION_ATTRIBUTE) | {key: [] for key in _MASK_KEYS}
        return DynamicPrediction.from_dict(data, getGrid(self.volumeNode))

    def getMeasuredPredictionData(self) -> DynamicPredictionDict:
        """Return the stored prediction as last measured, with its masks."""
        data = self._readAttribute(PREDICTION_ATTRIBUTE) | self._readAttribute(_MASKS_ATTRIBUTE)
        return cast(DynamicPredictionDict, data)

    def getProposedPlanes(self) -> BoundaryPlanes:
        # In a series the other proposed levels move to stay in order with the user's.
        prediction = self.getMeasuredPrediction()
        userLevels = (prediction.levels or Levels()).get_planes()
        userPointsRas = {level: prediction.proposed_ras[level] for level in userLevels}
        return create_proposed_planes(
            prediction.boundaries_ras | userPointsRas, prediction.section_pose.superior_ras
        )

    def getMeasuredInputs(self, defaults: MeasurementInputs | None = None) -> MeasurementInputs:
        frameOptions = FrameOptions.fromNode(self.node)
        return replace(defaults or MeasurementInputs(), frameOptions=frameOptions)

    def isMeasuredWith(self, inputs: MeasurementInputs) -> bool:
        return inputs == self.getMeasuredInputs(inputs)

    def storeInputsOnScan(self) -> None:
        self.getMeasuredInputs().frameOptions.storeOnNode(self.volumeNode)

    def hasAddedSegments(self) -> bool:
        return any(
            frameNode.GetSegmentation().GetSegmentIDs() != (FRAME_SEGMENT_ID,)
            for frameNode in getFrameNodes(self.node)
        )

    def measureInSteps(
        self, levels: Levels | None = None, inputs: MeasurementInputs | None = None
    ) -> Steps[SeriesResult]:
        inputs = (inputs or self.getMeasuredInputs()).selectForMode(self.mode)
        converter, frameNodes = self._createConverter(), self._getCheckedFrameNodes()
        checksums = yield from mapInSteps(
            converter.getChecksum, frameNodes, _("Checking for edits")
        )
        editedIndices = _findDifferingIndices(checksums, self._readAttribute(_CHECKSUMS_ATTRIBUTE))
        editedMasks = yield from mapInSteps(
            lambda index: converter.readMask(frameNodes[index]),
            editedIndices,
            _("Reading the edits"),
        )
        serialized = yield from self._measureInThread(
            dict(zip(editedIndices, editedMasks, strict=True)), levels, inputs
        )
        changedIndices = _findDifferingIndices(checksums, serialized.checksums)
        newNodes = yield from mapInSteps(
            lambda index: converter.createNode(serialized.result.masks[index], frameNodes[index]),
            changedIndices,
            _("Applying the levels"),
        )
        if list(map(converter.getChecksum, self._getCheckedFrameNodes())) != checksums:
            # The user edited a frame between the steps.
            return (yield from self.measureInSteps(levels, inputs))
        for index, newNode in zip(changedIndices, newNodes, strict=True):
            frameNodes[index].SetAndObserveSegmentation(newNode.GetSegmentation())
        if changedIndices:
            self.node.StorableModified()
            slicer.modules.sequences.logic().UpdateProxyNodesFromSequences(self.browserNode)
        self._storeResult(serialized, inputs.frameOptions)
        return serialized.result

    def measureAgain(
        self,
        levels: Levels | None = None,
        *,
        frameTimeS: float | None = None,
        ranges: Mapping[str, FrameSet] | None = None,
        exclude: FrameSet | None = None,
    ) -> SeriesResult:
        """Measure all frames with their edits. An omitted argument keeps its measured value.

        Parameters
        ----------
        levels
            The user's levels to apply first. ``Levels()`` restores the proposed ones.
        frameTimeS
            As for ``process``. Zero restores the series' own frame times.
        ranges, exclude
            As for ``process``. ``{}`` and ``""`` clear them.

        Raises
        ------
        InputError
            If an argument is invalid, or the series no longer matches the segments.
        """
        measuredOptions = self.getMeasuredInputs().frameOptions
        if frameTimeS is None:
            frameTimeS = measuredOptions.frameTimeS
        with useConsoleKeywords():
            frameOptions = FrameOptions.create(
                frameTimeS or None,
                measuredOptions.namedRanges if ranges is None else ranges,
                measuredOptions.exclude if exclude is None else exclude,
            )
            inputs = MeasurementInputs(frameOptions=frameOptions)
            return runToCompletion(self.measureInSteps(levels, inputs))

    def serializeInSteps(self) -> Steps[DynamicPredictionDict]:
        if self.isOutOfDate():
            yield from self.measureInSteps()
        return self.getMeasuredPredictionData()

    def showFrame(self, frame: int) -> None:
        """Stop playback, and display the frame with the index ``frame``, from 0."""
        showFrame(self.volumeNode, frame)

    def showPlot(self, chart: int = 0) -> None:
        if chart < len(self.chartNodes):
            needs3DView = bool(self.node.GetAttribute(SHOW_IN_3D_ATTRIBUTE))
            showChart(self.chartNodes[chart], needs3DView=needs3DView)

    def showTimeCurves(self) -> None:
        self.showPlot()

    def jumpToRow(self, row: Row) -> None:
        """Show the frame of the minimum of the row's curve, or of a maximum, at its position."""
        measurements = self.measurements
        if (location := find_row_frame(measurements, row.key)) is None:
            return
        curveKey, frameIndex = location
        self.showFrame(frameIndex)
        lines = measurements["gap_lines_ras"].get(curveKey)
        if lines and (lineRas := lines[frameIndex]):
            jumpToPoint(np.mean(lineRas, axis=0))

    def getOverlayNodes(self) -> tuple[Node, Node]:
        return None, None

    def remove(self) -> None:
        volumeNode = getScanNode(self.node)
        for chartNode in self.chartNodes:
            removeChart(chartNode)
        removeNode(self.tableNode)
        removeNode(self.framesTableNode)
        removeNode(self.node.GetNodeReference(_MAP_TABLE_ROLE))
        removeSequence(self.node)
        imageSequenceNode = getSequenceNode(volumeNode)
        isCopy = imageSequenceNode and imageSequenceNode.GetAttribute(_COPIED_SEQUENCE_ATTRIBUTE)
        if isCopy and not findScanNodes(volumeNode, self.NODE_CLASS):
            removeSequence(imageSequenceNode)
        observeFrameSurfaces()

    def _hasModifiedSegments(self) -> bool:
        converter, checksums = self._createConverter(), self._readAttribute(_CHECKSUMS_ATTRIBUTE)
        return any(
            converter.getChecksum(frameNode) != checksum
            for frameNode, checksum in zip(self._getCheckedFrameNodes(), checksums, strict=True)
        )

    def _createConverter(self) -> FrameConverter:
        grid = self.getMeasuredPrediction().grid
        return FrameConverter(grid, getWorldMatrix(self.segmentationNode))

    def _getCheckedFrameNodes(self) -> list[Node]:
        """Return each frame's segmentation. Raise ``ScanError`` if the frame count has changed."""
        frameCount = len(self._readAttribute(_CHECKSUMS_ATTRIBUTE))
        for sequenceNode in (self.node, getSequenceNode(self.volumeNode)):
            if sequenceNode is None or sequenceNode.GetNumberOfDataNodes() != frameCount:
                raise ScanError(
                    f"Frames have been added or removed since {frameCount} were segmented. "
                    "Segment the series again."
                )
        return getFrameNodes(self.node)

    def _measureInThread(
        self, editedMasks: dict[int, Mask | None], levels: Levels | None, inputs: MeasurementInputs
    ) -> Steps[_SerializedResult]:
        """Measure the stored prediction with ``editedMasks``, which are by frame index."""
        pipeline = cast(DynamicPipeline, createNodePipeline(self.volumeNode, self.mode, inputs))
        predictionData = self.getMeasuredPredictionData()
        hasOtherSegments = any(
            name not in LUMEN
            for frameNode in getFrameNodes(self.node)
            if frameNode.GetSegmentation().GetSegmentIDs() != (FRAME_SEGMENT_ID,)
            for name in getSegmentStructures(frameNode).values()
        )

        def measurePrediction() -> _SerializedResult:
            prediction = pipeline.restore_prediction(predictionData)
            if hasOtherSegments:
                prediction = replace(prediction, label_flags=(_IGNORED_SEGMENTS_FLAG,))
            if editedMasks:
                prediction = prediction.apply_edit(
                    [editedMasks.get(index, mask) for index, mask in enumerate(prediction.masks)]
                )
            if levels is not None:
                prediction = prediction.apply_levels(levels)
            return _measureAndSerialize(pipeline, prediction)

        return runInThread(measurePrediction, _("Measuring"))

    def _addToBrowser(self, volumeNode: Node) -> None:
        browserNode = getBrowserNode(volumeNode)
        addNodeForScan(volumeNode, self.node, "airway")
        with slicer.util.NodeModify(browserNode):
            browserNode.AddSynchronizedSequenceNodeID(self.node.GetID())
            browserNode.SetSaveChanges(self.node, True)  # otherwise changing frame discards edits
            browserNode.SetMissingItemMode(self.node, browserNode.MissingItemSetToDefault)
        slicer.modules.sequences.logic().UpdateProxyNodesFromSequences(browserNode)
        copyParentTransform(self.segmentationNode, volumeNode)
        self.segmentationNode.GetDisplayNode().SetOpacity2DFill(SEGMENT_FILL_OPACITY)

    def _storeResult(self, serialized: _SerializedResult, frameOptions: FrameOptions) -> None:
        result = serialized.result
        frameEntries = result.measurements["frames"]
        with slicer.util.NodeModify(self.node):
            self.node.SetAttribute(_MASKS_ATTRIBUTE, serialized.masksJson)
            self._writeAttribute(_CHECKSUMS_ATTRIBUTE, serialized.checksums)
            isVolumetric = result.mode == Mode.DYNAMIC_3D
            self.node.SetAttribute(SHOW_IN_3D_ATTRIBUTE, "true" if isVolumetric else "")
            frameOptions.storeOnNode(self.node)
            self.setSyncedWithPanel(False)
            self._storeMeasurements(serialized.predictionData, result.measurements)
            tableNode = self._ensureTableNode(_FRAMES_TABLE_ROLE, "airway frames")
            fillNumericTable(tableNode, frameEntries, frameEntries[0].keys())
            if not self.chartNodes:
                for title, curveKeys in groupCurvesByChart(result.measurements).items():
                    chartNode = addCurveChart(self.volumeNode, tableNode, title, curveKeys)
                    self.node.AddNodeReferenceID(CHARTS_ROLE, chartNode.GetID())
            self._updateMap(result.measurements)
        for chartNode in self.chartNodes:
            if chartNode != self.mapChartNode:
                setTimeAxis(chartNode, hasFrameTimes=result.series.times_s is not None)
        observeFrameSurfaces()

    def _updateMap(self, measurements: DynamicMeasurements) -> None:
        if self.mapChartNode is None and measurements["caliber_map"] is not None:
            chartId = addMapChart(self.volumeNode).GetID()
            self.node.SetNodeReferenceID(_MAP_CHART_ROLE, chartId)
            self.node.AddNodeReferenceID(CHARTS_ROLE, chartId)
        if self.mapChartNode is not None:
            tableNode = self._ensureTableNode(_MAP_TABLE_ROLE, "airway calibre map data")
            updateMapChart(self.mapChartNode, tableNode, measurements)


def _createSegmentationSequence(
    imageSequenceNode: Node, masks: FrameMasks, converter: FrameConverter
) -> Steps[Node]:
    """Return a sequence of ``masks`` that is indexed like the images and not yet in the scene."""
    sequenceNode = slicer.vtkMRMLSequenceNode()
    sequenceNode.SetIndexName(imageSequenceNode.GetIndexName())
    sequenceNode.SetIndexUnit(imageSequenceNode.GetIndexUnit())
    sequenceNode.SetIndexType(imageSequenceNode.GetIndexType())
    sequenceNode.SetNumericIndexValueTolerance(imageSequenceNode.GetNumericIndexValueTolerance())
    indexValues = getIndexValues(imageSequenceNode)

    def addFrame(index: int) -> None:
        # The sequence deep-copies the node that it is given, so the segments are set afterwards.
        emptyNode = slicer.vtkMRMLSegmentationNode()
        frameNode = sequenceNode.SetDataNodeAtValue(emptyNode, indexValues[index])
        frameNode.SetAndObserveSegmentation(converter.createNode(masks[index]).GetSegmentation())

    yield from mapInSteps(addFrame, range(len(indexValues)), _("Creating the segments"))
    return sequenceNode


def _findDifferingIndices(checksums: list[int], otherChecksums: list[int]) -> list[int]:
    pairs = zip(checksums, otherChecksums, strict=True)
    return [index for index, (checksum, other) in enumerate(pairs) if checksum != other]
