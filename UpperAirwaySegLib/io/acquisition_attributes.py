"""Interpreting the MR attributes that DICOM and BIDS sidecars share, across vendors."""

import math
import re
from collections.abc import Mapping, Sequence

from ..core.acquisition import Acquisition

#: Attribute values by DICOM keyword or BIDS key. A value of any type is tolerated.
type Attributes = Mapping[str, object]

#: The DICOM keywords that ``parse_acquisition`` reads.
ACQUISITION_KEYWORDS = (
    "ContrastBolusAgent",
    "ContrastBolusAgentAdministered",
    "ContrastBolusAgentSequence",
    "ContrastBolusIngredient",
    "ContrastBolusTotalDose",
    "ContrastBolusVolume",
    "EchoPulseSequence",
    "EchoTime",
    "EffectiveEchoTime",
    "FlipAngle",
    "FrameType",
    "ImageType",
    "InversionRecovery",
    "InversionTime",
    "InversionTimes",
    "MagnetizationTransfer",
    "PulseSequenceName",
    "RepetitionTime",
    "ScanOptions",
    "ScanningSequence",
    "SequenceName",
    "SequenceVariant",
    "SpectrallySelectedExcitation",
    "SpectrallySelectedSuppression",
    "Spoiling",
    "SteadyStatePulseSequence",
)
#: A spin echo with an inversion time up to this nulls fat (STIR), at 1.5 T and at 3 T.
MAX_STIR_INVERSION_TIME_MS = 300.0
#: GE marks its fast T1-weighted sequences as steady state too, but they use smaller flip angles.
MIN_STEADY_STATE_FLIP_ANGLE_DEG = 20.0

#: The standard's FS; Siemens' SPAIR, water excitation and Dixon water; GE's ASPIR and SPECIAL.
_FAT_SUPPRESSION_OPTIONS = {"FS", "SFS", "WE", "DIXW", "FSA", "FSI", "FSL", "FSS", "SPAIR", "SPIR"}
_DIXON_WATER_TERMS = {"WATER", "W"}
#: What operators type as the agent of an unenhanced scan.
_NO_CONTRAST_PATTERN = re.compile(
    r"(no|none|non|without|ohne|sans|sin)\b.*|n|n/?a|nil|off|false|nativ\w*|saline|[\W0]+",
    re.IGNORECASE,
)
#: Siemens' TrueFISP, CISS, DESS and PSIF, and other vendors' names of balanced sequences.
_STEADY_STATE_NAME_PATTERN = re.compile(
    r"^\W*(tfi|ci|de|ps)[23]d|trufi|true.?fisp|fiesta|ssfp|\bb-?[ft]fe", re.IGNORECASE
)


def parse_acquisition(attributes: Attributes, *, time_unit_ms: float = 1.0) -> Acquisition | None:
    """Interpret ``attributes``. An absent, empty or malformed value counts as not stated.

    Parameters
    ----------
    attributes
        The values of ``ACQUISITION_KEYWORDS``, or a whole BIDS sidecar. Several terms are a list,
        or one string with any separator.
    time_unit_ms
        The unit of the times: 1 for DICOM, and 1000 for a BIDS sidecar.

    Returns
    -------
    The parameters, or None if none is stated.
    """

    def get_time_ms(*keywords: str) -> float | None:
        value = _get_positive_number(attributes, *keywords)
        return None if value is None else round(value * time_unit_ms, 6)

    inversion_time_ms = None
    if "NO" not in _get_terms(attributes, "InversionRecovery"):
        inversion_time_ms = get_time_ms("InversionTime", "InversionTimes")
    acquisition = Acquisition(
        repetition_time_ms=get_time_ms(
            "RepetitionTime", "RepetitionTimePreparation", "RepetitionTimeExcitation"
        ),
        echo_time_ms=get_time_ms("EffectiveEchoTime", "EchoTime"),
        inversion_time_ms=inversion_time_ms,
        flip_angle_deg=_get_positive_number(attributes, "FlipAngle"),
        is_gradient_echo=_is_gradient_echo(attributes),
        is_steady_state_free_precession=_is_steady_state(attributes, inversion_time_ms),
        is_contrast_enhanced=_is_contrast_enhanced(attributes),
        is_fat_suppressed=_is_fat_suppressed(attributes, inversion_time_ms),
        has_magnetization_transfer=_has_magnetization_transfer(attributes),
    )
    return None if acquisition == Acquisition() else acquisition


def _is_gradient_echo(attributes: Attributes) -> bool | None:
    terms = _get_terms(attributes, "ScanningSequence", "EchoPulseSequence")
    # A hybrid of both (GRASE) has the contrast of a spin echo.
    if terms & {"SE", "SPIN", "BOTH"}:
        return False
    return True if terms & {"GR", "GRADIENT"} else None


def _is_steady_state(attributes: Attributes, inversion_time_ms: float | None) -> bool | None:
    # Philips marks spin echoes with SS too.
    if _is_gradient_echo(attributes) is False:
        return False
    terms = _get_terms(attributes, "SequenceVariant", "SteadyStatePulseSequence")
    names = [str(attributes.get(keyword)) for keyword in ("SequenceName", "PulseSequenceName")]
    if terms & {"TRSS", "PRECESSION", "REVERSED"} or any(
        map(_STEADY_STATE_NAME_PATTERN.search, names)
    ):
        return True
    if not terms:
        return None
    is_spoiled = "SP" in terms or "RF" in _get_terms(attributes, "Spoiling")
    flip_angle_deg = _get_positive_number(attributes, "FlipAngle") or math.inf
    return (
        bool(terms & {"SS", "TRANSVERSE"})
        and not is_spoiled
        and inversion_time_ms is None
        and flip_angle_deg >= MIN_STEADY_STATE_FLIP_ANGLE_DEG
    )


def _is_contrast_enhanced(attributes: Attributes) -> bool | None:
    if terms := _get_terms(attributes, "ContrastBolusAgentAdministered"):
        return "YES" in terms
    if _get_positive_number(attributes, "ContrastBolusVolume", "ContrastBolusTotalDose"):
        return True
    for keyword in ("ContrastBolusAgent", "ContrastBolusIngredient"):
        if agent := str(attributes.get(keyword) or "").strip():
            return _NO_CONTRAST_PATTERN.fullmatch(agent) is None
    return True if attributes.get("ContrastBolusAgentSequence") else None


def _is_fat_suppressed(attributes: Attributes, inversion_time_ms: float | None) -> bool | None:
    options = _get_terms(attributes, "ScanOptions")
    suppression = _get_terms(attributes, "SpectrallySelectedSuppression")
    image_type = _get_terms(attributes, "FrameType") or _get_terms(attributes, "ImageType")
    is_stir = (
        _is_gradient_echo(attributes) is not True
        and (inversion_time_ms or math.inf) <= MAX_STIR_INVERSION_TIME_MS
    )
    if (
        options & _FAT_SUPPRESSION_OPTIONS
        or "FAT" in suppression
        or "WATER" in _get_terms(attributes, "SpectrallySelectedExcitation")
        or image_type & _DIXON_WATER_TERMS
        or is_stir
    ):
        return True
    return False if options or suppression else None


def _has_magnetization_transfer(attributes: Attributes) -> bool | None:
    terms = _get_terms(attributes, "MagnetizationTransfer", "MTState", "SequenceVariant")
    if terms & {"RESONANCE", "TRUE", "MTC"} or "MT" in _get_terms(attributes, "ScanOptions"):
        return True
    return False if terms else None


def _get_terms(attributes: Attributes, *keywords: str) -> set[str]:
    """Return the upper-case words in the values of ``keywords``.

    Underscores separate words too, because dcm2niix joins multiple values with them.
    """
    values = [attributes[keyword] for keyword in keywords if attributes.get(keyword) is not None]
    return {term for value in values for term in re.findall("[A-Z0-9]+", str(value).upper())}


def _get_positive_number(attributes: Attributes, *keywords: str) -> float | None:
    """Return the first positive value of ``keywords``. Scanners write 0 for one that is unused."""
    for keyword in keywords:
        value = attributes.get(keyword)
        if isinstance(value, Sequence) and not isinstance(value, str) and value:
            value = value[0]
        try:
            number = float(str(value))
        except ValueError:
            continue
        if 0 < number < math.inf:
            return number
    return None
