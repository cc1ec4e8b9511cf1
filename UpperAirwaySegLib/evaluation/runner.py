"""Running an evaluation: scoring every case, and writing the output directory."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ..core.types import ProgressCallback
from ..datasets.case_table import escape_cell
from ..datasets.privacy import (
    HIDDEN_PATH_TEXT,
    PRIVATE_FILE,
    mask_paths,
    mask_quoted_text,
    write_private_table,
)
from ..errors import InputError, OutputConflictError
from ..export.result_directory import GENERATOR_NAME
from ..export.verification import has_html_generator
from ..io.atomic import compute_file_checksum
from ..io.ownership import OutputDirectory
from ..io.writers import write_csv
from .inputs import InputCase
from .matching import MatchedCase, discover_matched_cases
from .options import EvaluationOptions
from .schema import MatchingRow, MatchStatus
from .scoring import CaseScores, score_case
from .tables import Evaluation

EVALUATION_PAGE_FILE = "evaluation.html"
CSV_SIGNIFICANT_DIGITS = 6

#: By file name, a function that returns the file's rows.
_TABLE_GETTERS: dict[str, Callable[[Evaluation], Sequence[Mapping[str, object]]]] = {
    "scores.csv": lambda evaluation: evaluation.scores,
    "frame_scores.csv": lambda evaluation: evaluation.frame_scores,
    "summary.csv": lambda evaluation: evaluation.summary,
    "measures.csv": lambda evaluation: evaluation.measures,
    "agreement.csv": lambda evaluation: evaluation.agreement,
    "reader_scores.csv": lambda evaluation: evaluation.reader_scores,
    "readers.csv": lambda evaluation: evaluation.readers,
    "matching.csv": lambda evaluation: evaluation.matching,
}
_OUTPUT_FILES = (EVALUATION_PAGE_FILE, *_TABLE_GETTERS, PRIVATE_FILE)


def run_evaluation(
    prediction_path: Path,
    reference_path: Path,
    output_directory: Path,
    options: EvaluationOptions,
    *,
    second_reader_path: Path | None,
    scans_path: Path | None,
    progress: ProgressCallback,
) -> Evaluation:
    """Score all cases and write the output. ``evaluate`` documents the arguments and the errors."""
    cases = discover_matched_cases(
        prediction_path,
        reference_path,
        output_directory,
        second_reader_path=second_reader_path,
        scans_path=scans_path,
    )
    input_paths = [path for path in (prediction_path, reference_path, second_reader_path) if path]
    output = _open_evaluation_directory(output_directory, input_paths)

    matching: list[MatchingRow] = []
    scored: dict[str, CaseScores] = {}
    first_error = None
    for case in cases:
        if message := case.describe_missing_labels():
            status = MatchStatus.UNMATCHED
        elif any(source and source.is_excluded for source in (case.prediction, case.reference)):
            status, message = MatchStatus.EXCLUDED, "The case was excluded in the batch's review."
        else:
            try:
                scored[case.name] = score_case(case, options)
            except InputError as error:
                status, message = MatchStatus.FAILED, error.format_message(options.parameter_names)
                first_error = first_error or InputError.from_error(error, f"{case.name}: ")
            else:
                status, message = MatchStatus.SCORED, " ".join(scored[case.name].notes)
        matching.append(_create_matching_row(case, status, message))
        progress(len(matching) / len(cases), case.name)

    if not scored:
        cause = first_error or InputError(f"{matching[0]['case']}: {matching[0]['message']}")
        raise InputError.from_error(cause, "No case could be scored. ")
    is_path_hidden = any(case.is_named for case in cases)
    shared_matching = [row.copy() for row in matching]
    for row, case in zip(shared_matching, cases, strict=True):
        paths = case.get_paths() if is_path_hidden else {}
        row["message"] = mask_quoted_text(mask_paths(row["message"], paths))
        if scores := scored.get(case.name):
            notes = [mask_quoted_text(mask_paths(note, paths)) for note in scores.notes]
            scored[case.name] = replace(scores, notes=notes)
        for column in ("found", "reference", "second"):
            if is_path_hidden and row[column]:
                row[column] = HIDDEN_PATH_TEXT
    evaluation = Evaluation.from_cases(shared_matching, scored, options.tolerance_mm)
    _write_evaluation(output, evaluation, [] if shared_matching == matching else matching)
    return evaluation


def _create_matching_row(case: MatchedCase, status: MatchStatus, message: str) -> MatchingRow:
    def format_label_path(source: InputCase | None) -> str:
        return str(source.label_path) if source and source.label_path else ""

    return {
        "case": case.name,
        "status": status.value,
        "message": message,
        **case.metadata,
        "found": format_label_path(case.prediction),
        "reference": format_label_path(case.reference),
        "second": format_label_path(case.second_reader),
    }


def _open_evaluation_directory(directory: Path, input_paths: list[Path]) -> OutputDirectory:
    """Return ``directory``, or raise ``InputError`` unless its output files can be replaced."""
    existing_paths = [directory / name for name in _OUTPUT_FILES if (directory / name).is_file()]
    for path in existing_paths:
        if any(path.samefile(input_path) for input_path in input_paths):
            raise OutputConflictError(
                f"The evaluation would replace the input {path}. Choose another output."
            )
    output = OutputDirectory(directory)
    is_recorded = EVALUATION_PAGE_FILE in output.read_checksums()
    if not is_recorded and has_html_generator(directory / EVALUATION_PAGE_FILE, GENERATOR_NAME):
        # Without an ownership record, nothing shows whether the tables beside the page are edited.
        checksums = {EVALUATION_PAGE_FILE: compute_file_checksum(directory / EVALUATION_PAGE_FILE)}
        output = OutputDirectory(directory, checksums, unverified_names=_TABLE_GETTERS.keys())
    output.check_replaceable(_OUTPUT_FILES)
    return output


def _write_evaluation(
    output: OutputDirectory, evaluation: Evaluation, private_rows: list[MatchingRow]
) -> None:
    """Replace the files in ``output``. The file of a table without rows is removed."""
    from .report import write_evaluation_page  # Slicer does not bundle Jinja2

    with output.stage(_OUTPUT_FILES) as staging_directory:
        write_evaluation_page(staging_directory / EVALUATION_PAGE_FILE, evaluation)
        if private_rows:
            header = private_rows[0].keys()
            values = (row.values() for row in private_rows)
            write_private_table(staging_directory / PRIVATE_FILE, [header, *values])
        for file_name, get_rows in _TABLE_GETTERS.items():
            if rows := get_rows(evaluation):
                cells = [[_format_cell(value) for value in row.values()] for row in rows]
                write_csv(staging_directory / file_name, [rows[0].keys(), *cells])


def _format_cell(value: object) -> object:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return float(f"{value:.{CSV_SIGNIFICANT_DIGITS}g}")
    return escape_cell(value)
