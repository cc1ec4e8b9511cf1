"""The measurements of a static scan as table rows, each with the flags that it rests on."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import cast

from ..core.anatomy import (
    LATERAL_WALLS,
    LUMEN,
    MEASURED_REGIONS,
    OROPHARYNX_PARTS,
    PHARYNX_PARTS,
    SOFT_TISSUES,
    STRUCTURES,
    WHOLE_TONGUE,
    format_title,
)
from ..core.flags import FlagCode
from . import definitions
from .definitions import Description
from .dimensions import DimensionKey
from .quality import is_suspect_code
from .rows import Row, RowGroup, get_confidence_codes, get_flag_codes, get_level_rows, get_unit
from .schema import (
    CaliberMeasurements,
    NasopharynxMeasurements,
    SectionGeometry,
    StaticMeasurements,
    get_region_caliber,
)
from .unmeasured import add_missing_measures

#: The rows that a summary shows first, where they are valid.
HEADLINE_KEYS = (
    "airway_min_area_mm2",
    "retropalatal_min_area_mm2",
    "retroglossal_min_area_mm2",
    "airway_oropharynx_volume_ml",
    "airway_length_mm",
    "tongue_volume_ml",
    "soft_palate_length_mm",
    "lateral_walls_volume_ml",
)

_FAT_RATIO_CODES = frozenset(
    {FlagCode.NO_TONGUE_FAT, FlagCode.NO_FAT_CONTRAST, FlagCode.TONGUE_VOID}
)
_DIXON_CODES = frozenset(
    {FlagCode.NO_DIXON_FAT, FlagCode.PARTIAL_DIXON_FAT, FlagCode.UNUSUAL_DIXON_FAT}
)
_FAT_CODES = _FAT_RATIO_CODES | _DIXON_CODES
#: A total is incomplete if one of its structures has one of these flags.
_INCOMPLETE_CODES = frozenset({FlagCode.TRUNCATED, FlagCode.OUT_OF_VIEW, FlagCode.NOT_FOUND})
#: The flags of a region that also apply to the calibre of both regions together.
_COMBINED_CALIBER_CODES = frozenset({FlagCode.CLOSURE, FlagCode.UNDIVIDED})
_AMBIGUITY_CODES = (FlagCode.AMBIGUOUS_MINIMUM.value,)

#: The structure of each dimension, and whether more of it in view can only increase the value.
_DIMENSION_SOURCES = {
    DimensionKey.SOFT_PALATE_LENGTH: ("soft_palate", True),
    DimensionKey.SOFT_PALATE_THICKNESS: ("soft_palate", False),
    DimensionKey.TONGUE_LENGTH: ("tongue", True),
    DimensionKey.TONGUE_HEIGHT: ("tongue", True),
    DimensionKey.LEFT_WALL_THICKNESS: ("retropalatal_walls", False),
    DimensionKey.RIGHT_WALL_THICKNESS: ("retropalatal_walls", False),
    DimensionKey.MANDIBLE_LENGTH: ("mandible", True),
    DimensionKey.MANDIBLE_WIDTH: ("mandible", True),
    DimensionKey.MANDIBLE_ENCLOSED_VOLUME: ("mandible", True),
}


def get_grouped_rows(measurements: StaticMeasurements) -> dict[str, list[Row]]:
    """Return the rows of static ``measurements`` by ``RowGroup`` value. No group is empty."""
    measurements = add_missing_measures(measurements)
    airway_codes = _get_combined_caliber_codes(measurements)
    confidence_row = Row(
        key="confidence",
        title="Confidence",
        definition=definitions.CONFIDENCE_DEFINITION,
        value=measurements["confidence"],
        unit="",
    )
    groups = {
        RowGroup.VOLUMES: _get_structure_rows(measurements) + _get_total_rows(measurements),
        RowGroup.CUSTOM_STRUCTURES: _get_custom_rows(measurements),
        RowGroup.AIRWAY: _get_caliber_rows(
            measurements, "airway", measurements["airway"], "airway", airway_codes
        ),
        **_get_region_caliber_rows(measurements),
        RowGroup.TENTHS: _get_tenth_rows(measurements, airway_codes),
        RowGroup.DIMENSIONS: _get_dimension_rows(measurements),
        RowGroup.TONGUE_FAT: _get_fat_rows(measurements),
        RowGroup.LEVELS: get_level_rows(measurements),
        RowGroup.HEAD_POSE: _get_pose_rows(measurements),
        RowGroup.QUALITY: [confidence_row],
    }
    return {
        group.value: [
            replace(row, group=group.value, is_headline=row.key in HEADLINE_KEYS) for row in rows
        ]
        for group, rows in groups.items()
        if rows
    }


def get_custom_row_key(name: str) -> str:
    """Return the row key of the custom structure ``name``.

    The fixed first word keeps it apart from the other keys, and from a spreadsheet's formulas.
    """
    return f"custom_{name}_volume_ml"


def _merge_codes(*code_groups: Collection[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(code for codes in code_groups for code in codes))


def _get_total_flag_codes(
    measurements: StaticMeasurements, structures: Collection[str]
) -> tuple[str, ...]:
    """Return the codes that make a total suspect, and ``incomplete`` if it lacks a part."""
    # Undivided lumen includes the parts of the pharynx, so they need no labels of their own.
    is_undivided = "airway" in measurements["structures"] and "airway" in structures
    excluded = {FlagCode.NOT_FOUND, *_FAT_CODES} if is_undivided else _FAT_CODES
    codes = get_flag_codes(measurements, structures, excluded)
    # The epiglottis is about 1% of the soft tissue, so an error in it does not affect the total.
    major_structures = set(structures) - {"epiglottis"}
    major_codes = get_flag_codes(measurements, major_structures, excluded)
    suspect_codes = tuple(filter(is_suspect_code, major_codes))
    if _INCOMPLETE_CODES.isdisjoint(codes):
        return suspect_codes
    return (FlagCode.INCOMPLETE.value, *suspect_codes)


def _get_structure_rows(measurements: StaticMeasurements) -> list[Row]:
    return [
        Row(
            key=f"{name}_volume_ml",
            title=STRUCTURES[name].title,
            definition=definitions.STRUCTURE_DEFINITIONS[name],
            value=entry["volume_ml"],
            unit="mL",
            flag_codes=get_flag_codes(measurements, [name], _FAT_CODES),
            is_additive=True,
            structure=name,
        )
        for name, entry in measurements["structures"].items()
        if name != "airway"
    ]


def _get_total_rows(measurements: StaticMeasurements) -> list[Row]:
    airway = measurements["airway"]
    totals = {
        "airway": (airway["volume_ml"], LUMEN),
        "airway_pharynx": (airway["pharynx_volume_ml"], PHARYNX_PARTS),
        "airway_oropharynx": (airway["oropharynx_volume_ml"], OROPHARYNX_PARTS),
        "lateral_walls": (measurements["lateral_walls_volume_ml"], LATERAL_WALLS),
        "whole_tongue": (measurements["whole_tongue_volume_ml"], WHOLE_TONGUE),
        "soft_tissue": (measurements["soft_tissue_volume_ml"], SOFT_TISSUES),
    }
    return [
        Row(
            key=f"{name}_volume_ml",
            title=definitions.TOTAL_DESCRIPTIONS[name].title,
            definition=definitions.TOTAL_DESCRIPTIONS[name].definition,
            value=volume_ml,
            unit="mL",
            flag_codes=_get_total_flag_codes(measurements, structures),
            is_additive=True,
        )
        for name, (volume_ml, structures) in totals.items()
    ]


def _get_custom_rows(measurements: StaticMeasurements) -> list[Row]:
    # Motion blurs every border. The other flags on a whole scan concern only the networks' labels.
    motion_codes = [
        flag["code"] for flag in measurements["flags"] if flag["code"] == FlagCode.MOTION
    ]
    return [
        Row(
            key=get_custom_row_key(name),
            title=entry["title"],
            definition=definitions.CUSTOM_STRUCTURE_DEFINITION,
            value=entry["volume_ml"],
            unit="mL",
            flag_codes=_merge_codes(get_flag_codes(measurements, [name]), motion_codes),
            is_additive=True,
            point_ras=entry["point_ras"],
        )
        for name, entry in measurements["custom_structures"].items()
    ]


def _get_combined_caliber_codes(measurements: StaticMeasurements) -> tuple[str, ...]:
    structures = [*OROPHARYNX_PARTS, "airway"]
    codes = get_flag_codes(measurements, structures)
    finding_codes = tuple(code for code in codes if code in _COMBINED_CALIBER_CODES)
    return _get_total_flag_codes(measurements, structures) + finding_codes


def _get_region_codes(measurements: StaticMeasurements, structure: str) -> tuple[str, ...]:
    return get_flag_codes(measurements, [structure], {FlagCode.UNUSUAL_VOLUME})


def _get_region_caliber_rows(measurements: StaticMeasurements) -> dict[RowGroup, list[Row]]:
    airway = measurements["airway"]
    regions: dict[str, tuple[CaliberMeasurements | NasopharynxMeasurements, str]] = {
        "nasopharynx": (airway["nasopharynx"], "nasopharynx")
    }
    for region, structure in MEASURED_REGIONS.items():
        regions[region.value] = get_region_caliber(airway, region), structure
    return {
        RowGroup(format_title(structure)): _get_caliber_rows(
            measurements, name, caliber, structure, _get_region_codes(measurements, structure)
        )
        for name, (caliber, structure) in regions.items()
    }


def _get_caliber_rows(
    measurements: StaticMeasurements,
    name: str,
    caliber: Mapping[str, object],
    structure: str,
    flag_codes: tuple[str, ...],
) -> list[Row]:
    """Return the rows of ``caliber``, the entry of the region ``name`` that holds ``structure``."""
    is_ambiguous = any(
        flag["code"] == FlagCode.AMBIGUOUS_MINIMUM and flag["structure"] == structure
        for flag in measurements["flags"]
    )
    diameter_codes = _AMBIGUITY_CODES if is_ambiguous else ()
    axial_codes = _AMBIGUITY_CODES if caliber.get("is_axial_minimum_ambiguous") else ()
    # The hard palate level is the top of the retropalatal airway.
    palate_codes = _get_total_flag_codes(measurements, ["retropalatal_airway", "airway"])
    extra_codes = {
        "min_area_ap_mm": diameter_codes,
        "min_area_lateral_mm": diameter_codes,
        "min_axial_area_ap_mm": axial_codes,
        "min_axial_area_lateral_mm": axial_codes,
        "min_area_below_palate_mm": palate_codes if name == "retroglossal" else (),
    }

    def get_point_ras(key: str) -> list[float] | None:
        if not key.startswith("min_"):
            return None
        is_axial = key.startswith("min_axial")
        section = caliber["min_axial_section" if is_axial else "min_section"]
        if section:
            return cast(SectionGeometry, section)["point_ras"]
        return None if is_axial else cast(list[float] | None, caliber.get("min_area_point_ras"))

    return [
        Row(
            key=f"{name}_{key}",
            title=f"{format_title(name)} {title}",
            definition=definition.format(region=definitions.REGION_PHRASES[name]),
            value=cast(float | None, caliber[key]),
            is_additive=key in ("length_mm", "closure_length_mm"),
            unit=get_unit(key),
            flag_codes=_merge_codes(flag_codes, extra_codes.get(key, ())),
            point_ras=get_point_ras(key),
        )
        for key, (title, definition) in definitions.CALIBER_DESCRIPTIONS.items()
        if key in caliber
    ]


def _get_tenth_rows(measurements: StaticMeasurements, flag_codes: tuple[str, ...]) -> list[Row]:
    title, definition = definitions.TENTH_DESCRIPTION
    return [
        Row(
            key=f"airway_area_{entry['percent']}_percent_mm2",
            title=title.format(percent=entry["percent"]),
            definition=definition.format(percent=entry["percent"]),
            value=entry["area_mm2"],
            unit=get_unit("area_mm2"),
            flag_codes=flag_codes,
            point_ras=entry["point_ras"],
        )
        for entry in measurements["airway"]["tenths"]
    ]


def _get_dimension_rows(measurements: StaticMeasurements) -> list[Row]:
    rows = []
    for key, (structure, is_additive) in _DIMENSION_SOURCES.items():
        flag_codes = get_flag_codes(measurements, [structure], _FAT_CODES)
        if structure in LATERAL_WALLS:  # The airway's minimum positions the line.
            airway_codes = _get_region_codes(measurements, "retropalatal_airway")
            flag_codes = _merge_codes(flag_codes, airway_codes)
        line_ras = measurements["dimension_lines_ras"].get(key)
        midpoint_ras = [sum(ends) / 2 for ends in zip(*line_ras or (), strict=True)]
        title, definition = definitions.DIMENSION_DESCRIPTIONS[key]
        row = Row(
            key=key.value,
            title=title,
            definition=definition,
            value=measurements["dimensions"][key],
            unit=get_unit(key),
            flag_codes=flag_codes,
            is_additive=is_additive,
            structure=structure,
            point_ras=midpoint_ras or None,
            line_ras=line_ras,
        )
        rows.append(row)
    return rows


def _get_fat_rows(measurements: StaticMeasurements) -> list[Row]:
    def create_rows(
        prefix: str,
        values: Mapping[str, object] | None,
        descriptions: Mapping[str, Description],
        flag_codes: tuple[str, ...],
    ) -> list[Row]:
        return [
            Row(
                key=f"{prefix}_{key.removeprefix('fat_')}",
                title=title,
                definition=definition,
                value=cast(float | None, values.get(key)) if values else None,
                unit="mL" if key.endswith("_ml") else "",
                flag_codes=flag_codes,
                structure="tongue",
            )
            for key, (title, definition) in descriptions.items()
        ]

    # The T1 measures take their reference from the fat pads.
    pad_codes = list(filter(is_suspect_code, get_flag_codes(measurements, ["fat_pads"])))
    t1_codes = _merge_codes(get_flag_codes(measurements, ["tongue"], _DIXON_CODES), pad_codes)
    dixon_codes = get_flag_codes(measurements, ["tongue"], _FAT_RATIO_CODES)
    return create_rows(
        "tongue_fat", measurements["tongue_fat"], definitions.T1_FAT_DESCRIPTIONS, t1_codes
    ) + create_rows("dixon", measurements.get("dixon"), definitions.DIXON_DESCRIPTIONS, dixon_codes)


def _get_pose_rows(measurements: StaticMeasurements) -> list[Row]:
    pose = measurements["head_pose"]
    angles_deg = {"pitch": pose["pitch_deg"], "roll": pose["roll_deg"], "yaw": pose["yaw_deg"]}
    return [
        Row(
            key=f"head_{name}_deg",
            title=f"Head {name}",
            definition=definitions.POSE_DEFINITIONS[name],
            value=angle_deg,
            unit="\u00b0",
            flag_codes=get_confidence_codes(measurements),
        )
        for name, angle_deg in angles_deg.items()
    ]
