"""Wording errors with the labels of the panel's own controls."""

from collections.abc import Mapping

from slicer.i18n import tr as _

from ...errors import InputError, Parameter
from .widgets import QtObject, showMessage

#: Failures that the user can correct. Any other exception is a bug: it is shown and raised again.
USER_ERRORS = (InputError, OSError)

PANEL_CONTROL_NAMES: dict[Parameter, str] = {
    Parameter.DEVICE: _("Advanced > Device"),
    Parameter.EXCLUDE: _("Exclude"),
    Parameter.FAT: _("Fat"),
    Parameter.FAT_THRESHOLD: _("Advanced > Tongue-fat threshold"),
    Parameter.FRAME_TIME: _("Frame time"),
    Parameter.MODE: _("Mode"),
    Parameter.MODEL: _("Advanced > Model folder"),
    Parameter.MOVIE: _("Movie"),
    Parameter.RANGES: _("Ranges"),
    # Only the Batch section has a control for it.
    Parameter.SERIES: _("the console's logic.loadSeries(path, series=...)"),
    Parameter.WATER: _("Water"),
}
BATCH_CONTROL_NAMES = PANEL_CONTROL_NAMES | {
    Parameter.SERIES: _("Series"),
    Parameter.WORKERS: _("Workers"),
}

_ERROR_STYLE = "QLabel { background: rgba(230, 60, 50, 50); border-radius: 3px; padding: 4px; }"


def formatError(
    error: Exception, controlNames: Mapping[Parameter, str] = PANEL_CONTROL_NAMES
) -> str:
    """Return the status text for ``error``, with its option named as in ``controlNames``."""
    if isinstance(error, InputError):
        return error.format_message(controlNames)
    if isinstance(error, USER_ERRORS):
        return str(error)
    return f"{type(error).__name__}: {error}"


def showOutcome(
    label: QtObject,
    outcome: str | Exception,
    controlNames: Mapping[Parameter, str] = PANEL_CONTROL_NAMES,
) -> None:
    """Show a message or a highlighted error in ``label``, or hide it if ``outcome`` is empty."""
    style = "" if isinstance(outcome, str) else _ERROR_STYLE
    if label.styleSheet != style:
        label.styleSheet = style
    showMessage(label, outcome if isinstance(outcome, str) else formatError(outcome, controlNames))
