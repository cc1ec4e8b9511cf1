"""Ranking a cohort's cases by how likely their results are to be wrong.

Each piece of evidence has a weight from 0 to 1, and a case's score is one minus the product of
their complements. The weights were set by judgement: a score orders cases, and is no probability.
No group, visit or covariate is used, so the order does not unblind a reviewer.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

from ..core.anatomy import format_title
from ..core.flags import FlagCode, FlagKind
from ..datasets.case_table import is_missing_value
from ..measurement.checks import MIN_CONFIDENCE
from ..measurement.quality import Quality
from ..measurement.rows import Row
from .entries import CaseEntry

#: A case with at least this score needs a check.
MIN_CHECK_SCORE = 0.3
#: Fewer values than this do not define what is usual in a cohort.
MIN_REFERENCE_COUNT = 5
#: A size is an outlier beyond this many robust standard deviations of its logarithm...
MIN_OUTLIER_DEVIATIONS = 3.0
#: ...of which each further one adds this to its weight, from and up to these bounds.
OUTLIER_WEIGHT_STEP = 0.1
OUTLIER_WEIGHT_BOUNDS = (0.15, 0.6)
#: Sizes are correlated, so only a case's most extreme outliers count.
MAX_OUTLIER_COUNT = 3
#: Lower bounds on that standard deviation, which a small cohort can underestimate by chance.
MIN_LOG_DEVIATION_BY_UNIT = {"mL": 0.12, "mm\u00b2": 0.12, "mm": 0.06}
MIN_LUMEN_LOG_DEVIATION = 0.25
#: A headline measure is expected of every case if this fraction of the others has it.
MIN_EXPECTED_FRACTION = 0.9
#: Lacking any is weak evidence, since an incomplete measure enters no statistic.
MISSING_MEASURE_WEIGHT = 0.15
#: The weight of the networks' confidence rises from zero at the first value to this at the second.
CONFIDENCE_RANGE = (0.92, MIN_CONFIDENCE)
CONFIDENCE_WEIGHT = 0.25

DEFAULT_FLAG_WEIGHT = 0.3
#: A flag that all other cases have too, as the small volumes of children do, loses this fraction.
COMMON_FLAG_DISCOUNT = 0.5
#: Coverage notes have no weight. A closure in a series is a finding rather than a fault.
FLAG_WEIGHTS: dict[str, float] = {
    FlagCode.LOW_CONFIDENCE: 0.6,
    FlagCode.EDITED_ELSEWHERE: 0.6,
    FlagCode.MOTION: 0.5,
    FlagCode.UNUSUAL_VOLUME: 0.4,
    FlagCode.LEVEL_GUESSED: 0.2,
    FlagCode.METAL: 0.2,
    FlagCode.UNCERTAIN_STRUCTURE: 0.2,
    FlagCode.CLOSURE: 0.1,
    FlagCode.DEFACED: 0.1,
    FlagCode.LABELS_RESAMPLED: 0.1,
    FlagCode.DEVICE_FALLBACK: 0.0,
}

#: The median absolute deviation of a normal distribution, in standard deviations.
_NORMAL_MEDIAN_DEVIATION = 0.6745
#: The sizes that are compared. A minimum is not, because a narrow airway is what studies look for.
_SIZE_KEY_PATTERN = re.compile(
    r"(?!range_|custom_|dixon_|tongue_fat_|.*closure)"
    r"(.*_volume_ml|.*_(length|width|height)_mm|(area|volume)_mean_.*|.*_area_max_mm2)"
)
_LUMEN_KEY_PATTERN = re.compile("airway|nas|area|^volume")


class Evidence(NamedTuple):
    """One reason to doubt a result. ``is_flag`` if the result's own flags already state it."""

    weight: float
    text: str
    is_flag: bool = False


@dataclass(frozen=True, kw_only=True)
class RankedCase:
    """A case as a blinded reviewer sees it.

    Attributes
    ----------
    name
        The case's name, in which the name of any group is masked.
    evidence
        By descending weight.
    """

    entry: CaseEntry
    name: str
    evidence: list[Evidence]

    @property
    def score(self) -> float:
        """From 0 to 1, which only a failed case has."""
        return 1 - math.prod(1 - evidence.weight for evidence in self.evidence)

    @property
    def needs_check(self) -> bool:
        """Whether the score is at least ``MIN_CHECK_SCORE``."""
        return round(self.score, 6) >= MIN_CHECK_SCORE

    @property
    def reason(self) -> str:
        """The text of the highest-weighted evidence if the case needs a check, or else empty."""
        return self.evidence[0].text if self.needs_check else ""


def rank_cases(entries: Sequence[CaseEntry]) -> list[RankedCase]:
    """Return ``entries`` by descending score. Only cases of one mode are compared."""
    groups = {entry.case.metadata.get("group", "") for entry in entries}
    ranked_cases = []
    for mode in dict.fromkeys(entry.mode for entry in entries):
        mode_entries = [entry for entry in entries if entry.mode == mode]
        reference = _Reference(mode_entries)
        ranked_cases += [
            RankedCase(
                entry=entry,
                name=_mask_groups(entry.case.name, groups),
                evidence=sorted(_iter_evidence(entry, reference), reverse=True),
            )
            for entry in mode_entries
        ]
    # A table is often sorted by group, so its order must not break ties.
    return sorted(ranked_cases, key=lambda case: (-case.score, case.name))


class _Reference:
    """What is usual among ``entries``, which have one mode."""

    def __init__(self, entries: Sequence[CaseEntry]) -> None:
        self.case_count = len(entries)
        self.flag_counts = Counter(key for entry in entries for key in _get_flag_keys(entry))
        self.headline_counts = Counter(
            row.key for entry in entries for row in entry.rows if row.is_headline and _is_whole(row)
        )
        log_sizes = defaultdict(list)
        for entry in entries:
            for row in entry.rows:
                if row.value and _is_size(row) and _is_whole(row):
                    log_sizes[row.key].append(math.log(row.value))
        #: The median and the robust standard deviation of the logarithm of each size.
        self.log_statistics = {}
        for key, values in log_sizes.items():
            if len(values) >= MIN_REFERENCE_COUNT:
                center = median(values)
                spread = median(abs(value - center) for value in values) / _NORMAL_MEDIAN_DEVIATION
                self.log_statistics[key] = center, spread


def _get_flag_keys(entry: CaseEntry) -> set[tuple[str, str | None]]:
    """Return the code of each flag to check, with its structure or level."""
    flags = entry.get_flags(FlagKind.CHECK)
    return {(flag["code"], flag["structure"] or flag.get("level")) for flag in flags}


def _is_size(row: Row) -> bool:
    return row.unit in MIN_LOG_DEVIATION_BY_UNIT and bool(_SIZE_KEY_PATTERN.fullmatch(row.key))


def _is_whole(row: Row) -> bool:
    """Return whether ``row`` has a value, which the field of view does not reduce."""
    partial_codes = {FlagCode.TRUNCATED, FlagCode.INCOMPLETE}
    return row.quality != Quality.NOT_MEASURED and partial_codes.isdisjoint(row.flag_codes)


def _iter_evidence(entry: CaseEntry, reference: _Reference) -> Iterator[Evidence]:
    if entry.mode is None:
        yield Evidence(1.0, entry.message, is_flag=True)
        return
    flag_keys = _get_flag_keys(entry)
    for code in {code for code, _ in flag_keys}:
        weight = FLAG_WEIGHTS.get(code, DEFAULT_FLAG_WEIGHT)
        if reference.case_count >= MIN_REFERENCE_COUNT:
            other_count = min(reference.flag_counts[key] for key in flag_keys if key[0] == code) - 1
            weight *= 1 - COMMON_FLAG_DISCOUNT * other_count / (reference.case_count - 1)
        yield Evidence(weight, format_title(code), is_flag=True)
    confidence = next((row.value for row in entry.rows if row.key == "confidence"), None)
    high, low = CONFIDENCE_RANGE
    if confidence is not None and confidence < high:
        # It continues to rise below the range, and stays under one.
        weight = 1 - (1 - CONFIDENCE_WEIGHT) ** ((high - confidence) / (high - low))
        yield Evidence(weight, f"Confidence {confidence:.2f}", is_flag=True)
    yield from sorted(_iter_outliers(entry.rows, reference), reverse=True)[:MAX_OUTLIER_COUNT]
    if reference.case_count >= MIN_REFERENCE_COUNT:
        min_count = MIN_EXPECTED_FRACTION * (reference.case_count - 1)
        titles = [
            row.title
            for row in entry.rows
            if reference.headline_counts[row.key] >= min_count and not _is_whole(row)
        ]
        if titles:
            others = f" and {len(titles) - 1} more" if len(titles) > 1 else ""
            text = f"Incomplete, unlike in most other cases: {titles[0]}{others}."
            yield Evidence(MISSING_MEASURE_WEIGHT, text)


def _iter_outliers(rows: Iterable[Row], reference: _Reference) -> Iterator[Evidence]:
    min_weight, max_weight = OUTLIER_WEIGHT_BOUNDS
    for row in rows:
        if not row.value or row.key not in reference.log_statistics:
            continue
        center, spread = reference.log_statistics[row.key]
        spread = max(spread, MIN_LOG_DEVIATION_BY_UNIT[row.unit])
        if row.unit != "mm" and _LUMEN_KEY_PATTERN.search(row.key):
            spread = max(spread, MIN_LUMEN_LOG_DEVIATION)
        deviations = (math.log(row.value) - center) / spread
        # A lower bound can be too large, but not too small.
        excess = (abs(deviations) if _is_whole(row) else deviations) - MIN_OUTLIER_DEVIATIONS
        if excess >= 0:
            text = (
                f"{row.title}: {row.value_text} {row.unit}, "
                f"against a median of {math.exp(center):.1f} in this cohort."
            )
            yield Evidence(min(min_weight + OUTLIER_WEIGHT_STEP * excess, max_weight), text)


def _mask_groups(name: str, groups: Iterable[str]) -> str:
    """Replace each of ``groups`` that is a word of ``name``. A numbered group matches by chance."""
    for group in sorted(groups, key=len, reverse=True):
        if len(group) > 1 and not group.isdigit() and not is_missing_value(group):
            pattern = rf"(?<![^\W\d_]){re.escape(group)}(?![^\W\d_])"
            name = re.sub(pattern, "*", name, flags=re.IGNORECASE)
    return name
