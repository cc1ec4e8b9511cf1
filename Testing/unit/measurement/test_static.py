"""A static scan's volumes, flags and stored form, on a phantom of cuboids."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings, strategies

from support.measuring import get_flag_set, measure_phantom
from support.phantoms import (
    AFFINE_STRATEGY,
    LABEL_VALUES,
    VOXEL_ORDERS,
    make_block_phantom,
    make_segmentation,
)
from UpperAirwaySegLib.core.anatomy import PRIMARY_LEVELS
from UpperAirwaySegLib.core.field_of_view import FieldOfView
from UpperAirwaySegLib.core.flags import Flag, FlagCode
from UpperAirwaySegLib.core.image import Scan
from UpperAirwaySegLib.core.levels import Levels
from UpperAirwaySegLib.core.options import MeasurementOptions
from UpperAirwaySegLib.core.prediction import StaticPrediction
from UpperAirwaySegLib.core.provenance import InferenceRun, Provenance, QualityEstimate
from UpperAirwaySegLib.measurement.dixon import DixonImages
from UpperAirwaySegLib.measurement.static import measure_static


def get_volume_ml(measurements, name):
    return measurements["structures"][name]["volume_ml"]


@pytest.fixture
def flagged_measurements():
    """Measurements that have a flag from each source, and every optional key."""
    scan, labels = make_block_phantom()
    labels[24:26, 6:11, 19:29] = 0
    reading_flags = (Flag(FlagCode.MISSING_SLICE, "A slice is missing."),)
    dixon = DixonImages(
        fat=Scan(scan.voxels[:30] / 9, np.eye(4), reading_flags),
        water=Scan(scan.voxels, np.eye(4), reading_flags),
    )
    inference = InferenceRun(
        model_checksums={"locator": "0"}, device="cpu", precision="float32", device_fallback="error"
    )
    prediction = StaticPrediction.from_segmentation(
        make_segmentation(labels), dict.fromkeys(PRIMARY_LEVELS, np.array([24.0, 8, 20]))
    )
    prediction = replace(
        prediction.apply_levels(Levels(100, 29.5, 1)),
        provenance=Provenance(
            inference=inference,
            quality=QualityEstimate(confidence=0.5, artifacts=(FlagCode.MOTION,)),
        ),
        label_flags=(Flag(FlagCode.LABELS_RESAMPLED, "The labels were resampled."),),
    )
    scan = replace(scan, flags=(Flag(FlagCode.NO_ORIENTATION, "No orientation."),))
    options = MeasurementOptions.create(fat_threshold=0.5)
    return measure_static(scan, FieldOfView.from_grid(scan.grid), prediction, options, dixon)


def test_measurements_hold_only_json_types(flagged_measurements):
    assert all(flagged_measurements[key] for key in ("tongue_fat", "dixon", "profile"))
    text = json.dumps(flagged_measurements, allow_nan=False)
    assert repr(json.loads(text)) == repr(flagged_measurements)


def test_flags_are_ordered_by_source(flagged_measurements):
    flags = flagged_measurements["flags"]
    volume_codes = {"not_found", "out_of_view"}
    assert [flag["code"] for flag in flags if flag["code"] not in volume_codes] == [
        "low_confidence",
        "motion",
        "level_out_of_view",
        "unusual_volume",
        "closure",
        "partial_dixon_fat",
        "device_fallback",
        "no_orientation",
        "missing_slice",
        "missing_slice",
        "labels_resampled",
    ]
    assert [flag["message"] for flag in flags if flag["code"] == "missing_slice"] == [
        "Dixon fat image: A slice is missing.",
        "Dixon water image: A slice is missing.",
    ]


def test_provenance_records_the_levels_and_the_threshold(flagged_measurements):
    provenance = flagged_measurements["provenance"]
    assert provenance["levels_set_by_user"] == Levels(100, 29.5, 1).to_dict()
    assert provenance["settings"] == {"fat_threshold": 0.5, "planes": "anatomical"}


@settings(max_examples=10)
@given(AFFINE_STRATEGY, strategies.sampled_from(VOXEL_ORDERS))
def test_volumes_are_exact_on_any_grid(affine, voxel_order):
    scan, labels = make_block_phantom(affine)
    reordered_labels, _ = scan.grid.reorder(labels, *voxel_order)
    measurements = measure_phantom(scan.reorder(*voxel_order), reordered_labels)
    voxel_ml = np.prod(scan.grid.spacing_mm) / 1000
    assert get_volume_ml(measurements, "tongue") == pytest.approx(8000 * voxel_ml, abs=1e-4)
    assert measurements["airway"]["volume_ml"] == pytest.approx(1800 * voxel_ml, abs=1e-4)


def test_truncated_structure_is_flagged_and_an_absent_one_has_no_volume():
    scan, labels = make_block_phantom()
    measurements = measure_phantom(Scan(scan.voxels[24:], scan.ijk_to_ras), labels[24:])
    assert get_volume_ml(measurements, "tongue") == 4
    assert ("truncated", "tongue") in get_flag_set(measurements)
    assert get_volume_ml(measurements, "retroglossal_airway") is None
    assert measurements["tongue_fat"] is None


def test_closed_region_has_zero_volume_and_the_lumen_on_both_sides_counts():
    scan, labels = make_block_phantom()
    labels[labels == LABEL_VALUES["retropalatal_airway"]] = 0
    measurements = measure_phantom(scan, labels)
    assert get_volume_ml(measurements, "retropalatal_airway") == 0
    assert ("closed", "retropalatal_airway") in get_flag_set(measurements)
    assert measurements["airway"]["volume_ml"] == 1.3


def test_soft_tissue_is_label_values_7_to_13():
    scan, labels = make_block_phantom()
    labels[:3, :3, :3] = LABEL_VALUES["mandible"]
    expected_ml = ((labels >= 7) & (labels <= 13)).sum() / 1000
    assert measure_phantom(scan, labels)["soft_tissue_volume_ml"] == expected_ml
    mandible_only = measure_phantom(scan, labels * (labels == LABEL_VALUES["mandible"]))
    assert (mandible_only["profile"], mandible_only["soft_tissue_volume_ml"]) == (None, None)
