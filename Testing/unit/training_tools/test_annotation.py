"""Rasterizing outlines, and in-plane Dice, on rectangles of known area."""

import json

import numpy as np
import pytest
import SimpleITK as sitk

from support.phantoms import LABEL_VALUES
from tools import sources
from tools.annotation import rasterize_plane, read_cine_annotation
from tools.metrics import compute_in_plane_dice, compute_inter_reader_dice
from UpperAirwaySegLib.core.geometry import Grid
from UpperAirwaySegLib.core.image import Scan


@pytest.fixture
def grid():
    """1 mm voxels that fill the cube from 0 to 40 mm."""
    return Grid.create_axis_aligned((0.5, 0.5, 0.5), (40, 40, 40), 1.0)


def rasterize_rectangles(grid, orientation="axial", unread=(), **rectangles):
    """Rasterize a plane at 20 mm. Each rectangle is (left, bottom, right, top)."""
    structures = {
        name: [[[left, bottom], [right, bottom], [right, top], [left, top]]]
        for name, (left, bottom, right, top) in rectangles.items()
    }
    plane = {"plane": orientation, "at_mm": 20, "structures": structures, "unread": list(unread)}
    return rasterize_plane(plane, grid, spacing_mm=0.5)


def compute_area_mm2(plane, name):
    return plane.masks[name].sum() * 0.5**2


@pytest.mark.parametrize(
    ("orientation", "expected_ras"),
    [("sagittal", (20, 5, 31)), ("coronal", (5, 20, 31)), ("axial", (5, 31, 20))],
)
def test_rectangle_has_its_area_and_position(grid, orientation, expected_ras):
    plane = rasterize_rectangles(grid, orientation, airway=(0, 28, 10, 34))
    assert compute_area_mm2(plane, "airway") == 60
    centroid_ras = plane.points_ras[plane.masks["airway"]].mean(axis=0)
    assert centroid_ras == pytest.approx(expected_ras, abs=0.02)


def test_airway_takes_precedence_over_tongue_and_unknown_over_both(grid):
    plane = rasterize_rectangles(
        grid, airway=(10, 0, 20, 10), tongue=(0, 0, 15, 10), unknown=(0, 0, 40, 2)
    )
    assert compute_area_mm2(plane, "airway") == compute_area_mm2(plane, "tongue") == 80
    assert len(plane.points_ras) * 0.5**2 == 40 * 38


def test_unread_and_absent_optional_structures_are_unannotated(grid):
    plane = rasterize_rectangles(grid, unread=["fat_pads"], other_tongue=(0, 0, 5, 5))
    expected = {"other_tongue", "tongue", "mandible", "soft_palate", "airway", "epiglottis"}
    assert set(plane.masks) == expected


def test_in_plane_dice_merges_the_pharynx_parts_and_pools_the_planes(grid):
    labels = np.zeros(grid.shape, np.uint8)
    labels[:, 10:15, 10:20] = LABEL_VALUES["retropalatal_airway"]
    labels[:, 15:20, 10:20] = LABEL_VALUES["retroglossal_airway"]
    image = Scan(labels, grid.ijk_to_ras)
    shifted = rasterize_rectangles(grid, airway=(15, 10, 25, 20))
    assert compute_in_plane_dice(image, [shifted]) == {"airway": pytest.approx(0.5, abs=0.005)}

    empty = rasterize_rectangles(grid)
    pooled = compute_in_plane_dice(image, [shifted, empty])
    assert pooled == {"airway": pytest.approx(2 * 50 / (200 + 100), abs=0.005)}


def test_inter_reader_dice_excludes_what_either_reader_ignores(grid):
    first = rasterize_rectangles(grid, airway=(0, 0, 20, 10), unknown=(25, 0, 40, 40))
    second = rasterize_rectangles(grid, airway=(10, 0, 30, 10), unknown=(0, 0, 5, 40))
    assert compute_inter_reader_dice([first], [second]) == {"airway": pytest.approx(2 * 100 / 300)}


def test_cine_tissues_override_the_airway_in_the_frames_that_have_their_key(tmp_path, monkeypatch):
    voxels = np.random.default_rng(0).random((3, 32, 32), np.float32)
    frame = sitk.GetImageFromArray(voxels)
    # The three sagittal slices are at R = 0, -6 and -12 mm; A and S run from 0 to 62 mm.
    frame.SetDirection((0, 0, 1, -1, 0, 0, 0, 1, 0))
    frame.SetSpacing((2, 2, 6))
    sitk.WriteImage(sitk.JoinSeries([frame, frame]), tmp_path / "series.nii.gz")
    airway = [[[10, 10], [20, 10], [20, 40], [10, 40]]]
    soft_palate = [[[15, 30], [30, 30], [30, 40], [15, 40]]]
    frames = {
        "0": {"airway": airway, "soft_palate": soft_palate, "epiglottis": []},
        "1": {"airway": airway},
    }
    (tmp_path / "cine").mkdir()
    outlines = {"landmarks_as": {"inferior": [15, 10]}, "frames": frames}
    (tmp_path / "cine" / "series.json").write_text(json.dumps(outlines))
    monkeypatch.setattr(sources, "OUTLINES_DIRECTORY", tmp_path)

    cine = read_cine_annotation(tmp_path / "series.nii.gz", spacing_mm=1.0)

    areas_mm2 = {
        name: {frame_index: mask.sum() for frame_index, mask in masks.items()}
        for name, masks in {"airway": cine.airway_masks, **cine.tissue_masks}.items()
    }
    expected = {"airway": {0: 250, 1: 300}, "soft_palate": {0: 150}, "epiglottis": {0: 0}}
    assert areas_mm2 == expected
    assert cine.grid.get_points_ras(cine.airway_masks[0])[:, 0] == pytest.approx(-6)
