"""The jobs that open a cohort's cases, save their edits and record their review status."""

from collections.abc import Callable
from pathlib import Path

from slicer.i18n import tr as _

from ...batch import Cohort
from ...batch.case_state import CaseDirectory, CaseStatus, ReviewStatus
from ...batch.entries import CaseEntry
from ...batch.ranking import RankedCase
from ...batch.worker import SaveEditsRequest
from ...errors import InputError
from ..scene.case_nodes import CaseNodes
from ..scene.nodes import Node
from ..scene.steps import Steps, runInThread
from .scan_selection import centerViewsOnResult, showScan
from .scheduler import Job
from .worker_process import WorkerProcess


def formatReviewStatus(reviewStatus: ReviewStatus) -> str:
    """Return the translated word for ``reviewStatus``, which is not ``UNREVIEWED``."""
    return str(_("accepted") if reviewStatus == ReviewStatus.ACCEPTED else _("excluded"))


class CohortReviewer:
    """Keeps at most one case in the scene, and saves its edits before removing it.

    Parameters
    ----------
    worker
        The batch worker, which writes the edited results.
    selectScan
        Makes a volume node the panel's scan.

    Attributes
    ----------
    cohort
        None until ``loadCohort`` has succeeded.
    entries
        In the order of ``rankedCases``. Reviewing or editing a case does not change its index.
    rankedCases
        The ranking as it was on loading. Only its names are shown, since they hide the group.
    hasStartedReview
        Whether opening a case of this cohort has been attempted.
    """

    def __init__(self, worker: WorkerProcess, selectScan: Callable[[Node], None]) -> None:
        self.cohort: Cohort | None = None
        self.entries: list[CaseEntry] = []
        self.rankedCases: list[RankedCase] = []
        self.hasStartedReview = False
        self._worker = worker
        self._selectScan = selectScan
        self._caseNodes: CaseNodes | None = None

    @property
    def caseNodes(self) -> CaseNodes | None:
        """The open case, or None if there is none or its scan has been deleted."""
        return self._caseNodes if self._caseNodes and self._caseNodes.isInScene() else None

    @property
    def openIndex(self) -> int | None:
        """The index of the open case in ``entries``, or None."""
        indices = (index for index, entry in enumerate(self.entries) if self.isCaseOpen(entry))
        return next(indices, None)

    @property
    def outputDirectory(self) -> Path:
        """The directory of the cohort. Raises ``InputError`` if none is loaded."""
        if self.cohort is None:
            raise InputError(_("No cohort is loaded. Click Review first."))
        return self.cohort.output_directory

    def isCaseOpen(self, entry: CaseEntry) -> bool:
        """Return whether ``entry`` is the open case."""
        caseNodes = self.caseNodes
        return caseNodes is not None and caseNodes.case.directory_name == entry.case.directory_name

    def loadCohort(self, outputDirectory: Path, *, writeSummary: bool = False) -> Job:
        """Close any case, and list the cohort in ``outputDirectory``.

        Parameters
        ----------
        writeSummary
            Also update the cohort's tables and page, which a killed batch leaves out of date.
        """
        message = yield from self.closeCase()
        self.cohort, self.entries, self.hasStartedReview = None, [], False
        cohort = yield from runInThread(lambda: Cohort.read(outputDirectory), _("Reading"))
        self.rankedCases = yield from runInThread(cohort.rank_cases, _("Reading"))
        self.cohort, self.entries = cohort, [case.entry for case in self.rankedCases]
        if writeSummary:
            yield from runInThread(cohort.write_summary_files, _("Writing the table"))
        return message

    def openCase(self, index: int) -> Job:
        """Close any case, and load and show ``entries[index]``."""
        message = yield from self.closeCase()
        self.hasStartedReview = True
        entry = yield from self._getCurrentEntry(index)
        name = self.rankedCases[index].name
        caseNodes = yield from CaseNodes.loadInSteps(self.outputDirectory, entry, name)
        self._caseNodes = caseNodes
        self._selectScan(caseNodes.volumeNode)
        showScan(caseNodes.volumeNode)
        if nodes := caseNodes.resultNodes:
            centerViewsOnResult(nodes)
        return f"{message} {entry.message}".strip()

    def setReviewStatus(self, index: int, reviewStatus: ReviewStatus) -> Job:
        """Store ``reviewStatus`` for ``entries[index]``, after saving its edits if it is open."""
        hasSavedEdits = False
        if self._caseNodes is not None and self.isCaseOpen(self.entries[index]):
            hasSavedEdits = yield from self._saveEdits(self._caseNodes)
        entry = yield from self._getCurrentEntry(index)
        name = self.rankedCases[index].name
        if reviewStatus == ReviewStatus.ACCEPTED and entry.status != CaseStatus.DONE:
            raise InputError(
                _("{name} has no result. Open it and click Apply first.").format(name=name)
            )
        self._getCaseDirectory(entry).set_review_status(reviewStatus)
        yield from self._reloadEntries(self.outputDirectory)
        message: str = (
            _("{name} is {status}, with your edits.") if hasSavedEdits else _("{name} is {status}.")
        )
        return message.format(name=name, status=formatReviewStatus(reviewStatus))

    def closeCase(self) -> Job:
        """Save the edits of any open case, and remove it unless that would discard segments."""
        caseNodes = self.caseNodes
        if caseNodes is None:
            return ""
        name, sentences = caseNodes.name, []
        if (yield from self._saveEdits(caseNodes)):
            sentences.append(_("Your edits to {name} were saved.").format(name=name))
        if caseNodes.hasUnsavableEdits():
            sentences.append(
                _(
                    "{name} stays in the scene, because its files cannot hold all your segments."
                ).format(name=name)
            )
        elif caseNodes.isInScene():
            caseNodes.remove()
        self._caseNodes = None
        return " ".join(sentences)

    def _getCaseDirectory(self, entry: CaseEntry) -> CaseDirectory:
        return CaseDirectory(self.outputDirectory / entry.case.directory_name)

    def _getCurrentEntry(self, index: int) -> Steps[CaseEntry]:
        """Return ``entries[index]``, reloaded if another program has changed the case's files."""
        entry = self.entries[index]
        caseDirectory = self._getCaseDirectory(entry)
        yield from runInThread(caseDirectory.detect_edits, _("Reading"))
        if caseDirectory.read_state() != entry.state:
            yield from self._reloadEntries(self.outputDirectory)
        return self.entries[index]

    def _saveEdits(self, caseNodes: CaseNodes) -> Steps[bool]:
        """Save until the files match the scene, since editing can continue during a save."""
        hasSavedEdits = False
        while True:
            snapshot = yield from caseNodes.takeSnapshot()
            if snapshot is None or snapshot.isEquivalentTo(caseNodes.savedSnapshot):
                break
            request = SaveEditsRequest(
                task="save_edits",
                job=caseNodes.createJob(snapshot.settings).to_dict(),
                prediction=snapshot.predictionData,
            )
            yield from self._worker.sendRequest(request)
            caseNodes.savedSnapshot = snapshot
            hasSavedEdits = True
        if hasSavedEdits:
            yield from self._reloadEntries(caseNodes.outputDirectory)
        return hasSavedEdits

    def _reloadEntries(self, outputDirectory: Path) -> Steps[None]:
        """Read the entries again, keeping their order, and update the cohort's summary files."""
        cohort = yield from runInThread(lambda: Cohort.read(outputDirectory), _("Reading"))
        self.cohort = cohort
        entryByName = {entry.case.directory_name: entry for entry in cohort.entries}
        self.entries = [entryByName.get(entry.case.directory_name, entry) for entry in self.entries]
        yield from runInThread(cohort.write_summary_files, _("Writing the table"))
