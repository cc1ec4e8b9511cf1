"""Loading the ``.ui`` files, and the Qt helpers and dialogs that the panel's sections share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import qt
import slicer
from slicer.i18n import tr as _

from ...errors import InputError
from ...export.result_directory import RESULT_FILES
from ...resources import RESOURCES_DIRECTORY
from ..scene.nodes import Node

#: A Qt object. PythonQt's classes have no type stubs.
type QtObject = Any
#: The named widgets of a ``.ui`` file, as attributes.
type WidgetNamespace = Any
#: Calls an action, shows any error, and then updates the panel.
type ActionRunner = Callable[[Callable[[], None]], None]
#: Like ``ActionRunner``, for an action that takes the selected scan.
type ScanActionRunner = Callable[[Callable[[Node], None]], None]

#: Qt resizes nested layouts over several passes of its event loop.
LAYOUT_DELAY_MS = 30

#: The classes whose value Qt changes when the mouse wheel turns over them.
_WHEEL_SENSITIVE_CLASSES = ("QAbstractSpinBox", "QComboBox", "QSlider")
_IMAGE_FILE_PATTERNS = "*.nii *.nii.gz *.nrrd *.nhdr *.dcm"
_TABLE_FILE_PATTERNS = "*.csv *.tsv *.txt"


class _WheelEventFilter(qt.QObject):
    """Passes a field's wheel events on to its parents, so that they reach the scroll area.

    Focus makes no difference, since a field keeps it after a value has been entered.
    """

    def eventFilter(self, _field: QtObject, event: QtObject) -> bool:
        if event.type() != qt.QEvent.Wheel:
            return False
        event.ignore()
        return True


class Form:
    """The widgets of ``Resources/UI/<fileName>``, in which the mouse wheel changes no field.

    Each widget's ``whatsThis`` holds its tooltip, to which ``setDisabledReason`` adds a reason.

    Attributes
    ----------
    widget
        The top-level widget.
    ui
        Its named descendants.
    """

    def __init__(self, fileName: str) -> None:
        self.widget: QtObject = slicer.util.loadUI(str(RESOURCES_DIRECTORY / "UI" / fileName))
        self.ui: WidgetNamespace = slicer.util.childWidgetVariables(self.widget)
        self._wheelFilter = _WheelEventFilter()  # Qt does not keep a filter alive
        for child in slicer.util.findChildren(self.widget):
            if child.inherits("QWidget"):
                child.whatsThis = child.toolTip
            if any(child.inherits(className) for className in _WHEEL_SENSITIVE_CLASSES):
                child.installEventFilter(self._wheelFilter)
                child.setFocusPolicy(qt.Qt.StrongFocus)  # by default the wheel takes the focus
        self._scrollTarget: QtObject = None
        self._scrollTimer = qt.QTimer(self.widget)
        self._scrollTimer.setSingleShot(True)
        self._scrollTimer.connect("timeout()", self._scrollToTarget)

    def scrollIntoView(self, widget: QtObject) -> None:
        """Scroll the module panel as little as is needed to show ``widget``, once laid out."""
        self._scrollTarget = widget
        self._scrollTimer.start(LAYOUT_DELAY_MS)

    def _scrollToTarget(self) -> None:
        scrollArea = self.widget
        while scrollArea and not scrollArea.inherits("QScrollArea"):
            scrollArea = scrollArea.parentWidget()
        if scrollArea and self._scrollTarget.visible:
            scrollArea.ensureWidgetVisible(self._scrollTarget, 0, 0)


@contextmanager
def suppressSignals(widget: QtObject) -> Iterator[None]:
    """Block the signals of ``widget``. PythonQt's ``QSignalBlocker`` is not a context manager."""
    wasBlocked = widget.blockSignals(True)
    try:
        yield
    finally:
        widget.blockSignals(wasBlocked)


def showMessage(label: QtObject, message: str) -> None:
    """Show ``message`` in ``label``, or hide the label if it is empty."""
    label.text = message
    label.visible = bool(message)


def setDisabledReason(reason: str, *widgets: QtObject) -> None:
    """Disable ``widgets`` and add ``reason`` to their tooltips, or enable them if it is empty."""
    for widget in widgets:
        widget.enabled = not reason
        widget.toolTip = f"{widget.whatsThis}\n\n{reason}".strip()


def setComboBoxItems(comboBox: QtObject, labels: list[str]) -> None:
    """Replace the items of ``comboBox`` only if ``labels`` differ, since that resets it."""
    if [comboBox.itemText(index) for index in range(comboBox.count)] != labels:
        comboBox.clear()
        comboBox.addItems(labels)


def openInBrowser(path: Path) -> None:
    """Open the page at ``path``. Raise ``InputError`` if the system has no browser for it."""
    if not qt.QDesktopServices.openUrl(qt.QUrl.fromLocalFile(str(path))):
        raise InputError(_("No web browser started. Open {path} yourself.").format(path=path))


def showProgress(progressBar: QtObject, fraction: float, text: str) -> None:
    """Fill ``progressBar`` to ``fraction``, from 0 to 1, and label it with ``text``."""
    progressBar.value = round(100 * fraction)
    # The zero-width space keeps Qt from expanding "%p" in a case's name.
    progressBar.setFormat(text.replace("%", "%\u200b"))


def askForSeriesFile(parent: QtObject) -> Path | None:
    """Ask for an image file in a dialog over ``parent``. Return None if it is cancelled."""
    return _askForFile(
        parent, _("Load a scan"), _("NIfTI, NRRD or enhanced DICOM"), _IMAGE_FILE_PATTERNS
    )


def askForCaseTable(parent: QtObject) -> Path | None:
    """Ask for a table of cases in a dialog over ``parent``. Return None if it is cancelled."""
    return _askForFile(parent, _("Choose a table of cases"), _("Tables"), _TABLE_FILE_PATTERNS)


def askForDirectory(parent: QtObject, title: str) -> Path | None:
    """Ask for a directory in the dialog ``title`` over ``parent``. Return None if cancelled."""
    pathText = qt.QFileDialog.getExistingDirectory(parent, title)
    return Path(pathText) if pathText else None


def askForExportDirectory(parent: QtObject) -> Path | None:
    """Like ``askForDirectory``, but also return None if the user declines to replace results."""
    directory = askForDirectory(parent, _("Export the results to a folder"))
    if directory is None or not any((directory / name).exists() for name in RESULT_FILES):
        return directory
    question = _("This folder already holds results. Replace them?")
    return directory if slicer.util.confirmOkCancelDisplay(question) else None


def _askForFile(parent: QtObject, title: str, typeName: str, patterns: str) -> Path | None:
    nameFilter = ";;".join([f"{typeName} ({patterns})", _("All files") + " (*)"])
    pathText = qt.QFileDialog.getOpenFileName(parent, title, "", nameFilter)
    return Path(pathText) if pathText else None
