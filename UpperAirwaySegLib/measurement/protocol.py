"""The imaging protocol of a scan, on which tongue fat depends."""

import math
from dataclasses import asdict
from typing import TypedDict

from ..core.image import Scan

SPACING_DECIMALS = 3
#: Two protocols match if each spacing, time and angle differs by at most this fraction.
PROTOCOL_TOLERANCE = 0.1

_PARAMETER_TITLES = {
    "repetition_time_ms": "repetition time",
    "echo_time_ms": "echo time",
    "inversion_time_ms": "inversion time",
    "flip_angle_deg": "flip angle",
}


class ProtocolDict(TypedDict):
    """The voxel size in ascending order, and the fields of ``Acquisition`` that a source states."""

    spacing_mm: list[float]
    acquisition: dict[str, float | bool]


def serialize_protocol(scan: Scan) -> ProtocolDict:
    """Return the protocol of ``scan``, which holds no free text."""
    fields = asdict(scan.acquisition) if scan.acquisition else {}
    return {
        "spacing_mm": sorted(
            round(size, SPACING_DECIMALS) for size in scan.grid.spacing_mm.tolist()
        ),
        "acquisition": {name: value for name, value in fields.items() if value is not None},
    }


def find_protocol_differences(first: ProtocolDict, second: ProtocolDict) -> list[str]:
    """Return the titles of the parameters that both protocols state, and that differ."""
    first_fields, second_fields = first["acquisition"], second["acquisition"]
    if "repetition_time_ms" in first_fields and "repetition_time_ms" in second_fields:
        # A source that states its timing omits the inversion time only if there is no inversion.
        first_fields = {"inversion_time_ms": 0.0} | first_fields
        second_fields = {"inversion_time_ms": 0.0} | second_fields
    values = [
        ("voxel size", *sizes_mm)
        for sizes_mm in zip(first["spacing_mm"], second["spacing_mm"], strict=True)
    ]
    values += [
        (_PARAMETER_TITLES.get(name, "sequence type"), value, second_fields[name])
        for name, value in first_fields.items()
        if name in second_fields
    ]
    titles = (
        title
        for title, first_value, second_value in values
        if not math.isclose(first_value, second_value, rel_tol=PROTOCOL_TOLERANCE)
    )
    return list(dict.fromkeys(titles))
