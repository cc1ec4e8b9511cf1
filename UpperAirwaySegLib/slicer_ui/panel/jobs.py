"""The cancellable operations behind the main panel's buttons."""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Literal

import slicer
from slicer.i18n import tr as _

from ...core.anatomy import Boundary
from ...core.enums import Mode
from ...core.levels import Levels, Plane
from ...core.options import ExportOptions
from ...datasets.synthetic import synthesize_scan
from ...errors import InputError, ScanError
from ...export.result_directory import (
    REPORT_FILE,
    check_output_directory,
    get_optional_files,
    replace_result_files,
)
from ...pipeline.factory import AnyPipeline
from ...pipeline.worker import InferenceRequest, WarmUpRequest, export_result
from ...training.collecting import add_case
from ..scene.markups import LevelMarkups
from ..scene.nodes import Node
from ..scene.options import MeasurementInputs, createNodePipeline, getStoredMode, storeMode
from ..scene.result_nodes import ResultNodes
from ..scene.results import createResultNodes, findScanResults
from ..scene.sequences import getGrid, loadImage
from ..scene.steps import Steps, runInThread
from ..scene.views import alignViewsWithSlices, jumpToPoint
from ..scene.volumes import (
    addVolume,
    findDicomFiles,
    inspectDicomFiles,
    inspectSourceFile,
    isScalarVolume,
)
from .reports import ReportViewer
from .scan_selection import centerViewsOnResult, isOtherScanViewed, showScan
from .scheduler import Job
from .settings import PanelSettings
from .state_sync import measureWithPanelInputs, showProposedLevels
from .worker_process import WorkerProcess, createJobDirectory, writeRawImage

_REAL_SAMPLE_NAME = "MRHead"


class PanelJobs:
    """Creates the jobs. Each raises ``InputError`` or ``OSError`` if the user must correct a cause.

    Parameters
    ----------
    worker
        The process that runs the networks and writes the files.
    selectScan
        Makes a volume node the panel's scan.
    """

    def __init__(
        self, worker: WorkerProcess, settings: PanelSettings, selectScan: Callable[[Node], None]
    ) -> None:
        self._worker = worker
        self._settings = settings
        self._selectScan = selectScan

    def warmUpWorker(self, mode: Mode) -> None:
        """Make the worker load the networks for ``mode`` in the background, if it has not."""
        settings = self._settings
        self._worker.warmUp(
            WarmUpRequest(
                task="warm_up", mode=mode, device=settings.device, model=settings.modelPath
            )
        )

    def openImage(self, path: Path) -> Job:
        """Load the image file or DICOM directory ``path``, and select and show it."""
        volumeNode = yield from loadImage(path)
        return (yield from self._showLoadedScan(volumeNode))

    def loadSyntheticSample(self) -> Job:
        """Render the synthetic head, and select and show it."""
        scan = yield from runInThread(synthesize_scan, _("Loading"))
        return (yield from self._showLoadedScan(addVolume(scan, _("Synthetic head"))))

    def loadRealSample(self) -> Job:
        """Load MRHead through Slicer's SampleData module, and select and show it."""
        import SampleData

        logic = SampleData.SampleDataLogic()
        source = logic.sourceForSampleName(_REAL_SAMPLE_NAME)
        cacheDirectory = slicer.mrmlScene.GetCacheManager().GetRemoteCacheDirectory()
        Path(cacheDirectory).mkdir(parents=True, exist_ok=True)
        failure = InputError(
            _(
                "MRHead could not be downloaded. "
                "Check the internet connection, or load the synthetic sample."
            )
        )
        # downloadSamples would block until the download ends, so the cache is filled first.
        download = partial(
            logic.downloadFile,
            source.uris[0],
            cacheDirectory,
            source.fileNames[0],
            source.checksums[0],
        )
        try:
            path = yield from runInThread(download, _("Downloading"))
        except ValueError as error:
            raise failure from error
        # A file with the wrong checksum has been deleted.
        loadedItems = logic.downloadSamples(_REAL_SAMPLE_NAME) if Path(path).is_file() else []
        if not (loadedItems and isScalarVolume(loadedItems[0])):
            raise failure
        return (yield from self._showLoadedScan(loadedItems[0]))

    def proposeLevels(self, volumeNode: Node) -> Job:
        """Run the locator on ``volumeNode``, and move the markups that the user has not set."""
        pipeline = yield from self._createInferencePipeline(volumeNode)
        response = yield from self._runInference("propose", volumeNode, pipeline, Levels())
        planes = {Boundary(level): Plane.from_dict(plane) for level, plane in response.items()}
        LevelMarkups(volumeNode).setProposedPlanes(planes)
        if isOtherScanViewed(volumeNode):
            showScan(volumeNode)
        jumpToPoint(planes[Boundary.HARD_PALATE].point_ras)
        return ""

    def segmentScan(self, volumeNode: Node) -> Job:
        """Segment and measure ``volumeNode``, replacing its previous result unless edited."""
        yield from inspectSourceFile(volumeNode)
        pipeline = yield from self._createInferencePipeline(volumeNode)
        levels = LevelMarkups(volumeNode).getUserLevels(pipeline.mode)
        response = yield from self._runInference("predict", volumeNode, pipeline, levels)

        # The inputs are read only now, since the user may have changed them during inference.
        inputs = self._settings.getMeasurementInputs(volumeNode).selectForMode(pipeline.mode)
        pipeline = createNodePipeline(volumeNode, pipeline.mode, inputs)
        prediction = yield from runInThread(
            lambda: pipeline.restore_prediction(response), _("Measuring")
        )
        nodes = yield from createResultNodes(volumeNode, pipeline, prediction, inputs)
        message = ""
        if nodes.volumeNode == volumeNode:
            showProposedLevels(nodes)
            message = _retirePreviousResult(nodes)
        else:  # a plain volume was copied into a sequence, whose markups come from the result
            storeMode(nodes.volumeNode, getStoredMode(volumeNode))
            self._selectScan(nodes.volumeNode)
        centerViewsOnResult(nodes)
        yield 1.0, _("Measuring")  # the panel fills in a time slice of its own
        return message

    def measureResult(self, nodes: ResultNodes) -> Job:
        """Measure ``nodes`` with the current segments, markups and settings."""
        yield from measureWithPanelInputs(nodes, self._settings)
        yield 1.0, _("Measuring")  # the panel fills in a time slice of its own
        return ""

    def exportResult(
        self, nodes: ResultNodes, outputDirectory: Path, options: ExportOptions, *, dicom: bool
    ) -> Job:
        """Measure ``nodes``, and write their files, with ``dicom`` objects too if requested.

        The worker writes all but those to a temporary directory, so cancelling leaves no part of a
        result in ``outputDirectory``.
        """
        check_output_directory(outputDirectory, extra_names=get_optional_files(options))
        result = yield from measureWithPanelInputs(nodes, self._settings)
        if dicom:  # first, so that the directory is unchanged if the source is rejected
            sourcePaths = findDicomFiles(nodes.volumeNode)
            yield from self._worker.callFunction(
                partial(result.save_dicom, outputDirectory, sourcePaths, pdf=options.pdf)
            )
        with createJobDirectory() as jobDirectory:
            workerOutputDirectory = jobDirectory / "output"
            notice = yield from self._worker.callFunction(
                partial(export_result, result, workerOutputDirectory, options)
            )

            def copyFiles(stagingDirectory: Path) -> None:
                shutil.copytree(workerOutputDirectory, stagingDirectory, dirs_exist_ok=True)

            replace_result_files(outputDirectory, copyFiles, result.measurements)
        message = _("Exported to {directory}.").format(directory=outputDirectory)
        return f"{message} {notice}".strip()

    def openReport(self, nodes: ResultNodes, viewer: ReportViewer) -> Job:
        """Measure ``nodes``, and show their report with ``viewer``."""
        result = yield from measureWithPanelInputs(nodes, self._settings)
        yield from viewer.openPage(self._worker, result.save, REPORT_FILE)
        return ""

    def addTrainingCase(self, nodes: ResultNodes, trainingDirectory: Path) -> Job:
        """Add the scan, the current segments and the levels of ``nodes`` to a training set."""
        result = yield from measureWithPanelInputs(nodes, self._settings)
        caseName = yield from runInThread(
            lambda: add_case(trainingDirectory, result), _("Writing the files")
        )
        message: str = _("Added to {directory} as {name}.")
        return message.format(directory=trainingDirectory, name=caseName)

    def _showLoadedScan(self, volumeNode: Node) -> Job:
        self._selectScan(volumeNode)
        if min(getGrid(volumeNode).shape) == 1:
            alignViewsWithSlices(volumeNode)
        # In an empty scene the selector picked the proxy before it had a browser for the toolbar.
        showScan(volumeNode)
        yield 1.0, _("Loading")
        return ""

    def _createInferencePipeline(self, volumeNode: Node) -> Steps[AnyPipeline]:
        mode = getStoredMode(volumeNode)
        yield from inspectDicomFiles(volumeNode, mode)
        return createNodePipeline(
            volumeNode, mode, MeasurementInputs(), planes=self._settings.planes
        )

    def _runInference(
        self,
        task: Literal["propose", "predict"],
        volumeNode: Node,
        pipeline: AnyPipeline,
        levels: Levels,
    ) -> Steps[Any]:
        initialGrid = getGrid(volumeNode)
        device, modelPath = self._settings.device, self._settings.modelPath
        with createJobDirectory() as jobDirectory:
            rawImage = yield from writeRawImage(pipeline.image, jobDirectory)
            request = InferenceRequest(
                task=task,
                image=rawImage,
                mode=pipeline.mode,
                device=device,
                model=modelPath,
                planes=pipeline.measurement_options.planes,
                levels=levels.to_dict(),
            )
            response = yield from self._worker.sendRequest(request)
        if not getGrid(volumeNode).matches(initialGrid):
            raise ScanError(
                _("{scan} was moved or resampled during the run. Run it again.").format(
                    scan=volumeNode.GetName()
                )
            )
        return response


def _retirePreviousResult(nodes: ResultNodes) -> str:
    """Remove the result that ``nodes`` replace, or keep an edited one and return a notice."""
    otherResults = [other for other in findScanResults(nodes.volumeNode) if other != nodes]
    if not otherResults:
        return ""
    previousNodes = otherResults[-1]
    if previousNodes.isEdited():
        name = previousNodes.segmentationNode.GetName()
        message: str = _("Your edited segmentation is kept, hidden, as \u201c{name}\u201d.")
        return message.format(name=name)
    previousNodes.remove()
    return ""
