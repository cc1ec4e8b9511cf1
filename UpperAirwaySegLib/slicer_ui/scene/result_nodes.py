"""The interface that the nodes of static and dynamic results share."""

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import slicer

from ...core.enums import Mode
from ...core.flags import FlagCode
from ...core.levels import BoundaryPlanes, Levels
from ...core.options import ExportOptions
from ...core.prediction import Prediction, PredictionDict
from ...errors import InputError, ScanError
from ...export.result_directory import check_output_directory
from ...measurement.migration import migrate_measurements
from ...measurement.rows import Row
from ...measurement.schema import MEASUREMENTS_FORMAT, Measurements
from ...measurement.tables import get_rows
from ...pipeline.factory import AnyPipeline
from ...pipeline.results import Result, SeriesResult, check_dicom_mode
from ..dependencies import PIP_DEPENDENCIES, checkDependencies
from .charts import fillSummaryTable
from .console import useConsoleKeywords
from .nodes import Node, addNewNodeForScan, getScanNode
from .options import MeasurementInputs
from .steps import Steps, runToCompletion
from .volumes import findDicomFiles

SEGMENT_FILL_OPACITY = 0.25

# The state is held in attributes, since some ways of saving a scene omit hidden nodes.
PREDICTION_ATTRIBUTE = "UpperAirwaySeg.Draft"
MEASUREMENTS_ATTRIBUTE = "UpperAirwaySeg.Measurements"
_SYNCED_ATTRIBUTE = "UpperAirwaySeg.Marked"
CHARTS_ROLE = "UpperAirwaySegCharts"
_SUMMARY_TABLE_ROLE = "UpperAirwaySegTable"


@dataclass(frozen=True)
class ResultNodes(ABC):
    """A result in the scene, as ``process`` returns it. ``createResultNodes`` creates one.

    Methods whose names end in ``InSteps`` leave the scene unchanged if they are
    cancelled. ``measureAgain`` and ``save`` are for the console, whose keywords their errors name.

    Attributes
    ----------
    node
        The node that stores or refers to all of the state: a segmentation, or a sequence of them.
    """

    #: The MRML class of ``node``.
    NODE_CLASS: ClassVar[str]
    #: Whether measuring takes long enough for the panel to show its progress.
    IS_SLOW_TO_MEASURE: ClassVar[bool]

    node: Node

    @classmethod
    @abstractmethod
    def createInSteps(
        cls,
        sourceNode: Node,
        pipeline: AnyPipeline,
        prediction: Prediction,
        inputs: MeasurementInputs,
    ) -> Steps[Self]:
        """Implement ``createResultNodes`` for one type of pipeline."""

    @classmethod
    def findAll(cls) -> list[Self]:
        """Return the scene's results of this class, oldest first."""
        nodes = slicer.util.getNodesByClass(cls.NODE_CLASS)
        return [cls(node) for node in nodes if node.GetAttribute(PREDICTION_ATTRIBUTE)]

    @property
    @abstractmethod
    def segmentationNode(self) -> Node:
        """The segmentation that the views show and the user edits."""

    @property
    def volumeNode(self) -> Node:
        """The scan. Raises ``ScanError`` if it has been deleted."""
        volumeNode = getScanNode(self.node)
        if volumeNode is None:
            raise ScanError("The scan of this segmentation is no longer in the scene.")
        return volumeNode

    @property
    def tableNode(self) -> Node:
        """The table of the rows of ``measurements.csv``, or None if it has been deleted."""
        return self.node.GetNodeReference(_SUMMARY_TABLE_ROLE)

    @property
    def chartNodes(self) -> list[Node]:
        """A scan's area profile; or a series' calibres and, if it has one, its area or volume."""
        chartCount = self.node.GetNumberOfNodeReferences(CHARTS_ROLE)
        nodes = [self.node.GetNthNodeReference(CHARTS_ROLE, index) for index in range(chartCount)]
        return [node for node in nodes if node]

    @property
    @abstractmethod
    def mode(self) -> Mode:
        """The mode of the image, never ``AUTO``."""

    @property
    @abstractmethod
    def measurements(self) -> Measurements:
        """The content of ``measurements.json``, as last measured, in the current format."""

    def migrateStoredResult(self) -> None:
        """Convert stored measurements of an earlier format, and the nodes that display them.

        Raises
        ------
        InputError
            If they have a newer format.
        """
        if self._readAttribute(MEASUREMENTS_ATTRIBUTE)["format"] == MEASUREMENTS_FORMAT:
            return
        self._writeAttribute(MEASUREMENTS_ATTRIBUTE, self.measurements)
        if self.tableNode:
            fillSummaryTable(self.tableNode, self.getRows())
        self._removeOutdatedOverlays()

    def getRows(self) -> list[Row]:
        """Return the rows of ``measurements.csv``, as last measured."""
        return get_rows(self.measurements)

    @abstractmethod
    def getMeasuredPrediction(self) -> Prediction:
        """Return the prediction as last measured, in the scan's current world coordinates.

        That of a series has no masks, which are slow to decode.

        Raises
        ------
        InputError
            If the scan has been deleted, cropped or warped.
        """

    def getMeasuredLevels(self) -> Levels:
        """Return the user-set levels as last measured."""
        return self.getMeasuredPrediction().levels or Levels()

    @abstractmethod
    def getProposedPlanes(self) -> BoundaryPlanes:
        """Return the planes for ``LevelMarkups.setProposedPlanes``; none for an axial cine."""

    @abstractmethod
    def getMeasuredInputs(self, defaults: MeasurementInputs | None = None) -> MeasurementInputs:
        """Return the inputs as last measured. Those that do not apply come from ``defaults``."""

    @abstractmethod
    def isMeasuredWith(self, inputs: MeasurementInputs) -> bool:
        """Return whether the measurements were made with those of ``inputs`` that apply."""

    @abstractmethod
    def storeInputsOnScan(self) -> None:
        """Make the measured Dixon volumes or frame options the choices of the scan."""

    def isSyncedWithPanel(self) -> bool:
        """Return whether the panel's markups and settings have been set from this result."""
        return bool(self.node.GetAttribute(_SYNCED_ATTRIBUTE))

    def setSyncedWithPanel(self, isSynced: bool = True) -> None:
        """Store ``isSynced`` as the value of ``isSyncedWithPanel``."""
        self.node.SetAttribute(_SYNCED_ATTRIBUTE, "true" if isSynced else "")

    def isOutOfDate(self) -> bool:
        """Return whether the segments or the scan have changed since they were measured."""
        try:
            return self._hasModifiedSegments()
        except InputError:  # the scan has been cropped or warped
            return True

    def isFromEarlierVersion(self) -> bool:
        """Return whether the scan must be segmented again, because the result was migrated."""
        return any(flag["code"] == FlagCode.OUTDATED_RESULT for flag in self.measurements["flags"])

    def isEdited(self) -> bool:
        """Return whether the segments may hold a user's edits, measured or not."""
        hasMeasuredEdits = self.measurements["provenance"].get("edited", False)
        return hasMeasuredEdits or self.hasAddedSegments() or self.isOutOfDate()

    @abstractmethod
    def hasAddedSegments(self) -> bool:
        """Return whether the user has added segments that the result files cannot hold."""

    @abstractmethod
    def measureInSteps(
        self, levels: Levels | None = None, inputs: MeasurementInputs | None = None
    ) -> Steps[Result | SeriesResult]:
        """Measure the segments with their edits, and update all nodes. No network runs.

        Parameters
        ----------
        levels
            The user's levels to apply first. None keeps the measured ones.
        inputs
            Those that do not apply are ignored. None keeps the measured ones.

        Raises
        ------
        InputError
            If an argument is invalid, or the scan no longer matches the segments.
        """

    @abstractmethod
    def measureAgain(self, levels: Levels | None = None) -> Result | SeriesResult:
        """Run ``measureInSteps``. Subclasses add a keyword for each of their inputs."""

    @abstractmethod
    def serializeInSteps(self) -> Steps[PredictionDict]:
        """Return the whole prediction with the current segments, as JSON-compatible values."""

    def save(
        self,
        folder: str | Path,
        *,
        title: str | None = None,
        movie: str | None = None,
        cfd: bool = False,
        pdf: bool = False,
        dicom: bool = False,
    ) -> None:
        """Measure the current segments, and write the same files as the command line.

        Parameters
        ----------
        folder, title, movie, cfd, pdf
            As for ``Result.save``.
        dicom
            For a static scan from Slicer's DICOM database, also write a DICOM segmentation and a
            structured report, which identify the patient.

        Raises
        ------
        InputError
            If a package is missing, an option does not fit the mode, or writing would replace
            other files.
        """
        checkDependencies(PIP_DEPENDENCIES)
        with useConsoleKeywords():
            options = ExportOptions.create(title=title, movie=movie, cfd=cfd, pdf=pdf)
            options.check_mode(self.mode)
            if dicom:
                check_dicom_mode(self.mode)
            result = runToCompletion(self.measureInSteps())
            if dicom:  # first, so that the directory is unchanged if the source is rejected
                check_output_directory(Path(folder))
                result.save_dicom(folder, findDicomFiles(self.volumeNode), pdf=pdf, title=title)
            result.export(Path(folder), options)

    def isVisibleIn3D(self) -> bool:
        """Return whether the 3D views show the result, if it is that of the viewed scan."""
        return bool(self.segmentationNode.GetDisplayNode().GetVisibility3D())

    def setVisibleIn3D(self, isVisible: bool) -> None:
        """Show or hide the result in the 3D views."""
        self.segmentationNode.GetDisplayNode().SetVisibility3D(isVisible)

    @abstractmethod
    def showPlot(self, chart: int = 0) -> None:
        """Show ``chartNodes[chart]``, if it exists and Slicer has a main window."""

    @abstractmethod
    def showTimeCurves(self) -> None:
        """Show the first chart of a series. A static result leaves the layout unchanged."""

    @abstractmethod
    def jumpToRow(self, row: Row) -> None:
        """Move the slice views to where ``row`` was measured, if it has a location."""

    @abstractmethod
    def getOverlayNodes(self) -> tuple[Node, Node]:
        """Return the area surface and the fat overlay. Each is None unless it has been shown."""

    @abstractmethod
    def remove(self) -> None:
        """Remove all nodes of the result. The scan and its level markups stay."""

    @abstractmethod
    def _hasModifiedSegments(self) -> bool: ...

    def _removeOutdatedOverlays(self) -> None:  # noqa: B027
        """Remove the overlays whose values an earlier format defined differently."""

    def _readMeasurements(self) -> Measurements:
        return migrate_measurements(self._readAttribute(MEASUREMENTS_ATTRIBUTE))

    def _readAttribute(self, name: str) -> Any:
        return json.loads(self.node.GetAttribute(name))

    def _writeAttribute(self, name: str, value: object) -> None:
        self.node.SetAttribute(name, json.dumps(value))

    def _storeMeasurements(
        self, predictionData: PredictionDict, measurements: Measurements
    ) -> None:
        self._writeAttribute(MEASUREMENTS_ATTRIBUTE, measurements)
        self._writeAttribute(PREDICTION_ATTRIBUTE, predictionData)
        tableNode = self._ensureTableNode(_SUMMARY_TABLE_ROLE, "airway measurements")
        fillSummaryTable(tableNode, get_rows(measurements))

    def _ensureTableNode(self, role: str, nameSuffix: str) -> Node:
        if self.node.GetNodeReference(role) is None:
            tableNode = addNewNodeForScan(self.volumeNode, "vtkMRMLTableNode", nameSuffix)
            self.node.SetNodeReferenceID(role, tableNode.GetID())
        return self.node.GetNodeReference(role)
