"""The tables that compare the measurements of real pairs and of changed copies."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import numpy as np

from UpperAirwaySegLib.io.writers import write_csv

from .repeatability_trials import STRUCTURES_BY_MEASURE, Trial
from .tables import print_table

#: A trial and the trial that it is compared with.
type TrialPair = tuple[Trial, Trial]

MAX_ERROR_PERCENT = 15
LIMIT_PERCENTILE = 95
#: With fewer valid copies, the percentile would be little more than their maximum.
MIN_COPY_COUNT = 20
HEADER_KINDS = ("tilt", "mirror")
REGIONAL_MEASURES = (
    "retropalatal_airway_volume_ml",
    "retroglossal_airway_volume_ml",
    "airway_length_mm",
    "retropalatal_min_area_mm2",
    "retroglossal_min_area_mm2",
    "retropalatal_min_axial_area_mm2",
    "retroglossal_min_axial_area_mm2",
)
MAIN_MEASURES = (
    *REGIONAL_MEASURES,
    "retropalatal_min_area_ap_mm",
    "retropalatal_min_area_lateral_mm",
    "tongue_volume_ml",
    "other_tongue_volume_ml",
    "soft_palate_volume_ml",
    "fat_pads_volume_ml",
    "retropalatal_walls_volume_ml",
    "retroglossal_walls_volume_ml",
    "mandible_volume_ml",
    "tongue_fat_v2",
    "tongue_fat_estimated_fraction",
)


def print_repeatability_tables(
    trials_by_scan: Sequence[list[Trial]], rescan: TrialPair, contrast_pairs: list[TrialPair]
) -> None:
    """Print all tables.

    Parameters
    ----------
    trials_by_scan
        For each scan, the output of ``run_trials``.
    rescan, contrast_pairs
        Real scans of one subject: with one protocol, and in T1 and T2.
    """
    random_pairs = _get_random_pairs(trials_by_scan)
    _print_header_changes([(trial, trials[0]) for trials in trials_by_scan for trial in trials[1:]])
    _print_padding_changes(trials_by_scan)
    _print_random_changes(random_pairs)

    rows = []
    for measure in MAIN_MEASURES:
        rescan_percent = _compute_errors_percent([rescan], [measure])
        contrast_percent = _compute_errors_percent(contrast_pairs, [measure])
        copy_percent = _compute_errors_percent(random_pairs, [measure])
        cells = [_summarize_errors(rescan_percent, 50), _summarize_errors(contrast_percent, 50)]
        rows.append([measure, *cells, _summarize_errors(copy_percent, LIMIT_PERCENTILE)])
        limit_percent = compute_limit_percent(measure, random_pairs, rescan)
        rows[-1].append("" if limit_percent is None else f"{limit_percent:.1f}")
    header = ["Measure", "Rescan", "T1 and T2, median", "Copies, 95th percentile", "Limit"]
    print_table("Absolute differences in percent, with the number of valid pairs", header, rows)


def write_limits(path: Path, trials_by_scan: Sequence[list[Trial]], rescan: TrialPair) -> None:
    """Write each measure's limit and its evidence to ``path``, as the library reads them."""
    random_pairs = _get_random_pairs(trials_by_scan)
    rows: list[Sequence[object]] = [
        ("measure", "limit_percent", "rescan_percent", "copies_percentile_percent", "copy_count")
    ]
    for measure in dict.fromkeys(key for trials in trials_by_scan for key in trials[0].values):
        copy_percent = _compute_errors_percent(random_pairs, [measure])
        rescan_percent = _compute_errors_percent([rescan], [measure])
        rows.append(
            (
                measure,
                compute_limit_percent(measure, random_pairs, rescan),
                f"{rescan_percent[0]:.1f}" if rescan_percent else None,
                f"{np.percentile(copy_percent, LIMIT_PERCENTILE):.1f}" if copy_percent else None,
                len(copy_percent),
            )
        )
    write_csv(path, rows)


def compute_limit_percent(
    measure: str, copy_pairs: Iterable[TrialPair], rescan: TrialPair
) -> float | None:
    """Return the repeatability limit of ``measure``, rounded up to 0.1%.

    It is the larger of the ``LIMIT_PERCENTILE`` of ``copy_pairs`` and the difference in ``rescan``,
    in either order. With fewer than ``MIN_COPY_COUNT`` valid copies it is None.
    """
    copy_percent = _compute_errors_percent(copy_pairs, [measure])
    if len(copy_percent) < MIN_COPY_COUNT:
        return None
    rescan_percent = _compute_errors_percent([rescan, (rescan[1], rescan[0])], [measure])
    limit_percent = max([np.percentile(copy_percent, LIMIT_PERCENTILE), *rescan_percent])
    return math.ceil(round(10 * limit_percent, 6)) / 10


def _get_random_pairs(trials_by_scan: Sequence[list[Trial]]) -> list[TrialPair]:
    """Pair each crop, padding and degradation with its intact scan."""
    return [
        (trial, trials[0])
        for trials in trials_by_scan
        for trial in trials[1:]
        if trial.kind not in HEADER_KINDS
    ]


def _print_header_changes(pairs: list[TrialPair]) -> None:
    rows = []
    for kind in HEADER_KINDS:
        selected = [pair for pair in pairs if pair[0].kind == kind]
        for measures in (*([measure] for measure in REGIONAL_MEASURES), REGIONAL_MEASURES):
            if errors := _compute_errors_percent(selected, measures):
                title = measures[0] if len(measures) == 1 else "all"
                rows.append([kind, title, len(errors), np.mean(errors), max(errors)])
    print_table("Header changes", ["Change", "Measure", "Count", "Mean (%)", "Worst (%)"], rows)


def _print_padding_changes(trials_by_scan: Sequence[list[Trial]]) -> None:
    pairs = [
        (trial, trials[index - 1])
        for trials in trials_by_scan
        for index, trial in enumerate(trials)
        if trial.kind == "padded crop"
    ]
    equal_count = sum(padded.qualities == crop.qualities for padded, crop in pairs)
    errors = _compute_errors_percent(pairs, STRUCTURES_BY_MEASURE)
    header = ["Pairs", "With equal qualities", "Worst valid measure (%)"]
    print_table("A crop and its padded copy", header, [[len(pairs), equal_count, max(errors)]])


def _print_random_changes(pairs: list[TrialPair]) -> None:
    errors_by_measure: dict[str, list[float]] = defaultdict(list)
    stays_valid = []
    for trial, intact in pairs:
        for measure, structures in STRUCTURES_BY_MEASURE.items():
            errors_by_measure[measure] += _compute_errors_percent([(trial, intact)], [measure])
            is_whole = set(structures) <= set(trial.whole_structures)
            if is_whole and intact.get_valid_value(measure) is not None:
                stays_valid.append(trial.get_valid_value(measure) is not None)
    errors_by_measure["all"] = [error for errors in errors_by_measure.values() for error in errors]
    rows = [
        [measure, len(errors), sum(error > MAX_ERROR_PERCENT for error in errors), max(errors)]
        for measure, errors in errors_by_measure.items()
        if max(errors, default=0) > MAX_ERROR_PERCENT
    ]
    title = (
        f"{len(pairs)} crops, paddings and degradations: "
        f"{np.mean(stays_valid):.1%} of the measures that are left whole stay valid"
    )
    print_table(title, ["Measure", "Valid", f"Over {MAX_ERROR_PERCENT}%", "Worst (%)"], rows)


def _compute_errors_percent(pairs: Iterable[TrialPair], measures: Collection[str]) -> list[float]:
    """Return the absolute relative differences of those ``measures`` that both trials validate."""
    errors = []
    for trial, reference in pairs:
        for measure in measures:
            value, expected = trial.get_valid_value(measure), reference.get_valid_value(measure)
            if value is not None and expected:
                errors.append(100 * abs(value / expected - 1))
    return errors


def _summarize_errors(errors: list[float], percentile: float) -> str:
    return f"{np.percentile(errors, percentile):.1f} ({len(errors)})" if errors else ""
