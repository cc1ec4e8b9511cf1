"""The calibre in each frame, on masks with known answers."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings, strategies

from support.measuring import (
    SAGITTAL_GRID,
    VOLUME_GRID,
    make_dynamic_prediction,
    make_sagittal_frame,
    make_sagittal_prediction,
    make_volume_frame,
    measure_curve,
    measure_frames,
)
from support.phantoms import VOXEL_ORDERS
from support.pharynx_frames import (
    LUMEN_WIDTH_MM,
    SITES,
    WALL_MM,
    Pharynx,
    get_gaps_mm,
    make_pharynx_prediction,
)
from UpperAirwaySegLib.core.enums import Mode
from UpperAirwaySegLib.core.frame_detail import FractionMap, FrameDetail
from UpperAirwaySegLib.core.geometry import Grid, transform_points
from UpperAirwaySegLib.core.head_pose import HeadPose, PoseSource
from UpperAirwaySegLib.core.levels import Levels
from UpperAirwaySegLib.core.segmentation import Mask
from UpperAirwaySegLib.measurement.airway import lumen_frames


@settings(max_examples=12)
@given(
    strategies.tuples(*[strategies.integers(6, 110).map(lambda tenths: tenths / 10)] * 3),
    strategies.sampled_from([45, 54, 60]),
    strategies.sampled_from([1.0, 3.0]),
)
def test_each_gap_is_measured_against_its_own_tissue_within_a_pixel(gaps_mm, tip_mm, pixel_mm):
    palate_mm, tongue_mm, epiglottis_mm = gaps_mm
    pharynx = Pharynx(
        palate_gap_mm=palate_mm,
        tongue_gap_mm=tongue_mm,
        epiglottis_gap_mm=epiglottis_mm,
        tip_height_mm=tip_mm,
    )
    (frame,) = measure_frames(make_pharynx_prediction([pharynx], pixel_mm))["frames"]
    assert get_gaps_mm(frame) == pytest.approx(gaps_mm, abs=0.3 * pixel_mm)
    assert "closed" not in frame.values()


@pytest.mark.parametrize("mode", [Mode.SAGITTAL_CINE, Mode.DYNAMIC_3D])
def test_a_closure_has_the_site_position_and_length_of_its_contact(mode):
    frames = [
        Pharynx(palate_gap_mm=0, tip_height_mm=48),
        Pharynx(tongue_gap_mm=0),
        Pharynx(epiglottis_gap_mm=0),
    ]
    curves = measure_frames(make_pharynx_prediction(frames, 1.2, mode))["curves"]
    closures = [closure for curve in curves.values() for closure in curve.get("closures", [])]
    assert [(item["site"], item["start_frame"], item["frames"]) for item in closures] == [
        (site, index, 1) for index, site in enumerate(SITES)
    ]
    # The hard palate is at S = 80 mm. The epiglottic site ends at S = 23 mm.
    assert [item["position_mm"] for item in closures] == pytest.approx([20, 41, 53.5], abs=1)
    assert [item["length_mm"] for item in closures] == pytest.approx([24, 6, 7], abs=1)


def test_areas_are_measured_behind_their_own_tissue():
    pharynx = Pharynx(palate_gap_mm=1, tongue_gap_mm=10, epiglottis_gap_mm=4, tip_height_mm=48)
    (frame,) = measure_frames(make_pharynx_prediction([pharynx], 3, Mode.DYNAMIC_3D))["frames"]
    areas_mm2 = [frame[f"{site}_min_area_mm2"] for site in SITES]
    assert areas_mm2 == pytest.approx(
        LUMEN_WIDTH_MM * np.array([1, 10, 4]), abs=0.6 * LUMEN_WIDTH_MM
    )


def test_the_state_distinguishes_a_slit_from_a_closure():
    frames = [Pharynx(palate_gap_mm=gap_mm) for gap_mm in (6, 2.2, 0.8, 0)]
    measurements = measure_frames(make_pharynx_prediction(frames))
    states = [frame["retropalatal_gap_state"] for frame in measurements["frames"]]
    assert states == ["open", "narrow", "unresolved", "closed"]
    (closure,) = measurements["curves"]["retropalatal_gap_mm"]["closures"]
    assert (closure["start_frame"], closure["frames"]) == (3, 1)


@pytest.mark.parametrize(
    ("site", "tissue_name", "row_index"),
    [("retropalatal", "soft_palate", 31), ("epiglottic", "epiglottis", 14)],
)
def test_tissue_mask_on_the_posterior_wall_closes_only_a_site_that_no_air_passes(
    site, tissue_name, row_index
):
    frames = [
        Pharynx(palate_gap_mm=4, epiglottis_gap_mm=4),
        Pharynx(palate_gap_mm=0, epiglottis_gap_mm=0),
    ]
    prediction = make_pharynx_prediction(frames, 2)
    box = tuple(slice(0, size) for size in prediction.grid.shape)
    details = []
    for detail in prediction.details:
        tissue = getattr(detail, tissue_name).to_array(box).copy()
        tissue[row_index, int(WALL_MM / 2)] = True
        details.append(replace(detail, **{tissue_name: Mask.from_array(tissue)}))
    gaps_mm = measure_curve(replace(prediction, details=details), f"{site}_gap_mm")
    assert gaps_mm == [pytest.approx(4, abs=0.6), 0]


def test_the_gap_line_and_the_map_show_the_minimum():
    measurements = measure_frames(make_pharynx_prediction([Pharynx(tongue_gap_mm=4)], 1))
    ((start_ras, end_ras),) = measurements["gap_lines_ras"]["retroglossal_gap_mm"]
    assert [start_ras[1], end_ras[1]] == pytest.approx([WALL_MM, WALL_MM + 4], abs=0.1)
    assert start_ras[2] == end_ras[2] == pytest.approx(39, abs=1)
    caliber_map = measurements["caliber_map"]
    gaps_mm = dict(zip(caliber_map["positions_mm"], caliber_map["calibers"][0], strict=True))
    assert [gaps_mm[position] for position in (4, 16, 40, 54)] == pytest.approx(
        [18, 6, 4, 9], abs=0.1
    )


@pytest.mark.parametrize("is_palate_known", [True, False])
def test_a_hanging_uvula_is_not_the_tongue(is_palate_known):
    frames = [Pharynx(palate_gap_mm=3, tip_height_mm=tip_mm) for tip_mm in (60, 54, 48)]
    fields = {} if is_palate_known else {"soft_palate": [None] * 3, "epiglottis": [None] * 3}
    for frame in measure_frames(make_pharynx_prediction(frames, 1, **fields))["frames"]:
        assert get_gaps_mm(frame)[:2] == pytest.approx([3, 12], abs=0.1)


def test_the_line_that_cuts_off_the_mouth_is_not_the_tongue():
    lumen = make_sagittal_frame(3, 12)
    lumen[55:70, 13:] = False
    for descent_mm in range(9):
        lumen[54 - descent_mm, 13 + descent_mm :] = False
    assert measure_curve(make_sagittal_prediction(lumen), "retroglossal_gap_mm") == [
        pytest.approx(12, abs=1)
    ]


def test_a_palate_tip_that_the_user_sets_divides_every_frame():
    prediction = make_pharynx_prediction([Pharynx(tongue_gap_mm=2)], 1)
    (frame,) = measure_frames(prediction.apply_levels(Levels(palate_tip=34)))["frames"]
    assert frame["retropalatal_gap_mm"] == pytest.approx(2, abs=0.1)


def test_gaps_and_positions_are_in_the_frame_of_a_pitched_head():
    upright = make_pharynx_prediction([Pharynx(tongue_gap_mm=4)], 1)
    pose = HeadPose(pitch_deg=20, source=PoseSource.PHARYNX)
    pitched = replace(
        upright,
        grid=upright.grid.transform(pose.head_to_ras),
        head_pose=pose,
        proposed_ras={
            boundary: transform_points(pose.head_to_ras, point)
            for boundary, point in upright.proposed_ras.items()
        },
    )
    (expected,) = measure_frames(upright)["frames"]
    assert measure_frames(pitched)["frames"] == [pytest.approx(expected, abs=0.1)]


def test_positions_follow_a_head_that_moves():
    prediction = make_pharynx_prediction([Pharynx()] * 2, head_shift_ras=[(0, 0, 0), (0, 0, 3)])
    still, moved = measure_curve(prediction, "retroglossal_gap_position_mm")
    assert moved - still == pytest.approx(3)


def test_frames_give_the_same_numbers_in_any_batch(monkeypatch):
    prediction = make_pharynx_prediction([Pharynx(palate_gap_mm=0), Pharynx(tip_height_mm=48)])
    expected = measure_frames(prediction)
    monkeypatch.setattr(lumen_frames, "MAX_BATCH_VOXELS", 1)
    assert measure_frames(prediction) == expected


@settings(max_examples=15)
@given(strategies.integers(0, 12), strategies.integers(0, 12))
def test_each_region_has_its_own_minimum_gap(retropalatal_mm, retroglossal_mm):
    prediction = make_sagittal_prediction(make_sagittal_frame(retropalatal_mm, retroglossal_mm))
    assert measure_curve(prediction, "retropalatal_gap_mm") == [retropalatal_mm]
    assert measure_curve(prediction, "retroglossal_gap_mm") == [retroglossal_mm]
    expected_mm2 = 75 * 12 - 5 * (24 - retropalatal_mm - retroglossal_mm)
    assert measure_curve(prediction, "area_mm2") == [expected_mm2]


@settings(max_examples=15)
@given(strategies.floats(-45, 45), strategies.floats(3, 12))
def test_gap_is_orthogonal_to_an_oblique_channel(tilt_deg, width_mm):
    grid = Grid.create_axis_aligned((0, -50, 0), (1, 70, 50), 2.0)
    _, anterior_mm, superior_mm = grid.get_points_ras(np.ones(grid.shape, bool)).T
    tilt = np.radians(tilt_deg)
    offsets_mm = (anterior_mm - 20.1 - (superior_mm - 50) * np.tan(tilt)).reshape(grid.shape)
    fractions = ((width_mm / 2 / np.cos(tilt) - np.abs(offsets_mm)) / 2 + 0.5).clip(0, 1)
    prediction = make_dynamic_prediction(Mode.SAGITTAL_CINE, [fractions > 0.5], grid)
    details = [FrameDetail(air_fraction=FractionMap.from_array(fractions))]
    (gap_mm,) = measure_curve(replace(prediction, details=details), "retroglossal_gap_mm")
    assert gap_mm == pytest.approx(width_mm, abs=0.25)


def test_oblique_wall_contact_is_closed_although_every_row_has_lumen():
    lumen = make_sagittal_frame(12, 12)
    lumen[60:72, 10:22, 0] = np.abs(np.subtract(*np.indices((12, 12)))) > 1
    assert lumen.any(axis=1).all()
    assert measure_curve(make_sagittal_prediction(lumen), "retropalatal_gap_mm") == [0]


def test_descended_uvula_is_not_a_retroglossal_closure():
    descended_uvula, double_closure = make_sagittal_frame(12, 6), make_sagittal_frame(12, 6)
    descended_uvula[48:70] = double_closure[36:70] = False
    prediction = make_sagittal_prediction(descended_uvula, double_closure)
    assert measure_curve(prediction, "retropalatal_gap_mm") == [0, 0]
    assert measure_curve(prediction, "retroglossal_gap_mm") == [6, 0]


def test_roof_of_the_nasopharynx_is_not_a_closure():
    lumen = make_sagittal_frame(5, 9)
    lumen[92:] = False
    prediction = make_sagittal_prediction(lumen).apply_levels(Levels(hard_palate=95))
    assert measure_curve(prediction, "retropalatal_gap_mm") == [5]


def test_vallecula_is_not_a_patent_channel():
    lumen = make_sagittal_frame(12, 12)
    lumen[:24, 14:] = lumen[24:34, 10:16] = False
    assert measure_curve(make_sagittal_prediction(lumen), "retroglossal_gap_mm") == [0]


def test_retroglossal_gap_crosses_isolated_tissue_to_the_tongue():
    lumen = make_sagittal_frame(12, 12)
    lumen[30:36, 13:15] = False
    lumen[:30, 13:] = False
    lumen[:30, 13] = True  # the larynx is narrower, and joins both channels
    lumen[29, 13:16] = True
    assert measure_curve(make_sagittal_prediction(lumen), "retroglossal_gap_mm") == [12]


@settings(max_examples=15)
@given(strategies.sampled_from(VOXEL_ORDERS))
def test_sagittal_measurements_are_independent_of_voxel_order(voxel_order):
    lumen, grid = SAGITTAL_GRID.reorder(make_sagittal_frame(3, 7), *voxel_order)
    palate = np.zeros(SAGITTAL_GRID.shape, bool)
    palate[65:70, 13:22] = True
    detail = FrameDetail(
        soft_palate=Mask.from_array(SAGITTAL_GRID.reorder(palate, *voxel_order)[0])
    )
    prediction = replace(
        make_dynamic_prediction(Mode.SAGITTAL_CINE, [lumen], grid), details=[detail]
    )
    (frame,) = measure_frames(prediction)["frames"]
    assert frame["palate_tip_position_mm"] == 15
    assert frame["area_mm2"] == 830
    assert (frame["retropalatal_gap_mm"], frame["retroglossal_gap_mm"]) == (3, 7)


@pytest.mark.parametrize("tilt_deg", [0, 25])
def test_minimum_area_is_orthogonal_to_the_centerline_and_has_a_level(tilt_deg):
    frames = [make_volume_frame(radius_mm, tilt_deg) for radius_mm in (6, 4, 0)]
    measurements = measure_frames(make_dynamic_prediction(Mode.DYNAMIC_3D, frames, VOLUME_GRID))
    for frame, radius_mm in zip(measurements["frames"], (6, 4, 0), strict=True):
        assert frame["retropalatal_min_area_mm2"] == pytest.approx(np.pi * radius_mm**2, rel=0.06)
        assert frame["retropalatal_min_level_mm"] == pytest.approx(68, abs=6)
        assert frame["retroglossal_min_area_mm2"] == pytest.approx(np.pi * 64, rel=0.04)


def test_spurious_component_does_not_open_a_closure():
    lumen = make_volume_frame(0)
    lumen[60:77, 5:8, 5:8] = True
    prediction = make_dynamic_prediction(Mode.DYNAMIC_3D, [lumen], VOLUME_GRID)
    assert measure_curve(prediction, "retropalatal_min_area_mm2") == [0]
