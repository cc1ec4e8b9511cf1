import numpy as np
import pytest

from UpperAirwaySegLib import Levels, Plane, Scan
from UpperAirwaySegLib.errors import LevelsError


@pytest.mark.parametrize(
    ("create_levels", "cause"),
    [
        (lambda: Levels(superior=0, hard_palate=10), "out of order"),
        (lambda: Levels(superior=0, inferior=0), "out of order"),
        (lambda: Levels(palate_tip=0, epiglottis_base=5), "palate tip"),
        (lambda: Levels(epiglottis_base=0, inferior=5), "epiglottis base"),
        (lambda: Levels(inferior=float("nan")), "finite"),
        (lambda: Plane((0, 0, 0), (1, 0, 0.1)), "steep"),
        (lambda: Levels.from_slices(Scan(np.zeros((5, 4, 4)), np.eye(4)), 5), "0 to 4"),
    ],
)
def test_invalid_levels_are_rejected_with_their_cause(create_levels, cause):
    with pytest.raises(LevelsError, match=cause):
        create_levels()


def test_stored_levels_keep_their_planes():
    levels = Levels(superior=0, inferior=Plane((1, 2, -80), (0, 0.2, -1)))
    restored = Levels.from_dict(levels.to_dict())
    assert restored.coincide_with(levels)
    assert not restored.coincide_with(Levels(superior=0, inferior=-80))
