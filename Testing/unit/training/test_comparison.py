import pytest

from UpperAirwaySegLib.core.enums import Mode
from UpperAirwaySegLib.training.comparison import StructureScore, find_regressions
from UpperAirwaySegLib.training.data.prepared import Split


@pytest.mark.parametrize(
    ("tongue_dice", "mandible_dice", "expected"),
    [
        (0.9, 0.9, []),
        (0.885, 0.885, []),
        (0.87, 0.95, []),
        (0.855, 0.9, ["tongue"]),
        (0.84, 0.99, ["tongue"]),
        (0.0, 0.0, ["tongue", "mandible"]),
    ],
)
def test_regression_is_a_loss_on_average_or_a_large_loss_on_one_structure(
    tongue_dice, mandible_dice, expected
):
    scores = [
        StructureScore(
            mode=Mode.STATIC,
            structure=structure,
            split=Split.VALIDATION,
            case_count=1,
            trained_dice=dice,
            shipped_dice=0.9,
        )
        for structure, dice in {"tongue": tongue_dice, "mandible": mandible_dice}.items()
    ]
    assert [score.structure for score in find_regressions(scores)] == expected
