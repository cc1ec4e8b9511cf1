import numpy as np
import pytest
from scipy import ndimage

from UpperAirwaySegLib.core.geometry import Grid
from UpperAirwaySegLib.inference.head_tracking import HeadTracker

#: Pixels of 2 mm, with i towards the left and j towards posterior.
AXIAL_GRID = Grid((1, 80, 80), np.diag([-2.0, -2.0, 5.0, 1.0]))
HARD_PALATE_RAS = np.array([-80.0, -65.0, 20.0])


def make_texture(shape, seed):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), (0.7, 1.5, 1.5))
    return np.exp(noise / noise.std() / 2).astype(np.float32)


def shift_frame(frame, shift_kji):
    return ndimage.shift(frame, shift_kji, order=1, mode="nearest")


@pytest.mark.parametrize(
    ("shape", "shift_kji", "expected_ras"),
    [((1, 80, 80), (0, 3.5, -2), (4, -7, 0)), ((16, 80, 80), (1, 0, 4), (-8, 0, 5))],
)
def test_shift_is_measured_from_the_median_position(shape, shift_kji, expected_ras):
    frame = make_texture(shape, 0)
    frames = [frame, shift_frame(frame, shift_kji), frame]
    tracker = HeadTracker(Grid(shape, AXIAL_GRID.ijk_to_ras), frames, HARD_PALATE_RAS)
    still, moved, _ = tracker.align_frames(frames)
    assert still.shift_ras == pytest.approx([0, 0, 0], abs=0.1)
    assert moved.shift_ras == pytest.approx(expected_ras, abs=0.7)
    assert moved.agreement == 1


def test_moving_tissue_is_not_head_motion():
    frame = make_texture(AXIAL_GRID.shape, 0)
    deformed = frame.copy()
    deformed[:, 25:55, 25:55] = shift_frame(frame, (0, 6, 0))[:, 25:55, 25:55]
    (alignment,) = HeadTracker(AXIAL_GRID, [frame], HARD_PALATE_RAS).align_frames([deformed])
    assert np.linalg.norm(alignment.shift_ras) < 0.5


def test_frame_of_other_anatomy_has_low_agreement():
    tracker = HeadTracker(AXIAL_GRID, [make_texture(AXIAL_GRID.shape, 0)], HARD_PALATE_RAS)
    (alignment,) = tracker.align_frames([make_texture(AXIAL_GRID.shape, 1)])
    assert alignment.agreement < 0.5
