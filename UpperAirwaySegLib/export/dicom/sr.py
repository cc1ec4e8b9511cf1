"""Building a DICOM structured report (TID 1500) of the measurements."""

from collections.abc import Iterable
from dataclasses import replace
from typing import cast

import highdicom as hd
from pydicom import Dataset
from pydicom.sr.coding import Code

from ...core.anatomy import STRUCTURES, format_title
from ...core.flags import FlagDict
from ...measurement.quality import Quality
from ...measurement.rows import Row
from ...measurement.schema import StaticMeasurements
from ...measurement.static_tables import get_custom_row_key
from ...measurement.tables import get_rows
from ...version import VERSION
from ..result_directory import GENERATOR_NAME
from .attributes import (
    PRIVATE_CODING_SCHEME,
    create_instance_arguments,
)
from .source_series import SourceSeries, create_image_reference

SR_SERIES_NUMBER = 902
MAX_CODE_MEANING_LENGTH = 64

_UNIT_CODES = {
    "mL": Code("mL", "UCUM", "milliliter"),
    "mm": Code("mm", "UCUM", "millimeter"),
    "mm\u00b2": Code("mm2", "UCUM", "square millimeter"),
    "\u00b0": Code("deg", "UCUM", "degree"),
    "": Code("1", "UCUM", "no units"),
}
_VOLUME_CODE = Code("118565006", "SCT", "Volume")
_COMMENT_CODE = Code("121106", "DCM", "Comment")
_DEVICE_CODE = Code("121007", "DCM", "Device")
_PROCEDURE_CODE = Code("25056-3", "LN", "MRI unspecified body region")
#: Identifies this software. It is the same in every installation.
_DEVICE_OBSERVER_UID = "2.25.90446347113221435780351552556682620101"


def build_measurement_report(
    measurements: StaticMeasurements, seg: Dataset, source_series: SourceSeries
) -> Dataset:
    """Convert ``measurements`` to a Comprehensive SR that references ``seg`` and its source.

    Returns
    -------
    A dataset without patient attributes. It has one group for each segment, with its volume, and
    one group with the other rows and all flags. Only a valid row is a numeric item. A lower bound
    or a suspect value is a text item, because a reader may ignore a Numeric Value Qualifier.
    """
    rows_by_key = {row.key: row for row in get_rows(measurements)}
    segment_groups = []
    for segment in seg.SegmentSequence:
        name = segment.TrackingID
        if name in STRUCTURES:
            key = f"{name}_volume_ml"
            volume_ml = measurements["structures"][name]["volume_ml"]
        else:
            key = get_custom_row_key(name)
            volume_ml = measurements["custom_structures"][name]["volume_ml"]
        volume_row = replace(rows_by_key[key], value=volume_ml)
        segment_groups.append(_build_segment_group(segment, volume_row, seg, source_series))
        # The airway's row totals all lumen, so it is not a duplicate of that segment's volume.
        if name != "airway":
            del rows_by_key[key]
    summary_group = _build_summary_group(rows_by_key.values(), measurements["flags"])
    report = hd.sr.MeasurementReport(
        _build_observation_context(),
        _PROCEDURE_CODE,
        imaging_measurements=[*segment_groups, summary_group],
    )
    images_by_path = {
        frame.path: create_image_reference(frame) for frame in source_series.slice_frames
    }
    return hd.sr.ComprehensiveSR(
        evidence=[seg, *images_by_path.values()],
        content=report[0],
        is_complete=True,
        **create_instance_arguments(SR_SERIES_NUMBER, "Upper airway measurements"),
    )


def _build_observation_context() -> hd.sr.ObservationContext:
    device = hd.sr.DeviceObserverIdentifyingAttributes(
        _DEVICE_OBSERVER_UID, f"{GENERATOR_NAME} {VERSION}"
    )
    observer = hd.sr.ObserverContext(hd.sr.CodedConcept.from_code(_DEVICE_CODE), device)
    return hd.sr.ObservationContext(observer_device_context=observer)


def _build_segment_group(
    segment: Dataset, volume_row: Row, seg: Dataset, source_series: SourceSeries
) -> hd.sr.VolumetricROIMeasurementsAndQualitativeEvaluations:
    series_uid = source_series.slice_frames[0].header.SeriesInstanceUID
    group = hd.sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
        hd.sr.TrackingIdentifier(segment.TrackingUID, segment.TrackingID),
        referenced_segment=hd.sr.ReferencedSegment(
            seg.SOPClassUID,
            seg.SOPInstanceUID,
            segment.SegmentNumber,
            source_series=hd.sr.SourceSeriesForSegmentation(series_uid),
        ),
        finding_type=hd.sr.CodedConcept.from_dataset(segment.SegmentedPropertyTypeCodeSequence[0]),
    )
    group[0].ContentSequence.extend(_build_row_items(_VOLUME_CODE, volume_row))
    return group


def _build_summary_group(
    rows: Iterable[Row], flags: list[FlagDict]
) -> hd.sr.MeasurementsAndQualitativeEvaluations:
    group = hd.sr.MeasurementsAndQualitativeEvaluations(
        hd.sr.TrackingIdentifier(hd.UID(), "upper_airway"),
        qualitative_evaluations=[_build_flag_evaluation(flag) for flag in flags],
    )
    for row in rows:
        name = Code(row.key, PRIVATE_CODING_SCHEME, row.title[:MAX_CODE_MEANING_LENGTH])
        group[0].ContentSequence.extend(_build_row_items(name, row))
    group[0].ContentSequence.extend(_build_comment(flag["message"]) for flag in flags)
    return group


def _build_row_items(name: Code, row: Row) -> list[hd.sr.ContentItem]:
    """Return ``row`` as a numeric item if it is valid, as text if not, or nothing if it is None."""
    if row.value is None:
        return []
    unit = _UNIT_CODES[row.unit]
    if row.quality != Quality.VALID:
        quantity = f"{row.value_text} {unit.value}" if row.unit else row.value_text
        text = f"{format_title(row.quality)}: {quantity}. Flags: {row.flags_text}"
        return [hd.sr.TextContentItem(name, text, "CONTAINS")]
    measurement = hd.sr.Measurement(name, float(row.value), unit)
    if row.flag_codes:
        comment = _build_comment(f"Flags: {row.flags_text}", relationship_type="HAS PROPERTIES")
        measurement[0].ContentSequence = [comment]
    return [cast(hd.sr.ContentItem, measurement[0])]


def _build_flag_evaluation(flag: FlagDict) -> hd.sr.QualitativeEvaluation:
    subject = flag["structure"] or flag.get("level") or "result"
    return hd.sr.QualitativeEvaluation(
        Code(subject, PRIVATE_CODING_SCHEME, format_title(subject)[:MAX_CODE_MEANING_LENGTH]),
        Code(flag["code"], PRIVATE_CODING_SCHEME, format_title(flag["code"])),
    )


def _build_comment(text: str, relationship_type: str = "CONTAINS") -> hd.sr.TextContentItem:
    """Return ``text`` as an ASCII comment, which is valid in any source's character set."""
    ascii_text = text.replace("\u00b2", "2").encode("ascii", "replace").decode()
    return hd.sr.TextContentItem(_COMMENT_CODE, ascii_text, relationship_type)
