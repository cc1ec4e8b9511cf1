"""Splitting one DICOM series into sub-series: planes, Dixon images, echoes and other contrasts.

A sub-series' name is a list of tokens joined by commas, such as ``fat,echo1``. Users select
sub-series by these tokens, and cohorts store the names.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ...errors import ScanError
from .frames import DicomFrame

#: Two frames have the same plane if their pixel steps differ by no more than this.
PLANE_TOLERANCE_MM = 1e-3

#: More images than this at one position are time points, unless a contrast attribute differs.
MAX_UNNAMED_CONTRASTS = 4

#: The frame indices of each sub-series, by name.
type SubseriesIndices = dict[str, list[int]]


class _NumericAttribute(NamedTuple):
    """A standard contrast attribute, whose values are equal within ``tolerance``."""

    token_prefix: str
    keyword: str
    tolerance: float


class _PrivateAttribute(NamedTuple):
    """A vendor's contrast attribute."""

    token_prefix: str
    group: int
    element_offset: int
    private_creator: str


class _SplitCriterion(NamedTuple):
    """How the values of one contrast attribute become tokens.

    Attributes
    ----------
    token_prefix
        A token is this prefix and the value's rank. If it is empty, the value is the token.
    tolerance
        The largest difference between numbers of one rank, or None for strings.
    """

    token_prefix: str
    tolerance: float | None = None


#: The token of each Dixon image, and the terms that vendors use for it in ImageType.
_DIXON_TYPE_TERMS = {
    "fat-fraction": ("FAT_FRACTION", "FAT_FRAC", "FF"),
    "fat": ("FAT", "F"),
    "water": ("WATER", "W"),
    "in-phase": ("IN_PHASE", "IP"),
    "opposed-phase": ("OPP_PHASE", "OUT_PHASE", "OUT_OF_PHASE", "OP"),
}
#: The same for the components of a complex image.
_COMPONENT_TERMS = {
    "magnitude": ("MAGNITUDE", "M"),
    "phase": ("PHASE", "P"),
    "real": ("REAL", "R"),
    "imaginary": ("IMAGINARY", "I"),
}
_NUMERIC_ATTRIBUTES = (
    _NumericAttribute("echo", "EchoTime", 0.05),
    _NumericAttribute("echo", "EffectiveEchoTime", 0.05),
    _NumericAttribute("echo", "EchoNumbers", 0.0),
    _NumericAttribute("b-value", "DiffusionBValue", 0.0),
    _NumericAttribute("inversion", "InversionTime", 1.0),
    _NumericAttribute("flip", "FlipAngle", 1.0),
)
_PRIVATE_ATTRIBUTES = (
    _PrivateAttribute("b-value", 0x0019, 0x0C, "SIEMENS MR HEADER"),
    _PrivateAttribute("b-value", 0x2001, 0x03, "Philips Imaging DD 001"),
    _PrivateAttribute("b-value", 0x0043, 0x39, "GEMS_PARM_01"),
    # GE distinguishes magnitude from phase here.
    _PrivateAttribute("type", 0x0043, 0x2F, "GEMS_PARM_01"),
    # GE's raw data type, which distinguishes a field map from its magnitude image.
    _PrivateAttribute("type", 0x0043, 0x30, "GEMS_PARM_01"),
)
#: These change the contrast too, but some can vary within a cine.
_SEQUENCE_KEYWORDS = (
    "RepetitionTime",
    "InversionTimes",
    "ScanningSequence",
    "SequenceVariant",
    "SequenceName",
    "ScanOptions",
    "MagnetizationTransfer",
)
_ACQUISITION_TIME_KEYWORDS = ("FrameAcquisitionDateTime", "AcquisitionDateTime", "AcquisitionTime")
_TEMPORAL_KEYWORDS = (
    "FrameReferenceDateTime",
    "TemporalPositionIdentifier",
    "TemporalPositionIndex",
    "TemporalPositionTimeOffset",
    "TriggerTime",
    "NominalCardiacTriggerDelayTime",
)
#: One for each of ``FrameSignature.contrast_attributes``, in the same order.
_SPLIT_CRITERIA = (
    _SplitCriterion(""),  # the Dixon type
    _SplitCriterion(""),  # the complex component
    *(_SplitCriterion(entry.token_prefix, entry.tolerance) for entry in _NUMERIC_ATTRIBUTES),
    *(_SplitCriterion(entry.token_prefix) for entry in _PRIVATE_ATTRIBUTES),
    _SplitCriterion("type"),
    _SplitCriterion("stack"),
)
_FIRST_PRIVATE_CREATOR_ELEMENT = 0x10
#: By the patient axis that is normal to the plane.
_PLANE_TOKENS = ("sagittal", "coronal", "axial")


class FrameSignature(NamedTuple):
    """The values that determine a frame's sub-series.

    A whole cohort's signatures fit in memory, unlike its headers.

    Attributes
    ----------
    plane
        The six components of ``DicomFrame.steps_lps``, then the row and column counts.
    position_lps
        The first pixel's position, rounded to 0.1 mm.
    contrast_attributes
        The values that distinguish images at one position other than by time.
    sequence_key, time_key
        The sequence parameters, and all attributes that locate the frame in time, as text.
    instance_number, acquisition_number
        Zero if absent.
    has_time
        Whether the frame states when it was acquired, and no interval to the next frame.
    """

    plane: tuple[float, ...]
    position_lps: tuple[float, ...]
    contrast_attributes: tuple[str | float, ...]
    sequence_key: str
    time_key: str
    instance_number: float
    acquisition_number: float
    has_time: bool

    @property
    def dixon_type(self) -> str:
        """The token of the Dixon image, such as ``fat``, or an empty string."""
        return str(self.contrast_attributes[0])


def get_frame_signature(frame: DicomFrame) -> FrameSignature:
    """Return the signature of ``frame``."""
    frame_type = frame.get_value("FrameType") or frame.get_value("ImageType")
    image_type = f"{frame_type} {frame.get_value('ComplexImageComponent')}"
    terms = set(re.findall(r"\w+", image_type))
    acquisition_time = _join_values(frame, _ACQUISITION_TIME_KEYWORDS)
    has_interval = any(frame.get_number(name) > 0 for name in ("TemporalResolution", "FrameTime"))
    return FrameSignature(
        plane=(*frame.steps_lps.ravel().tolist(), frame.header.Rows, frame.header.Columns),
        position_lps=tuple(frame.position_lps.round(1).tolist()),
        contrast_attributes=(
            _find_token(_DIXON_TYPE_TERMS, terms),
            _find_token(_COMPONENT_TERMS, terms),
            *(_get_finite_number(frame, attribute.keyword) for attribute in _NUMERIC_ATTRIBUTES),
            *(_get_private_value(frame, attribute) for attribute in _PRIVATE_ATTRIBUTES),
            image_type,
            str(frame.get_value("StackID")),
        ),
        sequence_key=_join_values(frame, _SEQUENCE_KEYWORDS),
        time_key=f"{acquisition_time} {_join_values(frame, _TEMPORAL_KEYWORDS)}",
        instance_number=_get_finite_number(frame, "InstanceNumber"),
        acquisition_number=_get_finite_number(frame, "AcquisitionNumber"),
        has_time=bool(acquisition_time) and not has_interval,
    )


def split_into_subseries(signatures: Sequence[FrameSignature]) -> SubseriesIndices:
    """Group a series' frames so that those in a group differ only in position and time.

    Returns
    -------
    The indices into ``signatures`` of each sub-series, sorted by name. The name is empty if the
    series needs no splitting.
    """
    subseries = _split_by_plane(signatures)
    for attribute_index, criterion in enumerate(_SPLIT_CRITERIA):
        tokens_by_name = {
            name: _assign_tokens(
                [signatures[index].contrast_attributes[attribute_index] for index in indices],
                criterion,
            )
            for name, indices in subseries.items()
        }
        subseries = _refine_subseries(subseries, tokens_by_name, signatures)
    tokens_by_name = {
        name: _assign_unnamed_contrast_tokens([signatures[index] for index in indices])
        for name, indices in subseries.items()
    }
    return dict(sorted(_refine_subseries(subseries, tokens_by_name, signatures).items()))


def check_dixon_type(subseries_tokens: Collection[str], image_type: str) -> None:
    """Raise ``ScanError`` if ``subseries_tokens`` has a Dixon type other than ``image_type``."""
    other_types = set(subseries_tokens).intersection(_DIXON_TYPE_TERMS) - {image_type}
    if other_types:
        raise ScanError(
            f"The series given as {image_type} is the {min(other_types)} image, according to its "
            f"ImageType. Provide the {image_type} image."
        )


def _refine_subseries(
    subseries: SubseriesIndices,
    tokens_by_name: Mapping[str, list[str]],
    signatures: Sequence[FrameSignature],
) -> SubseriesIndices:
    """Split each sub-series by its frames' tokens, unless they vary only between positions."""
    refined: SubseriesIndices = defaultdict(list)
    for name, indices in subseries.items():
        tokens = tokens_by_name[name]
        positions = [signatures[index].position_lps for index in indices]
        varies_at_position = len(set(zip(positions, tokens, strict=True))) > len(set(positions))
        for index, token in zip(indices, tokens, strict=True):
            refined[f"{name},{token}".lstrip(",") if varies_at_position else name].append(index)
    return refined


def _assign_unnamed_contrast_tokens(signatures: list[FrameSignature]) -> list[str]:
    """Distinguish a few images at each position that are contrasts rather than time points.

    They are contrasts if their sequence parameters differ, or if they were acquired at the same
    time, in which case only an unknown private attribute tells them apart.
    """
    values: list[str | float] = [""] * len(signatures)
    image_counts = Counter(signature.position_lps for signature in signatures)
    if not 1 < max(image_counts.values()) <= MAX_UNNAMED_CONTRASTS:
        return _assign_tokens(values, _SplitCriterion("type"))
    sequences = {(signature.position_lps, signature.sequence_key) for signature in signatures}
    times = {(entry.position_lps, entry.time_key, entry.acquisition_number) for entry in signatures}
    instances = {(signature.position_lps, signature.instance_number) for signature in signatures}
    if len(sequences) == len(signatures):
        values = [signature.sequence_key for signature in signatures]
    elif (
        all(signature.has_time for signature in signatures)
        and len(times) == len(image_counts)
        and len(instances) == len(signatures)
        and len(set(image_counts.values())) == 1
    ):
        ranks: Counter[tuple[float, ...]] = Counter()
        for index, signature in sorted(
            enumerate(signatures), key=lambda pair: pair[1].instance_number
        ):
            ranks[signature.position_lps] += 1
            values[index] = ranks[signature.position_lps]
    return _assign_tokens(values, _SplitCriterion("type"))


def _split_by_plane(signatures: Sequence[FrameSignature]) -> SubseriesIndices:
    groups = _group_by_plane(signatures)
    # Scanners add a single reference image across a stack to show its position. Drop those.
    stack_tokens = {token for token, indices in groups if len(indices) > 1}
    if stack_tokens:
        groups = [(token, indices) for token, indices in groups if token in stack_tokens]
    if len(groups) == 1:
        _, indices = groups[0]
        return {"": indices}
    subseries: SubseriesIndices = {}
    for plane_token in _PLANE_TOKENS:
        index_lists = [indices for token, indices in groups if token == plane_token]
        index_lists.sort(key=lambda indices: signatures[indices[0]].plane)
        for number, indices in enumerate(index_lists, start=1):
            name = f"{plane_token}{number}" if len(index_lists) > 1 else plane_token
            subseries[name] = indices
    return subseries


def _group_by_plane(signatures: Sequence[FrameSignature]) -> list[tuple[str, list[int]]]:
    """Return the token and the frame indices of each distinct plane. Tokens can repeat."""
    planes = np.array([signature.plane for signature in signatures])
    # Equal planes have nearly equal weighted sums, so each search covers only a sorted window.
    weights = np.sqrt(np.arange(2, 2 + planes.shape[1]))
    sums = planes @ weights
    order = np.argsort(sums)
    sorted_sums = sums[order]
    window = PLANE_TOLERANCE_MM * weights.sum() * np.array([-2, 2])
    is_grouped = np.zeros(len(planes), bool)
    groups = []
    for index, plane in enumerate(planes):
        if is_grouped[index]:
            continue
        candidates = order[slice(*np.searchsorted(sorted_sums, sums[index] + window))]
        is_match = np.abs(planes[candidates] - plane).max(axis=1) <= PLANE_TOLERANCE_MM
        indices = np.sort(candidates[is_match & ~is_grouped[candidates]])
        is_grouped[indices] = True
        normal = np.cross(plane[:3], plane[3:6])
        groups.append((_PLANE_TOKENS[np.abs(normal).argmax()], indices.tolist()))
    return groups


def _assign_tokens(values: list[str | float], criterion: _SplitCriterion) -> list[str]:
    if not criterion.token_prefix:
        return [str(value) or "other" for value in values]
    distinct_values = sorted(set(values))
    starts_rank = np.ones(len(distinct_values), bool)
    if criterion.tolerance is not None:
        starts_rank[1:] = np.diff(np.array(distinct_values)) > criterion.tolerance
    rank_by_value = dict(zip(distinct_values, np.cumsum(starts_rank).tolist(), strict=True))
    return [f"{criterion.token_prefix}{rank_by_value[value]}" for value in values]


def _find_token(terms_by_token: Mapping[str, tuple[str, ...]], terms: set[str]) -> str:
    """Return the first token that has one of ``terms``, or an empty string."""
    for token, vendor_terms in terms_by_token.items():
        if terms.intersection(vendor_terms):
            return token
    return ""


def _join_values(frame: DicomFrame, keywords: Sequence[str]) -> str:
    values = map(frame.get_value, keywords)
    return " ".join(str(value) for value in values if value not in (None, ""))


def _get_finite_number(frame: DicomFrame, keyword: str) -> float:
    number = frame.get_number(keyword)
    return number if np.isfinite(number) else 0.0


def _get_private_value(frame: DicomFrame, attribute: _PrivateAttribute) -> str:
    """Return the value, zero-padded so that numbers sort numerically, or an empty string."""
    if (attribute.group, _FIRST_PRIVATE_CREATOR_ELEMENT) in frame.header:
        with suppress(Exception):
            element = frame.header.get_private_item(
                attribute.group, attribute.element_offset, attribute.private_creator
            )
            return str(element.value).zfill(8)
    return ""
