"""``comparison.html``. This module needs jinja2."""

from pathlib import Path

from ..pipeline.results import Result, SeriesResult
from ..report.html import write_page
from ..visualization.colors import RED
from .alignment import SkullAlignment
from .changes import CHANGE_HEADINGS, VISIT_TITLES, Change
from .figures import OVERLAP_COLOR, VISIT_COLORS, render_comparison_figures

TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")
#: The measures of the tiles, with their short titles.
HEADLINE_TITLES = {
    "retropalatal_min_area_mm2": "Retropalatal minimum",
    "retroglossal_min_area_mm2": "Retroglossal minimum",
    "retropalatal_airway_volume_ml": "Retropalatal volume",
    "tongue_volume_ml": "Tongue volume",
    "head_pitch_deg": "Head pitch",
}


def write_comparison_page(
    path: Path,
    results: tuple[Result | SeriesResult, Result | SeriesResult],
    changes: list[Change],
    alignment: SkullAlignment | None,
    *,
    title: str | None,
    finding: str,
    notes: list[str],
) -> None:
    """Write a self-contained page. The parameters are the attributes of a ``Comparison``."""
    before, after = results
    figures = None
    if alignment and isinstance(before, Result) and isinstance(after, Result):
        figures = render_comparison_figures(before, after, alignment)
    compared = {change.key: change for change in changes if change.change is not None}
    changes_by_group: dict[str, list[Change]] = {}
    for change in changes:
        changes_by_group.setdefault(change.before_row.group, []).append(change)
    write_page(
        path,
        "comparison.html.j2",
        TEMPLATE_DIRECTORY,
        title=title,
        finding=finding,
        notes=notes,
        mode=before.mode.value,
        visits=dict(zip(VISIT_TITLES, (before.measurements, after.measurements), strict=True)),
        surface_colors=dict(
            zip(("Before only", "After only", "Both"), (*VISIT_COLORS, OVERLAP_COLOR), strict=True)
        ),
        marker_color=RED,
        tiles={text: compared[key] for key, text in HEADLINE_TITLES.items() if key in compared},
        pose_changes=[change for change in changes if change.key.startswith("head_")],
        headings=CHANGE_HEADINGS,
        changes_by_group=changes_by_group,
        alignment=alignment,
        figures=figures,
    )
