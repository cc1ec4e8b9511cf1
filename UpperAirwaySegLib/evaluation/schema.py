"""The rows of an evaluation's CSV files. ``docs/evaluation.md`` defines the columns.

At run time a row is a plain dict whose keys are in column order. None is an empty cell. In the
column names, ``found`` is the prediction and ``second`` is the second reader.
"""

from enum import StrEnum
from typing import TypedDict

#: The names of the tongue-fat measures. Any other is a structure's name and a size suffix.
TONGUE_FAT_V1 = "tongue_fat_v1"
TONGUE_FAT_V2 = "tongue_fat_v2"
VOLUME_SUFFIX = "_volume_ml"
AREA_SUFFIX = "_area_mm2"


class MatchStatus(StrEnum):
    """The ``status`` column: whether a case was scored, and if not, why."""

    SCORED = "scored"
    UNMATCHED = "unmatched"
    EXCLUDED = "excluded"
    FAILED = "failed"


class Grouping(StrEnum):
    """The ``by`` column: how the cases are divided into subsets."""

    ALL = "all"
    GROUP = "group"
    STUDY = "study"


class CaseMetadata(TypedDict):
    """What a table or a batch records about a case. An unknown value is an empty string."""

    subject: str
    study: str
    group: str


class CaseColumns(CaseMetadata):
    """The last columns of each row of a scored case."""

    mode: str


class SubsetColumns(TypedDict):
    """The first columns of each row of statistics across cases."""

    by: str
    subset: str
    mode: str


class Metrics(TypedDict):
    """The overlap and the distances between a predicted and a reference mask."""

    dice: float
    modified_hausdorff_mm: float | None
    hd95_mm: float | None
    surface_dice: float | None
    true_positive_rate: float | None
    false_positive_rate: float | None
    precision: float | None


class Sizes(TypedDict):
    """The areas of a cine's masks, or the volumes of any others."""

    reference_volume_ml: float | None
    found_volume_ml: float | None
    reference_area_mm2: float | None
    found_area_mm2: float | None


class Agreement(TypedDict):
    """Bommineni's Table 4 and Bland-Altman analysis. A difference is prediction minus reference."""

    cases: int
    reference_mean: float
    reference_sd: float | None
    found_mean: float
    found_sd: float | None
    difference_mean: float
    difference_sd: float | None
    difference_p: float | None
    standardised_mean_difference: float | None
    pearson_r: float | None
    pearson_p: float | None
    mean_difference_r: float | None
    mean_difference_p: float | None
    lower_limit: float | None
    upper_limit: float | None
    acceptable_limit: float | None
    within_acceptable: bool | None


class MatchingRow(CaseMetadata):
    """A row of ``matching.csv``: a case, its ``MatchStatus``, and the paths of its labels."""

    case: str
    status: str
    message: str
    found: str
    reference: str
    second: str


class FrameScoreRow(Metrics, Sizes, CaseColumns):
    """A row of ``frame_scores.csv``: one structure in one frame."""

    case: str
    structure: str
    frame: int


class ScoreRow(Metrics, Sizes, CaseColumns):
    """A row of ``scores.csv``: one structure's means over the scored frames of a case.

    ``frames`` counts those frames, and ``missed`` the ones whose prediction is empty.
    """

    case: str
    structure: str
    frames: int
    missed: int


class MeasureRow(CaseColumns):
    """A row of ``measures.csv``: one size or tongue-fat ratio of a case."""

    case: str
    measure: str
    reference: float
    found: float


class ReaderScoreRow(CaseColumns):
    """A row of ``reader_scores.csv``: Xie's DC(M_A, M_B), DC(M_A, S_A) and DC(M_B, S_A)."""

    case: str
    structure: str
    dice_reference_second: float
    dice_reference_found: float
    dice_second_found: float
    frames: int


class SummaryRow(SubsetColumns):
    """A row of ``summary.csv``: one structure's metrics across a subset of the cases.

    ``missed`` counts the cases whose prediction is empty in every frame. ``dice_p`` tests the
    subset against the other subsets of its grouping.
    """

    structure: str
    cases: int
    missed: int
    dice_mean: float | None
    dice_sd: float | None
    modified_hausdorff_mm_mean: float | None
    modified_hausdorff_mm_sd: float | None
    hd95_mm_mean: float | None
    hd95_mm_sd: float | None
    surface_dice_mean: float | None
    surface_dice_sd: float | None
    true_positive_rate_mean: float | None
    true_positive_rate_sd: float | None
    false_positive_rate_mean: float | None
    false_positive_rate_sd: float | None
    precision_mean: float | None
    precision_sd: float | None
    dice_p: float | None


class AgreementRow(SubsetColumns, Agreement):
    """A row of ``agreement.csv``: one measure across a subset of the cases."""

    measure: str


class ReaderSummaryRow(SubsetColumns):
    """A row of ``readers.csv``, Xie's Table 7: one structure across a subset of the cases."""

    structure: str
    cases: int
    dice_reference_second_mean: float | None
    dice_reference_second_sd: float | None
    dice_reference_found_mean: float | None
    dice_reference_found_sd: float | None
    dice_second_found_mean: float | None
    dice_second_found_sd: float | None
    p_reference_second_vs_reference_found: float | None
    p_reference_second_vs_second_found: float | None
    p_reference_found_vs_second_found: float | None
