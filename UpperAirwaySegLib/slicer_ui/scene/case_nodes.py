"""A cohort's case in the scene, for review, with what is needed to detect unsaved edits."""

from dataclasses import dataclass, replace
from pathlib import Path

import slicer
from slicer.i18n import tr as _

from ...batch.case_state import CaseDirectory, CaseStatus
from ...batch.entries import CaseEntry
from ...batch.job import Job
from ...batch.review import open_case_pipeline, read_prediction, restore_processed_case
from ...core.enums import Mode
from ...core.levels import Levels
from ...core.prediction import Prediction, PredictionDict
from ...datasets.case import Case, CaseSettings
from ...pipeline.factory import AnyPipeline
from ...pipeline.static import StaticPipeline
from .markups import LevelMarkups
from .nodes import Node, removeNode
from .options import DixonNodes, FrameOptions, MeasurementInputs, createNodePipeline, storeMode
from .result_nodes import ResultNodes
from .results import createResultNodes, findLatestResult, findScanResults
from .sequences import addImage, getSequenceNode, removeSequence
from .steps import Steps, runInThread
from .volumes import addVolume

#: The panel rounds the fat threshold to two decimals, which does not count as an edit.
FAT_THRESHOLD_TOLERANCE = 0.0051


@dataclass(frozen=True)
class CaseSnapshot:
    """A case's serialized prediction, and the settings that it is measured with."""

    predictionData: PredictionDict
    settings: CaseSettings

    def isEquivalentTo(self, other: "CaseSnapshot | None") -> bool:
        """Return whether ``other`` has the same masks, levels and settings.

        The proposed points are ignored, since measuring again changes them by rounding errors.
        """
        if other is None or self.settings != other.settings:
            return False
        data, otherData = self.predictionData, other.predictionData
        levels = Levels.from_dict(data["levels"])
        return levels.coincide_with(Levels.from_dict(otherData["levels"])) and all(
            data.get(key) == otherData.get(key) for key in ("segmentation", "custom", "masks")
        )


@dataclass(frozen=True)
class _CaseFiles:
    """The content of a case's files.

    Attributes
    ----------
    prediction
        None if the case failed.
    areResultsCurrent
        Whether all result files were written from ``prediction``, and are unmodified.
    """

    pipeline: AnyPipeline
    prediction: Prediction | None
    areResultsCurrent: bool


def _readCaseFiles(case: Case, directory: CaseDirectory, status: CaseStatus) -> _CaseFiles:
    pipeline = open_case_pipeline(case)
    prediction = read_prediction(directory, pipeline) if status == CaseStatus.DONE else None
    isDone = directory.read_state().status == CaseStatus.DONE
    return _CaseFiles(pipeline, prediction, isDone and not directory.find_changed_files())


class CaseNodes:
    """The nodes of an open case. A failed case has only its scan, until the user segments it.

    Attributes
    ----------
    outputDirectory
        The cohort's directory.
    name
        The name under which the case is shown, which may hide its group.
    savedSnapshot
        The state that the case's files hold, or None if they must be written in any event.
    """

    def __init__(self, outputDirectory: Path, case: Case, name: str, volumeNode: Node) -> None:
        self.outputDirectory = outputDirectory
        self.case = case
        self.name = name
        self.volumeNode = volumeNode
        self.savedSnapshot: CaseSnapshot | None = None
        self._dixonNodes = DixonNodes()

    @classmethod
    def loadInSteps(cls, outputDirectory: Path, entry: CaseEntry, name: str) -> Steps["CaseNodes"]:
        """Add the images and the result of ``entry``, a case in ``outputDirectory``, as ``name``.

        Raises
        ------
        InputError
            If the scan cannot be read, or has changed since it was segmented.
        """
        case = restore_processed_case(entry)
        directory = CaseDirectory(outputDirectory / case.directory_name)
        files = yield from runInThread(
            lambda: _readCaseFiles(case, directory, entry.status), _("Reading")
        )
        volumeNode = yield from addImage(files.pipeline.image, name)
        caseNodes = cls(outputDirectory, case, name, volumeNode)
        try:
            storeMode(volumeNode, case.settings.mode)
            caseNodes._addDixonVolumes(files.pipeline)
            if files.prediction is not None:
                inputs = caseNodes._getCaseInputs(files.pipeline.mode)
                pipeline = createNodePipeline(volumeNode, files.pipeline.mode, inputs)
                yield from createResultNodes(volumeNode, pipeline, files.prediction, inputs)
            if files.areResultsCurrent:
                caseNodes.savedSnapshot = yield from caseNodes.takeSnapshot()
        except BaseException:
            caseNodes.remove()
            raise
        return caseNodes

    def isInScene(self) -> bool:
        """Return whether the scan is still in the scene."""
        return bool(slicer.mrmlScene.IsNodePresent(self.volumeNode))

    @property
    def resultNodes(self) -> ResultNodes | None:
        """The scan's newest result, which changes when the user segments the scan again."""
        return findLatestResult(self.volumeNode) if self.isInScene() else None

    def takeSnapshot(self) -> Steps[CaseSnapshot | None]:
        """Return the current segments, levels and options, or None if there is no result."""
        nodes = self.resultNodes
        if nodes is None:
            return None
        predictionData = yield from nodes.serializeInSteps()
        caseOptions = self.case.settings.measurement_options
        options = nodes.getMeasuredInputs().toOptions()
        # The options that do not apply to the mode keep the case's values.
        if nodes.mode != Mode.STATIC:
            options = replace(
                options, fat_threshold=caseOptions.fat_threshold, planes=caseOptions.planes
            )
        elif _isSameThreshold(options.fat_threshold, caseOptions.fat_threshold):
            options = caseOptions
        else:
            options = replace(caseOptions, fat_threshold=options.fat_threshold)
        settings = replace(self.case.settings, measurement_options=options)
        return CaseSnapshot(predictionData, settings)

    def createJob(self, settings: CaseSettings) -> Job:
        """Return the job that saves the case with ``settings``."""
        case = replace(self.case, settings=settings)
        return Job(case=case, output_directory=self.outputDirectory)

    def hasUnsavableEdits(self) -> bool:
        """Return whether a series has added segments, or a result that was replaced has edits."""
        results = findScanResults(self.volumeNode)
        if not results:
            return False
        *olderResults, latestResult = results
        return latestResult.hasAddedSegments() or any(nodes.isEdited() for nodes in olderResults)

    def remove(self) -> None:
        """Remove the case's results, level markups and images from the scene."""
        for nodes in findScanResults(self.volumeNode):
            nodes.remove()
        LevelMarkups(self.volumeNode).removeNodes()
        for node in self._dixonNodes:
            removeNode(node)
        if sequenceNode := getSequenceNode(self.volumeNode):
            removeSequence(sequenceNode)
        else:
            removeNode(self.volumeNode)

    def _addDixonVolumes(self, pipeline: AnyPipeline) -> None:
        if isinstance(pipeline, StaticPipeline) and pipeline.dixon is not None:
            self._dixonNodes = DixonNodes(
                addVolume(pipeline.dixon.fat, f"{self.name} fat"),
                addVolume(pipeline.dixon.water, f"{self.name} water"),
            )
            self._dixonNodes.storeOnNode(self.volumeNode)

    def _getCaseInputs(self, mode: Mode) -> MeasurementInputs:
        options = self.case.settings.measurement_options
        if mode == Mode.STATIC:
            return MeasurementInputs(
                fatThreshold=options.fat_threshold, dixonNodes=self._dixonNodes
            )
        frameOptions = FrameOptions.create(options.frame_time_s, options.ranges, options.exclude)
        return MeasurementInputs(frameOptions=frameOptions)


def _isSameThreshold(threshold: float | None, otherThreshold: float | None) -> bool:
    if threshold is None or otherThreshold is None:
        return threshold is otherThreshold
    return abs(threshold - otherThreshold) < FAT_THRESHOLD_TOLERANCE
