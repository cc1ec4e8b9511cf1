"""The main panel, which turns clicks and scene events into actions and shows the scene's state."""

from collections.abc import Callable
from pathlib import Path

import qt
import slicer
import vtk
from slicer.i18n import tr as _

from ...errors import InputError
from ...pipeline import worker as pipelineWorker
from ..dependencies import DEPENDENCIES, PIP_DEPENDENCIES, findMissingDependencies
from ..scene.dynamic_nodes import DynamicNodes
from ..scene.markups import LevelMarkups, showOnlyScanMarkups
from ..scene.nodes import Node
from ..scene.options import DixonNodes, clearPipelineCache
from ..scene.result_nodes import ResultNodes
from ..scene.results import findLatestResult
from ..scene.sequences import getBrowserNode, getSequenceNode
from ..scene.steps import Steps
from .error_messages import USER_ERRORS, formatError, showOutcome
from .input_controls import InputControls
from .installation import DependencyInstaller
from .jobs import PanelJobs
from .reports import ReportViewer
from .result_controls import ResultControls
from .scan_selection import ScanSelection
from .scheduler import Job, JobScheduler
from .settings import PanelSettings
from .state_sync import getMarkupLevels, isResultStale, syncPanelFromResult
from .widgets import (
    Form,
    QtObject,
    askForDirectory,
    askForExportDirectory,
    askForSeriesFile,
    setDisabledReason,
    showProgress,
)
from .worker_process import WorkerProcess

WORKER_MODULE = pipelineWorker.__name__
#: The panel updates once scene events, such as those of a dragged markup, pause for this long.
UPDATE_DEBOUNCE_MS = 50


class MainPanel(Form):
    """The controls for one scan. All that they show is read from the scene, and saved with it.

    It adds no node unless it is the open module, since Slicer also creates it for scripts that
    only use the logic. It measures a stale result by itself, in a job that disables no control
    and that any other job replaces.

    Parameters
    ----------
    getParameterNode
        Returns the node that stores the settings, adding it to the scene if needed.
    """

    def __init__(self, getParameterNode: Callable[[], Node]) -> None:
        super().__init__("UpperAirwaySeg.ui")
        ui = self.ui
        self.installer = DependencyInstaller(self.widget)
        self.settings = PanelSettings(ui, getParameterNode)
        self.reportViewer = ReportViewer()
        worker = WorkerProcess(WORKER_MODULE)
        self.scheduler = JobScheduler(worker, self._onProgress, self._onJobEnded)
        self._jobs = PanelJobs(worker, self.settings, self.selectScan)
        self._inputControls = InputControls(ui, self._runScanAction)
        self._resultControls = ResultControls(ui, self._runAction)
        self.editor = self._resultControls.editor
        self._selection = ScanSelection(
            ui.scanSelector, self.settings, self._onScanSelected, self.scheduleUpdate
        )

        #: The message or the error of the last action or job.
        self._outcome: str | Exception = ""
        #: Deleting one of these nodes cancels the job. Each value is the message for that.
        self._requiredNodes: dict[Node, str] = {}
        #: The result that the last job measured, or None if it was another type of job.
        self._measuredNodes: ResultNodes | None = None
        #: The arguments of the last measuring job, unless it succeeded. It is not retried unasked.
        self._unfinishedMeasurementKey: object = None
        self._measurementError: Exception | None = None
        #: How often a segment has been edited or an image has moved.
        self._changeCount = 0
        self._hasDependencies = False
        self._updateCallbacks: list[Callable[[], None]] = []

        self._updateTimer = qt.QTimer()
        self._updateTimer.setSingleShot(True)
        self._updateTimer.setInterval(UPDATE_DEBOUNCE_MS)
        self._updateTimer.connect("timeout()", self._updateFromScene)
        self._nodeObservers = slicer.util.VTKObservationMixin()
        self._sceneObservers = slicer.util.VTKObservationMixin()
        self._connectControls()
        self._observeScene()

    def activate(self) -> None:
        """Start following the scene, when the module is opened."""
        self._selection.activate()
        self._updateFromScene()

    def deactivate(self) -> None:
        """Stop following the scene, when another module is opened. A job continues."""
        self.editor.close()
        self._selection.deactivate()

    def cleanup(self) -> None:
        """Cancel any job, kill the worker, delete the reports, and remove all observers."""
        self.deactivate()
        self.scheduler.stop()
        self.editor.cleanup()
        self.reportViewer.cleanup()
        self._nodeObservers.removeObservers()
        self._sceneObservers.removeObservers()
        self._selection.removeObservers()
        self._updateTimer.stop()

    def isRunning(self) -> bool:
        """Return whether a job other than measuring is running."""
        return self.scheduler.isBusy() and self._measuredNodes is None

    def isIdle(self) -> bool:
        """Return whether no job is running, and the controls show the scene as it is."""
        return not (self.scheduler.isBusy() or self._updateTimer.isActive())

    def waitForMeasurement(self) -> Steps[None]:
        """Wait until the result has been measured with any change to its levels or settings."""
        self._updateFromScene()
        while self.scheduler.isBusy():
            yield None

    def addUpdateCallback(self, callback: Callable[[], None]) -> None:
        """Call ``callback`` whenever the panel has updated its controls from the scene."""
        self._updateCallbacks.append(callback)

    def scheduleUpdate(self, _caller: Node = None, _event: str = "") -> None:
        """Update the controls once scene events pause."""
        self._updateTimer.start()

    def selectScan(self, volumeNode: Node) -> None:
        """Make ``volumeNode`` the panel's scan."""
        self.ui.scanSelector.setCurrentNode(volumeNode)

    def exportResult(self, directory: Path) -> None:
        """Start writing the selected scan's result to ``directory``, with the ticked options."""
        nodes, controls = self._getResult(), self._resultControls
        options, includeDicom = controls.getExportOptions(), controls.isDicomExportChecked()
        job = self._jobs.exportResult(nodes, directory, options, dicom=includeDicom)
        self._startResultJob(job, nodes)

    @property
    def _volumeNode(self) -> Node:
        return self._selection.volumeNode

    def _getResult(self) -> ResultNodes:
        nodes = findLatestResult(self._volumeNode)
        if nodes is None:
            raise InputError(_("The selected scan has no result. Click Apply first."))
        return nodes

    def _connectControls(self) -> None:
        def connectButton(button: QtObject, action: Callable[[], None]) -> None:
            button.connect("clicked()", lambda: self._runAction(action))

        ui = self.ui
        connectButton(ui.mrHeadButton, lambda: self._startJob(self._jobs.loadRealSample()))
        connectButton(ui.sampleButton, self._loadSyntheticSample)
        connectButton(ui.seriesFileButton, self._openSeriesFile)
        connectButton(ui.dicomButton, self._openDicomDirectory)
        connectButton(ui.proposeButton, lambda: self._startInference(self._jobs.proposeLevels))
        connectButton(ui.applyButton, lambda: self._startInference(self._segmentScan))
        connectButton(ui.cancelButton, lambda: self._cancelJob(_("Cancelled.")))
        connectButton(ui.reportButton, self._openReport)
        connectButton(ui.measureButton, self._measureResult)
        connectButton(ui.exportButton, self._browseAndExport)
        connectButton(ui.trainingButton, self._addTrainingCase)
        ui.editButton.connect("clicked()", lambda: self.scrollIntoView(ui.editorBox))
        ui.fatThresholdSpinBox.connect("valueChanged(double)", lambda _value: self.scheduleUpdate())

    def _observeScene(self) -> None:
        scene, addObserver = slicer.mrmlScene, self._sceneObservers.addObserver
        addObserver(scene, scene.StartCloseEvent, self._onSceneClosing)
        addObserver(scene, scene.NodeAboutToBeRemovedEvent, self._onNodeRemoving)
        addObserver(scene, scene.NodeAddedEvent, self.scheduleUpdate)
        addObserver(scene, scene.NodeRemovedEvent, self.scheduleUpdate)

    # Actions

    def _runAction(self, action: Callable[[], None]) -> None:
        """Clear the status message, call ``action``, show any error, and update the panel."""
        self._outcome = ""
        try:
            action()
        except Exception as error:
            self._outcome = error
            self.scrollIntoView(self.ui.statusLabel)
            if not isinstance(error, USER_ERRORS):
                raise
        finally:
            self._updateFromScene()

    def _runScanAction(self, action: Callable[[Node], None]) -> None:
        self._runAction(lambda: action(self._volumeNode))

    def _startJob(
        self, job: Job, volumeNode: Node = None, nodes: ResultNodes | None = None
    ) -> None:
        """Start ``job``, which is cancelled if ``volumeNode`` or ``nodes`` are deleted."""
        self.scheduler.cancelJob()
        scanNodes = (volumeNode, getSequenceNode(volumeNode), getBrowserNode(volumeNode))
        self._requiredNodes = dict.fromkeys(scanNodes, _("Stopped, because the scan was deleted."))
        if nodes is not None:
            message = _("Stopped, because the segmentation was deleted.")
            self._requiredNodes |= dict.fromkeys((nodes.node, nodes.segmentationNode), message)
        self._measuredNodes = self._unfinishedMeasurementKey = self._measurementError = None
        self.scheduler.startJob(job)

    def _startResultJob(self, job: Job, nodes: ResultNodes) -> None:
        self._startJob(job, self._volumeNode, nodes)
        self.scrollIntoView(self.ui.progressBar)

    def _cancelJob(self, message: str) -> None:
        if self.scheduler.isBusy():
            self._outcome = message
        self.scheduler.cancelJob()

    def _loadSyntheticSample(self) -> None:
        self.installer.ensureInstalled(PIP_DEPENDENCIES)
        self._startJob(self._jobs.loadSyntheticSample())

    def _openSeriesFile(self) -> None:
        self.installer.ensureInstalled(PIP_DEPENDENCIES)
        self._openImage(askForSeriesFile(self.widget))

    def _openDicomDirectory(self) -> None:
        self.installer.ensureInstalled(PIP_DEPENDENCIES)
        self._openImage(askForDirectory(self.widget, _("Load a folder of DICOM images")))

    def _openImage(self, path: Path | None) -> None:
        if path is not None:
            self._startJob(self._jobs.openImage(path))

    def _startInference(self, createJob: Callable[[Node], Job]) -> None:
        self.installer.ensureInstalled(DEPENDENCIES)
        volumeNode = self._volumeNode
        if volumeNode is None:  # the scene can be closed during an installation
            raise InputError(_("No scan is selected. Load one, and try again."))
        self.editor.close()
        self._startJob(createJob(volumeNode), volumeNode)

    def _segmentScan(self, volumeNode: Node) -> Job:
        message = yield from self._jobs.segmentScan(volumeNode)
        self.scrollIntoView(self.ui.headlineBox)  # it may be out of view on a small screen
        return message

    def _measureResult(self) -> None:
        nodes = self._getResult()
        measurementKey = self._getMeasurementKey(nodes)
        self._startJob(self._jobs.measureResult(nodes), self._volumeNode, nodes)
        self._measuredNodes, self._unfinishedMeasurementKey = nodes, measurementKey

    def _getMeasurementKey(self, nodes: ResultNodes) -> object:
        """Return a value that changes when measuring ``nodes`` might give another outcome."""
        inputs = self.settings.getMeasurementInputs(self._volumeNode).selectForMode(nodes.mode)
        return nodes, getMarkupLevels(nodes), inputs, self._changeCount

    def _openReport(self) -> None:
        self.installer.ensureInstalled(PIP_DEPENDENCIES)
        nodes = self._getResult()
        self._startResultJob(self._jobs.openReport(nodes, self.reportViewer), nodes)

    def _browseAndExport(self) -> None:
        self.installer.ensureInstalled(PIP_DEPENDENCIES)
        if directory := askForExportDirectory(self.widget):
            self.exportResult(directory)

    def _addTrainingCase(self) -> None:
        self.installer.ensureInstalled(PIP_DEPENDENCIES)
        nodes = self._getResult()
        if directory := askForDirectory(self.widget, _("Add this case to a training folder")):
            self._startResultJob(self._jobs.addTrainingCase(nodes, directory), nodes)

    # Events

    def _onProgress(self, fraction: float, text: str) -> None:
        showProgress(self.ui.progressBar, fraction, text)
        self._resultControls.showPreview()

    def _onJobEnded(self, outcome: str | Exception) -> None:
        if self._measuredNodes is None:
            self._outcome = outcome
        elif isinstance(outcome, Exception):
            self._measurementError = outcome
        else:
            self._unfinishedMeasurementKey = None
        self._updateFromScene()
        if isinstance(outcome, Exception) and not isinstance(outcome, USER_ERRORS):
            raise outcome  # it is a bug, so Slicer logs its traceback

    def _onScanSelected(self) -> None:
        if self._volumeNode:
            self._outcome = ""
        self.scheduleUpdate()  # deferred, since the scene may be adding or removing a node
        self._updateControls()

    def _onImageOrSegmentChanged(self, _caller: Node, _event: str) -> None:
        self._changeCount += 1
        self.scheduleUpdate()

    def _onSceneClosing(self, _scene: Node, _event: str) -> None:
        self._outcome = ""
        self.editor.close()
        self._cancelJob(_("Stopped, because the scene was closed."))
        clearPipelineCache()

    @vtk.calldata_type(vtk.VTK_OBJECT)  # type: ignore[misc,untyped-decorator]
    def _onNodeRemoving(self, _scene: Node, _event: str, node: Node) -> None:
        if self.scheduler.isBusy() and node in self._requiredNodes:
            self._cancelJob(self._requiredNodes[node])

    # Updating

    def _updateFromScene(self) -> None:
        if not self._selection.isActive:
            return
        if slicer.mrmlScene.IsBatchProcessing():
            self.scheduleUpdate()
            return
        if not self.scheduler.isBusy():
            self._requiredNodes = {}
        self._selection.restoreViews()
        try:
            isStale = self._refreshResult()
        except InputError as error:
            self._updateControls(error, isStale=True)
        else:
            self._updateControls(self._measurementError if isStale else None, isStale=isStale)
        LevelMarkups(None).removeNodes()  # those whose scan has been deleted
        showOnlyScanMarkups(self._volumeNode)
        self._observeScanNodes()
        self._warmUpWorker()
        self._updateTimer.stop()  # this update's own changes have restarted it
        for callback in self._updateCallbacks:
            callback()

    def _refreshResult(self) -> bool:
        """Measure the result if it has become stale. Return whether it stays stale."""
        nodes = findLatestResult(self._volumeNode)
        if nodes is None or self.scheduler.isBusy():
            return False
        syncPanelFromResult(nodes, self.settings)
        if not isResultStale(nodes, self.settings):
            return False
        if self._unfinishedMeasurementKey == self._getMeasurementKey(nodes):
            return True
        self._measureResult()
        return False

    def _warmUpWorker(self) -> None:
        """Start the worker once a scan is chosen, unless that would need an installation."""
        if self._volumeNode is None or self.scheduler.isBusy():
            return
        self._hasDependencies = self._hasDependencies or not findMissingDependencies()
        if self._hasDependencies:
            self._jobs.warmUpWorker(self._inputControls.mode)

    def _updateControls(self, error: Exception | None = None, *, isStale: bool = False) -> None:
        ui, volumeNode = self.ui, self._volumeNode
        busyReason = _("Wait for the run to finish, or click Cancel.") if self.isRunning() else ""
        hint = "" if volumeNode else _("Load an MRI or a sample first.")
        inputError = self._inputControls.showInputs(
            volumeNode, self.settings.fatThreshold, busyReason or hint
        )
        setDisabledReason(
            busyReason,
            *(ui.scanSelector, ui.seriesFileButton, ui.dicomButton),
            *(ui.mrHeadButton, ui.sampleButton),
        )
        errorReason = formatError(inputError) if inputError else ""
        setDisabledReason(busyReason or hint or errorReason, ui.applyButton)
        try:
            nodes = findLatestResult(volumeNode)
            self._resultControls.showResult(nodes, busyReason, isStale=isStale)
        except InputError as formatVersionError:
            self._resultControls.showResult(None, busyReason, isStale=False)
            error = formatVersionError

        measuredNodes = self._measuredNodes if self.scheduler.isBusy() else None
        ui.resultsSection.text = _("Results (updating\u2026)") if measuredNodes else _("Results")
        hasProgress = measuredNodes.IS_SLOW_TO_MEASURE if measuredNodes else self.isRunning()
        ui.applyButton.visible = not hasProgress
        ui.progressBar.visible = ui.cancelButton.visible = hasProgress
        showOutcome(
            ui.statusLabel, inputError or error or self._outcome or ("" if busyReason else hint)
        )

    def _observeScanNodes(self) -> None:
        """Replace the node observers with those for the selected scan and its result."""
        self._nodeObservers.removeObservers()
        volumeNode = self._volumeNode
        if volumeNode is None:
            return
        addObserver, modifiedEvent = self._nodeObservers.addObserver, vtk.vtkCommand.ModifiedEvent
        # The water image may be the scan itself.
        imageNodes = {volumeNode, *DixonNodes.fromNode(volumeNode).getCompletePair()} - {None}
        for imageNode in imageNodes:
            addObserver(imageNode, imageNode.TransformModifiedEvent, self._onImageOrSegmentChanged)
        for markupNode in LevelMarkups(volumeNode).getNodes().values():
            addObserver(markupNode, markupNode.PointModifiedEvent, self.scheduleUpdate)
            addObserver(markupNode, modifiedEvent, self.scheduleUpdate)
        if nodes := findLatestResult(volumeNode):
            events = slicer.vtkSegmentation
            segmentationNode = nodes.segmentationNode
            for event in (
                events.SourceRepresentationModified,
                events.SegmentAdded,
                events.SegmentModified,
                events.SegmentRemoved,
            ):
                addObserver(segmentationNode, event, self._onImageOrSegmentChanged)
            addObserver(
                segmentationNode, segmentationNode.DisplayModifiedEvent, self.scheduleUpdate
            )
            # The table changes when the console measures a series again.
            if isinstance(nodes, DynamicNodes) and nodes.tableNode:
                addObserver(nodes.tableNode, modifiedEvent, self.scheduleUpdate)
        if browserNode := getBrowserNode(volumeNode):
            addObserver(browserNode, modifiedEvent, self._inputControls.showFrameIndex)
