"""The tables of an evaluation: each case's rows, and their statistics by group and by study."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..core.anatomy import format_title
from ..core.enums import Mode
from .schema import (
    AREA_SUFFIX,
    TONGUE_FAT_V1,
    TONGUE_FAT_V2,
    VOLUME_SUFFIX,
    AgreementRow,
    CaseColumns,
    FrameScoreRow,
    Grouping,
    MatchingRow,
    MatchStatus,
    MeasureRow,
    ReaderScoreRow,
    ReaderSummaryRow,
    ScoreRow,
    SubsetColumns,
    SummaryRow,
)
from .scoring import CaseScores
from .statistics import (
    compute_agreement,
    compute_mean,
    compute_paired_p,
    compute_sd,
    compute_welch_p,
)
from .structures import SCORED_STRUCTURES

_UNIT_BY_SUFFIX = {VOLUME_SUFFIX: "mL", AREA_SUFFIX: "mm\u00b2"}
#: In the order of the tables' rows.
_MEASURES = (
    *(structure + suffix for structure in SCORED_STRUCTURES for suffix in _UNIT_BY_SUFFIX),
    TONGUE_FAT_V1,
    TONGUE_FAT_V2,
)


class Remark(NamedTuple):
    """A ``message``, and text that names the cases to which it applies."""

    cases_text: str
    message: str


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """The result of ``evaluate``. Each list holds the rows of the CSV file of its name.

    Attributes
    ----------
    tolerance_mm
        The distance threshold of surface Dice.
    notes
        For each note on the scored cases, the names of the cases that have it.
    """

    scores: list[ScoreRow]
    frame_scores: list[FrameScoreRow]
    summary: list[SummaryRow]
    measures: list[MeasureRow]
    agreement: list[AgreementRow]
    reader_scores: list[ReaderScoreRow]
    readers: list[ReaderSummaryRow]
    matching: list[MatchingRow]
    tolerance_mm: float
    notes: dict[str, list[str]]

    @classmethod
    def from_cases(
        cls, matching: list[MatchingRow], scored: Mapping[str, CaseScores], tolerance_mm: float
    ) -> "Evaluation":
        """Concatenate the cases' rows, and compute the statistics across cases.

        Parameters
        ----------
        matching
            A row for every case.
        scored
            The scores of the cases that have them, by name.
        tolerance_mm
            The surface Dice tolerance with which they were scored.
        """
        scores = [row for case in scored.values() for row in case.scores]
        measures = [row for case in scored.values() for row in case.measures]
        reader_scores = [row for case in scored.values() for row in case.reader_scores]
        notes: dict[str, list[str]] = {}
        for name, case in scored.items():
            for note in case.notes:
                notes.setdefault(note, []).append(name)
        return cls(
            scores=scores,
            frame_scores=[row for case in scored.values() for row in case.frame_scores],
            summary=list(_iter_summary_rows(scores)),
            measures=measures,
            agreement=list(_iter_agreement_rows(measures)),
            reader_scores=reader_scores,
            readers=list(_iter_reader_summary_rows(reader_scores)),
            matching=matching,
            tolerance_mm=tolerance_mm,
            notes=notes,
        )

    @property
    def failed(self) -> dict[str, str]:
        """The error message of each case that was matched but could not be scored, by name."""
        return {
            row["case"]: row["message"]
            for row in self.matching
            if row["status"] == MatchStatus.FAILED
        }

    @property
    def unmatched(self) -> list[str]:
        """The names of the cases that lack a prediction or a reference."""
        return [row["case"] for row in self.matching if row["status"] == MatchStatus.UNMATCHED]

    def format_case_counts(self) -> str:
        """Return a sentence with the number of cases of each status."""
        counts = Counter(row["status"] for row in self.matching)
        texts = [f"{counts[status]} {status}" for status in MatchStatus if counts[status]]
        return f"Cases: {', '.join(texts)}."

    def get_remarks(self) -> list[Remark]:
        """Return why cases were not scored, followed by the notes on those that were."""
        unscored_names = defaultdict(list)
        for row in self.matching:
            if row["status"] != MatchStatus.SCORED:
                unscored_names[row["message"]].append(row["case"])
        remarks = [
            Remark(", ".join(names), f"Not scored. {message}")
            for message, names in unscored_names.items()
        ]
        scored_count = sum(row["status"] == MatchStatus.SCORED for row in self.matching)
        for note, names in self.notes.items():
            applies_to_all = len(names) == scored_count > 1
            remarks.append(Remark("All scored cases" if applies_to_all else ", ".join(names), note))
        return remarks

    def get_summary_lines(self) -> list[str]:
        """Return the mean scores, the remarks and the case counts, as lines of plain text."""
        lines = [f"{'':34}{'Cases':>6}{'Dice':>8}{'Modified Hausdorff':>20}"]
        for row in self.summary:
            if row["by"] != Grouping.ALL:
                continue
            title = format_row_title(row["structure"], row["mode"])
            distance_mm = row["modified_hausdorff_mm_mean"]
            distance_text = "-" if distance_mm is None else f"{distance_mm:.2f} mm"
            lines.append(f"{title:34}{row['cases']:6}{row['dice_mean']:8.3f}{distance_text:>20}")
        lines += [f"{remark.cases_text}: {remark.message}" for remark in self.get_remarks()]
        return [*lines, self.format_case_counts()]


def format_row_title(name: str, mode: str) -> str:
    """Return display text for the structure or measure ``name``, with any dynamic ``mode``."""
    mode_text = "" if mode == Mode.STATIC else f", {mode}"
    for suffix, unit in _UNIT_BY_SUFFIX.items():
        if name.endswith(suffix):
            return f"{format_title(name.removesuffix(suffix))}{mode_text}, {unit}"
    return format_title(name).replace("fat v", "fat V") + mode_text


@dataclass(frozen=True, kw_only=True)
class _Subset[RowType: CaseColumns]:
    """The ``rows`` of one subset of the cases, in one mode, for the structure or measure ``name``.

    ``other_rows`` are the corresponding rows of the other subsets of the same grouping.
    """

    columns: SubsetColumns
    name: str
    rows: list[RowType]
    other_rows: list[RowType]


def _iter_subsets[RowType: CaseColumns](
    rows: list[RowType], get_name: Callable[[RowType], str], name_order: Sequence[str]
) -> Iterator[_Subset[RowType]]:
    """Yield the non-empty subsets by grouping, value, mode and name. Modes are never pooled."""
    mode_order = list(Mode)
    rows_by_sort_key = defaultdict(list)
    for row in rows:
        sort_key = mode_order.index(Mode(row["mode"])), name_order.index(get_name(row))
        rows_by_sort_key[sort_key].append(row)

    for grouping in Grouping:
        for value in sorted({_get_subset_value(row, grouping) for row in rows} - {""}):
            for (mode_index, name_index), pooled_rows in sorted(rows_by_sort_key.items()):
                subset_rows, other_rows = [], []
                for row in pooled_rows:
                    row_value = _get_subset_value(row, grouping)
                    if row_value == value:
                        subset_rows.append(row)
                    elif row_value:
                        other_rows.append(row)
                if subset_rows:
                    mode = mode_order[mode_index]
                    yield _Subset(
                        columns={"by": grouping.value, "subset": value, "mode": mode.value},
                        name=name_order[name_index],
                        rows=subset_rows,
                        other_rows=other_rows,
                    )


def _get_subset_value(row: CaseColumns, grouping: Grouping) -> str:
    """Return the subset that ``row`` is in, or an empty string if it is in none."""
    match grouping:
        case Grouping.ALL:
            return grouping.value
        case Grouping.GROUP:
            return row["group"]
        case Grouping.STUDY:
            return row["study"]


def _iter_summary_rows(scores: list[ScoreRow]) -> Iterator[SummaryRow]:
    for subset in _iter_subsets(scores, lambda row: row["structure"], SCORED_STRUCTURES):
        rows = subset.rows
        dice = [row["dice"] for row in rows]
        modified_hausdorff_mm = [row["modified_hausdorff_mm"] for row in rows]
        hd95_mm = [row["hd95_mm"] for row in rows]
        surface_dice = [row["surface_dice"] for row in rows]
        true_positive_rates = [row["true_positive_rate"] for row in rows]
        false_positive_rates = [row["false_positive_rate"] for row in rows]
        precisions = [row["precision"] for row in rows]
        yield {
            **subset.columns,
            "structure": subset.name,
            "cases": len(rows),
            "missed": sum(row["missed"] == row["frames"] for row in rows),
            "dice_mean": compute_mean(dice),
            "dice_sd": compute_sd(dice),
            "modified_hausdorff_mm_mean": compute_mean(modified_hausdorff_mm),
            "modified_hausdorff_mm_sd": compute_sd(modified_hausdorff_mm),
            "hd95_mm_mean": compute_mean(hd95_mm),
            "hd95_mm_sd": compute_sd(hd95_mm),
            "surface_dice_mean": compute_mean(surface_dice),
            "surface_dice_sd": compute_sd(surface_dice),
            "true_positive_rate_mean": compute_mean(true_positive_rates),
            "true_positive_rate_sd": compute_sd(true_positive_rates),
            "false_positive_rate_mean": compute_mean(false_positive_rates),
            "false_positive_rate_sd": compute_sd(false_positive_rates),
            "precision_mean": compute_mean(precisions),
            "precision_sd": compute_sd(precisions),
            "dice_p": compute_welch_p(dice, [row["dice"] for row in subset.other_rows]),
        }


def _iter_agreement_rows(measures: list[MeasureRow]) -> Iterator[AgreementRow]:
    for subset in _iter_subsets(measures, lambda row: row["measure"], _MEASURES):
        predicted = [row["found"] for row in subset.rows]
        reference = [row["reference"] for row in subset.rows]
        yield {**subset.columns, "measure": subset.name, **compute_agreement(predicted, reference)}


def _iter_reader_summary_rows(reader_scores: list[ReaderScoreRow]) -> Iterator[ReaderSummaryRow]:
    for subset in _iter_subsets(reader_scores, lambda row: row["structure"], SCORED_STRUCTURES):
        reference_second = [row["dice_reference_second"] for row in subset.rows]
        reference_prediction = [row["dice_reference_found"] for row in subset.rows]
        second_prediction = [row["dice_second_found"] for row in subset.rows]
        yield {
            **subset.columns,
            "structure": subset.name,
            "cases": len(subset.rows),
            "dice_reference_second_mean": compute_mean(reference_second),
            "dice_reference_second_sd": compute_sd(reference_second),
            "dice_reference_found_mean": compute_mean(reference_prediction),
            "dice_reference_found_sd": compute_sd(reference_prediction),
            "dice_second_found_mean": compute_mean(second_prediction),
            "dice_second_found_sd": compute_sd(second_prediction),
            "p_reference_second_vs_reference_found": compute_paired_p(
                reference_second, reference_prediction
            ),
            "p_reference_second_vs_second_found": compute_paired_p(
                reference_second, second_prediction
            ),
            "p_reference_found_vs_second_found": compute_paired_p(
                reference_prediction, second_prediction
            ),
        }
