"""Matching the cases of the predictions, the reference, a second reader and the scans."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from pathlib import Path

from ..datasets.case import ImageSource
from ..errors import InputError
from .inputs import (
    InputCase,
    discover_labeled_cases,
    discover_scan_cases,
    is_single_case,
    strip_label_suffix,
)
from .schema import CaseMetadata

MAX_LISTED_NAMES = 8

#: Returns the keys by which a case can be matched.
type _KeyFunction = Callable[[InputCase], Iterable[Hashable]]


@dataclass(frozen=True, kw_only=True)
class MatchedCase:
    """One case across all inputs. An input that lacks the case is None."""

    name: str
    prediction: InputCase | None
    reference: InputCase | None
    second_reader: InputCase | None
    scan: ImageSource | None
    metadata: CaseMetadata

    @property
    def is_named(self) -> bool:
        """Whether a table gave the case a name in any input."""
        return any(case and case.is_named for case in self._get_inputs().values())

    def get_paths(self) -> dict[Path, str]:
        """Return the role of each file or directory of the case."""
        paths = {Path(self.scan.path): "scan"} if self.scan else {}
        for role, case in self._get_inputs().items():
            if case and case.ignore_mask_path:
                paths[case.ignore_mask_path] = "unlabelled"
            if case and case.label_path:
                paths[case.label_path] = role
        return paths

    def _get_inputs(self) -> dict[str, InputCase | None]:
        return {"second": self.second_reader, "reference": self.reference, "found": self.prediction}

    def describe_missing_labels(self) -> str:
        """Return which labels are missing, or an empty string if the case can be scored."""
        if self.reference and self.reference.label_path:
            has_prediction = self.prediction and self.prediction.label_path
            return "" if has_prediction else "The case has no prediction."
        if self.second_reader and not (self.prediction or self.reference):
            return "Only the second reader has this case."
        return "The case has no reference."


def discover_matched_cases(
    prediction_path: Path,
    reference_path: Path,
    output_directory: Path,
    *,
    second_reader_path: Path | None,
    scans_path: Path | None,
) -> list[MatchedCase]:
    """Find the cases of each input, and match them to the reference's.

    Parameters
    ----------
    prediction_path, reference_path, second_reader_path
        As for ``discover_labeled_cases``.
    output_directory
        A directory that is not searched.
    scans_path
        A scan or a directory of scans, which take precedence over the other inputs' scans.

    Returns
    -------
    The reference's cases, in its order and under its names, followed by the cases that it lacks.

    Raises
    ------
    InputError
        If an input cannot be read, or none of its cases matches.
    """
    references = discover_labeled_cases(reference_path, output_directory)

    def match_input(path: Path, cases: list[InputCase]) -> dict[str, InputCase]:
        has_single_case = is_single_case(path) or is_single_case(reference_path)
        if has_single_case and len(references) == len(cases) == 1:
            return {references[0].name: cases[0]}
        matches = match_cases(references, cases)
        if not matches:
            raise InputError(
                f"No case of {path} ({_format_case_names(cases)}) matches a case of "
                f"{reference_path} ({_format_case_names(references)}). Rename them, or provide a "
                "table with case and labels columns."
            )
        return matches

    predictions = discover_labeled_cases(prediction_path, output_directory)
    prediction_matches = match_input(prediction_path, predictions)
    second_readings, second_matches, scan_matches = [], {}, {}
    if second_reader_path is not None:
        second_readings = discover_labeled_cases(second_reader_path, output_directory)
        second_matches = match_input(second_reader_path, second_readings)
    if scans_path is not None:
        scan_matches = match_input(scans_path, discover_scan_cases(scans_path, output_directory))

    merger = _CaseMerger()
    matched_cases = [
        merger.merge_inputs(
            reference.name,
            reference=reference,
            prediction=prediction_matches.get(reference.name),
            second_reader=second_matches.get(reference.name),
            scan_case=scan_matches.get(reference.name),
        )
        for reference in references
    ]
    for case in _find_unmatched_cases(predictions, prediction_matches):
        matched_cases.append(merger.merge_inputs(case.name, prediction=case))
    for case in _find_unmatched_cases(second_readings, second_matches):
        matched_cases.append(merger.merge_inputs(case.name, second_reader=case))
    return matched_cases


def match_cases(references: list[InputCase], candidates: list[InputCase]) -> dict[str, InputCase]:
    """Match ``references`` to ``candidates`` one to one: by name, then by scan, then by alias.

    A key that several cases of one list share matches none of them.

    Returns
    -------
    The candidate of each matched reference, by the reference's name.
    """
    rounds: list[tuple[_KeyFunction, _KeyFunction]] = [
        (_get_exact_name_keys, _get_exact_name_keys),
        (_get_name_keys, _get_name_keys),
        (_get_scan_keys, _get_scan_keys),
        (_get_alias_keys, _get_name_keys),
        (_get_name_keys, _get_alias_keys),
    ]
    matches: dict[str, InputCase] = {}
    for get_reference_keys, get_candidate_keys in rounds:
        candidate_by_key = _index_by_unique_key(candidates, get_candidate_keys)
        matched_names = {candidate.name for candidate in matches.values()}
        pairs = {}
        for key, reference in _index_by_unique_key(references, get_reference_keys).items():
            candidate = candidate_by_key.get(key)
            if candidate and reference.name not in matches and candidate.name not in matched_names:
                pairs[reference.name, candidate.name] = candidate
        # A case with several keys can be in several pairs, which is ambiguous.
        reference_counts = Counter(reference_name for reference_name, _ in pairs)
        candidate_counts = Counter(candidate_name for _, candidate_name in pairs)
        for (reference_name, candidate_name), candidate in pairs.items():
            if reference_counts[reference_name] == candidate_counts[candidate_name] == 1:
                matches[reference_name] = candidate
    return matches


class _CaseMerger:
    """Builds matched cases. Metadata that differs only in letter case gets its first spelling."""

    def __init__(self) -> None:
        self._spellings: dict[tuple[str, str], str] = {}

    def merge_inputs(
        self,
        name: str,
        *,
        reference: InputCase | None = None,
        prediction: InputCase | None = None,
        second_reader: InputCase | None = None,
        scan_case: InputCase | None = None,
    ) -> MatchedCase:
        """Return the case ``name``, with the scan and metadata of the first input that has them."""
        cases = [case for case in (reference, prediction, second_reader) if case]
        if reference and prediction and prediction.is_named and not reference.is_named:
            # Matched by their scan alone, the reference's name would disclose a file's name.
            names = (*_get_name_keys(prediction), *_get_alias_keys(prediction))
            if _normalize_name(name) not in names:
                name = prediction.name
        return MatchedCase(
            name=name,
            prediction=prediction,
            reference=reference,
            second_reader=second_reader if second_reader and second_reader.label_path else None,
            scan=next((case.scan for case in (scan_case, *cases) if case and case.scan), None),
            metadata={
                "subject": self._get_metadata_value(cases, "subject"),
                "study": self._get_metadata_value(cases, "study"),
                "group": self._get_metadata_value(cases, "group"),
            },
        )

    def _get_metadata_value(self, cases: list[InputCase], column: str) -> str:
        text = next((case.metadata[column] for case in cases if case.metadata.get(column)), "")
        return self._spellings.setdefault((column, text.casefold()), text)


def _find_unmatched_cases(cases: list[InputCase], matches: dict[str, InputCase]) -> list[InputCase]:
    matched_names = {case.name for case in matches.values()}
    return [case for case in cases if case.name not in matched_names]


def _format_case_names(cases: list[InputCase]) -> str:
    names = [case.name for case in cases[:MAX_LISTED_NAMES]]
    if len(cases) > MAX_LISTED_NAMES:
        names.append("and more")
    return ", ".join(names)


def _index_by_unique_key(
    cases: list[InputCase], get_keys: _KeyFunction
) -> dict[Hashable, InputCase]:
    """Return ``cases`` by each non-empty key that exactly one of them has."""
    cases_by_key = defaultdict(list)
    for case in cases:
        for key in dict.fromkeys(filter(None, get_keys(case))):
            cases_by_key[key].append(case)
    return {key: group[0] for key, group in cases_by_key.items() if len(group) == 1}


def _normalize_name(name: str) -> str:
    """Remove differences in label suffix, Unicode composition, letter case and separators."""
    composed_name = unicodedata.normalize("NFC", strip_label_suffix(name))
    return re.sub(r"[\s_-]+", "_", composed_name.casefold())


def _get_exact_name_keys(case: InputCase) -> list[str]:
    return [case.name]


def _get_name_keys(case: InputCase) -> list[str]:
    return [_normalize_name(case.name)]


def _get_alias_keys(case: InputCase) -> list[str]:
    return [_normalize_name(alias) for alias in case.aliases]


def _get_scan_keys(case: InputCase) -> list[Hashable]:
    if case.scan is None:
        return []
    # The first file distinguishes DICOM series that share a directory.
    return [(Path(case.scan.path).resolve(), *case.scan.hashed_files[:1])]
