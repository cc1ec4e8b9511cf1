"""``evaluation.html``: the tables and plots on one self-contained page."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import numpy as np
from markupsafe import Markup

from ..core.types import Array
from ..report.html import write_page
from ..version import VERSION
from ..visualization.colors import BLUE, GRAY, GREEN, ORANGE, RED
from ..visualization.plots import (
    Band,
    BoxRow,
    Limits,
    PlotAxis,
    Trace,
    render_box_plot,
    render_plot,
)
from .schema import (
    TONGUE_FAT_V1,
    TONGUE_FAT_V2,
    AgreementRow,
    Grouping,
    MeasureRow,
    ScoreRow,
    SubsetColumns,
)
from .tables import Evaluation, Remark, format_row_title

SIGNIFICANCE_LEVEL = 0.05
GROUP_COLORS = (BLUE, ORANGE, "#7b52ab", "#0e9aa7", "#b5487f", "#8a6d1d")

DICE_PLOT_WIDTH_PIXELS = 700

AGREEMENT_PLOT_SIZE = (205, 180)
MAX_SUBSET_TITLE_LENGTH = 20
#: An agreement plot's limits are padded by this fraction of the range of its values...
RANGE_PADDING_FRACTION = 0.07
#: ...or by this fraction of the largest value, if that is more.
VALUE_PADDING_FRACTION = 0.01

_TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")


class _AgreementFigure(NamedTuple):
    """One measure's scatter plot, followed by its Bland-Altman plots."""

    title: str
    plots: list[Markup]


@dataclass(frozen=True)
class _PairedSample:
    """One measure's ``predicted`` and ``reference`` values (n,), and the cases' ``groups`` (n,)."""

    predicted: Array
    reference: Array
    groups: Array

    @property
    def means(self) -> Array:
        """The x coordinates of a Bland-Altman plot."""
        return np.asarray((self.predicted + self.reference) / 2)

    @property
    def differences(self) -> Array:
        """The y coordinates of a Bland-Altman plot."""
        return np.asarray(self.predicted - self.reference)

    def select_group(self, group: str) -> "_PairedSample":
        """Return the cases of ``group``."""
        is_member = self.groups == group
        return _PairedSample(
            self.predicted[is_member], self.reference[is_member], self.groups[is_member]
        )


def write_evaluation_page(path: Path, evaluation: Evaluation) -> None:
    """Write the page of ``evaluation`` to ``path``."""
    color_by_group = _assign_group_colors(evaluation.scores)
    write_page(
        path,
        "evaluation.html.j2",
        _TEMPLATE_DIRECTORY,
        case_counts=evaluation.format_case_counts(),
        remarks=evaluation.get_remarks() + _get_repeated_subject_remarks(evaluation.scores),
        color_by_group=color_by_group,
        dice_plot=_render_dice_plot(evaluation, color_by_group),
        summary_tables=_split_by_subset(evaluation.summary),
        reader_tables=_split_by_subset(evaluation.readers),
        agreement_tables=_split_by_subset(evaluation.agreement),
        agreement_figures=_render_agreement_figures(evaluation, color_by_group),
        tolerance_mm=evaluation.tolerance_mm,
        significance_level=SIGNIFICANCE_LEVEL,
        version=VERSION,
        format_number=_format_number,
        format_row_title=format_row_title,
    )


def _format_number(value: float | None, decimal_count: int) -> str:
    """Return ``value`` with a typographic minus sign, or a dash for None."""
    if value is None:
        return "\u2013"
    return f"{value:z.{decimal_count}f}".replace("-", "\u2212")


def _get_repeated_subject_remarks(scores: list[ScoreRow]) -> list[Remark]:
    cases = {(row["case"], row["subject"], row["mode"]) for row in scores}
    case_counts = Counter((subject, mode) for _, subject, mode in cases if subject)
    subjects = sorted({subject for (subject, _), count in case_counts.items() if count > 1})
    if not subjects:
        return []
    message = "Each has several cases, but the tests and limits assume independent cases."
    return [Remark(f"Subjects {', '.join(subjects)}", message)]


def _split_by_subset[RowType: SubsetColumns](rows: list[RowType]) -> dict[str, list[RowType]]:
    """Return the rows of each subset, by the heading of its table."""
    rows_by_heading: dict[str, list[RowType]] = {}
    for row in rows:
        heading = "All cases"
        if row["by"] != Grouping.ALL:
            heading = f"{row['by'].capitalize()}: {row['subset']}"
        rows_by_heading.setdefault(heading, []).append(row)
    return rows_by_heading


def _assign_group_colors(scores: list[ScoreRow]) -> dict[str, str]:
    """Return a colour by group. The cases without one, under "", are grey if others have one."""
    groups = sorted({row["group"] for row in scores} - {""})
    return dict(zip(groups, cycle(GROUP_COLORS), strict=False)) | {"": GRAY if groups else BLUE}


def _render_dice_plot(evaluation: Evaluation, color_by_group: dict[str, str]) -> Markup:
    """Render a row for each structure: a point for each case, over the interquartile range."""
    scores_by_title: dict[str, list[ScoreRow]] = {
        format_row_title(row["structure"], row["mode"]): [] for row in evaluation.summary
    }
    for row in evaluation.scores:
        scores_by_title[format_row_title(row["structure"], row["mode"])].append(row)
    box_rows = [
        BoxRow(
            label=title,
            values=[row["dice"] for row in rows],
            colors=[color_by_group[row["group"]] for row in rows],
            tooltips=[f"{row['case']}: {row['dice']:.3f}" for row in rows],
        )
        for title, rows in scores_by_title.items()
    ]
    axis = PlotAxis(label="Dice", limits=(0, 1))
    return render_box_plot(box_rows, axis, width=DICE_PLOT_WIDTH_PIXELS, label_width=200)


def _render_agreement_figures(
    evaluation: Evaluation, color_by_group: dict[str, str]
) -> list[_AgreementFigure]:
    """Render each measure that has several cases, with Bland-Altman plots overall and by group."""
    subsets_by_key = defaultdict(list)
    for subset in evaluation.agreement:
        if subset["by"] != Grouping.STUDY and subset["cases"] > 1:
            subsets_by_key[subset["measure"], subset["mode"]].append(subset)

    figures = []
    for (measure, mode), subsets in subsets_by_key.items():
        title, scale = format_row_title(measure, mode), 1.0
        if measure in (TONGUE_FAT_V1, TONGUE_FAT_V2):
            # As fractions, the tick labels would overlap.
            title, scale = f"{title}, %", 100.0
        rows = [
            row for row in evaluation.measures if row["measure"] == measure and row["mode"] == mode
        ]
        sample = _create_sample(rows, scale)
        figure_id = f"{measure}-{mode}"
        plots = [_render_scatter_plot(sample, color_by_group, figure_id)]
        plots += _render_bland_altman_plots(sample, subsets, scale, color_by_group, figure_id)
        figures.append(_AgreementFigure(title, plots))
    return figures


def _create_sample(rows: list[MeasureRow], scale: float) -> _PairedSample:
    return _PairedSample(
        scale * np.array([row["found"] for row in rows]),
        scale * np.array([row["reference"] for row in rows]),
        np.array([row["group"] for row in rows]),
    )


def _render_scatter_plot(
    sample: _PairedSample, color_by_group: dict[str, str], figure_id: str
) -> Markup:
    """Render the prediction against the reference, with the line of equality."""
    limits = _pad_limits([*sample.predicted, *sample.reference])
    traces = [Trace(x=limits, y=limits, color=GRAY, style="dashed")]
    for group, color in color_by_group.items():
        members = sample.select_group(group)
        traces.append(Trace(x=members.reference, y=members.predicted, color=color, style="points"))
    return render_plot(
        traces,
        PlotAxis(label="Reference", limits=limits),
        PlotAxis(label="Prediction", limits=limits),
        figure_id=f"{figure_id}-scatter",
        size=AGREEMENT_PLOT_SIZE,
    )


def _render_bland_altman_plots(
    sample: _PairedSample,
    subsets: list[AgreementRow],
    scale: float,
    color_by_group: dict[str, str],
    figure_id: str,
) -> list[Markup]:
    """Render a plot for each of ``subsets``, all with the same limits.

    Each subset has at least two cases. ``scale`` converts its statistics to the unit of ``sample``.
    """
    lower_limits = scale * np.array([subset["lower_limit"] for subset in subsets])
    upper_limits = scale * np.array([subset["upper_limit"] for subset in subsets])
    acceptable_limits = scale * np.array([subset["acceptable_limit"] for subset in subsets])
    x_limits = _pad_limits(sample.means)
    y_limits = _pad_limits(
        [*sample.differences, *lower_limits, *upper_limits, *acceptable_limits, *-acceptable_limits]
    )

    plots = []
    for index, subset in enumerate(subsets):
        traces = [
            Trace(x=x_limits, y=[lower_limits[index]] * 2, color=RED, style="dashed"),
            Trace(x=x_limits, y=[scale * subset["difference_mean"]] * 2, color=RED),
            Trace(x=x_limits, y=[upper_limits[index]] * 2, color=RED, style="dashed"),
        ]
        for group, color in color_by_group.items():
            if subset["by"] == Grouping.ALL or subset["subset"] == group:
                members = sample.select_group(group)
                traces.append(
                    Trace(x=members.means, y=members.differences, color=color, style="points")
                )
        acceptable_interval = -acceptable_limits[index], acceptable_limits[index]
        plots.append(
            render_plot(
                traces,
                PlotAxis(label="Mean of the two", limits=x_limits),
                PlotAxis(label="Prediction \u2212 reference", limits=y_limits),
                figure_id=f"{figure_id}-bland-altman{index}",
                size=AGREEMENT_PLOT_SIZE,
                title=f"{subset['subset'][:MAX_SUBSET_TITLE_LENGTH]} (n = {subset['cases']})",
                bands=[Band(axis="y", intervals=[acceptable_interval], color=GREEN)],
            )
        )
    return plots


def _pad_limits(values: Sequence[float] | Array) -> Limits:
    low, high = float(np.min(values)), float(np.max(values))
    padding = max(RANGE_PADDING_FRACTION * (high - low), VALUE_PADDING_FRACTION * abs(high)) or 1.0
    return low - padding, high + padding
