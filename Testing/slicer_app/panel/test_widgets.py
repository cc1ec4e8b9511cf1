"""The layout, tooltips, translation, the mouse wheel, and the names of controls in errors."""

import pytest
from PyQt5 import QtCore, QtWidgets

from host.pythonqt import unwrap
from support.panel import use_worker_script
from support.scenes import (
    add_block_result,
    add_dynamic_result,
    make_tube_series,
    make_waist_phantom,
)
from UpperAirwaySegLib.errors import InputError, Parameter
from UpperAirwaySegLib.slicer_ui.scene.volumes import addVolume

pytestmark = pytest.mark.panel

FIELD_CLASSES = (QtWidgets.QAbstractSpinBox, QtWidgets.QComboBox, QtWidgets.QSlider)
CONTROL_CLASSES = (
    *FIELD_CLASSES,
    QtWidgets.QAbstractButton,
    QtWidgets.QLineEdit,
    QtWidgets.QTreeWidget,
    QtWidgets.QTableWidget,
)


def get_field_value(field):
    return field.currentIndex() if isinstance(field, QtWidgets.QComboBox) else field.value()


def test_wheel_over_any_field_scrolls_panel_and_changes_nothing(block_panel, block_node):
    panel, scroll_bar = block_panel, block_panel.app.scroll_area.verticalScrollBar()
    panel.expand_sections()
    panel.click(panel.ui.dixonCheckBox)
    series_node = add_dynamic_result(*make_tube_series("sagittal-cine")).volumeNode
    fields, tested_fields = unwrap(panel.widget.parent).findChildren(FIELD_CLASSES), set()
    for volume_node in (block_node, series_node):
        panel.select_scan(volume_node)
        table = panel.table
        for field in fields:
            if not (field.isVisible() and field.isEnabled()):
                continue
            tested_fields.add(field)
            assert field.focusPolicy() != QtCore.Qt.WheelFocus
            for notch_count in (1, -1):
                initial_value, initial_offset = get_field_value(field), scroll_bar.maximum() // 2
                scroll_bar.setValue(initial_offset)
                panel.turn_wheel(field, notch_count)
                assert get_field_value(field) == initial_value, field.objectName()
                assert (initial_offset - scroll_bar.value()) * notch_count > 0, field.objectName()
        panel.wait_until_idle()
        assert panel.table == table
    assert tested_fields == set(fields)
    assert unwrap(panel.batch_ui.batchWorkersSpinBox) in tested_fields


def test_errors_name_controls_and_leave_other_text_unchanged(panel):
    from UpperAirwaySegLib.slicer_ui.panel import error_messages

    error = InputError("/--mode/a.", parameter=Parameter.SERIES, remedy="Set {parameter}.")
    batch_names = error_messages.BATCH_CONTROL_NAMES
    assert error_messages.formatError(error, batch_names) == "/--mode/a. Set Series."
    assert "logic.loadSeries" in error_messages.formatError(error)

    labels = unwrap(panel.widget.parent).findChildren(QtWidgets.QLabel)
    control_names = {f"{name.removeprefix('Advanced > ')}:" for name in batch_names.values()}
    assert control_names <= {label.text() for label in labels}


def find_own_widgets(panel, widget_classes):
    """Return the named widgets of ``widget_classes``, without the parts of Qt's own."""
    widgets = unwrap(panel.widget.parent).findChildren(widget_classes)
    return [widget for widget in widgets if widget.objectName()[:3] not in ("", "qt_")]


def assert_controls_explain_themselves(panel):
    controls = find_own_widgets(panel, CONTROL_CLASSES)
    assert any(not control.isEnabled() for control in controls)
    for control in controls:
        description, _, reason = control.toolTip().partition("\n\n")
        assert description, control.objectName()
        assert bool(reason) != control.isEnabled(), control.objectName()


def test_every_control_has_tooltip_and_disabled_one_says_why(panel, monkeypatch):
    assert_controls_explain_themselves(panel)
    assert panel.status == "Load an MRI or a sample first."
    add_block_result(addVolume(make_waist_phantom()[0], "Blocks"))
    panel.wait_until_idle()
    assert_controls_explain_themselves(panel)
    use_worker_script(monkeypatch, "import sys; sys.stdin.read()")
    panel.click(panel.ui.applyButton, wait=False)
    assert_controls_explain_themselves(panel)
    assert "Cancel" in panel.ui.exportButton.toolTip


def test_sections_are_in_order_of_use(block_panel):
    ui, frame = block_panel.ui, unwrap(block_panel.widget.parent)
    block_panel.app.process_events()
    widgets = (
        *(ui.inputsSection, ui.superiorMark, ui.hardPalateMark, ui.inferiorMark, ui.palateTipMark),
        *(ui.applyButton, ui.findingLabel, ui.resultsTree, block_panel.compare_ui.compareSection),
        *(block_panel.batch_ui.batchSection, ui.advancedSection),
    )
    offsets = [unwrap(widget).mapTo(frame, QtCore.QPoint()).y() for widget in widgets]
    assert offsets == sorted(set(offsets))


class MarkingTranslator(QtCore.QTranslator):
    def translate(self, context, text, *_):
        return f"~{text}"

    def isEmpty(self):
        return False


@pytest.fixture
def translator(app):
    translator = MarkingTranslator()
    QtCore.QCoreApplication.installTranslator(translator)
    yield
    QtCore.QCoreApplication.removeTranslator(translator)


def test_labels_buttons_and_tooltips_are_translated(translator, block_panel):
    library_label_names = ("findingLabel",)  # the library writes these sentences, in English
    for widget in find_own_widgets(block_panel, (QtWidgets.QLabel, QtWidgets.QAbstractButton)):
        if widget.objectName() not in library_label_names:
            for text in (widget.text(), widget.toolTip()):
                assert "~" in text or not any(map(str.isalpha, text)), widget.objectName()
