"""A case's result directory, and its ``case.json``, which records progress, reviews and edits."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import TypedDict, cast

from ..datasets.case import Case, CaseSettings, CaseSettingsDict
from ..export.result_directory import CASE_STATE_FILE, LABELS_FILE, MEASUREMENTS_FILE, RESULT_FILES
from ..io.atomic import compute_file_checksum, open_staging_area, remove_stale_staging_directories
from ..io.ownership import OutputDirectory
from .fingerprints import EXPORT_KEY, LABELS_KEY, SCAN_KEY, find_changed_keys
from .state_files import read_state_file, write_state_file

PREDICTION_FILE = "draft.json"
THUMBNAIL_FILE = "thumbnail.jpg"


class CaseStatus(StrEnum):
    """How far a case has been processed."""

    PENDING = ""
    #: Its result files are being replaced, or the process that replaced them was killed.
    WRITING = "writing"
    DONE = "done"
    FAILED = "failed"


class ReviewStatus(StrEnum):
    """A reviewer's decision on a case."""

    UNREVIEWED = ""
    ACCEPTED = "accepted"
    EXCLUDED = "excluded"


class _EmptyDict(TypedDict):
    pass


class CaseStateDict(TypedDict, total=False):
    """A stored ``CaseState``.

    Only format 1 has ``files`` and ``replaced``: the checksums of the result files and, while the
    status is ``WRITING``, of those that they replace.
    """

    status: str
    message: str
    note: str
    fingerprint: dict[str, str]
    settings: CaseSettingsDict | _EmptyDict
    inputs: list[str]
    files: dict[str, str]
    replaced: dict[str, str]
    reviewed: str
    edited: bool
    changed_files: list[str]


@dataclass(frozen=True, kw_only=True)
class CaseState:
    """The content of ``case.json``.

    Attributes
    ----------
    note
        Why the results lack a requested file.
    fingerprint, settings
        Those that the case had when it was last processed.
    input_checksums
        The ``get_input_checksums`` of the stored results, which a failure does not change.
    has_reviewer_edits
        Whether the result files hold edits that a reviewer saved.
    changed_files
        The result files that another program had changed when they were last checked.
    """

    status: CaseStatus = CaseStatus.PENDING
    error_message: str = ""
    note: str = ""
    fingerprint: dict[str, str] = field(default_factory=dict)
    settings: CaseSettings | None = None
    input_checksums: list[str] = field(default_factory=list)
    review_status: ReviewStatus = ReviewStatus.UNREVIEWED
    has_reviewer_edits: bool = False
    changed_files: list[str] = field(default_factory=list)

    @classmethod
    def from_dict(cls, data: CaseStateDict) -> "CaseState":
        """Restore a state from the output of ``to_dict``. A missing key gives the default."""
        settings, fingerprint = data.get("settings"), data.get("fingerprint", {})
        return cls(
            status=CaseStatus(data.get("status", "")),
            error_message=data.get("message", ""),
            note=data.get("note", ""),
            fingerprint=fingerprint,
            settings=CaseSettings.from_dict(cast(CaseSettingsDict, settings)) if settings else None,
            input_checksums=data.get("inputs", get_input_checksums(fingerprint)),
            review_status=ReviewStatus(data.get("reviewed", "")),
            has_reviewer_edits=data.get("edited", False),
            changed_files=data.get("changed_files", []),
        )

    def to_dict(self) -> CaseStateDict:
        """Return the state as JSON-compatible values."""
        return {
            "status": self.status.value,
            "message": self.error_message,
            "note": self.note,
            "fingerprint": self.fingerprint,
            "settings": _EmptyDict() if self.settings is None else self.settings.to_dict(),
            "inputs": self.input_checksums,
            "reviewed": self.review_status.value,
            "edited": self.has_reviewer_edits,
            "changed_files": self.changed_files,
        }

    @property
    def is_edited(self) -> bool:
        """Whether a reviewer or another program changed the results. No batch replaces them."""
        return self.has_reviewer_edits or bool(self.changed_files)


def get_input_checksums(fingerprint: dict[str, str]) -> list[str]:
    """Return the checksums of the scan and of any labels. There are none if one is unreadable."""
    return [fingerprint[key] for key in (SCAN_KEY, LABELS_KEY) if key in fingerprint]


@dataclass(frozen=True)
class CaseDirectory:
    """The directory at ``path`` that holds a case's results. It need not exist yet."""

    path: Path

    def read_state(self) -> CaseState:
        """Return the stored state, or that of a new case if there is none."""
        data = read_state_file(self.path / CASE_STATE_FILE)
        return CaseState() if data is None else CaseState.from_dict(cast(CaseStateDict, data))

    def write_state(self, state: CaseState) -> None:
        """Replace the stored state with ``state``."""
        output = self._open_output_directory()
        if output.adopted_checksums:
            # The checksums of format 1 move to the ownership record before the state loses them.
            with output.stage():
                pass
        write_state_file(self.path / CASE_STATE_FILE, state.to_dict())

    def set_review_status(self, review_status: ReviewStatus) -> None:
        """Store a reviewer's ``review_status``."""
        self.write_state(replace(self.read_state(), review_status=review_status))

    def is_unused(self) -> bool:
        """Return whether the directory has no review, and no file besides its state."""
        has_only_state = [path.name for path in self.path.glob("*")] == [CASE_STATE_FILE]
        state = self.read_state()
        return has_only_state and bool(state.fingerprint) and not state.review_status

    def read_checksums(self) -> dict[str, str]:
        """Return the recorded checksum of each result file, by name."""
        return self._open_output_directory().read_checksums()

    def find_changed_files(self) -> list[str]:
        """Return the names of the result files that another program has changed."""
        output = self._open_output_directory()
        names = list(output.read_checksums())
        if self.read_state().status == CaseStatus.DONE:
            names.append(LABELS_FILE)  # if the record was lost, the labels may hold edits
        return output.find_unowned_files(names)

    def detect_edits(self) -> bool:
        """Update the state's ``changed_files`` from the disk, and return its ``is_edited``."""
        state, changed_files = self.read_state(), self.find_changed_files()
        if changed_files != state.changed_files:
            state = replace(self.read_state(), changed_files=changed_files)
            self.write_state(state)
        return state.is_edited

    def is_current(self, case: Case) -> bool:
        """Return whether the results are complete and have the fingerprint of ``case``."""
        state = self.read_state()
        names = [*self.read_checksums(), MEASUREMENTS_FILE]
        return (
            state.status == CaseStatus.DONE
            and state.fingerprint == case.fingerprint
            and all((self.path / name).is_file() for name in names)
        )

    def needs_only_export(self, case: Case) -> bool:
        """Return whether the stored prediction is current, and the output options have changed."""
        state = self.read_state()
        return (
            state.status == CaseStatus.DONE
            and not state.changed_files
            and find_changed_keys(state.fingerprint, case.fingerprint) == [EXPORT_KEY]
            and (self.path / PREDICTION_FILE).is_file()
        )

    def record_failure(self, case: Case, error_message: str) -> None:
        """Mark ``case`` as failed with ``error_message``, unless it is edited.

        Earlier results and their review status are kept, since the cause may be temporary, such
        as an unmounted disk.
        """
        state = self.read_state()
        if state.is_edited:
            return
        self.write_state(
            replace(
                state,
                status=CaseStatus.FAILED,
                error_message=error_message,
                fingerprint=case.fingerprint,
                settings=case.settings,
                review_status=_get_next_review_status(state, case, has_same_labels=True),
            )
        )

    def clear_failure(self) -> None:
        """Mark the case as pending if it has failed, so that it is not listed until it is rerun."""
        state = self.read_state()
        if state.status == CaseStatus.FAILED:
            self.write_state(replace(state, status=CaseStatus.PENDING))

    def replace_results(
        self,
        case: Case,
        write_files: Callable[[Path], str],
        *,
        is_edit: bool,
        exported_checksums: dict[str, str] | None = None,
    ) -> None:
        """Stage new result files of ``case``, then replace the existing ones.

        A file that another program wrote or changed is backed up instead of replaced.

        Parameters
        ----------
        write_files
            Writes all files into the staging directory that it receives, and returns the note.
        is_edit
            Whether the files hold a reviewer's edits. If not, and the case has been edited
            meanwhile, they are discarded.
        exported_checksums
            If the files were made from the stored prediction, ``read_checksums`` from before it
            was read. They then keep its edits and its review, and only a later edit discards them.
        """
        remove_stale_staging_directories(self.path, max_age_s=0)
        with open_staging_area(self.path) as staging_area:
            note = write_files(staging_area.staging_directory)
            if exported_checksums is not None:
                if exported_checksums != self.read_checksums() or self.find_changed_files():
                    return
                is_edit = self.read_state().has_reviewer_edits
            elif not is_edit and self.detect_edits():
                return
            output = self._open_output_directory()
            recorded_checksums = output.read_checksums()
            labels_checksum = compute_file_checksum(staging_area.staging_directory / LABELS_FILE)
            has_same_labels = labels_checksum == recorded_checksums.get(LABELS_FILE)
            review_status = _get_next_review_status(
                self.read_state(), case, has_same_labels=has_same_labels
            )
            self.write_state(
                CaseState(
                    status=CaseStatus.WRITING,
                    note=note,
                    fingerprint=case.fingerprint,
                    settings=case.settings,
                    input_checksums=get_input_checksums(case.fingerprint),
                    review_status=review_status,
                    has_reviewer_edits=is_edit,
                )
            )
            other_names = [name for name in recorded_checksums if name not in RESULT_FILES]
            output.commit(staging_area, [*other_names, *RESULT_FILES], back_up_conflicts=True)
        self.write_state(replace(self.read_state(), status=CaseStatus.DONE))

    def _open_output_directory(self) -> OutputDirectory:
        """Return the directory, adopting the checksums that a format 1 state lists."""
        data = cast(CaseStateDict, read_state_file(self.path / CASE_STATE_FILE) or {})
        replaced_checksums = data.get("replaced", {})
        checksums = replaced_checksums | data.get("files", {})
        # An interrupted move has left either version of each file.
        for name in OutputDirectory(self.path, checksums).find_unowned_files(replaced_checksums):
            checksums[name] = replaced_checksums[name]
        return OutputDirectory(self.path, checksums)


def _get_next_review_status(state: CaseState, case: Case, *, has_same_labels: bool) -> ReviewStatus:
    """A case stays accepted while its labels are unchanged, and excluded while its scan is."""
    if state.review_status == ReviewStatus.ACCEPTED:
        is_unchanged = has_same_labels
    else:
        # An unreadable scan has no checksum, and does not count as changed.
        scan_checksums = {state.fingerprint.get(SCAN_KEY), case.fingerprint.get(SCAN_KEY)} - {None}
        is_unchanged = len(scan_checksums) <= 1
    return state.review_status if is_unchanged else ReviewStatus.UNREVIEWED
