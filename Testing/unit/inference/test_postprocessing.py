import numpy as np
import pytest
import torch

from UpperAirwaySegLib.core.anatomy import STRUCTURES, Landmark
from UpperAirwaySegLib.core.geometry import Grid
from UpperAirwaySegLib.inference.model import NetworkRole
from UpperAirwaySegLib.inference.postprocessing import (
    MIN_TISSUE_COMPONENT_FRACTION,
    remove_false_positives,
    remove_nasal_islands,
    remove_spurious_components,
)
from UpperAirwaySegLib.inference.probability_map import ProbabilityMap


@pytest.mark.parametrize(
    ("label", "gap_mm", "slice_count", "expected_slice_count"),
    [
        ("soft_palate", 6, 5, 25),
        ("soft_palate", 40, 5, 20),
        ("fat_pads", 40, 5, 25),
        ("fat_pads", 80, 5, 20),
        ("fat_pads", 6, 1, 20),
    ],
)
def test_small_or_distant_component_is_removed(label, gap_mm, slice_count, expected_slice_count):
    grid = Grid.create_axis_aligned((0, 0, 0), (4, 4, 80), 2.0)
    probability_map = ProbabilityMap((label,), torch.zeros(1, 80, 4, 4), grid)
    channel = probability_map.get_channel(label)
    channel[:20] = 1
    channel[20 + gap_mm // 2 :][:slice_count] = 1
    remove_spurious_components(probability_map, label, MIN_TISSUE_COMPONENT_FRACTION)
    assert channel[:, 0, 0].sum() == expected_slice_count


def test_air_in_front_of_the_soft_palate_is_not_airway():
    grid = Grid.create_axis_aligned((0, 0, 0), (4, 12, 30), 2.0)
    tissues = ProbabilityMap(("airway", "soft_palate"), torch.zeros(2, 30, 12, 4), grid)
    tissues.get_channel("soft_palate")[10:, 4:7] = 1
    tissues.get_channel("airway")[:] = 1 - tissues.get_channel("soft_palate")
    lumen = ProbabilityMap(("airway",), tissues.probabilities[:1].clone(), grid)
    expected = lumen.get_channel("airway").clone()
    # The air behind the palate, below its tip, and near or above the hard palate remains.
    expected[10:20, 7:] = 0

    landmarks_mm = {
        Landmark.HARD_PALATE: np.array([4, 20, 45]),
        Landmark.PALATE_TIP: np.array([4, 10, 20]),
    }
    maps = {NetworkRole.TISSUES: tissues, NetworkRole.LOWER_LUMEN: lumen}
    remove_false_positives(maps, landmarks_mm)
    assert torch.equal(lumen.get_channel("airway"), expected)
    assert torch.equal(tissues.get_channel("airway"), expected)


def test_only_small_detached_parts_of_the_nose_are_erased():
    nasal_value = STRUCTURES["nasal_cavity"].value
    expected = np.zeros((20, 20, 20), np.uint8)
    expected[:8, :8, :8] = nasal_value  # behind an obstruction
    expected[15, 15, 15] = STRUCTURES["airway"].value
    expected[15, 16, 15] = nasal_value
    labels = expected.copy()
    labels[12, :3, :3] = nasal_value
    remove_nasal_islands(labels, voxel_volume_ml=0.001)
    assert np.array_equal(labels, expected)
