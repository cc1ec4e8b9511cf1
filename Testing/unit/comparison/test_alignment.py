from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings

from support.phantoms import make_affine, make_triple_strategy
from support.visits import make_visit
from UpperAirwaySegLib import Levels
from UpperAirwaySegLib.comparison.alignment import SkullAlignment, SkullOrigin, compute_depths_mm
from UpperAirwaySegLib.comparison.figures import render_comparison_figures
from UpperAirwaySegLib.core.head_pose import PoseSource


@pytest.fixture(scope="module")
def before():
    return make_visit()


@settings(max_examples=4)
@given(make_triple_strategy(-20, 20), make_triple_strategy(-100, 100))
def test_the_alignment_undoes_the_pose_whatever_the_airway(before, rotation_deg, origin_ras):
    after = make_visit(waist_voxels=2, rotation_deg=rotation_deg, origin_ras=origin_ras)
    alignment = SkullAlignment.from_results(before, after)
    assert alignment.origin == SkullOrigin.LANDMARK
    movement = make_affine(rotation_deg=rotation_deg, origin_ras=origin_ras)
    assert alignment.after_to_before @ movement == pytest.approx(np.eye(4), abs=0.11)

    entries = after.measurements["profile"]["axial"]
    waist = min(entries, key=lambda entry: entry["area_mm2"])
    assert compute_depths_mm([waist], alignment.after_to_skull)[0] == pytest.approx(8.25, abs=2)


def test_a_user_set_level_does_not_move_the_origin(before):
    after = make_visit(origin_ras=(10, 20, 0), levels=Levels(hard_palate=42))
    alignment = SkullAlignment.from_results(before, after)
    assert alignment.origin == SkullOrigin.ATTACHMENT
    assert alignment.after_to_before[:3, 3] == pytest.approx((-10, -20, 0))


def test_without_one_pose_neither_visit_is_rotated():
    tilted = make_visit(rotation_deg=(15, 0, 0))
    after = make_visit(rotation_deg=(15, 0, 0), pose_source=PoseSource.SCANNER)
    alignment = SkullAlignment.from_results(tilted, after)
    assert alignment.after_to_before == pytest.approx(np.eye(4))
    assert "not rotated" in alignment.description


def test_without_the_hard_palate_nothing_is_superimposed(before):
    masks = {name: mask for name, mask in before.segmentation.masks.items() if "palate" not in name}
    after = replace(
        before,
        measurements=before.measurements | {"level_planes": {}},
        segmentation=replace(before.segmentation, masks=masks),
    )
    alignment = SkullAlignment.from_results(before, after)
    assert "not aligned" in alignment.description
    assert alignment.origin == SkullOrigin.PALATE_TIP
    figures = render_comparison_figures(before, after, alignment)
    assert (len(figures.midlines), figures.surfaces) == (2, {})


def test_the_images_of_a_moved_head_coincide(before):
    after = make_visit(rotation_deg=(14, -5, 8), origin_ras=(30, -40, 50))
    figures = render_comparison_figures(before, after, SkullAlignment.from_results(before, after))
    midlines = [figure.image for figure in figures.midlines]
    surfaces = [figures.surfaces[title].left_image for title in ("Before", "After")]
    for images in (midlines, surfaces):
        first, second = (np.asarray(image, float).ravel() for image in images)
        assert np.corrcoef(first, second)[0, 1] > 0.98
