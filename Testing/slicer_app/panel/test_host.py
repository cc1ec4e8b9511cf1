"""The test host must fail where Slicer would, or the panel's tests prove little."""

import gc

import pytest
from PyQt5 import QtCore

from host import pythonqt


@pytest.fixture
def qt(app):
    import qt  # the application registers this module

    return qt


@pytest.fixture
def button(qt):
    return qt.QPushButton("Apply")


@pytest.mark.parametrize(
    "misuse",
    [
        lambda button: button.text(),
        lambda button: button.setText(text="x"),
        lambda button: setattr(button, "extra", 1),
        lambda button: setattr(button, "text", None),
        lambda button: button.connect("cliked()", print),
    ],
)
def test_usage_that_pythonqt_forbids_raises(button, misuse):
    with pytest.raises((AttributeError, TypeError)):
        misuse(button)


def test_slot_exception_is_recorded(button):
    button.connect("clicked()", lambda: 1 / 0)
    button.click()
    assert isinstance(pythonqt.slot_errors.pop(), ZeroDivisionError)


def test_qt_calls_override_of_subclass_while_instance_is_alive(qt, button):
    texts = []

    class FailingFilter(qt.QObject):
        def eventFilter(self, target, event):
            texts.append(target.text)
            return 1 / 0

    def send_event():
        QtCore.QCoreApplication.sendEvent(
            pythonqt.unwrap(button), QtCore.QEvent(QtCore.QEvent.User)
        )

    event_filter = FailingFilter()
    event_filter.extra = 1
    button.installEventFilter(event_filter)
    send_event()
    assert texts == ["Apply"]
    assert isinstance(pythonqt.slot_errors.pop(), ZeroDivisionError)
    del event_filter
    gc.collect()
    send_event()
    assert texts == ["Apply"]


def test_selector_activates_node_but_not_none(block_node, panel):
    activated_nodes = []
    panel.ui.fatSelector.connect("nodeActivated(vtkMRMLNode*)", activated_nodes.append)
    panel.ui.fatSelector.setCurrentNode(block_node)
    panel.ui.fatSelector.setCurrentNode(None)
    assert activated_nodes == [block_node]
