"""The Compare section, which shows the changes between two visits of one person."""

from functools import partial
from pathlib import Path

import slicer
from slicer.i18n import tr as _

from ...comparison.api import PAGE_FILE, Comparison, ResultInput, compare
from ...comparison.changes import Change
from ...errors import InputError
from ..dependencies import PIP_DEPENDENCIES
from ..scene.comparison_nodes import ComparisonNodes, compareInSteps
from ..scene.nodes import getScanNode
from ..scene.result_nodes import ResultNodes
from ..scene.results import findAllResults
from ..scene.steps import Steps, runInThread
from ..scene.views import center3DViews
from .error_messages import showOutcome
from .grouped_tree import GroupedTree, TreeGroups, TreeRow
from .job_section import JobSection
from .main_panel import WORKER_MODULE, MainPanel
from .scheduler import Job
from .widgets import (
    QtObject,
    askForDirectory,
    setComboBoxItems,
    setDisabledReason,
    showMessage,
    showProgress,
)

#: A result in the scene, or the directory of an exported one.
type Visit = ResultNodes | Path


class _VisitSelector:
    """Lists the scene's results and any chosen directory in ``comboBox``.

    Until the user chooses, it selects the result with the index ``defaultIndex``, if there is one.
    """

    def __init__(self, comboBox: QtObject, defaultIndex: int) -> None:
        self.visit: Visit | None = None
        self._comboBox = comboBox
        self._defaultIndex = defaultIndex
        self._chosenVisit: Visit | None = None
        self._visits: list[Visit] = []
        comboBox.connect("activated(int)", lambda index: self.chooseVisit(self._visits[index]))

    def chooseVisit(self, visit: Visit) -> None:
        """Select ``visit`` from the next ``showResults`` on."""
        self._chosenVisit = visit

    def showResults(self, results: list[ResultNodes]) -> None:
        """List ``results``, and update ``visit``."""
        visits = self._visits = [*results]
        if isinstance(self._chosenVisit, Path):
            visits.append(self._chosenVisit)
        if self._chosenVisit in visits:
            self.visit = self._chosenVisit
        else:
            self.visit = visits[self._defaultIndex] if self._defaultIndex < len(visits) else None
        setComboBoxItems(self._comboBox, list(map(_getVisitName, visits)))
        self._comboBox.currentIndex = -1 if self.visit is None else visits.index(self.visit)


class CompareSection(JobSection):
    """The controls for two visits. A comparison is discarded when either visit changes."""

    def __init__(self, panel: MainPanel) -> None:
        super().__init__("Compare.ui", panel, WORKER_MODULE)
        ui = self.ui
        self._before = _VisitSelector(ui.beforeComboBox, 0)
        self._after = _VisitSelector(ui.afterComboBox, 1)
        self._comparedVisits: tuple[Visit | None, ...] = ()
        self._comparison: Comparison | None = None
        #: None if a visit is a directory.
        self._nodes: ComparisonNodes | None = None
        self._tree = GroupedTree(ui.changesTree, (1, 2, 3, 4), lambda _key: None)
        for title in (_("Over the limit"), _("Within the limit")):
            self._tree.expandGroup(title)

        for comboBox in (ui.beforeComboBox, ui.afterComboBox):
            comboBox.connect("activated(int)", lambda _index: self._showOutcome())
        self._connectButton(ui.beforeFolderButton, partial(self._browseForVisit, self._before))
        self._connectButton(ui.afterFolderButton, partial(self._browseForVisit, self._after))
        self._connectButton(ui.compareButton, self._startComparison)
        self._connectButton(ui.comparisonViewButton, self._showInViews)
        self._connectButton(ui.comparisonReportButton, self._openReport)
        self._connectButton(ui.comparisonExportButton, self._exportComparison)
        panel.addUpdateCallback(self._updateControls)
        self._showOutcome()

    def _browseForVisit(self, selector: _VisitSelector) -> None:
        if directory := askForDirectory(self.widget, _("Choose the folder of an exported result")):
            selector.chooseVisit(directory)
            self._showOutcome()

    def _startComparison(self) -> None:
        self._panel.installer.ensureInstalled(PIP_DEPENDENCIES)
        self._discardComparison()
        if self._before.visit and self._after.visit:
            self._startJob(self._compareVisits(self._before.visit, self._after.visit))

    def _compareVisits(self, before: Visit, after: Visit) -> Job:
        if isinstance(before, ResultNodes) and isinstance(after, ResultNodes):
            self._nodes = yield from compareInSteps(before, after)
            self._comparison = self._nodes.comparison
        else:
            beforeInput = yield from _getResultInput(before)
            afterInput = yield from _getResultInput(after)
            self._comparison = yield from runInThread(
                lambda: compare(beforeInput, afterInput), _("Comparing")
            )
        self._comparedVisits = (before, after)
        ui, comparison = self.ui, self._comparison
        ui.comparisonSummaryLabel.text = comparison.finding
        showMessage(ui.comparisonNotesLabel, "\n".join(comparison.notes))
        self._tree.showGroups(_groupChanges(comparison.get_displayed_changes()))
        yield 1.0, _("Comparing")
        self._showInViews()
        self.scrollIntoView(ui.comparisonBox)
        return ""

    def _showInViews(self) -> None:
        """Show both airways on the earlier scan, in place of its segments."""
        nodes, before = self._nodes, self._before.visit
        if nodes is None or not isinstance(before, ResultNodes):
            return
        self._panel.selectScan(before.volumeNode)
        for modelNode in nodes.modelNodes:
            modelNode.SetDisplayVisibility(True)
        if nodes.modelNodes:
            before.setVisibleIn3D(False)
        nodes.showPlot()
        center3DViews()
        self._panel.scheduleUpdate()

    def _openReport(self) -> None:
        self._startJob(self._openPage(self._getComparison()))

    def _openPage(self, comparison: Comparison) -> Job:
        viewer = self._panel.reportViewer
        yield from viewer.openPage(self.scheduler.worker, comparison.save, PAGE_FILE)
        return ""

    def _exportComparison(self) -> None:
        if directory := askForDirectory(self.widget, _("Export the comparison to a folder")):
            self._startJob(self._saveComparison(self._getComparison(), directory))

    def _saveComparison(self, comparison: Comparison, directory: Path) -> Job:
        yield from self.scheduler.worker.callFunction(partial(comparison.save, directory))
        return str(_("Exported to {directory}.").format(directory=directory))

    def _getComparison(self) -> Comparison:
        if self._comparison is None:
            raise InputError(_("A visit has changed. Click Compare visits again."))
        return self._comparison

    def _isComparisonCurrent(self, comparison: Comparison) -> bool:
        visits = (self._before.visit, self._after.visit)
        return visits == self._comparedVisits and all(
            not isinstance(visit, ResultNodes) or visit.measurements == result.measurements
            for visit, result in zip(visits, (comparison.before, comparison.after), strict=True)
        )

    def _discardComparison(self) -> None:
        nodes, self._nodes, self._comparison = self._nodes, None, None
        if nodes is not None and slicer.mrmlScene.IsNodePresent(nodes.tableNode):
            before, _after = self._comparedVisits
            if nodes.modelNodes and before in findAllResults():
                before.setVisibleIn3D(True)
            nodes.remove()

    def _showProgress(self, fraction: float, text: str) -> None:
        showProgress(self.ui.compareProgressBar, fraction, text)

    def _showOutcome(self, outcome: str | Exception = "") -> None:
        showOutcome(self.ui.compareStatusLabel, outcome)
        self._updateControls()

    def _updateControls(self) -> None:
        ui, isBusy = self.ui, self.scheduler.isBusy()
        results = [nodes for nodes in findAllResults() if getScanNode(nodes.node)]
        for selector in (self._before, self._after):
            selector.showResults(results)
        if self._comparison and not self._isComparisonCurrent(self._comparison):
            self._discardComparison()
        ui.comparisonBox.visible = self._comparison is not None
        ui.compareProgressBar.visible = isBusy

        hint = ""
        if self._before.visit is None or self._after.visit is None:
            hint = _(
                "Two visits are needed. Load each scan and click Apply, "
                "or choose the folder of an exported result."
            )
        elif self._before.visit == self._after.visit:
            hint = _("Before and After are the same. Choose another visit for one of them.")
        showMessage(ui.compareHintLabel, hint)
        busyReason = _("Wait for the comparison to finish.") if isBusy else ""
        setDisabledReason(busyReason or hint, ui.compareButton)
        setDisabledReason(
            busyReason,
            *(ui.beforeComboBox, ui.beforeFolderButton, ui.afterComboBox, ui.afterFolderButton),
            *(ui.comparisonReportButton, ui.comparisonExportButton),
        )
        hasViews = self._nodes is not None and self._nodes.chartNode is not None
        viewsReason = "" if hasViews else _("This needs two static scans in the scene.")
        setDisabledReason(busyReason or viewsReason, ui.comparisonViewButton)


def _getVisitName(visit: Visit) -> str:
    return str(visit if isinstance(visit, Path) else visit.node.GetName())


def _getResultInput(visit: Visit) -> Steps[ResultInput]:
    if isinstance(visit, Path):
        return visit
    return (yield from visit.measureInSteps())


def _groupChanges(changes: list[Change]) -> TreeGroups:
    """Group ``changes`` by their verdict, those over the repeatability limit first."""
    titles = {True: _("Over the limit"), False: _("Within the limit"), None: _("No known limit")}
    groups: dict[str, list[Change]] = {title: [] for title in titles.values()}
    for change in changes:
        title = _("Not compared") if change.change is None else titles[change.exceeds_limit]
        groups.setdefault(title, []).append(change)
    return [
        (TreeRow(cells=(title,), isBold=True), list(map(_createTreeRow, groupChanges)))
        for title, groupChanges in groups.items()
        if groupChanges
    ]


def _createTreeRow(change: Change) -> TreeRow:
    title = f"{change.title} ({change.unit})" if change.unit else change.title
    before, after = (
        "\u2013" if row.value is None else row.qualified_text
        for row in (change.before_row, change.after_row)
    )
    limitText = change.limit_text.partition(" ")[0]
    return TreeRow(
        key=change.key,
        cells=(title, before, after, change.change_text, limitText),
        toolTipLines=(title, change.before_row.definition, change.assessment),
    )
