"""The simulated motion of a straight lumen with a rectangular cross-section."""

import numpy as np
import pytest
import torch

from tools.motion import MotionState, PharynxModel, WallMotion
from tools.motion_events import MotionFamily, MotionOptions, sample_motion
from UpperAirwaySegLib.core.anatomy import Landmark
from UpperAirwaySegLib.core.image import Scan


@pytest.fixture
def pharynx():
    """A lumen from 19.5 to 39.5 mm along R, and from 24.5 to 34.5 mm along A.

    The epiglottis is a plate within it, from 30.5 to 32.5 mm along A and up to 36 mm along S.
    """
    lumen = np.zeros((100, 60, 60), bool)
    lumen[:, 25:35, 20:40] = True
    landmarks_ras = {
        Landmark.HARD_PALATE: np.array([29.5, 45, 80]),
        Landmark.PALATE_TIP: np.array([29.5, 35, 50]),
        Landmark.EPIGLOTTIS_BASE: np.array([29.5, 40, 20]),
    }
    epiglottis = np.zeros_like(lumen)
    epiglottis[21:37, 31:33, 24:36] = True
    return PharynxModel(Scan(lumen, np.eye(4)), landmarks_ras, {"epiglottis": epiglottis})


def map_line(pharynx, axis, height_mm, narrowing, *, is_scaled=False, **state_options):
    """Map a line along ``axis`` through the centre, with a point every 0.01 mm, to the scan."""
    points_ras = torch.tensor([29.5, 29.5, height_mm]).repeat(6000, 1)
    points_ras[:, axis] = (torch.arange(6000) + 0.5) / 100
    state = MotionState(
        narrowing=np.tile(np.array(narrowing, float)[:, None], 100),
        walls=WallMotion(contact_fraction=0.3, is_scaled=is_scaled),
        **state_options,
    )
    return pharynx.map_to_static(points_ras, state)


def measure_lumen_diameter_mm(pharynx, axis, narrowing, is_scaled=False):
    static_ras, _ = map_line(pharynx, axis, 50, narrowing, is_scaled=is_scaled)
    return float(((static_ras[:, axis] - 29.5).abs() < (10, 5)[axis]).sum()) / 100


def locate_epiglottis_mm(pharynx, narrowing, **state_options):
    """Return the A coordinates of the two surfaces of the epiglottis, near its tip."""
    _, flaps_ras = map_line(pharynx, 1, 34, narrowing, **state_options)
    indices = ((flaps_ras["epiglottis"][:, 1] - 31.5).abs() < 1).nonzero()
    return [float(indices[0]) / 100, float(indices[-1]) / 100]


@pytest.mark.parametrize("is_scaled", [False, True])
@pytest.mark.parametrize(
    ("narrowing", "expected_mm"), [((0, 0), (20, 10)), ((0, 0.5), (20, 5)), ((0.5, 0), (10, 10))]
)
def test_narrowing_removes_its_fraction_of_the_diameter(pharynx, narrowing, expected_mm, is_scaled):
    diameters_mm = [
        measure_lumen_diameter_mm(pharynx, axis, narrowing, is_scaled) for axis in (0, 1)
    ]
    assert diameters_mm == pytest.approx(expected_mm, rel=0.03)


def test_full_narrowing_closes_the_lumen_and_negative_narrowing_widens_it(pharynx):
    assert measure_lumen_diameter_mm(pharynx, 1, (0, 1)) == 0
    assert measure_lumen_diameter_mm(pharynx, 1, (0, -0.2)) == pytest.approx(12, rel=0.03)


def test_closure_displaces_the_epiglottis_and_keeps_its_thickness(pharynx):
    assert locate_epiglottis_mm(pharynx, (0, 0)) == pytest.approx([30.5, 32.5], abs=0.05)
    posterior_mm, anterior_mm = locate_epiglottis_mm(pharynx, (0, 1))
    assert posterior_mm < 27.5 < anterior_mm  # the contact plane
    assert anterior_mm - posterior_mm == pytest.approx(2, abs=0.3)


def test_retroflexed_epiglottis_reaches_the_posterior_wall(pharynx):
    posterior_mm, anterior_mm = locate_epiglottis_mm(
        pharynx, (0, 0), retroflexion={"epiglottis": 1}
    )
    assert posterior_mm < 24.5 < anterior_mm


def test_hanging_palate_shows_its_tip_at_the_shifted_height(pharynx):
    static_ras, _ = map_line(pharynx, 1, 42, (0, 0), palate_shift_mm=np.array([0, 0, -8.0]))
    assert static_ras[3500].tolist() == pytest.approx([29.5, 35, 50], abs=0.05)


def sample_states(pharynx, family, event_probability, seed=0):
    options = MotionOptions(family=family, event_probability=event_probability)
    return sample_motion(pharynx, 0.2 * np.arange(100), options, np.random.default_rng(seed))


def test_breathing_alone_never_closes_the_lumen(pharynx):
    motion = sample_states(pharynx, MotionFamily.TRAINING, 0)
    assert 0 < max(state.narrowing.max() for state, _ in motion) < 0.75


def test_consecutive_events_are_separated_by_one_frame(pharynx):
    motion = sample_states(pharynx, MotionFamily.TRAINING, 1)
    timeline = "".join("e" if event else "-" for _, event in motion)
    assert {len(run) for run in timeline.split("-")[:-1]} == {1, 2, 3}


@pytest.mark.parametrize("seed", range(3))
def test_only_the_held_out_family_has_an_oblique_contact(pharynx, seed):
    for family in MotionFamily:
        state, _ = sample_states(pharynx, family, 0, seed)[0]
        assert (state.walls.tilt != 0) == (family == MotionFamily.HELD_OUT)
