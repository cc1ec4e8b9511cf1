import json

import numpy as np
import pytest
from hypothesis import given, strategies

from support.measuring import make_located_prediction
from support.phantoms import LABEL_VALUES, make_affine, make_segmentation
from support.results import get_flags
from UpperAirwaySegLib import Levels, Scan
from UpperAirwaySegLib.core.anatomy import Boundary
from UpperAirwaySegLib.core.enums import Mode
from UpperAirwaySegLib.core.prediction import StaticPrediction
from UpperAirwaySegLib.errors import LevelsError
from UpperAirwaySegLib.pipeline.factory import create_pipeline

SHAPE = (100, 12, 12)
#: Between slices, so that no proposed plane crosses a voxel.
PROPOSED_HEIGHTS_MM = {
    Boundary.SUPERIOR: 90.5,
    Boundary.HARD_PALATE: 59.5,
    Boundary.PALATE_TIP: 41.5,
    Boundary.EPIGLOTTIS_BASE: 24.5,
    Boundary.INFERIOR: 9.5,
    Boundary.LUMEN_END: 0,
}
LEVELS_STRATEGY = strategies.builds(
    Levels,
    strategies.none() | strategies.floats(80, 99),
    strategies.none() | strategies.floats(30, 75),
    strategies.none() | strategies.floats(0, 28),
) | strategies.builds(
    Levels,
    palate_tip=strategies.none() | strategies.floats(35, 58),
    epiglottis_base=strategies.none() | strategies.floats(11, 34),
)


def make_column_prediction(ijk_to_ras=None):
    """Columns of lumen and wall, one voxel across and 100 high, beside a nose and a palate."""
    labels = np.zeros(SHAPE, np.uint8)
    labels[:, 5, 5] = LABEL_VALUES["airway"]
    labels[:, 5, 6] = LABEL_VALUES["retropalatal_walls"]
    labels[55:, 7, 5] = LABEL_VALUES["nasal_cavity"]
    labels[42:60, 6, 5] = LABEL_VALUES["soft_palate"]
    return make_located_prediction(make_segmentation(labels, ijk_to_ras), PROPOSED_HEIGHTS_MM, 5)


def get_slice_extents(prediction):
    masks = prediction.segmentation.masks
    return {name: (mask.box[0].start, mask.box[0].stop - 1) for name, mask in masks.items()}


def measure_prediction(prediction):
    return create_pipeline(Scan(np.ones(SHAPE), np.eye(4)), Mode.STATIC).measure(prediction)


def test_proposed_levels_partition_the_lumen_and_the_nasal_floor_stays_nasal():
    assert get_slice_extents(make_column_prediction().apply_levels(Levels())) == {
        "nasal_cavity": (55, 90),
        "nasopharynx": (60, 90),
        "retropalatal_airway": (42, 59),
        "retroglossal_airway": (25, 41),
        "laryngeal_airway": (10, 24),
        "soft_palate": (42, 59),
        "retropalatal_walls": (42, 59),
        "retroglossal_walls": (25, 41),
    }


def test_the_users_levels_override_the_proposed_ones():
    extents = get_slice_extents(make_column_prediction().apply_levels(Levels(95, 65, 3)))
    assert extents["nasopharynx"] == (65, 95)
    assert extents["retropalatal_walls"] == (42, 64)
    assert extents["laryngeal_airway"] == (3, 24)


def test_the_users_divisions_move_the_lumen_and_the_walls():
    prediction = make_column_prediction().apply_levels(Levels())
    extents = get_slice_extents(prediction.apply_levels(Levels(palate_tip=50, epiglottis_base=20)))
    assert extents["retropalatal_airway"] == extents["retropalatal_walls"] == (50, 59)
    assert extents["retroglossal_airway"] == extents["retroglossal_walls"] == (20, 49)
    assert extents["laryngeal_airway"] == (10, 19)


@pytest.mark.parametrize(
    ("levels", "cause"),
    [
        (Levels(inferior=70), "proposed hard palate"),
        (Levels(palate_tip=65), "proposed hard palate"),
        (Levels(epiglottis_base=45), "proposed palate tip"),
    ],
)
def test_a_level_that_crosses_a_proposed_one_is_rejected(levels, cause):
    with pytest.raises(LevelsError, match=cause):
        make_column_prediction().apply_levels(levels)


@given(LEVELS_STRATEGY, LEVELS_STRATEGY)
def test_the_result_does_not_depend_on_earlier_levels(earlier_levels, levels):
    moved = make_column_prediction().apply_levels(earlier_levels).apply_levels(levels)
    expected = make_column_prediction().apply_levels(levels)
    assert not moved.segmentation.find_differing_structures(expected.segmentation)


@given(LEVELS_STRATEGY)
def test_the_levels_of_a_stored_prediction_can_be_moved(levels):
    prediction = make_column_prediction().apply_levels(levels)
    data = json.loads(json.dumps(prediction.to_dict()))
    moved = StaticPrediction.from_dict(data, prediction.segmentation.grid).apply_levels(Levels())
    expected = make_column_prediction().apply_levels(Levels())
    assert not moved.segmentation.find_differing_structures(expected.segmentation)


def test_edits_survive_trimming_and_moving_other_levels():
    prediction = make_column_prediction().apply_levels(Levels())
    labels = prediction.segmentation.to_labels()
    labels[12, 5, 5] = 0
    labels[[5, 14], 0, 0] = LABEL_VALUES["laryngeal_airway"]
    edited = prediction.apply_edit(make_segmentation(labels))
    assert edited.provenance.is_edited
    assert edited.apply_levels(Levels(superior=85)).segmentation.to_labels()[5, 0, 0]
    restored = edited.apply_levels(Levels(inferior=20)).apply_levels(Levels(inferior=2))
    assert restored.segmentation.to_labels()[[5, 14], 0, 0].all()
    assert not restored.segmentation.to_labels()[12, 5, 5]


@pytest.mark.parametrize(("inferior_mm", "is_flagged"), [(8, False), (2, True)])
def test_an_inferior_level_below_the_segmented_lumen_is_flagged(inferior_mm, is_flagged):
    prediction = make_column_prediction()
    prediction.proposed_ras[Boundary.LUMEN_END][2] = 6
    result = measure_prediction(prediction.apply_levels(Levels(inferior=inferior_mm)))
    assert (("truncated", "laryngeal_airway") in get_flags(result)) == is_flagged


@pytest.mark.parametrize(
    ("levels", "name"),
    [
        (Levels(inferior=50), "retroglossal_airway"),
        (Levels(hard_palate=35), "retropalatal_airway"),
        (Levels(hard_palate=35), "retropalatal_walls"),
        (Levels(superior=80.3, hard_palate=80.2), "nasopharynx"),
    ],
)
def test_a_part_that_the_levels_exclude_is_not_reported_as_closed(levels, name):
    result = measure_prediction(make_column_prediction().apply_levels(levels))
    assert result.measurements["structures"][name]["volume_ml"] is None
    assert ("outside_levels", name) in get_flags(result)


def test_a_marked_slice_of_a_tilted_scan_is_the_cutting_plane():
    affine = make_affine((1, 1, 1), (20, 5, 0))
    levels = Levels.from_slices(Scan(np.zeros(SHAPE), affine), 80, 50, 8)
    extents = get_slice_extents(make_column_prediction(affine).apply_levels(levels))
    assert extents["nasopharynx"] == (50, 80)
    assert extents["nasal_cavity"][1] == 80
    assert extents["laryngeal_airway"][0] == 8
