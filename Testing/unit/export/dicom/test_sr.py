"""The content of measurements.dcm."""

from dataclasses import replace

import highdicom as hd
import pydicom
import pytest

from UpperAirwaySegLib.core.flags import Flag, FlagCode
from UpperAirwaySegLib.core.head_pose import HeadPose, PoseSource
from UpperAirwaySegLib.measurement.quality import Quality


def test_report_has_every_valid_value_and_flag(phantom_result, export_directory):
    report = hd.sr.srread(export_directory / "measurements.dcm")
    seg = pydicom.dcmread(export_directory / "segmentation.dcm")
    values, units = {}, {}
    for group in report.content.get_volumetric_roi_measurement_groups():
        reference = group.referenced_segment
        assert reference.referenced_sop_instance_uid == seg.SOPInstanceUID
        segment = seg.SegmentSequence[reference.referenced_segment_numbers[0] - 1]
        for volume in group.get_measurements():
            assert (volume.name.meaning, volume.unit.value) == ("Volume", "mL")
            values[f"{segment.TrackingID}_volume_ml"] = volume.value
    (summary_group,) = report.content.get_image_measurement_groups()
    for measurement in summary_group.get_measurements():
        values[measurement.name.value] = measurement.value
        units[measurement.name.value] = measurement.unit.value

    rows = phantom_result.get_rows()
    assert values == {row.key: row.value for row in rows if row.quality == Quality.VALID}
    assert values["tongue_volume_ml"] == pytest.approx(10 * 20 * 20 * 3.6 / 1000)
    assert (units["airway_min_area_mm2"], units["tongue_fat_v2"]) == ("mm2", "1")
    flags = {
        (evaluation.value.value, evaluation.name.value)
        for evaluation in summary_group.get_qualitative_evaluations()
    }
    assert ("not_found", "mandible") in flags


@pytest.mark.parametrize(
    ("code", "expected_text"),
    [
        (FlagCode.TRUNCATED, "Lower bound: 14.4 mL. Flags: truncated"),
        (FlagCode.METAL, "Suspect: 14.4 mL. Flags: metal"),
    ],
)
def test_an_unreliable_value_is_text_and_never_a_number(
    phantom_result, source_directory, tmp_path, code, expected_text
):
    measurements = phantom_result.measurements | {
        "flags": [Flag(code, "The message.", "tongue").to_dict()],
        "head_pose": HeadPose(pitch_deg=12.5, source=PoseSource.SKULL).to_dict(),
    }
    replace(phantom_result, measurements=measurements).save_dicom(tmp_path, source_directory)
    content = hd.sr.srread(tmp_path / "measurements.dcm").content

    groups = content.get_volumetric_roi_measurement_groups()
    (tongue_group,) = [group for group in groups if group.tracking_identifier == "tongue"]
    assert tongue_group.get_measurements() == []
    (volume,) = [item for item in tongue_group[0].ContentSequence if item.name.meaning == "Volume"]
    assert volume.TextValue == expected_text

    (summary_group,) = content.get_image_measurement_groups()
    items = {item.name.value: item for item in summary_group[0].ContentSequence}
    assert items["soft_tissue_volume_ml"].ValueType == "TEXT"
    assert items["tongue_fat_v2"].TextValue.startswith("Suspect: ")
    assert (items["head_pitch_deg"].value, items["head_pitch_deg"].unit.value) == (12.5, "deg")
