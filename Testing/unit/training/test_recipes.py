import pytest

from UpperAirwaySegLib import InputError
from UpperAirwaySegLib.inference.model import NetworkRole
from UpperAirwaySegLib.training.recipes import Method


@pytest.mark.parametrize(
    ("arguments", "offending_text"),
    [
        ({"name": "nnunet"}, "nnunet"),
        ({"name": "xie", "loss": "focal"}, "focal"),
        ({"name": "bommineni", "loss": "dice"}, "loss"),
        ({"whole_slices": True}, "whole_slices"),
        ({"name": "fine-tune", "stated": True}, "stated"),
        ({"steps": 0}, "steps"),
        ({"rate": float("nan")}, "nan"),
    ],
)
def test_invalid_method_is_rejected(arguments, offending_text):
    with pytest.raises(InputError, match=offending_text):
        Method(**arguments)


@pytest.mark.parametrize(
    ("method", "role", "step_count", "learning_rate"),
    [
        (Method("default"), NetworkRole.TISSUES, 16000, 0.015),
        (Method(), NetworkRole.TISSUES, 2400, 0.00375),
        (Method("xie", stated=True), NetworkRole.XIE_LOWER, 1000, 1e-6),
        (Method("xie", 7, 0.5, stated=True), NetworkRole.XIE_LOWER, 7, 0.5),
    ],
)
def test_schedule_follows_the_recipe_and_its_overrides(method, role, step_count, learning_rate):
    recipe = method.create_recipe(role)
    assert (recipe.step_count, recipe.learning_rate) == (step_count, learning_rate)
