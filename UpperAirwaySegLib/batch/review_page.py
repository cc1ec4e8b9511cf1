"""The review page: a cohort's cases in review order, without their groups."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from ..core.anatomy import format_title
from ..core.flags import FlagDict, FlagKind
from ..export.result_directory import REPORT_FILE
from ..measurement.rows import Row
from ..report.html import write_page
from .case_state import THUMBNAIL_FILE
from .ranking import RankedCase

MAX_SKIPPED_PATHS_ON_PAGE = 200

_TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")
#: The measures of a static scan that the page shows. For a series it shows as many headline rows.
_STATIC_ROW_KEYS = ("airway_min_area_mm2", "airway_oropharynx_volume_ml", "tongue_volume_ml")


@dataclass(frozen=True, kw_only=True)
class _PageCase:
    """What the page shows of a ``ranked`` case, besides its own attributes."""

    ranked: RankedCase
    report_url: str
    thumbnail_jpeg: bytes | None
    rows: list[Row]
    check_lines: list[str]
    coverage_lines: list[str]


def write_review_page(
    path: Path, output_directory: Path, ranked_cases: Sequence[RankedCase], **context: object
) -> None:
    """Write the page to ``path``.

    Parameters
    ----------
    output_directory, ranked_cases
        The cohort's directory, and its cases in review order.
    context
        The template's other values.
    """
    write_page(
        path,
        "review.html.j2",
        _TEMPLATE_DIRECTORY,
        cases=[_create_page_case(output_directory, ranked) for ranked in ranked_cases],
        max_skipped_count=MAX_SKIPPED_PATHS_ON_PAGE,
        **context,
    )


def _create_page_case(output_directory: Path, ranked: RankedCase) -> _PageCase:
    entry = ranked.entry
    thumbnail_path = output_directory / entry.case.directory_name / THUMBNAIL_FILE
    rows = [row for row in entry.rows if row.key in _STATIC_ROW_KEYS]
    rows = rows or [row for row in entry.rows if row.is_headline] or entry.rows
    confidence_rows = [row for row in entry.rows if row.key == "confidence"]
    comparison_lines = [evidence.text for evidence in ranked.evidence if not evidence.is_flag]
    return _PageCase(
        ranked=ranked,
        report_url=f"./{quote(entry.case.directory_name)}/{REPORT_FILE}",
        thumbnail_jpeg=thumbnail_path.read_bytes() if thumbnail_path.is_file() else None,
        rows=rows[: len(_STATIC_ROW_KEYS)] + confidence_rows,
        check_lines=_format_check_lines(entry.get_flags(FlagKind.CHECK)) + comparison_lines,
        coverage_lines=_format_coverage_lines(entry.get_flags(FlagKind.COVERAGE)),
    )


def _group_flags(flags: list[FlagDict]) -> list[tuple[str, list[str]]]:
    """Return each code in ``flags``, and the structures or levels that have it."""
    names_by_code: dict[str, list[str]] = {}
    for flag in flags:
        # The key of a series' curve ends in its unit.
        name = re.sub(r"_(mm2?|ml)$", "", flag["structure"] or flag.get("level") or "")
        names_by_code.setdefault(flag["code"], []).append(name.replace("_", " "))
    return list(names_by_code.items())


def _format_check_lines(flags: list[FlagDict]) -> list[str]:
    """Return the messages of ``flags``. A code that several structures have gets one line."""
    lines = []
    for code, names in _group_flags(flags):
        if len(names) > 1 and all(names):
            lines.append(f"{format_title(code)}: {', '.join(names)}.")
        else:
            lines += [flag["message"] for flag in flags if flag["code"] == code]
    return lines


def _format_coverage_lines(flags: list[FlagDict]) -> list[str]:
    """Return a few words for each code in ``flags``. The report has their messages."""
    return [
        f"{format_title(code)}: {', '.join(names)}." if all(names) else f"{format_title(code)}."
        for code, names in _group_flags(flags)
    ]
