import numpy as np
import pytest
import torch
from scipy import ndimage

from UpperAirwaySegLib.core.geometry import Grid
from UpperAirwaySegLib.inference.frame_decoding import (
    average_into_voxels,
    decode_frame,
    estimate_confidences,
    label_passages,
)
from UpperAirwaySegLib.inference.probability_map import ProbabilityMap
from UpperAirwaySegLib.measurement.airway.lumen_frames import MIN_AIR_FRACTION

FINE_GRID = Grid.create_axis_aligned((0, 0, 0), (30, 30, 30), 1.0)


@pytest.mark.parametrize("offset_mm", [0.0, 0.7, 1.5, 2.2])
def test_slit_keeps_its_width_wherever_it_lies_in_a_coarse_voxel(offset_mm):
    probabilities = torch.zeros(1, *FINE_GRID.shape)
    probabilities[:, :, 14] = 0.9
    probability_map = ProbabilityMap(("airway",), probabilities, FINE_GRID)
    grid = Grid.create_axis_aligned((4, offset_mm, 4), (6, 9, 6), 2.9)
    (fractions,) = average_into_voxels(probability_map, grid)
    assert 2.9 * fractions.sum(axis=1) == pytest.approx(0.9, rel=0.05)


@pytest.mark.parametrize("offset_mm", [0.0, 1.0, 2.0])
@pytest.mark.parametrize(
    ("waist_fraction", "waist_mm", "expected_count"), [(0.1, 1, 2), (0.3, 9, 1)]
)
def test_coarse_voxels_neither_bridge_a_short_contact_nor_close_a_slit(
    offset_mm, waist_fraction, waist_mm, expected_count
):
    probabilities = torch.zeros(1, *FINE_GRID.shape)
    probabilities[:, :, 10:20, 10:20] = 1
    probabilities[:, 12 : 12 + waist_mm] = 0
    probabilities[:, 12 : 12 + waist_mm, 14, 10:20] = waist_fraction
    probability_map = ProbabilityMap(("airway",), probabilities, FINE_GRID)
    grid = Grid.create_axis_aligned((15, offset_mm, offset_mm), (1, 9, 9), 2.9)
    box = tuple(slice(0, size) for size in grid.shape)
    (fractions,) = average_into_voxels(probability_map, grid)
    (passages,) = label_passages(probability_map, grid, is_cine=False)
    frame = decode_frame({"airway": fractions}, passages, grid, box, None)
    is_air = frame.lumen.to_array(box) | (
        frame.detail.air_fraction.to_array(box) >= MIN_AIR_FRACTION
    )
    assert ndimage.label(is_air, np.ones((3, 3, 3)))[1] == expected_count


def test_lumen_mask_keeps_a_slit_but_not_haze_and_excludes_the_tissues():
    # The rows, inferior first, are open, a slit and closed.
    air = np.array([[0.9, 0.8, 0.1], [0.1, 0.4, 0.0], [0.0, 0.1, 0.0]])[..., None]
    palate = np.array([[0.0, 0.0, 0.1], [0.0, 0.6, 1.0], [0.0, 0.5, 1.0]])[..., None]
    grid = Grid.create_axis_aligned((0, 0, 0), (1, 3, 3), 2.0)
    box = (slice(0, 3), slice(0, 3), slice(0, 1))
    frame = decode_frame(
        {"airway": air, "soft_palate": palate}, (air > 0.2).astype(int), grid, box, 0.9
    )
    assert frame.lumen.to_array(box)[..., 0].tolist() == [[1, 1, 0], [0, 1, 0], [0, 0, 0]]
    assert frame.detail.soft_palate.to_array(box)[..., 0].tolist() == [
        [0, 0, 0],
        [0, 0, 1],
        [0, 1, 1],
    ]
    assert frame.detail.air_fraction.to_array(box) == pytest.approx(air, abs=0.01)
    assert frame.detail.epiglottis is None


def test_confidence_is_low_for_a_diffuse_lumen_but_not_for_a_slit_or_a_closure():
    lumen = torch.zeros(4, 40, 40)
    lumen[0, 10:20, 10:30] = 0.99
    lumen[1, 10, 10:30] = 0.4
    lumen[3, 10:25, 10:30] = 0.4
    sharp, slit, closed, diffuse = estimate_confidences(lumen, 1.0)
    assert min(sharp, slit, closed) > 0.85
    assert diffuse < 0.5
