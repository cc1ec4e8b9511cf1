"""Dividing and trimming a vertical column of lumen, whose volume between planes is known."""

import numpy as np
import pytest
from hypothesis import given, strategies

from support.phantoms import LABEL_VALUES, make_affine, make_segmentation
from UpperAirwaySegLib.core.anatomy import LEVELS, PHARYNX_PARTS, Boundary
from UpperAirwaySegLib.core.levels import Plane
from UpperAirwaySegLib.core.partitioning import CuttingPlanes, divide_airway, trim_to_levels

SLICE_SPACING_MM = 4
AREA_MM2 = 144
SLICE_VOXEL_COUNT = 144
CENTER_MM = 7.5
#: The centres of slices 27, 21, 15, 9 and 3.
SLICE_HEIGHTS_MM = np.array([108.0, 84, 60, 36, 12])
OFFSETS_STRATEGY = strategies.tuples(*[strategies.floats(-4, 4)] * len(LEVELS))
NORMAL_STRATEGY = strategies.tuples(*[strategies.floats(-0.4, 0.4)] * 2, strategies.just(1))


def make_column():
    labels = np.zeros((31, 16, 16), np.uint8)
    labels[:, 2:14, 2:14] = LABEL_VALUES["airway"]
    return make_segmentation(labels, make_affine((1, 1, SLICE_SPACING_MM)))


def make_planes(heights_mm, normal_ras=(0, 0, 1)):
    return {
        level: Plane((CENTER_MM, CENTER_MM, height_mm), normal_ras)
        for level, height_mm in zip(LEVELS, heights_mm, strict=True)
    }


def cut_segmentation(segmentation, planes, user_levels=()):
    """Return the kept and the trimmed voxels."""
    cutting_planes = CuttingPlanes.create(segmentation, planes, user_levels)
    return trim_to_levels(divide_airway(segmentation, cutting_planes), cutting_planes)


def compute_part_heights_mm(segmentation):
    """Return the volume of each part of the pharynx, divided by the column's area."""
    volumes_ml = [
        segmentation.compute_volume_ml(segmentation.masks[name]) for name in PHARYNX_PARTS
    ]
    return 1000 * np.array(volumes_ml) / AREA_MM2


@given(OFFSETS_STRATEGY, NORMAL_STRATEGY)
def test_each_part_has_the_volume_between_its_planes(offsets_mm, normal_ras):
    heights_mm = SLICE_HEIGHTS_MM + offsets_mm
    kept, _ = cut_segmentation(make_column(), make_planes(heights_mm, normal_ras))
    expected_mm = pytest.approx(-np.diff(heights_mm), abs=0.05 * SLICE_SPACING_MM)
    assert compute_part_heights_mm(kept) == expected_mm


@pytest.mark.parametrize("level", LEVELS)
def test_volumes_change_smoothly_as_a_plane_moves_through_a_slice(level):
    step_mm = SLICE_SPACING_MM / 10
    is_moved = np.array([other == level for other in LEVELS])
    part_heights_mm = []
    for step_index in range(12):
        planes = make_planes(SLICE_HEIGHTS_MM + step_index * step_mm * is_moved)
        part_heights_mm.append(compute_part_heights_mm(cut_segmentation(make_column(), planes)[0]))
    for changes_mm in np.diff(part_heights_mm, axis=0):
        assert changes_mm == pytest.approx(-np.diff(step_mm * is_moved), abs=0.1 * step_mm)


@given(OFFSETS_STRATEGY, NORMAL_STRATEGY)
def test_every_voxel_is_in_exactly_one_part_kept_or_trimmed(offsets_mm, normal_ras):
    column = make_column()
    kept, trimmed = cut_segmentation(column, make_planes(SLICE_HEIGHTS_MM + offsets_mm, normal_ras))
    assert tuple(kept.masks) == PHARYNX_PARTS
    masks = [*kept.masks.values(), *trimmed.masks.values()]
    assert sum(mask.voxels.sum() for mask in masks) == np.count_nonzero(column.to_labels())
    assert np.array_equal(kept.merge(trimmed).to_labels() > 0, column.to_labels() > 0)


@given(OFFSETS_STRATEGY, NORMAL_STRATEGY)
def test_trimming_again_at_the_same_planes_removes_nothing(offsets_mm, normal_ras):
    planes = make_planes(SLICE_HEIGHTS_MM + offsets_mm, normal_ras)
    kept, _ = cut_segmentation(make_column(), planes)
    kept_again, trimmed_again = cut_segmentation(kept, planes)
    assert not trimmed_again.masks
    assert not kept_again.find_differing_structures(kept)


def test_marked_slice_stays_whole_but_a_proposed_plane_halves_it():
    planes = make_planes(SLICE_HEIGHTS_MM)
    labels = cut_segmentation(make_column(), planes, LEVELS)[0].to_labels()
    names = ["nasopharynx", *PHARYNX_PARTS]
    for height_mm, name in zip(SLICE_HEIGHTS_MM, names, strict=True):
        slice_labels = labels[round(height_mm / SLICE_SPACING_MM)]
        assert np.count_nonzero(slice_labels == LABEL_VALUES[name]) == SLICE_VOXEL_COUNT, name

    labels = cut_segmentation(make_column(), planes, [Boundary.SUPERIOR])[0].to_labels()
    assert np.count_nonzero(labels[21] == LABEL_VALUES["nasopharynx"]) == SLICE_VOXEL_COUNT / 2
