"""Assigning each case a unique name and result directory, which it keeps in later runs."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path

from ..datasets.case import Case, ImageSource
from ..export.result_directory import CASE_STATE_FILE
from ..io.ownership import BACKUP_PREFIX
from .case_state import CaseDirectory, get_input_checksums
from .manifest import Manifest

#: In UTF-8. It leaves a margin below Windows' limit on the length of a path.
MAX_DIRECTORY_NAME_BYTES = 90

_UNSAFE_CHARACTER_PATTERN = re.compile(r'[<>:"/\\|?*\x00-\x1f\ud800-\udfff]|^[. ]|[. ]$')
#: Windows' device names, and names that could collide with the cohort's own files.
_RESERVED_NAME_PATTERN = re.compile(
    rf"(con|prn|aux|nul|com\d|lpt\d)(\..*)?|.*\.(csv|json|html)|{BACKUP_PREFIX}\d+", re.IGNORECASE
)


def assign_case_names(
    cases: list[Case], output_directory: Path, previous_manifest: Manifest
) -> tuple[list[Case], list[Case]]:
    """Make the identities and names of ``cases`` unique, and set their ``directory_name``.

    Parameters
    ----------
    cases
        With their fingerprints.
    output_directory
        No case gets a directory in it that holds the results of another scan.
    previous_manifest
        A case that it lists keeps its name and directory.

    Returns
    -------
    The cases, and the previous cases that are not among them but still have results.
    """
    cases = _deduplicate_identities(cases)
    previous_cases = [*previous_manifest.cases, *previous_manifest.removed_cases]
    previous_by_index = _match_previous_cases(cases, previous_cases, output_directory)
    assigned_keys = {_normalize_name(case.directory_name) for case in previous_by_index.values()}
    assigned_names = {_normalize_name(case.name) for case in previous_by_index.values()}
    existing_paths = {_normalize_name(path.name): path for path in output_directory.iterdir()}
    used_keys = {key for key, path in existing_paths.items() if not CaseDirectory(path).is_unused()}
    last_numbers: Counter[str] = Counter()

    named_cases = []
    for index, case in enumerate(cases):
        if previous_case := previous_by_index.get(index):
            name, directory_name = previous_case.name, previous_case.directory_name
        else:
            stem = _sanitize_directory_name(case.name)
            while True:
                last_numbers[stem] += 1
                suffix = "" if last_numbers[stem] == 1 else f"_{last_numbers[stem]}"
                key = _normalize_name(stem + suffix)
                if key not in assigned_keys and key not in used_keys:
                    break
            name, directory_name = case.name + suffix, stem + suffix
            if case.is_named and _normalize_name(case.name) not in assigned_names:
                name = case.name
            assigned_keys.add(key)
            assigned_names.add(_normalize_name(name))
        named_cases.append(replace(case, name=name, directory_name=directory_name))

    removed_keys = used_keys - assigned_keys
    removed_cases = [
        case for case in previous_cases if _normalize_name(case.directory_name) in removed_keys
    ]
    return named_cases, removed_cases


def _match_previous_cases(
    cases: list[Case], previous_cases: list[Case], output_directory: Path
) -> dict[int, Case]:
    """Return the previous case that each of ``cases`` continues, by index.

    An identity is relative to the source, so two sources can have the same. It therefore counts
    only with the same content (the scan was moved) or the same path (it was exported again).
    Without it, the content and the name must agree.
    """
    # A directory that the manifest lacks was removed before the private file was lost.
    listed_names = {case.directory_name for case in previous_cases}
    unlisted_cases = [
        Case(identity="", name=name, scan=ImageSource(""), directory_name=name)
        for path in sorted(output_directory.glob(f"*/{CASE_STATE_FILE}"))
        if (name := path.parent.name) not in listed_names
    ]
    candidates_by_key: dict[Hashable, list[Case]] = defaultdict(list)
    for previous_case in (*previous_cases, *unlisted_cases):
        state = CaseDirectory(output_directory / previous_case.directory_name).read_state()
        checksums = state.input_checksums or get_input_checksums(previous_case.fingerprint)
        # The case may have been given a suffix such as _2, which its path does not have.
        stem = re.sub(r"_\d+$", "", previous_case.name)
        for key in filter(None, _get_match_keys(previous_case, checksums, stem)):
            candidates_by_key[key].append(previous_case)

    matches: dict[int, Case] = {}
    matched_names = set()
    all_keys = [
        _get_match_keys(case, get_input_checksums(case.fingerprint), case.name) for case in cases
    ]
    for round_keys in zip(*all_keys, strict=True):
        for index, key in enumerate(round_keys):
            for candidate in candidates_by_key.get(key, ()):
                if index not in matches and candidate.directory_name not in matched_names:
                    matches[index] = candidate
                    matched_names.add(candidate.directory_name)
    return matches


def _get_match_keys(case: Case, input_checksums: list[str], stem: str) -> list[Hashable | None]:
    """Return the keys of ``case`` in order of precedence. One that is unknown is None."""
    scan_checksum = input_checksums[0] if input_checksums else None
    return [
        ("content", case.identity, scan_checksum) if scan_checksum else None,
        ("path", case.identity, case.scan.path),
        ("name", case.name, *input_checksums) if scan_checksum else None,
        ("stem", stem, *input_checksums) if scan_checksum and not case.is_named else None,
    ]


def _deduplicate_identities(cases: list[Case]) -> list[Case]:
    """Prefix each identity with its occurrence number, since a table may list a scan twice."""
    occurrences: Counter[str] = Counter()
    unique_cases = []
    for case in cases:
        occurrences[case.identity] += 1
        unique_cases.append(replace(case, identity=f"{occurrences[case.identity]} {case.identity}"))
    return unique_cases


def _sanitize_directory_name(case_name: str) -> str:
    encoded = _UNSAFE_CHARACTER_PATTERN.sub("_", case_name).encode()
    truncated = encoded[-MAX_DIRECTORY_NAME_BYTES:].decode(errors="ignore")
    name = _UNSAFE_CHARACTER_PATTERN.sub("_", truncated)  # it may now start with a dot or a space
    return f"_{name}_" if _RESERVED_NAME_PATTERN.fullmatch(name) else name


def _normalize_name(directory_name: str) -> str:
    """Ignore case and Unicode composition, as the file systems of Windows and macOS do."""
    return unicodedata.normalize("NFC", directory_name).casefold()
