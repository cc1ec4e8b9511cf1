"""A static airway's length, areas, diameters and closures, on tubes with known answers."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings, strategies
from scipy import ndimage

from support.measuring import get_flag_set, make_located_prediction
from support.phantoms import (
    AFFINE_STRATEGY,
    LABEL_VALUES,
    VOXEL_ORDERS,
    make_affine,
    make_block_phantom,
    make_segmentation,
    make_triple_strategy,
)
from support.tubes import (
    THICK_SLICE_SPACING_MM,
    TUBES,
    Tube,
    compute_relative_errors,
    measure_labels,
)
from UpperAirwaySegLib.core.anatomy import Boundary
from UpperAirwaySegLib.core.field_of_view import FieldOfView
from UpperAirwaySegLib.core.geometry import Grid
from UpperAirwaySegLib.core.image import Scan
from UpperAirwaySegLib.core.levels import Levels
from UpperAirwaySegLib.core.options import MeasurementOptions
from UpperAirwaySegLib.measurement.maps import compute_area_map
from UpperAirwaySegLib.measurement.static import measure_static
from UpperAirwaySegLib.measurement.tables import CALIBER_TITLES, get_rows

#: The relative tolerances of the volume, the length and the minimum area.
TOLERANCES = (0.02, 0.02, 0.03)
CYLINDER = Tube(lateral_mm=12, anteroposterior_mm=12, stenosis_scale=1)
RETROPALATAL = LABEL_VALUES["retropalatal_airway"]
RETROGLOSSAL = LABEL_VALUES["retroglossal_airway"]


def rasterize_with_coordinates(tube):
    """Return the labels, the affine, and each voxel's arc length, right and anterior offset."""
    labels, affine = tube.rasterize()
    return labels, affine, *tube.compute_coordinates(Grid(labels.shape, affine))


def measure_airway(labels, affine):
    return measure_labels(labels, affine)["airway"]


def get_calibers(airway):
    return [airway[key] for key in CALIBER_TITLES]


def make_column_prediction(start=0, stop=100, gap=(0, 0), left=6):
    """Return a network prediction with 16 mm2 of lumen on these slices, except those of ``gap``.

    Slices 40 to 59 are retropalatal, and 20 to 39 retroglossal.
    """
    labels = np.zeros((100, 16, 16), np.uint8)
    labels[start:stop, 6:10, left : left + 4] = LABEL_VALUES["airway"]
    labels[slice(*gap)] = 0
    heights_mm = {
        Boundary.SUPERIOR: 90,
        Boundary.HARD_PALATE: 59.5,
        Boundary.PALATE_TIP: 39.5,
        Boundary.EPIGLOTTIS_BASE: 19.5,
        Boundary.INFERIOR: 5,
        Boundary.LUMEN_END: -9,
    }
    return make_located_prediction(make_segmentation(labels), heights_mm, 7.5)


def measure_column(prediction, levels=None, padded_slice_count=0, intensity_offset=0):
    voxels = np.random.default_rng(0).uniform(1, 1.5, prediction.segmentation.grid.shape)
    voxels[:padded_slice_count] = 0
    scan = Scan(voxels + intensity_offset, np.eye(4))
    prediction = prediction.apply_levels(levels or Levels())
    field_of_view = FieldOfView.detect(scan)
    return measure_static(scan, field_of_view, prediction, MeasurementOptions())["airway"]


@pytest.mark.parametrize("name", TUBES)
def test_reference_tubes_are_within_tolerance(name):
    tube = TUBES[name]
    airway = measure_airway(*tube.rasterize())
    assert np.all(np.abs(compute_relative_errors(tube, airway)) < TOLERANCES)
    assert (airway["closure_length_mm"], airway["closures"]) == (0, [])
    thick_slice_airway = measure_airway(*tube.rasterize(THICK_SLICE_SPACING_MM))
    assert np.all(np.abs(compute_relative_errors(tube, thick_slice_airway)) < (0.02, 0.02, 0.05))


@settings(max_examples=12)
@given(
    strategies.builds(
        Tube,
        lateral_mm=strategies.floats(16, 26),
        anteroposterior_mm=strategies.floats(14, 18),
        stenosis_scale=strategies.floats(0.7, 1),
        stenosis_position_mm=strategies.floats(18, 54),
        tilt_deg=strategies.floats(-20, 20),
        bend_deg=strategies.sampled_from([0, -40, 25]),
        end_tilt_deg=strategies.floats(-20, 20),
    ),
    make_triple_strategy(0.05, 0.45),
)
def test_random_moderate_tubes_are_within_tolerance(tube, shift_voxels):
    airway = measure_airway(*tube.rasterize(shift_voxels=shift_voxels))
    # The volume and the length have wider tolerances, because an end is known only to a slice.
    assert np.all(np.abs(compute_relative_errors(tube, airway)) < (0.025, 0.025, 0.03))


def test_tilted_stenosis_has_expected_position_diameters_regions_and_axial_area():
    tube = TUBES["elliptical"]
    measurements, tilt = measure_labels(*tube.rasterize()), np.radians(tube.tilt_deg)
    airway = measurements["airway"]
    stenosis_ras = tube.stenosis_position_mm * np.array([0, np.sin(tilt), -np.cos(tilt)])
    assert airway["min_area_point_ras"] == pytest.approx(stenosis_ras, abs=1.5)
    assert airway["min_area_level_mm"] == airway["min_area_point_ras"][2]
    assert airway["min_area_ap_mm"] == pytest.approx(6, abs=0.4)
    assert airway["min_area_lateral_mm"] == pytest.approx(13, abs=0.4)
    assert airway["min_axial_area_mm2"] == pytest.approx(tube.min_area_mm2 / np.cos(tilt), rel=0.03)
    assert airway["retropalatal"]["min_area_mm2"] == airway["min_area_mm2"]
    expected_mm2 = tube.compute_area_mm2(36.8)
    assert airway["retroglossal"]["min_area_mm2"] == pytest.approx(expected_mm2, rel=0.04)
    for region in ("retropalatal", "retroglossal"):
        assert airway[region]["length_mm"] == pytest.approx(36, abs=0.4)

    entries = measurements["profile"]["perpendicular"]
    for entry in entries:
        distance_mm = entry["distance_mm"]
        assert entry["area_mm2"] == pytest.approx(tube.compute_area_mm2(distance_mm), rel=0.04)
        assert entry["part"] == ("retropalatal" if distance_mm < 36 else "retroglossal")
    wall_points_ras = stenosis_ras[None] + (6, 0, 0)
    assert compute_area_map(wall_points_ras, entries) == pytest.approx(61.3, rel=0.04)


def test_axial_sections_are_horizontal_in_patient_space_on_an_oblique_grid():
    airway = measure_airway(*CYLINDER.rasterize(THICK_SLICE_SPACING_MM, rotation_deg=(20, 0, 0)))
    assert airway["min_axial_area_mm2"] == pytest.approx(CYLINDER.min_area_mm2, rel=0.02)
    assert np.all(np.abs(compute_relative_errors(CYLINDER, airway)) < TOLERANCES)


def test_thick_sagittal_slices_give_the_same_area():
    tube = Tube(lateral_mm=24, anteroposterior_mm=14, stenosis_scale=1, tilt_deg=20)
    labels, affine = tube.rasterize((3, 0.5, 0.5))
    airway = measure_airway(labels, make_affine(origin_ras=(9, 9, 9)) @ affine)
    assert airway["min_area_mm2"] == pytest.approx(np.pi * 12 * 7, rel=0.03)


@settings(max_examples=8)
@given(strategies.sampled_from(VOXEL_ORDERS))
def test_calibers_are_independent_of_voxel_order(voxel_order):
    labels, affine = TUBES["curved"].rasterize((1, 1, 2))
    reordered = Scan(labels, affine).reorder(*voxel_order)
    expected = get_calibers(measure_airway(labels, affine))
    actual = get_calibers(measure_airway(reordered.voxels, reordered.ijk_to_ras))
    assert actual == pytest.approx(expected, abs=0.02)


def test_holes_and_spurious_components_do_not_change_calibers():
    labels, affine, *coordinates_mm = rasterize_with_coordinates(TUBES["tilted"])
    expected = get_calibers(measure_airway(labels, affine))
    for center_mm, radius_mm, value in (
        ((21, 0, 0), 2, 0),  # a hole in the stenosis
        ((21, 11, 0), 3, RETROPALATAL),  # a component lateral to it
        ((81, 0, 0), 2, RETROGLOSSAL),  # a component beyond the inferior end
    ):
        is_in_sphere = np.linalg.norm(np.stack(coordinates_mm, -1) - center_mm, axis=-1) < radius_mm
        assert (labels[is_in_sphere] != value).all()
        labels[is_in_sphere] = value
    assert get_calibers(measure_airway(labels, affine)) == expected


def test_large_off_axis_component_is_not_a_closure():
    labels = np.zeros((60, 12, 60), np.uint8)
    labels[15:55, 2:10, 2:10] = labels[2:12, 2:10, 40:50] = RETROGLOSSAL
    airway = measure_airway(labels, np.eye(4))
    assert (airway["length_mm"], airway["min_area_mm2"]) == (40, 64)


def test_small_component_on_the_edge_of_the_scan_delimits_a_closure():
    labels = np.zeros((60, 12, 12), np.uint8)
    labels[5:50, 2:10, 2:10] = labels[58:, 2:10, 2:10] = RETROPALATAL
    assert measure_airway(labels, np.eye(4))["closure_length_mm"] == 8


def test_parallel_channels_are_summed_unless_one_is_occluded():
    labels, affine, arc_mm, right_mm, _ = rasterize_with_coordinates(
        replace(CYLINDER, lateral_mm=24)
    )
    labels[(np.abs(right_mm) < 2) & (np.abs(arc_mm - 36) < 15)] = 0
    total_mm2 = np.count_nonzero(labels[np.abs(arc_mm - 36.75) < 0.1]) / 4
    assert measure_airway(labels, affine)["min_area_mm2"] == pytest.approx(total_mm2, rel=0.01)

    labels[(right_mm > 0) & (np.abs(arc_mm - 36) < 3)] = 0
    airway = measure_airway(labels, affine)
    assert airway["min_area_mm2"] == pytest.approx(total_mm2 / 2, rel=0.04)
    assert airway["closure_length_mm"] == 0


def test_uvula_reduces_the_area():
    labels, affine, arc_mm, right_mm, anterior_mm = rasterize_with_coordinates(
        Tube(stenosis_scale=1)
    )
    labels[(np.hypot(right_mm, anterior_mm) < 4) & (arc_mm < 30)] = 0
    expected_mm2 = np.pi * (64 - 16)
    assert measure_airway(labels, affine)["min_area_mm2"] == pytest.approx(expected_mm2, rel=0.01)


def test_vallecula_counts_only_in_the_axial_area():
    labels, affine, arc_mm, _, anterior_mm = rasterize_with_coordinates(Tube(stenosis_scale=1))
    labels[(np.abs(anterior_mm) < 1) & (arc_mm > 24) & (arc_mm < 48)] = 0  # the epiglottis
    labels[(anterior_mm > 0) & (arc_mm > 42)] = 0  # the floor of the vallecula
    labels[(anterior_mm < -5) & (np.abs(arc_mm - 33) < 3)] = 0  # a posterior stenosis
    measurements = measure_labels(labels, affine)

    is_lumen = (labels > 0) & (np.abs(arc_mm - 33.75) < 0.1)
    patent_mm2 = (is_lumen & (anterior_mm < 0)).sum() / 4
    assert measurements["airway"]["min_area_mm2"] == pytest.approx(patent_mm2, rel=0.02)
    axial_mm2 = {entry["level_mm"]: entry["area_mm2"] for entry in measurements["profile"]["axial"]}
    assert axial_mm2[-33.75] == pytest.approx(is_lumen.sum() / 4, rel=0.002)


@pytest.mark.parametrize("tilt_deg", [0, 30])
def test_rounded_end_is_not_the_minimum(tilt_deg):
    _, affine, arc_mm, right_mm, anterior_mm = rasterize_with_coordinates(
        replace(CYLINDER, tilt_deg=tilt_deg)
    )
    is_in_capsule = np.sqrt(right_mm**2 + anterior_mm**2 + (arc_mm - arc_mm.clip(6, 66)) ** 2) < 6
    measurements = measure_labels((LABEL_VALUES["airway"] * is_in_capsule).astype(np.uint8), affine)
    airway = measurements["airway"]
    assert airway["min_area_mm2"] == pytest.approx(CYLINDER.min_area_mm2, rel=0.03)
    assert airway["length_mm"] == pytest.approx(72, rel=0.02)
    assert airway["retropalatal"]["length_mm"] is None
    assert ("undivided", "airway") in get_flag_set(measurements)


@pytest.mark.parametrize("tilt_deg", [0, 30])
@pytest.mark.parametrize(("taper_slope", "tolerance_mm"), [(0.6, 2), (100, 0.3)])
def test_closure_has_zero_area_a_level_and_a_length(tilt_deg, taper_slope, tolerance_mm):
    labels, affine, arc_mm, right_mm, anterior_mm = rasterize_with_coordinates(
        replace(CYLINDER, tilt_deg=tilt_deg)
    )
    labels[np.hypot(right_mm, anterior_mm) > taper_slope * (np.abs(arc_mm - 19.5) - 4.5)] = 0
    measurements = measure_labels(labels, affine)
    airway = measurements["airway"]
    for key in ("min_area_mm2", "min_axial_area_mm2", "min_area_ap_mm", "min_area_lateral_mm"):
        assert airway[key] == 0
    assert airway["closure_length_mm"] == pytest.approx(9, abs=tolerance_mm)
    assert airway["min_area_level_mm"] == pytest.approx(-19.5 * np.cos(np.radians(tilt_deg)), abs=1)
    assert airway["length_mm"] == pytest.approx(72, rel=0.02)
    assert airway["retropalatal"]["closure_length_mm"] == airway["closure_length_mm"]
    assert airway["retroglossal"]["min_area_mm2"] == pytest.approx(CYLINDER.min_area_mm2, rel=0.03)
    assert ("closure", "retropalatal_airway") in get_flag_set(measurements)
    assert ("closure", "retroglossal_airway") not in get_flag_set(measurements)
    for entries in measurements["profile"].values():
        closed_entries = [entry for entry in entries if abs(entry["distance_mm"] - 19.5) < 3]
        assert {entry["area_mm2"] for entry in closed_entries} == {0}


@settings(max_examples=20)
@given(strategies.integers(21, 57), strategies.integers(1, 30))
def test_gap_of_any_length_is_divided_between_the_regions(start, slice_count):
    airway = measure_column(make_column_prediction(gap=(start, start + slice_count)))
    gap_slices = set(range(start, start + slice_count))
    for region, slices in (("retropalatal", range(40, 60)), ("retroglossal", range(20, 40))):
        closed_mm = len(gap_slices & set(slices))
        assert airway[region]["length_mm"] == 20
        assert airway[region]["closure_length_mm"] == closed_mm
        assert airway[region]["min_area_mm2"] == (0 if closed_mm else 16)


def test_overlapping_components_are_closed_unless_a_voxel_connects_them():
    labels = np.zeros((60, 8, 16), np.uint8)
    labels[:33, 2:6, 2:7] = labels[28:, 2:6, 8:13] = RETROPALATAL
    airway = measure_airway(labels, np.eye(4))
    assert (airway["min_area_mm2"], airway["closure_length_mm"]) == (0, pytest.approx(1))
    assert airway["min_area_level_mm"] == pytest.approx(30, abs=1)
    labels[30, 3, 7] = RETROPALATAL
    assert measure_airway(labels, np.eye(4))["closure_length_mm"] == 0


def test_region_without_lumen_is_closed_over_its_whole_length():
    scan, labels = make_block_phantom()
    labels[labels == RETROPALATAL] = 0
    airway = measure_airway(labels, scan.ijk_to_ras)
    assert airway["closures"] == [{"top_level_mm": 29.5, "bottom_level_mm": 19.5, "length_mm": 10}]
    assert (airway["length_mm"], airway["retroglossal"]["min_area_mm2"]) == (20, 50)


def test_lumen_that_ends_short_of_a_visible_landmark_is_closed():
    airway = measure_column(make_column_prediction(start=30))
    assert airway["retroglossal"]["closure_length_mm"] == 10
    airway = measure_column(make_column_prediction(stop=50))
    assert airway["retropalatal"]["closure_length_mm"] == 10


def test_lumen_that_ends_at_padding_or_at_the_image_edge_is_not_closed():
    assert measure_column(make_column_prediction(start=30), padded_slice_count=30)["closures"] == []
    assert measure_column(make_column_prediction(start=30, left=0))["closures"] == []


def test_negative_intensities_above_the_background_are_not_padding():
    prediction = make_column_prediction(start=30)
    airway = measure_column(prediction, padded_slice_count=8, intensity_offset=-2)
    assert airway["retroglossal"]["closure_length_mm"] == 10


def test_levels_shorten_the_airway_without_closing_it():
    airway = measure_column(make_column_prediction(), Levels(hard_palate=49.5, inferior=29.5))
    assert (airway["length_mm"], airway["min_area_mm2"], airway["closures"]) == (20, 16, [])
    airway = measure_column(make_column_prediction(), Levels(inferior=49.5))
    assert (airway["length_mm"], airway["retroglossal"]["min_area_mm2"]) == (10, None)


def test_field_of_view_shortens_the_airway_without_closing_it():
    tube = TUBES["tilted"]
    labels, affine = tube.rasterize()
    measurements = measure_labels(labels[len(labels) // 2 - 8 :], affine)
    assert measurements["airway"]["min_area_mm2"] == pytest.approx(tube.min_area_mm2, rel=0.03)
    flags_by_key = {row.key: row.flags_text for row in get_rows(measurements)}
    assert flags_by_key["airway_length_mm"] == "incomplete"
    assert flags_by_key["retroglossal_min_area_mm2"] == "truncated"
    assert flags_by_key["retropalatal_min_area_mm2"] == ""


@given(
    strategies.integers(0, 10**6),
    strategies.floats(0.3, 0.999),
    AFFINE_STRATEGY,
    strategies.booleans(),
)
def test_random_masks_give_consistent_measurements(seed, quantile, affine, is_divided):
    rng = np.random.default_rng(seed)
    noise = ndimage.gaussian_filter(rng.random(rng.integers(2, 24, 3)), rng.uniform(0, 3))
    values = LABEL_VALUES["airway"]
    if is_divided:
        limits = LABEL_VALUES["laryngeal_airway"] + 0.9, LABEL_VALUES["nasopharynx"]
        values = np.linspace(*limits, len(noise))[:, None, None]
    labels = (values * (noise >= np.quantile(noise, quantile))).astype(np.uint8)
    measurements = measure_labels(labels, affine)

    assert repr(json.loads(json.dumps(measurements, allow_nan=False))) == repr(measurements)
    airway, profile = measurements["airway"], measurements["profile"]
    if profile:
        assert (airway["min_area_mm2"] == 0) == (airway["closure_length_mm"] > 0)
        assert airway["closure_length_mm"] <= airway["length_mm"]
        min_area_mm2 = min(entry["area_mm2"] for entry in profile["perpendicular"])
        assert airway["min_area_mm2"] == pytest.approx(min_area_mm2, rel=1e-3, abs=0.01)
