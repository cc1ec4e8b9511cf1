"""The quality of a measurement, which follows from the flags on everything that it rests on."""

from collections.abc import Collection
from enum import StrEnum

from ..core.anatomy import LUMEN, STATIC_STRUCTURES
from ..core.flags import FlagCode, FlagDict
from .volumes import LEVELS_BY_STRUCTURE


class Quality(StrEnum):
    """Whether a measurement can be used. Only a ``VALID`` one enters ``cohort.csv``."""

    VALID = "valid"
    #: Part of what it adds up is out of view, so the true value is at least this.
    LOWER_BOUND = "lower_bound"
    #: It may be wrong in either direction.
    SUSPECT = "suspect"
    #: It has no value.
    NOT_MEASURED = "not_measured"


_PARTIAL_CODES = frozenset({FlagCode.TRUNCATED, FlagCode.INCOMPLETE})
_SUSPECT_CODES = frozenset(
    {
        FlagCode.ALWAYS_CLOSED,
        FlagCode.AMBIGUOUS_MINIMUM,
        FlagCode.BLURRED,
        FlagCode.DEFACED,
        FlagCode.EDITED_ELSEWHERE,
        FlagCode.HEAD_MOVED,
        FlagCode.LEVEL_GUESSED,
        FlagCode.LOW_CONFIDENCE,
        FlagCode.METAL,
        FlagCode.MOTION,
        FlagCode.NOISY,
        FlagCode.OUTDATED_RESULT,
        FlagCode.PARTIAL_DIXON_FAT,
        FlagCode.THICK_SLICES,
        FlagCode.TONGUE_VOID,
        FlagCode.UNCERTAIN_FRAMES,
        FlagCode.UNCERTAIN_STRUCTURE,
        FlagCode.UNUSUAL_DIXON_FAT,
        FlagCode.UNUSUAL_LEVEL,
        FlagCode.UNUSUAL_VOLUME,
    }
)
_ALL_STRUCTURES = (*STATIC_STRUCTURES, *LUMEN)
#: The structures that each flag on the whole scan concerns.
_STRUCTURES_BY_SCAN_CODE: dict[str, Collection[str]] = {
    FlagCode.LOW_CONFIDENCE: _ALL_STRUCTURES,
    FlagCode.BLURRED: (*LUMEN, "epiglottis", "fat_pads"),
    FlagCode.NOISY: LUMEN,
    FlagCode.OUTDATED_RESULT: _ALL_STRUCTURES,
    FlagCode.MOTION: _ALL_STRUCTURES,
    FlagCode.METAL: ("mandible", "tongue", "other_tongue"),
    FlagCode.DEFACED: ("nasal_cavity", "mandible", "tongue", "other_tongue"),
}


def assess_quality(
    value: float | None, flag_codes: Collection[str], *, is_additive: bool
) -> Quality:
    """Return the quality of a measurement.

    Parameters
    ----------
    value
        The measurement.
    flag_codes
        The codes of the flags that apply to it.
    is_additive
        Whether it can only grow with more of the anatomy in view, as a volume or a length does.
    """
    if value is None:
        return Quality.NOT_MEASURED
    if not _SUSPECT_CODES.isdisjoint(flag_codes):
        return Quality.SUSPECT
    if not _PARTIAL_CODES.isdisjoint(flag_codes):
        return Quality.LOWER_BOUND if is_additive else Quality.SUSPECT
    return Quality.VALID


def is_flag_on(flag: FlagDict, structures: Collection[str]) -> bool:
    """Return whether ``flag`` concerns any of ``structures``, or a level that bounds one."""
    if flag["structure"] is not None:
        return flag["structure"] in structures
    if flag["code"] == FlagCode.LEVEL_GUESSED:
        return any(flag.get("level") in LEVELS_BY_STRUCTURE.get(name, ()) for name in structures)
    return any(name in _STRUCTURES_BY_SCAN_CODE.get(flag["code"], ()) for name in structures)


def is_suspect_code(code: str) -> bool:
    """Return whether a flag with ``code`` makes the measurements that it concerns suspect."""
    return code in _SUSPECT_CODES
