"""A cohort's list of cases, and the lock on its output directory.

``cohort.json`` may be shared, so it holds nothing about the cases' sources. Those are in the
private file, without which a cohort can still be read and resumed.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NotRequired, TypedDict, cast

from ..datasets.case import Case, CaseDict, ImageSource
from ..datasets.image_discovery import COHORT_MANIFEST_FILE, SkippedPath
from ..datasets.privacy import HIDDEN_PATH_TEXT, mask_series_description
from ..errors import InputError
from .private_sources import read_private_sources, write_private_sources
from .state_files import STATE_FORMAT, read_state_file, write_state_file

SKIPPED_TABLE_FILE = "skipped.csv"
REVIEW_PAGE_FILE = "review.html"
SUMMARY_PAGE_FILE = "cohort_summary.html"
LOCK_FILE = ".lock"
LOCK_TIMEOUT_S = 2.0


class ManifestDict(TypedDict):
    """The content of ``cohort.json``.

    Only format 1 has ``former``: the identity, name and directory name of each removed case.
    """

    format: NotRequired[int]
    cases: list[CaseDict]
    skipped: list[list[str]]
    former: NotRequired[list[list[str]]]


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """The cases of a cohort's latest run, and what that run skipped.

    Attributes
    ----------
    cases
        If the private file is missing, they have no identity, and their scan has an empty path.
    skipped
        In the form that may be shared.
    removed_cases
        The cases that are no longer in the input, but still have results. One that returns to the
        input gets its directory back.
    stored_format
        The format of the file that was read.
    """

    cases: list[Case] = field(default_factory=list)
    skipped: list[SkippedPath] = field(default_factory=list)
    removed_cases: list[Case] = field(default_factory=list)
    stored_format: int = STATE_FORMAT

    @classmethod
    def read(cls, output_directory: Path) -> "Manifest | None":
        """Read the manifest of ``output_directory``, or return None if it has none."""
        stored = read_state_file(output_directory / COHORT_MANIFEST_FILE)
        if stored is None or "cases" not in stored:
            return None
        data = cast(ManifestDict, stored)
        if data["format"] == 1:
            return _convert_format_1(data)
        private_cases = read_private_sources(output_directory)
        cases = []
        for case in map(Case.from_dict, data["cases"]):
            private_case = private_cases.pop(case.directory_name, case)
            cases.append(
                replace(private_case, settings=case.settings, fingerprint=case.fingerprint)
            )
        return cls(
            cases=cases,
            skipped=[SkippedPath(Path(path), reason) for path, reason in data["skipped"]],
            removed_cases=list(private_cases.values()),
        )

    def write(self, output_directory: Path) -> None:
        """Replace the private file and ``cohort.json`` in ``output_directory``."""
        write_private_sources(output_directory, [*self.cases, *self.removed_cases])
        data = ManifestDict(
            cases=[_remove_sources(case).to_dict() for case in self.cases],
            skipped=[[str(path), reason] for path, reason in self.skipped],
        )
        write_state_file(output_directory / COHORT_MANIFEST_FILE, data)

    def hide_skipped_paths(self) -> "Manifest":
        """Return the manifest with the ``skipped`` paths hidden if a table has named a case.

        The directory of a removed case that a table has named is shown by its name.
        """
        if not has_named_cases(self.cases):
            return self
        names = {case.directory_name for case in self.removed_cases if case.is_named}
        skipped = [
            SkippedPath(Path(path.name if path.name in names else HIDDEN_PATH_TEXT), reason)
            for path, reason in self.skipped
        ]
        return replace(self, skipped=skipped)


def has_named_cases(cases: list[Case]) -> bool:
    """Return whether a table has named one of ``cases``, so that no source path may be shared."""
    return any(case.is_named for case in cases)


def _remove_sources(case: Case) -> Case:
    return Case(
        identity="",
        name=case.name,
        scan=ImageSource("", series_title=case.scan.series_title),
        settings=case.settings,
        metadata=case.metadata,
        directory_name=case.directory_name,
        fingerprint=case.fingerprint,
        is_named=case.is_named,
        visit=case.visit,
        covariates=case.covariates,
    )


def _convert_format_1(data: ManifestDict) -> Manifest:
    """Format 1 holds the sources itself, and the unmasked descriptions from sidecars."""
    cases = [Case.from_dict(case) for case in data["cases"]]
    cases += [
        Case(identity=identity, name=name, scan=ImageSource(""), directory_name=directory_name)
        for identity, name, directory_name in data["former"]
    ]
    for index, case in enumerate(cases):
        scan = case.scan
        if not scan.is_dicom:
            scan = replace(scan, series_title=mask_series_description(scan.series_title, {}))
        # A named case's identity is its occurrence number and its name, less any suffix like _2.
        is_named = case.name.startswith(case.identity.partition(" ")[2])
        cases[index] = replace(case, scan=scan, is_named=is_named)
    case_count = len(data["cases"])
    return Manifest(
        cases=cases[:case_count],
        skipped=[SkippedPath(Path(path), reason) for path, reason in data["skipped"]],
        removed_cases=cases[case_count:],
        stored_format=1,
    ).hide_skipped_paths()


@contextmanager
def lock_output_directory(output_directory: Path) -> Iterator[None]:
    """Keep other batches out of ``output_directory``. A killed process releases the lock.

    Where the file system or an unrelated ``.lock`` entry prevents locking, nothing is locked.

    Raises
    ------
    InputError
        If another batch holds the lock.
    """
    import filelock  # Slicer does not bundle it

    # A soft lock takes the file's existence for the lock, so a stale file would block every run.
    lock = filelock.FileLock(output_directory / LOCK_FILE, fallback_to_soft=False)
    with ExitStack() as stack:
        try:
            stack.enter_context(lock.acquire(timeout=LOCK_TIMEOUT_S))
        except filelock.Timeout as error:
            raise InputError(
                f"Another batch is writing to {output_directory}. "
                "Wait until it ends, or choose another output directory."
            ) from error
        except (OSError, NotImplementedError):
            pass
        yield
