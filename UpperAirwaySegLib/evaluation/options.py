"""The options of an evaluation."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..core.anatomy import parse_structure_name
from ..core.enums import Mode, parse_choice
from ..core.options import MeasurementOptions
from ..errors import InputError, Parameter
from ..io.labels import LabelMap, read_label_map
from .structures import AIRWAY_PARTS, SCORED_STRUCTURES

DEFAULT_TOLERANCE_MM = 2.0


@dataclass(frozen=True, kw_only=True)
class EvaluationOptions:
    """How each case is read and scored. ``evaluate`` documents the attributes not listed here.

    Attributes
    ----------
    prediction_label_maps
        The label maps to try for a prediction, in order.
    measurement_options
        How tongue fat is measured.
    """

    label_map: LabelMap
    prediction_label_maps: tuple[LabelMap, ...]
    mode: Mode
    structures: tuple[str, ...]
    airway_parts: tuple[str, ...]
    has_whole_walls: bool
    tolerance_mm: float
    measurement_options: MeasurementOptions
    parameter_names: Mapping[Parameter, str]

    @classmethod
    def create(
        cls,
        *,
        label_map: LabelMap,
        prediction_label_map: LabelMap,
        mode: str,
        structures: Sequence[str] | None,
        airway_parts: Sequence[str] | None,
        has_whole_walls: bool,
        tolerance_mm: float,
        fat_threshold: float | None,
        parameter_names: Mapping[Parameter, str] | None,
    ) -> "EvaluationOptions":
        """Validate the arguments of ``evaluate``, and build the options.

        Raises
        ------
        InputError
            If the mode, a structure or a label map is invalid, or a number is out of range.
        """
        if not 0 <= tolerance_mm < math.inf:
            raise InputError(f"The tolerance must be finite and >= 0 mm, got {tolerance_mm}.")
        read_label_map(label_map)
        read_label_map(prediction_label_map)
        prediction_label_maps: tuple[LabelMap, ...] = (prediction_label_map,)
        if prediction_label_map is None:
            # A file that defines its own values takes precedence over the reference's label map.
            prediction_label_maps = (None, label_map)
        return cls(
            label_map=label_map,
            prediction_label_maps=prediction_label_maps,
            mode=parse_choice(Mode, mode, Parameter.MODE),
            structures=_parse_structure_names(structures, SCORED_STRUCTURES, Parameter.STRUCTURES),
            airway_parts=_parse_structure_names(airway_parts, AIRWAY_PARTS, Parameter.AIRWAY_PARTS),
            has_whole_walls=has_whole_walls,
            tolerance_mm=tolerance_mm,
            measurement_options=MeasurementOptions.create(fat_threshold=fat_threshold),
            parameter_names=parameter_names or {},
        )

    def get_parameter_name(self, parameter: Parameter) -> str:
        """Return the name by which a message refers to ``parameter``."""
        return self.parameter_names.get(parameter, parameter.value)


def _parse_structure_names(
    texts: Sequence[str] | None, valid_names: tuple[str, ...], parameter: Parameter
) -> tuple[str, ...]:
    """Return the names in ``texts``, or all ``valid_names`` if there are none."""
    names = tuple(parse_structure_name(text) or text for text in texts or valid_names)
    for name in names:
        if name not in valid_names:
            raise InputError(
                f"{name!r} is not one of: {', '.join(valid_names)}.",
                parameter=parameter,
                remedy="Set {parameter} to names from that list.",
            )
    return names
