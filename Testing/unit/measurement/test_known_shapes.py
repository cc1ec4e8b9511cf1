"""The literature's measures and the finding, on a pharynx whose dimensions are known."""

from functools import cache

import numpy as np
import pytest

from support.phantoms import LABEL_VALUES
from support.pharynx import (
    AP_DIAMETER_MM,
    STENOSIS_DEPTH_MM,
    TILTED_POSE,
    Pharynx,
    compute_expected_values,
)
from UpperAirwaySegLib.core.anatomy import Boundary
from UpperAirwaySegLib.core.flags import Flag, FlagCode
from UpperAirwaySegLib.core.geometry import Grid
from UpperAirwaySegLib.measurement.finding import describe_finding
from UpperAirwaySegLib.measurement.quality import Quality
from UpperAirwaySegLib.measurement.static_tables import HEADLINE_KEYS
from UpperAirwaySegLib.measurement.tables import get_rows

UPRIGHT = Pharynx(spacing_mm=(1, 1, 1.5))
TILTED = Pharynx(spacing_mm=(1, 1, 1.5), pose=TILTED_POSE)
THICK_TILTED = Pharynx(spacing_mm=(0.8, 0.8, 3), pose=TILTED_POSE)
COARSE = Pharynx(spacing_mm=(2, 2, 2))


@cache
def measure_pharynx(pharynx):
    return pharynx.measure_labels(*pharynx.rasterize()).measurements


def measure_edited(edit, pharynx=COARSE):
    """Measure the labels after ``edit(labels, x, y, z)``, which gets each voxel's position."""
    labels, affine = pharynx.rasterize()
    points_ras = Grid(labels.shape, affine).get_points_ras(np.ones(labels.shape, bool))
    edit(labels, *points_ras.T.reshape(3, *labels.shape))
    return pharynx.measure_labels(labels, affine).measurements


def index_rows(measurements):
    return {row.key: row for row in get_rows(measurements)}


def add_flag(flag):
    return measure_pharynx(UPRIGHT) | {"flags": [flag.to_dict()]}


@pytest.mark.parametrize("pharynx", [UPRIGHT, TILTED, THICK_TILTED])
def test_measures_are_within_three_percent_or_one_voxel(pharynx):
    rows = index_rows(measure_pharynx(pharynx))
    pixel_mm, _, slice_mm = pharynx.spacing_mm
    for key, expected in compute_expected_values(pharynx).items():
        tolerance = 0.0
        if key.endswith("_mm"):
            is_vertical = "height" in key or "below" in key
            tolerance = slice_mm if is_vertical else pixel_mm
        elif key.endswith(("percent_mm2", "min_area_mm2")):
            tolerance = pixel_mm * AP_DIAMETER_MM / 2  # half a row of voxels across the section
        assert rows[key].value == pytest.approx(expected, rel=0.03, abs=tolerance), key
        assert rows[key].quality == Quality.VALID or "nasopharynx_min_area_" in key, key


@pytest.mark.parametrize(
    ("region", "prefix", "section_key"),
    [
        ("retropalatal", "min_area", "min_section"),
        ("retropalatal", "min_axial_area", "min_axial_section"),
        ("nasopharynx", "min_area", "min_section"),
    ],
)
def test_stored_diameters_cross_the_lumen_in_their_plane(region, prefix, section_key):
    caliber = measure_pharynx(TILTED)["airway"][region]
    section = caliber[section_key]
    assert section["lateral_axis_ras"] == pytest.approx(TILTED_POSE.head_to_ras[:3, 0], abs=0.05)
    assert section["ap_axis_ras"] @ TILTED_POSE.anterior_ras > 0.5
    for name in ("ap", "lateral"):
        ((start, end),) = np.array(section[f"{name}_segments_ras"])
        length_mm = abs((end - start) @ section[f"{name}_axis_ras"])
        assert length_mm == pytest.approx(caliber[f"{prefix}_{name}_mm"], abs=0.3)
        offset_ras = (start + end) / 2 - section["point_ras"]
        assert abs(offset_ras @ section["normal_ras"]) < 0.02
        assert np.linalg.norm(offset_ras) < 2.5


def test_rows_are_located_grouped_and_defined():
    rows = index_rows(measure_pharynx(TILTED))
    for key, expected_mm in {
        "retropalatal_min_axial_area_mm2": (0, 0, -STENOSIS_DEPTH_MM),
        "airway_area_50_percent_mm2": (0, 0, -30),
        "lateral_wall_left_thickness_mm": (-10, 0, -STENOSIS_DEPTH_MM),
        "soft_palate_length_mm": (0, 20, -12),
        "tongue_height_mm": (0, 50, -30),
    }.items():
        assert rows[key].point_ras @ TILTED_POSE.head_to_ras[:3, :3] == pytest.approx(
            expected_mm, abs=2
        )
    assert all(row.group and row.definition.endswith(".") for row in rows.values())
    assert {key for key, row in rows.items() if row.is_headline} == set(HEADLINE_KEYS)
    # A DICOM code's meaning has at most 64 characters.
    assert len({row.title[:64] for row in rows.values()}) == len(rows)


@pytest.mark.parametrize(
    ("flag", "lower_bound_keys", "suspect_keys"),
    [
        (
            Flag(FlagCode.TRUNCATED, "", "mandible"),
            {"mandible_length_mm", "mandible_width_mm", "mandible_enclosed_volume_ml"},
            set(),
        ),
        (
            Flag(FlagCode.TRUNCATED, "", "soft_palate"),
            {"soft_palate_length_mm"},
            {"soft_palate_thickness_mm"},
        ),
        (
            Flag(FlagCode.TRUNCATED, "", "retropalatal_airway"),
            {"airway_oropharynx_volume_ml"},
            {"airway_mean_area_mm2", "lateral_wall_left_thickness_mm"}
            | {"retroglossal_min_area_below_palate_mm", "airway_area_90_percent_mm2"},
        ),
        (
            Flag(FlagCode.LEVEL_GUESSED, "", level=Boundary.HARD_PALATE),
            set(),
            {"nasopharynx_min_area_mm2", "lateral_walls_volume_ml", "airway_area_0_percent_mm2"},
        ),
    ],
)
def test_quality_follows_the_structures_and_levels(flag, lower_bound_keys, suspect_keys):
    rows = index_rows(add_flag(flag))
    assert {rows[key].quality for key in lower_bound_keys} <= {Quality.LOWER_BOUND}
    assert {rows[key].quality for key in suspect_keys} <= {Quality.SUSPECT}
    for key in ("tongue_length_mm", "whole_tongue_volume_ml", "retroglossal_mean_area_mm2"):
        assert rows[key].quality == Quality.VALID


def test_stray_voxels_change_no_dimension():
    def add_stray_voxels(labels, x, y, z):
        labels[(np.abs(x) < 1) & (np.abs(y - 98) < 1) & (np.abs(z) < 1)] = LABEL_VALUES["tongue"]
        labels[(x > 48) & (x < 52) & (np.abs(y) < 2) & (np.abs(z) < 2)] = LABEL_VALUES["mandible"]

    expected = measure_pharynx(COARSE)["dimensions"]
    assert measure_edited(add_stray_voxels)["dimensions"] == pytest.approx(expected, abs=0.5)


def test_nasopharynx_without_an_inlet_is_not_measured():
    def erase_nose(labels, *_):
        labels[labels == LABEL_VALUES["nasal_cavity"]] = 0

    assert set(measure_edited(erase_nose)["airway"]["nasopharynx"].values()) == {None}


@pytest.mark.parametrize("top_label", [0, LABEL_VALUES["nasal_cavity"]])
def test_straight_nasopharynx_has_axial_sections(top_label):
    def straighten(labels, x, y, z):
        labels[z > 0] = 0
        is_tube = (np.abs(x) < np.where(np.abs(z - 12) < 4, 4, 10)) & (np.abs(y) < 6) & (z > 0)
        labels[is_tube & (z < 36)] = top_label
        labels[is_tube & (z < 26)] = LABEL_VALUES["nasopharynx"]

    nasopharynx = measure_edited(straighten)["airway"]["nasopharynx"]
    assert nasopharynx["min_area_mm2"] == pytest.approx(8 * 12, rel=0.03)
    assert nasopharynx["length_mm"] == pytest.approx(26, abs=2)


def test_finding_names_the_narrowest_region():
    assert describe_finding(measure_pharynx(TILTED)).startswith(
        "The airway is narrowest behind the soft palate, 15 mm below the hard palate ("
    )
    child = Pharynx(spacing_mm=(2, 2, 2), adenoid_scale=0.4)
    assert "narrowest in the nasopharynx (" in describe_finding(measure_pharynx(child))


@pytest.mark.parametrize(
    ("is_blocked", "expected"),
    [
        (lambda y, z: np.abs(z + 45) < 3, "for 6.0 mm behind the tongue, 45 mm below the hard"),
        (lambda y, z: (z > 0) & (np.abs(y + z - 14) < 3), "in the nasopharynx."),
        (lambda y, z: (z > 0) & (y > 10) & (y < 18), "in the nasopharynx."),
    ],
)
def test_finding_reports_a_closure(is_blocked, expected):
    def close_airway(labels, _, y, z):
        labels[is_blocked(y, z)] = 0

    assert describe_finding(measure_edited(close_airway)).startswith(
        f"The airway is closed {expected}"
    )


def test_finding_uses_only_valid_measures():
    finding = describe_finding(add_flag(Flag(FlagCode.TRUNCATED, "", "retropalatal_airway")))
    assert "narrowest" not in finding
    assert finding.endswith("; it was not measured reliably behind the soft palate.")
    finding = describe_finding(add_flag(Flag(FlagCode.NOISY, "")))
    assert finding == "The airway's narrowest point was not measured reliably."
