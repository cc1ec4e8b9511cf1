"""Operating the module's widget with synthetic mouse and keyboard events."""

import logging
import threading
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from PyQt5 import QtCore, QtGui, QtWidgets
from PyQt5.QtTest import QTest

from UpperAirwaySegLib.slicer_ui.scene.nodes import getScanNode
from UpperAirwaySegLib.slicer_ui.scene.results import findAllResults, findLatestResult
from UpperAirwaySegLib.slicer_ui.scene.views import getViewedScanNode

from .pythonqt import unwrap

#: The angle of one notch of the mouse wheel, in Qt's eighths of a degree.
WHEEL_NOTCH_ANGLE = 120


class PanelDriver:
    """Opens the module in ``app``. ``ui``, ``compare_ui`` and ``batch_ui`` hold its widgets."""

    def __init__(self, app):
        self.app = app
        self.widget = app.make_widget()
        self.widget.enter()
        self.ui = self.widget.panel.ui
        self.scheduler = self.widget.panel.scheduler
        self.compare_ui = self.widget.compareSection.ui
        self.batch_ui = self.widget.batchSection.ui
        self.batch_scheduler = self.widget.batchSection.scheduler

    @property
    def scan_node(self):
        return self.ui.scanSelector.currentNode()

    @property
    def nodes(self):
        """The selected scan's result, or None."""
        return findLatestResult(self.scan_node)

    @property
    def status(self):
        return self.ui.statusLabel.text if self.ui.statusLabel.visible else ""

    @property
    def batch_status(self):
        label = self.batch_ui.batchStatusLabel
        return label.text if label.visible else ""

    @property
    def table(self):
        """The text of each value in the tree of results, by title."""
        return {item.text(0): item.text(1) for item in get_tree_rows(self.ui.resultsTree)}

    @property
    def values(self):
        """The text of each value in the tree of results, by key."""
        items = get_tree_rows(self.ui.resultsTree)
        return {item.data(0, QtCore.Qt.UserRole): item.text(1) for item in items}

    @property
    def headlines(self):
        """The text of each visible headline's value, by title."""
        tiles = unwrap(self.ui.headlineBox).findChildren(QtWidgets.QLabel)
        texts = [
            QtGui.QTextDocumentFragment.fromHtml(tile.text()).toPlainText()
            for tile in tiles
            if tile.isVisible()
        ]
        return dict(text.splitlines()[::-1] for text in texts)

    def click(self, button, wait=True):
        assert button.enabled
        assert button.visible
        target = unwrap(button)
        # A check box reacts only over its indicator and its text.
        position = QtCore.QPoint(8, target.height() // 2)
        QTest.mouseClick(target, QtCore.Qt.LeftButton, pos=position)
        if wait:
            self.wait_until_idle()

    def click_row(self, table, row_index):
        table = unwrap(table)
        cell_rectangle = table.visualItemRect(table.item(row_index, 0))
        QTest.mouseClick(table.viewport(), QtCore.Qt.LeftButton, pos=cell_rectangle.center())

    def click_heading(self, title):
        [item] = unwrap(self.ui.resultsTree).findItems(title, QtCore.Qt.MatchExactly)
        self._click_tree_item(item)

    def click_measure(self, key):
        """Click the heading of the measure ``key`` if it is closed, and then the measure."""
        item = get_tree_rows(self.ui.resultsTree)[list(self.values).index(key)]
        if not item.parent().isExpanded():
            self._click_tree_item(item.parent())
        self._click_tree_item(item)

    def _click_tree_item(self, item):
        tree = item.treeWidget()
        position = tree.visualItemRect(item).center()
        QTest.mouseClick(tree.viewport(), QtCore.Qt.LeftButton, pos=position)
        self.wait_until_idle()

    def paint(self, segment_id, voxels, erase=False):
        """Select a segment in the open editor, and paint or erase ``voxels`` (k, j, i) in it."""
        editor = unwrap(self.widget.panel.editor.widget)
        assert editor.isVisible()
        editor.paint_voxels(segment_id, voxels, erase)
        self.wait_until_idle()

    def enter_text(self, field, text):
        field.selectAll()
        QTest.keyClicks(unwrap(field), text)
        QTest.keyClick(unwrap(field), QtCore.Qt.Key_Return)
        self.wait_until_idle()

    def select_scan(self, volume_node):
        self.ui.scanSelector.setCurrentNode(volume_node)
        self.wait_until_idle()

    def expand_sections(self):
        self.ui.advancedSection.collapsed = False
        self.compare_ui.compareSection.collapsed = self.batch_ui.batchSection.collapsed = False
        self.app.process_events(0.05)  # Qt lays out their content

    def turn_wheel(self, widget, notch_count):
        """Turn the mouse wheel over ``widget``; upwards if ``notch_count`` is positive.

        Qt does not propagate a synthetic wheel event, so this passes it up as Qt does a real one.
        """
        target = unwrap(widget)
        while target is not None:
            position = QtCore.QPointF(target.rect().center())
            event = QtGui.QWheelEvent(
                position,
                position,
                QtCore.QPoint(),
                QtCore.QPoint(0, notch_count * WHEEL_NOTCH_ANGLE),
                QtCore.Qt.NoButton,
                QtCore.Qt.NoModifier,
                QtCore.Qt.NoScrollPhase,
                False,
            )
            if QtWidgets.QApplication.sendEvent(target, event) and event.isAccepted():
                return
            target = target.parentWidget()

    def start_segmentation(self):
        """Click Apply, and return the worker's pid once it has reported progress."""
        self.click(self.ui.applyButton, wait=False)
        self.app.wait_until(lambda: self.scheduler.worker.pid and self.ui.progressBar.value > 0)
        return self.scheduler.worker.pid

    def wait_until_idle(self):
        """Wait for all jobs and pending updates, and check that the views show the right scan."""
        self.app.wait_until(self.is_idle)
        self.assert_views_show_selected_scan()

    def assert_views_show_selected_scan(self):
        """Assert that the views show no scan but the selected one, and no other scan's result."""
        if self.scan_node is None:
            return
        assert getViewedScanNode() in (None, self.scan_node)
        for nodes in findAllResults():
            if nodes.segmentationNode.GetDisplayVisibility():
                assert getScanNode(nodes.node) == self.scan_node

    def is_in_viewport(self, widget):
        """Return whether all of ``widget`` is visible without scrolling."""
        target, viewport = unwrap(widget), self.app.scroll_area.viewport()
        rectangle = QtCore.QRect(target.mapTo(viewport, QtCore.QPoint()), target.size())
        return target.isVisible() and viewport.rect().contains(rectangle)

    def is_idle(self):
        """Return whether no job or update is pending."""
        schedulers = (self.batch_scheduler, self.widget.compareSection.scheduler)
        panel = self.widget.panel
        return panel.isIdle() and not any(scheduler.isBusy() for scheduler in schedulers)


class _BackgroundLogRecorder(logging.Handler):
    """Replaces Slicer's log handler, which calls Qt and so needs the main thread."""

    def __init__(self):
        super().__init__()
        self.messages = []

    def emit(self, log_record):
        if threading.current_thread() is not threading.main_thread():
            self.messages.append(log_record.getMessage())


@contextmanager
def open_panel(app, temporary_directory):
    """Yield a ``PanelDriver`` whose temporary files go to the new ``temporary_directory``.

    On exit, assert that no copy of a scan remains, and that nothing logged off the main thread.
    """
    temporary_directory.mkdir()
    log_recorder = _BackgroundLogRecorder()
    logging.getLogger().addHandler(log_recorder)
    with patch("tempfile.tempdir", str(temporary_directory)):
        driver = PanelDriver(app)
        try:
            app.process_events(0)
            yield driver
        finally:
            driver.widget.cleanup()
            logging.getLogger().removeHandler(log_recorder)
            for selector in (
                driver.ui.scanSelector,
                driver.ui.fatSelector,
                driver.ui.waterSelector,
            ):
                selector.setMRMLScene(None)
    assert not list(temporary_directory.glob("UpperAirwaySeg-*"))
    assert log_recorder.messages == []


def get_tree_rows(tree):
    """Return the items below all headings of a tree widget."""
    tree = unwrap(tree)
    headings = map(tree.topLevelItem, range(tree.topLevelItemCount()))
    return [heading.child(index) for heading in headings for index in range(heading.childCount())]


def read_table(table, column_indices):
    """Return a tuple for each row of a table widget, with the texts of ``column_indices``."""
    return [
        tuple(table.item(row_index, column_index).text() for column_index in column_indices)
        for row_index in range(table.rowCount)
    ]


def is_process_running(pid):
    """Return whether the Linux process ``pid`` exists and is not a zombie."""
    stat_path = Path(f"/proc/{pid}/stat")
    return stat_path.exists() and stat_path.read_text().rpartition(")")[2].split()[0] != "Z"
