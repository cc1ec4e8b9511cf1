"""The angles of a head pose, and its stored forms."""

import json

import numpy as np
import pytest
from hypothesis import given, strategies
from scipy.spatial.transform import Rotation

from support.phantoms import make_affine
from UpperAirwaySegLib.core.head_pose import GLOBE_ELEVATION_DEG, HeadPose, PoseSource

ANGLE_STRATEGY = strategies.integers(-8000, 8000).map(lambda hundredths: hundredths / 100)
POSE_STRATEGY = strategies.builds(
    HeadPose,
    pitch_deg=ANGLE_STRATEGY,
    roll_deg=ANGLE_STRATEGY,
    yaw_deg=ANGLE_STRATEGY,
    source=strategies.sampled_from([PoseSource.SKULL, PoseSource.PHARYNX]),
)


def get_angles_deg(pose):
    return pose.pitch_deg, pose.roll_deg, pose.yaw_deg


def test_positive_angles_raise_the_chin_tilt_right_and_turn_left():
    cosine = np.sqrt(0.75)
    assert HeadPose(pitch_deg=30).anterior_ras == pytest.approx([0, cosine, 0.5])
    assert HeadPose(roll_deg=30).superior_ras == pytest.approx([0.5, 0, cosine])
    assert HeadPose(yaw_deg=30).anterior_ras == pytest.approx([-0.5, cosine, 0])


@given(POSE_STRATEGY)
def test_rotation_is_pitch_then_roll_then_yaw_about_the_scanner_axes(pose):
    assert pose.head_to_ras == pytest.approx(make_affine(rotation_deg=get_angles_deg(pose)))


@given(POSE_STRATEGY, strategies.floats(0.1, 50))
def test_angles_are_recovered_from_axes_of_any_length(pose, length):
    assert (
        HeadPose.from_axes(length * pose.anterior_ras, pose.superior_ras / 3, pose.source) == pose
    )


@given(POSE_STRATEGY, strategies.floats(-20, 20))
def test_angles_are_recovered_from_the_skull_despite_a_lateral_offset(pose, lateral_offset_mm):
    elevation = np.radians(GLOBE_ELEVATION_DEG)
    toward_globes_mm = (lateral_offset_mm, 70 * np.cos(elevation), 70 * np.sin(elevation))
    rotation = Rotation.from_euler("xyz", get_angles_deg(pose), degrees=True)
    right_ras, toward_globes_ras = rotation.apply([(60, 0, 0), toward_globes_mm])
    assert HeadPose.from_skull(right_ras, toward_globes_ras, pose.source) == pose


@given(POSE_STRATEGY)
def test_text_and_json_round_trips_are_exact(pose):
    assert HeadPose.from_text(f"UpperAirwaySeg labels; {pose.to_text()}; more") == pose
    assert HeadPose.from_dict(json.loads(json.dumps(pose.to_dict()))) == pose


def test_longest_text_has_at_most_36_characters():
    pose = HeadPose(pitch_deg=-79.99, roll_deg=-79.99, yaw_deg=-79.99, source=PoseSource.PHARYNX)
    assert len(pose.to_text()) <= 36


@pytest.mark.parametrize("text", ["", "pose 1 2 skull", "pose 1 2 3 knee", "pose nan 0 0 skull"])
def test_text_without_a_valid_pose_gives_none(text):
    assert HeadPose.from_text(text) is None


def test_assumed_pose_has_no_stored_angles():
    data = HeadPose().to_dict()
    assert data == {"pitch_deg": None, "roll_deg": None, "yaw_deg": None, "source": "scanner"}
    assert HeadPose.from_dict(data) == HeadPose()
