"""Printing results as aligned Markdown tables, which suit both a terminal and the docs."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from .annotation import OUTLINED_STRUCTURES

#: Each scan's scores by name. A score that does not apply to a scan is absent.
type ScoresByScan = Mapping[str, Mapping[str, float]]


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print ``rows`` under ``title`` and ``header``. Floats get three decimals; None is blank."""
    lines = [list(header), *([_format_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    print(f"\n### {title}\n")
    for cells in lines:
        padded = [cell.ljust(width) for cell, width in zip(cells, widths, strict=True)]
        print(f"| {' | '.join(padded)} |")


def print_score_table(title: str, scores: ScoresByScan) -> None:
    """Print ``title``, a row of ``scores`` for each scan, and each column's mean and count."""
    names = dict.fromkeys(name for scan_scores in scores.values() for name in scan_scores)
    columns = [name for name in OUTLINED_STRUCTURES if name in names]
    columns += [name for name in names if name not in OUTLINED_STRUCTURES]
    rows: list[Sequence[object]] = [
        [scan_name, *(scan_scores.get(column) for column in columns)]
        for scan_name, scan_scores in scores.items()
    ]
    column_values = [
        [scan_scores[column] for scan_scores in scores.values() if column in scan_scores]
        for column in columns
    ]
    rows.append(["mean", *(np.mean(values) for values in column_values)])
    rows.append(["scans", *(len(values) for values in column_values)])
    print_table(title, ["Scan", *columns], rows)


def _format_cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, float | np.floating):
        return f"{value:.3f}"
    return str(value)
