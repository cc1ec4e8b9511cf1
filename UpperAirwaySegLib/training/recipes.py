"""``Method``: the user's choice of a recipe, and of what to override in it."""

import math
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import TypedDict

from ..core.enums import parse_choice
from ..errors import InputError, Parameter
from ..inference.model import NetworkRole
from .base_recipe import LossName, Recipe, RecipeFamily, RecipeVariant
from .baselines import BOMMINENI_FAMILY, XIE_FAMILY
from .standard_recipes import DEFAULT_FAMILY, FINE_TUNING_FAMILY


class RecipeName(StrEnum):
    """The values of ``Method.name``."""

    DEFAULT = "default"
    FINE_TUNE = "fine-tune"
    XIE = "xie"
    BOMMINENI = "bommineni"


_FAMILIES = {
    RecipeName.DEFAULT: DEFAULT_FAMILY,
    RecipeName.FINE_TUNE: FINE_TUNING_FAMILY,
    RecipeName.XIE: XIE_FAMILY,
    RecipeName.BOMMINENI: BOMMINENI_FAMILY,
}


class MethodDict(TypedDict):
    """A stored ``Method``: the ``provenance.recipe`` of ``model.json``."""

    name: str
    steps: int | None
    rate: float | None
    loss: str | None
    whole_slices: bool
    stated: bool
    batch: int | None


@dataclass(frozen=True)
class Method:
    """A recipe, with overrides that apply to each of its networks.

    Attributes
    ----------
    name
        ``fine-tune``, ``default``, ``xie`` or ``bommineni``. Only the first starts from the shipped
        weights; the others start from random ones, unless they are given a model.
    steps, rate, batch
        The number of optimizer steps, the learning rate and the batch size; by default the
        recipe's.
    loss
        For ``xie``: ``fp-fn``, ``dice`` or ``cross-entropy``.
    whole_slices
        For ``xie``: train without a region of interest.
    stated
        For ``xie`` and ``bommineni``: use the paper's learning rate, length and penalty where the
        recipe departs from them.

    Raises
    ------
    InputError
        If a value is invalid, or the recipe does not have the option.
    """

    name: str = "fine-tune"
    steps: int | None = None
    rate: float | None = None
    loss: str | None = None
    whole_slices: bool = False
    stated: bool = False
    batch: int | None = None

    def __post_init__(self) -> None:
        # Plain strings, because the repr is part of the fingerprint of an unfinished run.
        name = parse_choice(RecipeName, self.name, Parameter.METHOD)
        object.__setattr__(self, "name", name.value)
        if self.loss is not None:
            if self.loss not in LossName:
                raise InputError(f"loss={self.loss!r} is not one of: {', '.join(LossName)}.")
            object.__setattr__(self, "loss", str(self.loss))

        variant = {"loss": self.loss, "whole_slices": self.whole_slices, "stated": self.stated}
        for option, value in variant.items():
            if value and option not in self.family.variant_options:
                names = [key for key in RecipeName if option in _FAMILIES[key].variant_options]
                raise InputError(
                    f"The {name} recipe does not have the option {option}.",
                    parameter=Parameter.METHOD,
                    remedy=f"Set {{parameter}} to {' or '.join(names)}.",
                )
        numbers = {"steps": self.steps, "rate": self.rate, "batch": self.batch}
        for option, number in numbers.items():
            if number is not None and not 0 < number < math.inf:
                raise InputError(f"{option} must be positive and finite, got {number}.")

    @classmethod
    def from_dict(cls, data: MethodDict) -> "Method":
        """Restore a method from the output of ``to_dict``."""
        return cls(**data)

    def to_dict(self) -> MethodDict:
        """Return the method as JSON-compatible values."""
        return {
            "name": self.name,
            "steps": self.steps,
            "rate": self.rate,
            "loss": self.loss,
            "whole_slices": self.whole_slices,
            "stated": self.stated,
            "batch": self.batch,
        }

    @property
    def family(self) -> RecipeFamily:
        """The recipes that ``name`` selects, without the overrides."""
        return _FAMILIES[RecipeName(self.name)]

    def create_recipe(self, role: NetworkRole) -> Recipe:
        """Return the recipe of ``role``, which must be in ``family``, with the overrides."""
        variant = RecipeVariant(
            loss=None if self.loss is None else LossName(self.loss),
            whole_slices=self.whole_slices,
            stated=self.stated,
        )
        recipe = self.family.recipes[role].apply_variant(variant)
        return replace(
            recipe,
            step_count=self.steps or recipe.step_count,
            learning_rate=self.rate or recipe.learning_rate,
            batch_size=self.batch or recipe.batch_size,
        )
