"""The page that summarises a cohort by group, with plots."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import batched
from pathlib import Path
from typing import NamedTuple

from markupsafe import Markup

from ..measurement.rows import Row
from ..report.html import write_page
from ..visualization.colors import BLUE, GRAY, GREEN, ORANGE, RED
from ..visualization.plots import CHARACTER_WIDTH_PIXELS, BoxRow, PlotAxis, render_box_plot
from .case_columns import CohortRow
from .group_summary import COVARIATE_HEADING, ModeSummary, Stratum, is_plotted

#: Further strata are only in the table's file.
MAX_PAGE_STRATA = 16
STRATA_PER_TABLE = 4
PLOT_WIDTH_PIXELS = 340
MAX_LABEL_WIDTH_PIXELS = 130

_TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")
_GROUP_COLORS = (BLUE, ORANGE, GREEN, RED, GRAY)


class _Table(NamedTuple):
    """The ``headings`` of some strata, and their rows of cells under each heading of measures."""

    headings: list[str]
    rows_by_heading: dict[str, list[list[str]]]


@dataclass(frozen=True, kw_only=True)
class _Section:
    """What the page shows of a ``summary``. ``plots`` are by title."""

    summary: ModeSummary
    plots: list[tuple[str, Markup]]
    tables: list[_Table]


def write_summary_page(path: Path, summaries: Sequence[ModeSummary], **context: object) -> None:
    """Write the page of ``summaries`` to ``path``. ``context`` has the template's other values."""
    sections = [
        _Section(
            summary=summary, plots=list(_iter_plots(summary)), tables=list(_iter_tables(summary))
        )
        for summary in summaries
    ]
    write_page(
        path,
        "summary.html.j2",
        _TEMPLATE_DIRECTORY,
        sections=sections,
        max_stratum_count=MAX_PAGE_STRATA,
        **context,
    )


def _format_label(stratum: Stratum, summary: ModeSummary) -> str:
    has_groups = any(other.group for other in summary.strata)
    group = stratum.group or ("No group" if has_groups else "")
    has_visits = any(other.visit for other in summary.strata)
    visit = stratum.visit or ("no visit" if has_visits else "")
    return ", ".join(filter(None, (group, visit))) or "All cases"


def _iter_plots(summary: ModeSummary) -> Iterator[tuple[str, Markup]]:
    strata = summary.strata[:MAX_PAGE_STRATA]
    groups = list(dict.fromkeys(stratum.group for stratum in strata))
    labels = [_format_label(stratum, summary) for stratum in strata]
    label_width = min(CHARACTER_WIDTH_PIXELS * (max(map(len, labels)) + 2), MAX_LABEL_WIDTH_PIXELS)
    for row, _ in filter(is_plotted, summary.variables):
        box_rows = []
        for stratum, label in zip(strata, labels, strict=True):
            values = stratum.get_values(row.key)
            color = _GROUP_COLORS[groups.index(stratum.group) % len(_GROUP_COLORS)]
            box_rows.append(
                BoxRow(
                    label=label,
                    values=list(values.values()),
                    colors=[color] * len(values),
                    tooltips=[f"{name}: {value:g}" for name, value in values.items()],
                )
            )
        if any(len(box_row.values) for box_row in box_rows):
            axis = PlotAxis(label=row.unit)
            plot = render_box_plot(box_rows, axis, width=PLOT_WIDTH_PIXELS, label_width=label_width)
            yield row.title, plot


def _iter_tables(summary: ModeSummary) -> Iterator[_Table]:
    stratum_count = min(len(summary.strata), MAX_PAGE_STRATA)
    for indices in batched(range(stratum_count), STRATA_PER_TABLE):
        strata = [summary.strata[index] for index in indices]
        headings = [
            f"{_format_label(one, summary)} (n\u00a0=\u00a0{len(one.rows)})" for one in strata
        ]
        rows_by_heading: dict[str, list[list[str]]] = {}
        for row, _ in summary.variables:
            statistics = summary.statistics[row.key]
            if not any(record["n"] for records in statistics for record in records):
                continue
            for records in zip(*(statistics[index] for index in indices), strict=True):
                category = records[0].get("category")
                title = row.title if category is None else f"{row.title}: {category}"
                cells = [
                    _format_statistics(row, record, len(stratum.rows))
                    for record, stratum in zip(records, strata, strict=True)
                ]
                rows_by_heading.setdefault(row.group, []).append([title, row.unit, *cells])
        yield _Table(headings, rows_by_heading)


def _format_statistics(row: Row, record: CohortRow, case_count: int) -> str:
    """Return a count, or the mean and SD with their count if it is less than ``case_count``."""
    if "category" in record:
        return str(record["n"])
    numbers = [value for name in ("mean", "sd") if isinstance(value := record.get(name), float)]
    if not numbers:
        return "no valid value"
    texts = [replace(row, value=value).value_text for value in numbers]
    if row.group == COVARIATE_HEADING:  # no unit gives its precision, so it has three digits
        magnitude = math.floor(math.log10(max(map(abs, numbers)) or 1))
        texts = [f"{value:.{max(2 - magnitude, 0)}f}" for value in numbers]
    count_text = "" if record["n"] == case_count else f" ({record['n']})"
    return " \u00b1 ".join(texts) + count_text
