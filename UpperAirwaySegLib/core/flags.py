"""Warnings that accompany the measurements."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NotRequired, TypedDict

from .anatomy import Boundary


class FlagKind(StrEnum):
    """Whether a flag asks for action."""

    #: What the scan does not show or cannot give. There is nothing to correct.
    COVERAGE = "coverage"
    #: Something that a person should look at.
    CHECK = "check"


class FlagCode(StrEnum):
    """The stable identifier of a flag. ``docs/outputs.md`` defines each one."""

    # Coverage
    TRUNCATED = "truncated"
    OUT_OF_VIEW = "out_of_view"
    NOT_FOUND = "not_found"
    OUTSIDE_LEVELS = "outside_levels"
    LEVEL_OUT_OF_VIEW = "level_out_of_view"
    INCOMPLETE = "incomplete"
    LEVEL_GUESSED = "level_guessed"
    NO_HEAD_POSE = "no_head_pose"
    # Findings and labels
    CLOSED = "closed"
    CLOSURE = "closure"
    AMBIGUOUS_MINIMUM = "ambiguous_minimum"
    UNDIVIDED = "undivided"
    UNUSUAL_VOLUME = "unusual_volume"
    OVERLAP = "overlap"
    LABELS_RESAMPLED = "labels_resampled"
    # Tongue fat
    NO_TONGUE_FAT = "no_tongue_fat"
    NO_FAT_CONTRAST = "no_fat_contrast"
    TONGUE_VOID = "tongue_void"
    NO_DIXON_FAT = "no_dixon_fat"
    PARTIAL_DIXON_FAT = "partial_dixon_fat"
    UNUSUAL_DIXON_FAT = "unusual_dixon_fat"
    # Image quality and inference
    LOW_CONFIDENCE = "low_confidence"
    UNCERTAIN_STRUCTURE = "uncertain_structure"
    THICK_SLICES = "thick_slices"
    BLURRED = "blurred"
    NOISY = "noisy"
    METAL = "metal"
    MOTION = "motion"
    DEFACED = "defaced"
    DEVICE_FALLBACK = "device_fallback"
    # File headers
    MISSING_SLICE = "missing_slice"
    FORMS_DISAGREE = "forms_disagree"
    NO_ORIENTATION = "no_orientation"
    SHEARED = "sheared"
    # Series
    NO_FRAME_TIMES = "no_frame_times"
    BLANK_FRAMES = "blank_frames"
    HEAD_MOVED = "head_moved"
    ALWAYS_CLOSED = "always_closed"
    ONE_SLICE_USED = "one_slice_used"
    UNUSUAL_LEVEL = "unusual_level"
    UNCERTAIN_FRAMES = "uncertain_frames"
    UNRESOLVED = "unresolved"
    NO_EPIGLOTTIS = "no_epiglottis"
    IGNORED_SEGMENTS = "ignored_segments"
    # Stored results
    OUTDATED_RESULT = "outdated_result"
    KEPT_EDIT = "kept_edit"
    EDITED_ELSEWHERE = "edited_elsewhere"

    @property
    def kind(self) -> FlagKind:
        """Whether this flag is a coverage note, or asks for a check."""
        return FlagKind.COVERAGE if self in _COVERAGE_CODES else FlagKind.CHECK


_COVERAGE_CODES = frozenset(
    {
        FlagCode.AMBIGUOUS_MINIMUM,
        FlagCode.IGNORED_SEGMENTS,
        FlagCode.INCOMPLETE,
        FlagCode.LEVEL_OUT_OF_VIEW,
        FlagCode.NO_EPIGLOTTIS,
        FlagCode.NO_FAT_CONTRAST,
        FlagCode.NO_FRAME_TIMES,
        FlagCode.NO_HEAD_POSE,
        FlagCode.NO_TONGUE_FAT,
        FlagCode.ONE_SLICE_USED,
        FlagCode.OUTSIDE_LEVELS,
        FlagCode.OUT_OF_VIEW,
        FlagCode.THICK_SLICES,
        FlagCode.TRUNCATED,
        FlagCode.UNRESOLVED,
    }
)


class FlagDict(TypedDict):
    """A ``Flag`` as it is stored in ``measurements.json``."""

    code: str
    kind: str
    structure: str | None
    message: str
    level: NotRequired[str]


@dataclass(frozen=True)
class Flag:
    """A warning about an image or a measurement.

    Attributes
    ----------
    structure
        The structure or curve that it concerns, or None for the whole result.
    level
        The level that it concerns, if any.
    """

    code: FlagCode
    message: str
    structure: str | None = None
    level: Boundary | None = None

    def to_dict(self) -> FlagDict:
        """Return the flag as JSON-compatible values."""
        data = FlagDict(
            code=self.code.value,
            kind=self.code.kind.value,
            structure=self.structure,
            message=self.message,
        )
        if self.level is not None:
            data["level"] = self.level.value
        return data
