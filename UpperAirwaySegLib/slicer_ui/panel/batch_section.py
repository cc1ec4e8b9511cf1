"""The Batch section, which runs a cohort and steps through its results."""

from pathlib import Path

import qt
from slicer.i18n import tr as _

from ...batch.case_state import ReviewStatus
from ...batch.entries import CaseEntry
from ...batch.executors import WORKER_MODULE
from ...batch.manifest import REVIEW_PAGE_FILE, SUMMARY_PAGE_FILE
from ...batch.worker import BatchRequest
from ...errors import InputError
from ..dependencies import DEPENDENCIES, PIP_DEPENDENCIES
from .error_messages import BATCH_CONTROL_NAMES, showOutcome
from .grouped_tree import formatToolTip
from .input_controls import MODE_CHOICES
from .job_section import JobSection
from .main_panel import MainPanel
from .reviewer import CohortReviewer, formatReviewStatus
from .scheduler import Job
from .widgets import (
    QtObject,
    askForCaseTable,
    askForDirectory,
    openInBrowser,
    setDisabledReason,
    showProgress,
)


class BatchSection(JobSection):
    """The controls for a cohort. ``panel`` shows the open case, below a bar for its verdict."""

    def __init__(self, panel: MainPanel) -> None:
        super().__init__("Batch.ui", panel, WORKER_MODULE)
        panel.ui.reviewBarBox.layout().addWidget(self.ui.reviewBar)
        self._reviewer = CohortReviewer(self.scheduler.worker, panel.selectScan)
        #: The output directory of the running batch, or None if no batch is running.
        self._runningOutputDirectory: Path | None = None
        #: Identifies the listed cases. The selection is reset when it changes.
        self._tableKey: object = None

        table = self.ui.caseTable
        for columnIndex in range(table.columnCount):
            table.horizontalHeaderItem(columnIndex).setTextAlignment(qt.Qt.AlignLeft)
        self._connectControls()
        panel.addUpdateCallback(self._updateReviewBar)
        self._showOutcome()

    @property
    def _selectedIndex(self) -> int:
        return int(self.ui.caseTable.currentRow())

    def _connectControls(self) -> None:
        ui, connectButton = self.ui, self._connectButton
        connectButton(ui.batchFolderButton, self._browseForScanDirectory)
        connectButton(ui.batchTableButton, self._browseForCaseTable)
        connectButton(ui.batchOutputButton, self._browseForOutputDirectory)
        connectButton(ui.batchRunButton, self._startBatch)
        connectButton(ui.batchStopButton, self._stopBatch)
        connectButton(ui.batchReviewButton, self._startReview)
        connectButton(ui.batchPageButton, lambda: self._openPage(REVIEW_PAGE_FILE))
        connectButton(ui.batchSummaryButton, lambda: self._openPage(SUMMARY_PAGE_FILE))
        connectButton(ui.caseOpenButton, self._openSelectedCase)
        connectButton(ui.caseAcceptButton, lambda: self._setReviewStatus(ReviewStatus.ACCEPTED))
        connectButton(ui.caseExcludeButton, lambda: self._setReviewStatus(ReviewStatus.EXCLUDED))
        connectButton(ui.caseNextButton, self._openNextCase)
        connectButton(ui.reviewAcceptButton, lambda: self._advanceReview(ReviewStatus.ACCEPTED))
        connectButton(ui.reviewExcludeButton, lambda: self._advanceReview(ReviewStatus.EXCLUDED))
        connectButton(ui.reviewSkipButton, lambda: self._advanceReview(None))
        ui.caseTable.connect(
            "cellDoubleClicked(int,int)",
            lambda _rowIndex, _columnIndex: self._runAction(self._openSelectedCase),
        )
        ui.caseTable.connect("itemSelectionChanged()", self._updateButtons)
        for field in (ui.batchCasesEdit, ui.batchOutputEdit):
            field.connect("textChanged(QString)", lambda _text: self._updateButtons())

    # Actions

    def _browseForScanDirectory(self) -> None:
        if directory := askForDirectory(self.widget, _("Choose the folder of scans")):
            self.ui.batchCasesEdit.text = str(directory)

    def _browseForCaseTable(self) -> None:
        if tablePath := askForCaseTable(self.widget):
            self.ui.batchCasesEdit.text = str(tablePath)

    def _browseForOutputDirectory(self) -> None:
        if directory := askForDirectory(self.widget, _("Choose the folder of results")):
            self.ui.batchOutputEdit.text = str(directory)

    def _startBatch(self) -> None:
        self._panel.installer.ensureInstalled(DEPENDENCIES)
        ui, settings = self.ui, self._panel.settings
        request = BatchRequest(
            task="batch",
            source=str(_readPath(ui.batchCasesEdit)),
            output=str(_readPath(ui.batchOutputEdit)),
            series=str(ui.batchSeriesEdit.text).strip() or None,
            mode=MODE_CHOICES[int(ui.batchModeComboBox.currentIndex)],
            workers=int(ui.batchWorkersSpinBox.value) or None,
            device=settings.device,
            model=settings.modelPath,
            fat_threshold=settings.fatThreshold,
            planes=settings.planes,
            cfd=bool(ui.batchCfdCheckBox.checked),
            pdf=bool(ui.batchPdfCheckBox.checked),
        )
        self._startJob(self._runBatch(request))

    def _runBatch(self, request: BatchRequest) -> Job:
        outputDirectory = Path(request["output"])
        message = yield from self._reviewer.closeCase()
        self._runningOutputDirectory = outputDirectory
        self._updateButtons()
        yield from self.scheduler.worker.sendRequest(request)
        self._runningOutputDirectory = None
        self._updateButtons()
        yield from self._reviewer.loadCohort(outputDirectory)
        return message

    def _stopBatch(self) -> None:
        outputDirectory, self._runningOutputDirectory = self._runningOutputDirectory, None
        self.scheduler.stop()
        if outputDirectory is not None:
            self.scheduler.startJob(self._loadStoppedCohort(outputDirectory))
        self._showOutcome()

    def _loadStoppedCohort(self, outputDirectory: Path) -> Job:
        try:
            yield from self._reviewer.loadCohort(outputDirectory, writeSummary=True)
        except InputError:
            return str(_("Stopped before any case had started."))
        return str(_("Stopped. Click Run to resume."))

    def _startReview(self) -> None:
        self._panel.installer.ensureInstalled(PIP_DEPENDENCIES)
        self._startJob(self._reviewer.loadCohort(_readPath(self.ui.batchOutputEdit)))

    def _openPage(self, fileName: str) -> None:
        openInBrowser(self._reviewer.outputDirectory / fileName)

    def _openSelectedCase(self) -> None:
        self._startJob(self._openCase(self._selectedIndex))

    def _openNextCase(self) -> None:
        """A review starts at the selected case. If all are reviewed, this opens the next one."""
        startIndex = self._selectedIndex + self._reviewer.hasStartedReview
        index = self._findUnreviewedIndex(startIndex)
        if index is None:
            index = startIndex % len(self._reviewer.entries)
        self._startJob(self._openCase(index))

    def _openCase(self, index: int) -> Job:
        self.ui.caseTable.selectRow(index)
        message = yield from self._reviewer.openCase(index)
        self.scrollIntoView(self.ui.reviewBar)
        return message

    def _findUnreviewedIndex(self, startIndex: int) -> int | None:
        """Return the first unreviewed case from ``startIndex`` on, wrapping around, or None."""
        entries = self._reviewer.entries
        for offset in range(len(entries)):
            index = (startIndex + offset) % len(entries)
            if entries[index].state.review_status == ReviewStatus.UNREVIEWED:
                return index
        return None

    def _setReviewStatus(self, reviewStatus: ReviewStatus) -> None:
        self._startJob(self._reviewer.setReviewStatus(self._selectedIndex, reviewStatus))

    def _advanceReview(self, reviewStatus: ReviewStatus | None) -> None:
        """Give the open case ``reviewStatus``, if any, and open the next unreviewed one."""
        if (index := self._reviewer.openIndex) is not None:
            self._startJob(self._reviewAndOpenNext(index, reviewStatus))

    def _reviewAndOpenNext(self, index: int, reviewStatus: ReviewStatus | None) -> Job:
        message = ""
        if reviewStatus is not None:
            message = yield from self._reviewer.setReviewStatus(index, reviewStatus)
        nextIndex = self._findUnreviewedIndex(index + 1)
        if nextIndex in (None, index):
            nextMessage = _("No other case is left to review.")
        else:
            nextMessage = yield from self._openCase(nextIndex)
        return f"{message} {nextMessage}".strip()

    def _onJobEnded(self, outcome: str | Exception) -> None:
        self._runningOutputDirectory = None
        super()._onJobEnded(outcome)

    # Updating

    def _showProgress(self, fraction: float, text: str) -> None:
        showProgress(self.ui.batchProgressBar, fraction, text)
        showOutcome(self.ui.reviewStatusLabel, f"{text}\u2026")

    def _showOutcome(self, outcome: str | Exception = "") -> None:
        ui, cohort = self.ui, self._reviewer.cohort
        for label in (ui.batchStatusLabel, ui.reviewStatusLabel):
            showOutcome(label, outcome, BATCH_CONTROL_NAMES)
        ui.reviewFrame.visible = cohort is not None
        if cohort is not None:
            ui.batchSummaryLabel.text = cohort.summary()
            self._fillTable()
        self._updateButtons()
        self._updateReviewBar()

    def _updateReviewBar(self) -> None:
        ui, entries, index = self.ui, self._reviewer.entries, self._reviewer.openIndex
        if index is not None:
            ui.reviewCaseLabel.text = _("Case {number} of {count}: {name}").format(
                number=index + 1, count=len(entries), name=self._reviewer.rankedCases[index].name
            )
            ui.reviewCaseLabel.text += f"\n{self._reviewer.rankedCases[index].reason}".rstrip()
        # The bar stays between two cases, so that its buttons do not move under the pointer.
        if index is not None or not self.scheduler.isBusy():
            self._panel.ui.reviewBarBox.visible = index is not None

    def _fillTable(self) -> None:
        table, reviewer = self.ui.caseTable, self._reviewer
        table.setRowCount(len(reviewer.entries))
        for rowIndex, entry in enumerate(reviewer.entries):
            case = reviewer.rankedCases[rowIndex]
            texts = (case.name, _formatReviewState(entry), case.reason)
            for columnIndex, text in enumerate(texts):
                cell = qt.QTableWidgetItem(text)
                cell.setToolTip(formatToolTip([text]))  # a column elides long text
                font = cell.font()
                font.setBold(reviewer.isCaseOpen(entry))
                cell.setFont(font)
                table.setItem(rowIndex, columnIndex, cell)
        for columnIndex in (0, 1):  # the last one takes the remaining width
            table.resizeColumnToContents(columnIndex)
        directoryNames = [entry.case.directory_name for entry in reviewer.entries]
        tableKey = (reviewer.outputDirectory, directoryNames)
        if tableKey != self._tableKey:
            self._tableKey = tableKey
            table.selectRow(0)

    def _updateButtons(self) -> None:
        ui, isBusy = self.ui, self.scheduler.isBusy()
        ui.batchProgressBar.visible = isBusy
        ui.batchStopButton.visible = self._runningOutputDirectory is not None
        busyReason = _("Wait for the batch or the case to finish.") if isBusy else ""
        setDisabledReason(
            busyReason,
            *(ui.batchCasesEdit, ui.batchFolderButton, ui.batchTableButton, ui.batchOutputEdit),
            *(ui.batchOutputButton, ui.batchSeriesEdit, ui.batchModeComboBox, ui.batchPdfCheckBox),
            *(ui.batchCfdCheckBox, ui.batchWorkersSpinBox, ui.batchPageButton, ui.caseTable),
            *(
                ui.reviewAcceptButton,
                ui.reviewExcludeButton,
                ui.reviewSkipButton,
                ui.batchSummaryButton,
            ),
        )
        sourceReason = "" if ui.batchCasesEdit.text.strip() else _("Choose the cases first.")
        outputReason = "" if ui.batchOutputEdit.text.strip() else _("Choose a folder of results.")
        setDisabledReason(busyReason or sourceReason or outputReason, ui.batchRunButton)
        setDisabledReason(busyReason or outputReason, ui.batchReviewButton)
        ui.caseNextButton.text = _("Next") if self._reviewer.hasStartedReview else _("Start review")
        hasSelection = 0 <= self._selectedIndex < len(self._reviewer.entries)
        setDisabledReason(
            busyReason or ("" if hasSelection else _("Select a case in the table.")),
            *(ui.caseOpenButton, ui.caseAcceptButton, ui.caseExcludeButton, ui.caseNextButton),
        )


def _readPath(field: QtObject) -> Path:
    """Return the absolute path in ``field``, without the quotes that Windows adds on copying."""
    return Path(str(field.text).strip().strip('"')).expanduser().absolute()


def _formatReviewState(entry: CaseEntry) -> str:
    words = [_("edited")] if entry.state.is_edited else []
    if entry.state.review_status != ReviewStatus.UNREVIEWED:
        words.append(formatReviewStatus(entry.state.review_status))
    return ", ".join(words)
