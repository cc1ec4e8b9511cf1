"""The finding, the headline measures, the flags and the tree of all measures."""

import html
from collections.abc import Callable
from itertools import batched

import qt
from slicer.i18n import tr as _

from ...core.anatomy import LEVELS, STRUCTURES
from ...core.flags import FlagDict, FlagKind
from ...measurement.finding import describe_finding
from ...measurement.quality import Quality
from ...measurement.rows import Row
from ...measurement.schema import Measurements
from ...measurement.tables import get_rows
from ..scene.charts import QUALITY_DESCRIPTIONS
from .grouped_tree import GroupedTree, TreeRow, formatToolTip
from .widgets import QtObject, WidgetNamespace, showMessage

HEADLINE_COLUMN_COUNT = 3
MAX_HEADLINE_COUNT = 6

#: They are legible in both of Slicer's themes.
_QUALITY_COLORS_RGB = {
    Quality.VALID: (46, 150, 80),
    Quality.LOWER_BOUND: (190, 130, 0),
    Quality.SUSPECT: (220, 70, 60),
    Quality.NOT_MEASURED: (135, 135, 135),
}
_QUALITY_TITLES: dict[Quality, str] = {
    Quality.VALID: _("valid"),
    Quality.LOWER_BOUND: _("lower bound"),
    Quality.SUSPECT: _("suspect"),
    Quality.NOT_MEASURED: _("not measured"),
}
_TILE_STYLE = "QLabel { background: rgba(128, 128, 128, 30); border-radius: 3px; padding: 3px; }"
#: The Levels section shows these rows.
_LEVEL_ROW_KEYS = frozenset(f"{level}_level_mm" for level in LEVELS)
#: These rows have a value only with Dixon images or after inference, and are otherwise omitted.
_OPTIONAL_ROW_KEY_PREFIXES = ("dixon", "confidence", "head_")
#: The first of these rows that is usable is the last headline.
_FAT_HEADLINE_KEYS = ("dixon_tongue_fat_fraction", "tongue_fat_estimated_fraction")


class MeasureViews:
    """The widgets in ``ui`` that show measurements. A click calls ``onRowClicked``."""

    def __init__(self, ui: WidgetNamespace, onRowClicked: Callable[[Row], None]) -> None:
        self._ui = ui
        self._measurements: Measurements | None = None
        self._rows: dict[str, Row] = {}

        def onKeyClicked(key: str) -> None:
            onRowClicked(self._rows[key])

        self._tree = GroupedTree(ui.resultsTree, (1,), onKeyClicked)
        self._tiles = [_createTile(onKeyClicked) for _index in range(MAX_HEADLINE_COUNT)]
        layout = ui.headlineBox.layout()
        for rowIndex, tiles in enumerate(batched(self._tiles, HEADLINE_COLUMN_COUNT)):
            for columnIndex, tile in enumerate(tiles):
                layout.addWidget(tile, rowIndex, columnIndex)
                layout.setColumnStretch(columnIndex, 1)

    def showMeasurements(self, measurements: Measurements) -> None:
        """Show ``measurements``, unless they are already shown."""
        if measurements == self._measurements:
            return
        ui, self._measurements, flags = self._ui, measurements, measurements["flags"]
        rows = list(filter(_isListed, get_rows(measurements)))
        self._rows = {row.key: row for row in rows}
        ui.findingLabel.text = describe_finding(measurements)
        showMessage(ui.flagsLabel, _formatFlags(flags, FlagKind.CHECK, _("Check:")))
        showMessage(ui.coverageLabel, _formatFlags(flags, FlagKind.COVERAGE, _("Coverage notes:")))

        headlineRows = _selectHeadlineRows(rows)
        ui.headlineBox.visible = bool(headlineRows)
        for index, tile in enumerate(self._tiles):
            tile.visible = index < len(headlineRows)
        for tile, row in zip(self._tiles, headlineRows, strict=False):
            tile.text = _formatTile(row)
            tile.toolTip = formatToolTip(_describeRow(row))

        groups: dict[str, list[Row]] = {}
        for row in rows:
            groups.setdefault(str(row.group), []).append(row)
        self._tree.showGroups(
            [
                (_createHeading(title, groupRows), list(map(_createTreeRow, groupRows)))
                for title, groupRows in groups.items()
            ]
        )


def _isListed(row: Row) -> bool:
    isInapplicable = row.value is None and row.key.startswith(_OPTIONAL_ROW_KEY_PREFIXES)
    return row.key not in _LEVEL_ROW_KEYS and not isInapplicable


def _formatFlags(flags: list[FlagDict], kind: FlagKind, heading: str) -> str:
    """Return ``heading`` and the distinct messages of ``kind``, or nothing if there are none."""
    lines = dict.fromkeys(f"\u2022 {flag['message']}" for flag in flags if flag["kind"] == kind)
    return "\n".join([heading, *lines]) if lines else ""


def _selectHeadlineRows(rows: list[Row]) -> list[Row]:
    """Return the headline rows that are valid or lower bounds, and one of tongue fat."""
    usableRows = {
        row.key: row for row in rows if row.quality in (Quality.VALID, Quality.LOWER_BOUND)
    }
    fatRows = [usableRows[key] for key in _FAT_HEADLINE_KEYS if key in usableRows][:1]
    otherRows = [row for row in usableRows.values() if row.is_headline]
    otherRows.sort(key=lambda row: (row.quality != Quality.VALID, not _isNarrowingMeasure(row)))
    return otherRows[: MAX_HEADLINE_COUNT - len(fatRows)] + fatRows


def _isNarrowingMeasure(row: Row) -> bool:
    return "min_area" in row.key or "closed" in row.key


def _createTile(onKeyClicked: Callable[[str], None]) -> QtObject:
    tile = qt.QLabel()
    tile.setTextFormat(qt.Qt.RichText)
    tile.setWordWrap(True)
    tile.alignment = qt.Qt.AlignTop
    tile.setStyleSheet(_TILE_STYLE)
    tile.connect("linkActivated(QString)", onKeyClicked)
    return tile


def _formatTile(row: Row) -> str:
    return (
        f'<a href="{html.escape(row.key)}" style="text-decoration: none">'
        f"<big><b>{html.escape(_formatValue(row))}</b></big></a><br>{html.escape(row.title)}"
    )


def _formatValue(row: Row) -> str:
    return "\u2013" if row.value is None else f"{row.qualified_text} {row.unit}".strip()


def _describeRow(row: Row) -> tuple[str, ...]:
    """Return the paragraphs of a tooltip: the title, which a column may elide, and the meaning."""
    quality = f"{_QUALITY_TITLES[row.quality].capitalize()}. {QUALITY_DESCRIPTIONS[row.quality]}"
    flagNames = ", ".join(row.flag_codes).replace("_", " ")
    notes = _("Notes: {flags}.").format(flags=flagNames) if flagNames else ""
    return row.title, row.definition, quality, notes


def _createHeading(title: str, rows: list[Row]) -> TreeRow:
    validCount = sum(row.quality == Quality.VALID for row in rows)
    summary = _("{count} of {total} valid").format(count=validCount, total=len(rows))
    quality = Quality.VALID if validCount == len(rows) else Quality.NOT_MEASURED
    return TreeRow(cells=(title, "", summary), lastCellRgb=_QUALITY_COLORS_RGB[quality])


def _createTreeRow(row: Row) -> TreeRow:
    structure = STRUCTURES.get(row.structure or "")
    return TreeRow(
        key=row.key,
        cells=(row.title, _formatValue(row), _QUALITY_TITLES[row.quality]),
        toolTipLines=_describeRow(row),
        swatchRgb=structure.color_rgb if structure and row.title == structure.title else None,
        lastCellRgb=_QUALITY_COLORS_RGB[row.quality],
    )
