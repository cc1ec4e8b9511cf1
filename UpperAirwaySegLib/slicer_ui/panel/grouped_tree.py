"""A tree of rows under collapsible headings, which is as tall as its visible rows."""

import html
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import zip_longest

import qt

from .widgets import QtObject


@dataclass(frozen=True, kw_only=True)
class TreeRow:
    """One row of a ``GroupedTree``. All text is plain.

    Attributes
    ----------
    key
        Identifies the row. A heading has none.
    cells, toolTipLines
        The text of each column, and the paragraphs of the row's tooltip.
    swatchRgb, lastCellRgb
        The colours of a square before the first cell, and of the last cell's text.
    """

    key: str = ""
    cells: tuple[str, ...]
    toolTipLines: tuple[str, ...] = ()
    swatchRgb: tuple[int, int, int] | None = None
    lastCellRgb: tuple[int, int, int] | None = None
    isBold: bool = False


#: Each heading with its rows.
type TreeGroups = Sequence[tuple[TreeRow, Sequence[TreeRow]]]


def formatToolTip(lines: Sequence[str]) -> str:
    """Return rich text with a paragraph for each plain line in ``lines`` that is not empty."""
    return "".join(f"<p>{html.escape(line)}</p>" for line in lines if line)


class GroupedTree:
    """Fills the ``QTreeWidget`` ``tree``. A heading stays open or closed when its rows change.

    Parameters
    ----------
    numericColumns
        The indices of the columns that are aligned to the right.
    onRowClicked
        Called with the key of a row that is clicked, or activated with the keyboard.
    """

    def __init__(
        self, tree: QtObject, numericColumns: Sequence[int], onRowClicked: Callable[[str], None]
    ) -> None:
        self._tree = tree
        self._numericColumns = numericColumns
        self._onRowClicked = onRowClicked
        self._groups: TreeGroups = []
        #: The item of each heading and row, in order.
        self._items: list[QtObject] = []
        self._expandedTitles: set[str] = set()
        header = tree.header()
        header.setSectionResizeMode(qt.QHeaderView.ResizeToContents)
        header.setSectionResizeMode(0, qt.QHeaderView.Stretch)
        tree.connect("itemClicked(QTreeWidgetItem*,int)", self._onItemClicked)
        tree.connect("itemActivated(QTreeWidgetItem*,int)", self._onItemActivated)
        tree.connect("itemExpanded(QTreeWidgetItem*)", self._onExpansionChanged)
        tree.connect("itemCollapsed(QTreeWidgetItem*)", self._onExpansionChanged)

    def showGroups(self, groups: TreeGroups) -> None:
        """Show ``groups``. Only the rows that differ are rewritten, which keeps the selection."""
        previousRows, rows = _flattenGroups(self._groups), _flattenGroups(groups)
        self._groups = groups
        if list(map(_getIdentity, rows)) != list(map(_getIdentity, previousRows)):
            self._createItems()
            previousRows = []
        for item, row, previousRow in zip_longest(self._items, rows, previousRows):
            if row != previousRow:
                self._fillItem(item, row)
        self._fitHeight()

    def expandGroup(self, title: str) -> None:
        """Open the heading ``title`` when it is next shown."""
        self._expandedTitles.add(title)

    def _createItems(self) -> None:
        self._items = []
        self._tree.clear()
        for heading, rows in self._groups:
            headingItem, *rowItems = (qt.QTreeWidgetItem() for _row in (heading, *rows))
            headingItem.setText(0, heading.cells[0])
            self._tree.addTopLevelItem(headingItem)
            for item in rowItems:
                headingItem.addChild(item)
            headingItem.setExpanded(heading.cells[0] in self._expandedTitles)
            self._items += [headingItem, *rowItems]

    def _fillItem(self, item: QtObject, row: TreeRow) -> None:
        toolTip = formatToolTip(row.toolTipLines)
        item.setData(0, qt.Qt.UserRole, row.key)
        for columnIndex, text in enumerate(row.cells):
            item.setText(columnIndex, text)
            item.setToolTip(columnIndex, toolTip)
            if columnIndex in self._numericColumns:
                item.setTextAlignment(columnIndex, qt.Qt.AlignRight | qt.Qt.AlignVCenter)
            if row.isBold:
                font = item.font(columnIndex)
                font.setBold(True)
                item.setFont(columnIndex, font)
        if row.swatchRgb:
            item.setData(0, qt.Qt.DecorationRole, qt.QColor(*row.swatchRgb))
        if row.lastCellRgb:
            item.setForeground(len(row.cells) - 1, qt.QBrush(qt.QColor(*row.lastCellRgb)))

    def _onItemClicked(self, item: QtObject, columnIndex: int) -> None:
        if item.childCount():
            item.setExpanded(not item.isExpanded())
        self._onItemActivated(item, columnIndex)

    def _onItemActivated(self, item: QtObject, _columnIndex: int) -> None:
        if key := item.data(0, qt.Qt.UserRole):
            self._onRowClicked(key)

    def _onExpansionChanged(self, item: QtObject) -> None:
        if item.isExpanded():
            self._expandedTitles.add(item.text(0))
        else:
            self._expandedTitles.discard(item.text(0))
        self._fitHeight()

    def _fitHeight(self) -> None:
        tree = self._tree
        rowCount = len(self._groups) + sum(
            len(rows) for heading, rows in self._groups if heading.cells[0] in self._expandedTitles
        )
        rowsHeight = rowCount * max(tree.sizeHintForRow(0), 0)
        tree.setFixedHeight(tree.header().sizeHint.height() + rowsHeight + 2 * tree.frameWidth)


def _flattenGroups(groups: TreeGroups) -> list[TreeRow]:
    return [row for heading, rows in groups for row in (heading, *rows)]


def _getIdentity(row: TreeRow) -> tuple[str, str]:
    return row.key, row.cells[0]
