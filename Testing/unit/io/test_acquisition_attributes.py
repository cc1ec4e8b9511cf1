"""Interpreting the sequence attributes of each vendor, and of BIDS sidecars."""

import pytest

from UpperAirwaySegLib.core.acquisition import Acquisition
from UpperAirwaySegLib.io.acquisition_attributes import parse_acquisition

STEADY_STATE = "is_steady_state_free_precession"


def test_sidecar_has_times_in_seconds_and_joined_terms():
    sidecar = {
        "RepetitionTime": 2.3,
        "EchoTime": 0.00298,
        "InversionTime": 0.9,
        "FlipAngle": 9,
        "ScanningSequence": "GR_IR",
        "SequenceVariant": "SK\\SP\\MP",
        "ScanOptions": "IR_WE",
    }
    assert parse_acquisition(sidecar, time_unit_ms=1000) == Acquisition(
        repetition_time_ms=2300,
        echo_time_ms=2.98,
        inversion_time_ms=900,
        flip_angle_deg=9,
        is_gradient_echo=True,
        is_steady_state_free_precession=False,
        is_fat_suppressed=True,
        has_magnetization_transfer=False,
    )


@pytest.mark.parametrize("value", [None, "", 0, -1, "nan", float("inf"), True, [], {}, "x"])
def test_malformed_or_unused_numbers_are_not_stated(value):
    assert parse_acquisition(dict.fromkeys(["EchoTime", "InversionTime"], value)) is None


@pytest.mark.parametrize(
    ("attributes", "field_name", "expected"),
    [
        ({"InversionTimes": [900.0, 2000.0]}, "inversion_time_ms", 900),
        ({"InversionTimes": 900.0, "InversionRecovery": "NO"}, "inversion_time_ms", None),
        ({"EchoPulseSequence": "SPIN"}, "is_gradient_echo", False),
        ({"ScanningSequence": "RM"}, "is_gradient_echo", None),
        ({"SequenceVariant": ["SS", "SK"], "FlipAngle": 55}, STEADY_STATE, True),
        ({"SequenceVariant": ["SS", "SK"], "FlipAngle": 12}, STEADY_STATE, False),
        ({"SequenceVariant": ["SS", "SP", "SK"], "FlipAngle": 45}, STEADY_STATE, False),
        ({"SequenceVariant": "SS", "ScanningSequence": "SE"}, STEADY_STATE, False),
        ({"SequenceName": "*tfi2d1_64"}, STEADY_STATE, True),
        ({"SteadyStatePulseSequence": "FREE_PRECESSION"}, STEADY_STATE, True),
        ({"ContrastBolusAgent": "Dotarem"}, "is_contrast_enhanced", True),
        ({"ContrastBolusAgent": "NONE"}, "is_contrast_enhanced", False),
        ({"ContrastBolusAgent": "", "ContrastBolusVolume": 0}, "is_contrast_enhanced", None),
        ({"ContrastBolusVolume": "15"}, "is_contrast_enhanced", True),
        ({"ContrastBolusAgentAdministered": "NO"}, "is_contrast_enhanced", False),
        ({"ScanOptions": ["SAT_GEMS", "FS"]}, "is_fat_suppressed", True),
        ({"ScanOptions": ["SAT1", "PFP"]}, "is_fat_suppressed", False),
        ({"SpectrallySelectedSuppression": "FAT_AND_WATER"}, "is_fat_suppressed", True),
        ({"SpectrallySelectedSuppression": "WATER"}, "is_fat_suppressed", False),
        ({"ImageType": ["DERIVED", "PRIMARY", "W", "W"]}, "is_fat_suppressed", True),
        ({"ScanningSequence": ["SE", "IR"], "InversionTime": 160}, "is_fat_suppressed", True),
        ({"ScanOptions": "MT_GEMS"}, "has_magnetization_transfer", True),
        ({"MTState": True}, "has_magnetization_transfer", True),
        ({"MTState": False}, "has_magnetization_transfer", False),
    ],
)
def test_vendor_attributes_are_interpreted(attributes, field_name, expected):
    assert getattr(parse_acquisition({"EchoTime": 5, **attributes}), field_name) == expected
