"""Running a cohort: deciding which cases to process, and recording their outcomes."""

import os
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from itertools import compress
from pathlib import Path

from ..core.enums import Device
from ..core.options import InferenceOptions
from ..core.types import ProgressCallback, ignore_progress
from ..datasets.case import Case, CaseSettings
from ..datasets.case_discovery import SeriesPatterns, describe_private_columns, discover_cases
from ..datasets.image_discovery import SkippedPath
from ..datasets.privacy import mask_paths, mask_quoted_text
from ..errors import InputError, OutputConflictError, Parameter
from ..io.ownership import OutputDirectory, check_writable_directory
from .case_state import CaseDirectory
from .executors import ExecutorOptions, JobExecutor, open_executor
from .fingerprints import add_fingerprint, compute_models_checksum
from .job import Job
from .manifest import Manifest, lock_output_directory
from .naming import assign_case_names
from .private_sources import add_patient, remove_patient_columns, write_private_sources
from .state_files import STATE_FORMAT
from .summary import COHORT_FILES, Cohort

#: During a run, the summary files are refreshed at most this often.
MIN_REFRESH_INTERVAL_S = 5.0
#: Refreshing them takes at most this fraction of the run's time.
MAX_REFRESH_TIME_FRACTION = 0.02
#: Hashing releases the GIL, so threads speed it up.
FINGERPRINT_THREAD_COUNT = 4


def run_cohort(
    source: Path,
    output_directory: Path,
    *,
    patterns: SeriesPatterns,
    settings: CaseSettings,
    inference_options: InferenceOptions,
    executor_options: ExecutorOptions,
    parameter_names: Mapping[Parameter, str],
    progress: ProgressCallback = ignore_progress,
) -> Cohort:
    """Like ``run_batch``, with typed options. Nothing is written until all of them are checked."""
    # Workers on other machines have other working directories.
    source = Path(os.path.normpath(source.absolute()))
    output_directory = Path(os.path.normpath(output_directory.absolute()))
    if inference_options.model_directory is not None:
        model_directory = inference_options.model_directory.absolute()
        inference_options = replace(inference_options, model_directory=model_directory)
    _check_paths(source, output_directory)
    models_checksum = compute_models_checksum(inference_options.model_directory)
    if executor_options.scheduler_address is None:
        _check_device(inference_options.device)

    progress(0.0, "Searching for cases")
    cases, skipped = discover_cases(source, output_directory, patterns, settings)
    with open_executor(executor_options) as executor:
        output_directory.mkdir(parents=True, exist_ok=True)
        with lock_output_directory(output_directory):
            manifest, pending_cases = _plan_run(
                source, output_directory, cases, skipped, models_checksum, progress
            )
            jobs = [
                Job(
                    case=case,
                    output_directory=output_directory,
                    inference_options=inference_options,
                    parameter_names=parameter_names,
                )
                for case in pending_cases
            ]
            return _run_jobs(output_directory, manifest, jobs, executor, progress)


def _check_paths(source: Path, output_directory: Path) -> None:
    if not source.exists():
        raise InputError(f"There is no directory or table {source}. Check the path.")
    check_writable_directory(output_directory)
    cohort_paths = [output_directory / name for name in COHORT_FILES]
    existing_paths = [path for path in cohort_paths if path.exists()]
    if any(path.exists() and path.samefile(source) for path in (output_directory, *existing_paths)):
        raise OutputConflictError(
            f"The results would overwrite the input {source}. Choose another output directory."
        )
    unowned_names = OutputDirectory(output_directory).find_unowned_files(COHORT_FILES)
    if unowned_names and Manifest.read(output_directory) is None:
        raise OutputConflictError(
            f"{output_directory / unowned_names[0]} is not an earlier result of UpperAirwaySeg. "
            "Choose another output directory."
        )


def _check_device(device: Device) -> None:
    """Reject an unavailable GPU once, instead of in every case."""
    if device not in (Device.AUTO, Device.CPU):
        from ..inference.device import select_device  # torch is slow to import

        select_device(device)


def _plan_run(
    source: Path,
    output_directory: Path,
    cases: list[Case],
    skipped: list[SkippedPath],
    models_checksum: str,
    progress: ProgressCallback,
) -> tuple[Manifest, list[Case]]:
    """Write the cohort's new manifest. Return it, and the cases that must be processed."""
    previous_manifest = Manifest.read(output_directory) or Manifest()
    if previous_manifest.stored_format < STATE_FORMAT:
        Cohort.from_manifest(output_directory, previous_manifest).write_summary_files()
        previous_manifest = Cohort.read(output_directory).manifest

    def check_case(case: Case) -> bool:
        """Return whether ``case`` must be processed."""
        directory = CaseDirectory(output_directory / case.directory_name)
        if directory.detect_edits():
            return not case.error_message and directory.needs_only_export(case)
        if directory.is_current(case):
            return False
        if case.error_message:
            message = _mask_case_paths(case.error_message, case, {source: "input"})
            directory.record_failure(case, message)
            return False
        directory.clear_failure()
        return True

    with ThreadPoolExecutor(FINGERPRINT_THREAD_COUNT) as threads:
        hashed_cases = []
        for case in threads.map(lambda case: add_fingerprint(case, models_checksum), cases):
            hashed_cases.append(add_patient(case))
            progress(0.0, f"Checking {len(hashed_cases)} of {len(cases)} cases")
        hashed_cases, patient_headers = remove_patient_columns(hashed_cases)
        cases, removed_cases = assign_case_names(hashed_cases, output_directory, previous_manifest)
        pending_cases = list(compress(cases, threads.map(check_case, cases)))
    skipped = sorted([*skipped, *describe_private_columns(source, patient_headers)])
    for removed_case in removed_cases:
        reason = "The results of a case that is no longer in the input. They are left unchanged."
        skipped.append(SkippedPath(output_directory / removed_case.directory_name, reason))
    manifest = Manifest(cases=cases, skipped=skipped, removed_cases=removed_cases)
    manifest = manifest.hide_skipped_paths()
    manifest.write(output_directory)
    return manifest, pending_cases


def _mask_case_paths(message: str, case: Case, other_paths: Mapping[Path, str]) -> str:
    """Mask the inputs of ``case`` in ``message``, and ``other_paths``, as in ``mask_paths``."""
    paths = {Path(source.path): role for role, source in reversed(case.get_sources().items())}
    return mask_paths(message, {**other_paths, **paths})


def _run_jobs(
    output_directory: Path,
    manifest: Manifest,
    jobs: list[Job],
    executor: JobExecutor,
    progress: ProgressCallback,
) -> Cohort:
    """Run ``jobs``. Even after an exception, the summary files show every finished case."""
    case_count = len(manifest.cases)
    finished_count = case_count - len(jobs)
    unmasked_messages = {}
    try:
        next_refresh_s = _refresh_summary_files(output_directory, manifest) if jobs else 0.0
        progress(finished_count / case_count, f"{finished_count} of {case_count}")
        with closing(executor(jobs)) as outcomes:
            for job, error_message, _ in outcomes:
                finished_count += 1
                text = f"{finished_count} of {case_count}: {job.case.name}"
                if error_message is not None:
                    unmasked_messages[job.case.directory_name] = error_message
                    message = _mask_case_paths(
                        error_message, job.case, {output_directory: "output"}
                    )
                    job.case_directory.record_failure(job.case, mask_quoted_text(message))
                    text += " failed"
                if time.monotonic() > next_refresh_s:
                    next_refresh_s = _refresh_summary_files(output_directory, manifest)
                progress(finished_count / case_count, text)
    except BaseException:
        _refresh_summary_files(output_directory, manifest)
        raise
    finally:
        if unmasked_messages:
            _store_unmasked_messages(output_directory, manifest, unmasked_messages)
    cohort = Cohort.from_manifest(output_directory, manifest)
    cohort.write_summary_files()
    return cohort


def _store_unmasked_messages(
    output_directory: Path, manifest: Manifest, message_by_directory_name: dict[str, str]
) -> None:
    cases = [
        replace(case, error_message=message_by_directory_name[case.directory_name])
        if case.directory_name in message_by_directory_name
        else case
        for case in manifest.cases
    ]
    with suppress(OSError):  # a table that is open in Excel must not stop the run
        write_private_sources(output_directory, [*cases, *manifest.removed_cases])


def _refresh_summary_files(output_directory: Path, manifest: Manifest) -> float:
    """Rewrite the summary files, and return the ``time.monotonic`` of the next refresh."""
    start_s = time.monotonic()
    with suppress(OSError):  # a table that is open in Excel must not stop the run
        Cohort.from_manifest(output_directory, manifest).write_summary_files()
    end_s = time.monotonic()
    return end_s + max(MIN_REFRESH_INTERVAL_S, (end_s - start_s) / MAX_REFRESH_TIME_FRACTION)
