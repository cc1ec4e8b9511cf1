"""The report of a static scan."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ..core.anatomy import LEVELS, MEASURED_REGIONS, STRUCTURES
from ..core.image import Scan
from ..core.levels import Plane
from ..core.segmentation import Segmentation
from ..measurement.definitions import CALIBER_DESCRIPTIONS
from ..measurement.finding import describe_finding
from ..measurement.quality import Quality
from ..measurement.rows import Row, RowGroup
from ..measurement.schema import StaticMeasurements
from ..measurement.static_tables import get_grouped_rows
from ..measurement.unmeasured import add_missing_measures
from ..visualization.colors import get_structure_color
from ..visualization.view_geometry import ViewPlane, ViewRegion
from .airway_figure import render_airway_figure
from .figures import SLICE_PIXEL_MM, SliceFigure, SliceSpec, compute_row_height, render_slice_figure
from .html import write_html
from .reference_cohort import BOMMINENI_VOLUMES
from .result_page import render_result_page
from .section_figures import render_section_figures

MAX_SLICE_HEIGHT_PIXELS = 190
MAX_TILE_COUNT = 6
#: The title and the note of each headline measure, by row key. The first valid ones are shown.
TILE_TEXTS = {
    "airway_closure_length_mm": ("Closure", "along the airway"),
    "airway_min_area_mm2": ("Airway", "minimum area"),
    "retropalatal_min_area_mm2": ("Retropalatal", "minimum area"),
    "retroglossal_min_area_mm2": ("Retroglossal", "minimum area"),
    "airway_oropharynx_volume_ml": ("Airway volume", "of both regions"),
    "airway_length_mm": ("Airway length", "along the centreline"),
    "tongue_volume_ml": ("Tongue", "without other tongue"),
    "dixon_tongue_fat_fraction": ("Tongue fat", "Dixon fraction"),
    "tongue_fat_estimated_fraction": ("Tongue fat", "estimated fraction"),
    "soft_palate_length_mm": ("Soft palate", "length"),
    "lateral_walls_volume_ml": ("Lateral walls", "volume"),
}
#: The heading of each column of the calibre table, by the prefix of its row keys.
CALIBER_COLUMNS = {
    "nasopharynx": "Nasopharynx",
    "retropalatal": "Retropalatal",
    "retroglossal": "Retroglossal",
    "airway": "Both, or undivided",
}


def write_static_report(
    path: Path,
    scan: Scan,
    segmentation: Segmentation,
    measurements: StaticMeasurements,
    title: str | None,
) -> None:
    """Write the output of ``render_static_report`` for the other arguments to ``path``."""
    write_html(path, render_static_report(scan, segmentation, measurements, title))


def render_static_report(
    scan: Scan, segmentation: Segmentation, measurements: StaticMeasurements, title: str | None
) -> str:
    """Return a self-contained HTML report.

    Parameters
    ----------
    scan, segmentation, measurements
        The result. Without standard labels the report has no images, as only they locate the face.
    title
        The user's heading, if any. Nothing else in the report identifies the patient.
    """
    measurements = add_missing_measures(measurements)
    groups = get_grouped_rows(measurements)
    rows = {row.key: row for group in groups.values() for row in group}
    slice_figures, section_figures, airway_figure = [], [], None
    if segmentation.masks:
        region = ViewRegion.from_segmentation(segmentation)
        minimum = _select_minimum_row(rows)
        slice_figures = _render_slice_figures(scan, segmentation, region, measurements, minimum)
        section_figures = render_section_figures(scan, segmentation, measurements)
        airway_figure = render_airway_figure(segmentation, region, measurements, minimum)

    has_dixon = bool(measurements.get("dixon"))
    segments = segmentation.get_segments()
    return render_result_page(
        "static.html.j2",
        measurements,
        segmentation.grid,
        title,
        finding=describe_finding(measurements),
        tiles=[(rows[key], *TILE_TEXTS[key]) for key in _select_tile_keys(rows)],
        rows=rows,
        groups=groups,
        caliber_columns=CALIBER_COLUMNS,
        caliber_descriptions=CALIBER_DESCRIPTIONS,
        caliber_flag_codes=[_collect_caliber_flag_codes(rows, name) for name in CALIBER_COLUMNS],
        volume_rows=sorted(groups[RowGroup.VOLUMES], key=_get_volume_row_rank),
        cohort_volumes=BOMMINENI_VOLUMES,
        fat_rows=[
            row for row in groups[RowGroup.TONGUE_FAT] if has_dixon or "dixon" not in row.key
        ],
        quality_rows=[row for row in groups[RowGroup.QUALITY] if row.value is not None],
        has_dixon=has_dixon,
        legend=[
            (structure.title, get_structure_color(structure))
            for structure, mask in segments
            if mask
        ],
        slice_figures=slice_figures,
        section_figures=section_figures,
        airway_figure=airway_figure,
    )


def _select_tile_keys(rows: Mapping[str, Row]) -> list[str]:
    """Return the keys of the first valid headline measures, without those that add nothing."""
    values = {key: rows[key].value for key in TILE_TEXTS if rows[key].quality == Quality.VALID}
    is_redundant = {
        "airway_closure_length_mm": not values.get("airway_closure_length_mm"),
        "airway_min_area_mm2": any(f"{name}_min_area_mm2" in values for name in MEASURED_REGIONS),
        "tongue_fat_estimated_fraction": "dixon_tongue_fat_fraction" in values,
    }
    return [key for key in values if not is_redundant.get(key)][:MAX_TILE_COUNT]


def _get_volume_row_rank(row: Row) -> float:
    """Order the structures by label value, before the totals."""
    return STRUCTURES[row.structure].value if row.structure else np.inf


def _collect_caliber_flag_codes(rows: Mapping[str, Row], prefix: str) -> list[str]:
    """Return the distinct flag codes of the calibre ``rows`` whose keys start with ``prefix``."""
    caliber_rows = filter(None, (rows.get(f"{prefix}_{key}") for key in CALIBER_DESCRIPTIONS))
    return list(dict.fromkeys(code for row in caliber_rows for code in row.flag_codes))


def _select_minimum_row(rows: Mapping[str, Row]) -> Row:
    """Return the minimum area that the figures mark: the smallest valid one, as in the finding."""
    minima = [rows[f"{prefix}_min_area_mm2"] for prefix in CALIBER_COLUMNS]
    valid_minima = [row for row in minima if row.quality == Quality.VALID and row.point_ras]
    return min(valid_minima, key=lambda row: row.value or 0, default=rows["airway_min_area_mm2"])


def _render_slice_figures(
    scan: Scan,
    segmentation: Segmentation,
    region: ViewRegion,
    measurements: StaticMeasurements,
    minimum: Row,
) -> list[SliceFigure]:
    min_area_ras = None if minimum.point_ras is None else np.array(minimum.point_ras)
    user_planes = measurements["provenance"]["levels_set_by_user"]
    planes = measurements.get("level_planes", user_planes)
    level_planes = {level: Plane.from_dict(planes[level]) for level in LEVELS if level in planes}
    specs = []
    for plane in ViewPlane:
        if plane == ViewPlane.SAGITTAL:
            point_ras, location = None, "in the midline"
        elif min_area_ras is None:
            point_ras, location = None, "through the pharynx"
        else:
            point_ras, location = min_area_ras, "at the minimum area"
        specs.append(
            SliceSpec(
                voxels=scan.voxels,
                segmentation=segmentation,
                plane=plane,
                slice_grid=region.create_slice_grid(plane, SLICE_PIXEL_MM, point_ras),
                caption=f"{plane.capitalize()}, {location}",
                marker_ras=None if plane == ViewPlane.AXIAL else min_area_ras,
                level_planes=level_planes,
            )
        )
    height = compute_row_height([spec.slice_grid for spec in specs], MAX_SLICE_HEIGHT_PIXELS)
    return [render_slice_figure(spec, height) for spec in specs]
