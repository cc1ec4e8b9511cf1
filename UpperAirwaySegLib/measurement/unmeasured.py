"""The entries of static measurements that have no value."""

from typing import cast

from .dimensions import DimensionKey
from .schema import (
    LENGTH_PERCENTAGES,
    CaliberMeasurements,
    LengthFractionEntry,
    NasopharynxMeasurements,
    StaticMeasurements,
)


def create_unmeasured_caliber() -> CaliberMeasurements:
    """Return the entry of a region that has no cross-sections."""
    return cast(CaliberMeasurements, dict.fromkeys(CaliberMeasurements.__annotations__))


def create_unmeasured_nasopharynx() -> NasopharynxMeasurements:
    """Return the entry of a nasopharynx that has no cross-sections."""
    return cast(NasopharynxMeasurements, dict.fromkeys(NasopharynxMeasurements.__annotations__))


def create_unmeasured_tenths() -> list[LengthFractionEntry]:
    """Return an entry without an area for each of the ``LENGTH_PERCENTAGES``."""
    return [
        LengthFractionEntry(percent=percent, area_mm2=None, point_ras=None)
        for percent in LENGTH_PERCENTAGES
    ]


def add_missing_measures(measurements: StaticMeasurements) -> StaticMeasurements:
    """Return stored ``measurements`` with the keys that format 1 lacks, as not measured."""
    if "dimensions" in measurements:
        return measurements
    airway = measurements["airway"]
    completed_airway = {
        **create_unmeasured_caliber(),
        **airway,
        "oropharynx_volume_ml": None,
        "nasopharynx": create_unmeasured_nasopharynx(),
        "retropalatal": create_unmeasured_caliber() | airway["retropalatal"],
        "retroglossal": create_unmeasured_caliber() | airway["retroglossal"],
        "tenths": create_unmeasured_tenths(),
    }
    additions = {
        "airway": completed_airway,
        "custom_structures": {},
        "lateral_walls_volume_ml": None,
        "whole_tongue_volume_ml": None,
        "dimensions": {key.value: None for key in DimensionKey},
        "dimension_lines_ras": {},
    }
    return cast(StaticMeasurements, {**measurements, **additions})
