"""The part that static and dynamic reports share: the variables of ``result.html.j2``."""

from pathlib import Path

from ..core.anatomy import LEVELS, STRUCTURES, format_title
from ..core.flags import FlagKind
from ..core.geometry import Grid
from ..measurement.rows import get_level_rows
from ..measurement.schema import Measurements
from ..visualization.colors import RED, get_structure_color
from .html import render_page, write_html


def write_result_page(
    path: Path,
    template_name: str,
    measurements: Measurements,
    grid: Grid,
    title: str | None,
    **context: object,
) -> None:
    """Write the output of ``render_result_page`` for the other arguments to ``path``."""
    write_html(path, render_result_page(template_name, measurements, grid, title, **context))


def render_result_page(
    template_name: str, measurements: Measurements, grid: Grid, title: str | None, **context: object
) -> str:
    """Return the HTML of a report.

    Parameters
    ----------
    template_name, context
        A template that extends ``result.html.j2``, and its own variables.
    measurements, grid
        The result's measurements, and its image's geometry.
    title
        The user's heading, if any.
    """
    provenance = measurements["provenance"]
    level_rows = {row.key: row for row in get_level_rows(measurements)}
    level_keys = [f"{level}_level_mm" for level in LEVELS]
    return render_page(
        template_name,
        title=title,
        measurements=measurements,
        spacing_mm=grid.spacing_mm.tolist(),
        check_messages=_get_flag_messages(measurements, FlagKind.CHECK),
        coverage_messages=_get_flag_messages(measurements, FlagKind.COVERAGE),
        level_rows=[level_rows[key] for key in level_keys if key in level_rows],
        user_level_titles=[
            format_title(level) for level in LEVELS if level in provenance["levels_set_by_user"]
        ],
        structure_colors={name: get_structure_color(name) for name in STRUCTURES},
        marker_color=RED,
        **context,
    )


def _get_flag_messages(measurements: Measurements, kind: FlagKind) -> list[str]:
    flags = measurements["flags"]
    return list(dict.fromkeys(flag["message"] for flag in flags if flag["kind"] == kind))
