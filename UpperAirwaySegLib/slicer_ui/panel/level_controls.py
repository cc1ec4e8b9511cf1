"""The Levels section: a row of controls for each level, beside a diagram of where they lie."""

import numpy as np
import qt
from slicer.i18n import tr as _

from ...core.anatomy import LEVELS, PRIMARY_LEVELS, Boundary
from ...core.enums import Mode
from ...core.levels import Plane
from ...resources import RESOURCES_DIRECTORY
from ..scene.markups import LEVEL_COLORS, LevelMarkups, getLevelTitle
from ..scene.nodes import Node
from ..scene.sequences import getGrid, getImage
from ..scene.views import getAxialViewPlane, jumpToPoint
from .widgets import (
    QtObject,
    ScanActionRunner,
    WidgetNamespace,
    setDisabledReason,
    suppressSignals,
)

#: A height this close to the field's minimum, which means unset, comes from the up arrow.
MAX_STEP_FROM_UNSET_MM = 50

_WIDGET_PREFIXES = {
    Boundary.SUPERIOR: "superior",
    Boundary.HARD_PALATE: "hardPalate",
    Boundary.PALATE_TIP: "palateTip",
    Boundary.EPIGLOTTIS_BASE: "epiglottisBase",
    Boundary.INFERIOR: "inferior",
}
_DIAGRAM_PATH = RESOURCES_DIRECTORY / "Icons" / "LevelsDiagram.svg"
_DIAGRAM_SIZE_PIXELS = (84, 130)
#: The row of the diagram at which each level lies.
_DIAGRAM_ROWS_PIXELS = {
    Boundary.SUPERIOR: 18,
    Boundary.HARD_PALATE: 57,
    Boundary.PALATE_TIP: 75,
    Boundary.EPIGLOTTIS_BASE: 92,
    Boundary.INFERIOR: 112,
}
_SERIES_SUPERIOR_ROWS_PIXELS = {Mode.SAGITTAL_CINE: 51, Mode.DYNAMIC_3D: 40}


class LevelControls:
    """The Levels section in ``ui``. Its controls change the scan through ``runScanAction``."""

    def __init__(self, ui: WidgetNamespace, runScanAction: ScanActionRunner) -> None:
        self._ui = ui
        self._rows = [_LevelRow(ui, level, runScanAction) for level in LEVELS]
        self._mode: Mode | None = None

    def showLevels(self, volumeNode: Node, mode: Mode, disabledReason: str) -> None:
        """Show the levels of ``volumeNode``, which may be None, as they lie in ``mode``.

        Raises
        ------
        ScanError
            If the scan is invalid or warped.
        """
        self._ui.levelsSection.visible = mode != Mode.AXIAL_CINE  # it is its own level
        if mode != self._mode:
            self._mode = mode
            self._ui.levelsDiagram.setPixmap(_drawDiagram(mode))
            for row in self._rows:
                row.showLandmark(mode)
        for row in self._rows:
            row.showLevel(volumeNode, disabledReason)


def _getColor(level: Boundary) -> QtObject:
    return qt.QColor(*(round(255 * channel) for channel in LEVEL_COLORS[level]))


def _drawDiagram(mode: Mode) -> QtObject:
    widthPixels, heightPixels = _DIAGRAM_SIZE_PIXELS
    rowsPixels = dict(_DIAGRAM_ROWS_PIXELS)
    if mode in _SERIES_SUPERIOR_ROWS_PIXELS:
        rowsPixels[Boundary.SUPERIOR] = _SERIES_SUPERIOR_ROWS_PIXELS[mode]
    pixmap = qt.QIcon(str(_DIAGRAM_PATH)).pixmap(widthPixels, heightPixels)
    painter = qt.QPainter(pixmap)
    for level, rowPixels in rowsPixels.items():
        leftPixels, thicknessPixels = (0, 2) if level in PRIMARY_LEVELS else (widthPixels // 2, 1)
        painter.fillRect(leftPixels, rowPixels, widthPixels, thicknessPixels, _getColor(level))
    painter.end()
    return pixmap


def _describeLandmark(level: Boundary, mode: Mode) -> str:
    if level == Boundary.SUPERIOR and mode == Mode.SAGITTAL_CINE:
        return str(_("The airway starts at the top of the hard palate."))
    if level == Boundary.SUPERIOR and mode == Mode.DYNAMIC_3D:
        return str(_("The airway starts at the floor of the sphenoid sinus."))
    descriptions: dict[Boundary, str] = {
        Boundary.SUPERIOR: _("The airway starts at the top of the higher globe."),
        Boundary.HARD_PALATE: _(
            "The retropalatal airway starts at the underside of the posterior nasal spine."
        ),
        Boundary.PALATE_TIP: _("The retroglossal airway starts at the tip of the uvula."),
        Boundary.EPIGLOTTIS_BASE: _("The retroglossal airway ends at the floor of the vallecula."),
        Boundary.INFERIOR: _("The airway ends at the vocal folds."),
    }
    return descriptions[level]


class _LevelRow:
    """One level's title, buttons, height field and state."""

    def __init__(
        self, ui: WidgetNamespace, level: Boundary, runScanAction: ScanActionRunner
    ) -> None:
        prefix = _WIDGET_PREFIXES[level]
        self._level = level
        self._runScanAction = runScanAction
        self._titleLabel = getattr(ui, f"{prefix}Title")
        self._markButton = getattr(ui, f"{prefix}Mark")
        self._goToButton = getattr(ui, f"{prefix}GoTo")
        self._resetButton = getattr(ui, f"{prefix}Reset")
        self._heightSpinBox = getattr(ui, f"{prefix}Height")
        self._stateLabel = getattr(ui, f"{prefix}State")
        #: Whether text has been typed and not applied. Typing the displayed height emits no value.
        self._hasTypedHeight = False

        title = (
            f"<b>{getLevelTitle(level)}</b>" if level in PRIMARY_LEVELS else getLevelTitle(level)
        )
        self._titleLabel.text = (
            f'<span style="color:{_getColor(level).name()}">&#9632;</span> {title}'
        )

        self._markButton.connect("clicked()", lambda: runScanAction(self._moveToViewedSlice))
        self._goToButton.connect("clicked()", lambda: runScanAction(self._jumpToLevel))
        self._resetButton.connect("clicked()", lambda: runScanAction(self._resetLevel))
        self._heightSpinBox.connect(
            "valueChanged(double)", lambda _heightMm: runScanAction(self._applyHeight)
        )
        self._heightSpinBox.connect("editingFinished()", self._onEditingFinished)
        for child in self._heightSpinBox.children():
            if child.inherits("QLineEdit"):
                child.connect("textEdited(QString)", self._onTextEdited)

    def showLandmark(self, mode: Mode) -> None:
        """Say in the tooltips where the level lies in an image of ``mode``."""
        landmark = self._titleLabel.toolTip = _describeLandmark(self._level, mode)
        self._markButton.whatsThis = _(
            "{landmark} Scroll the axial view there, and click to put this level on that slice."
        ).format(landmark=landmark)

    def showLevel(self, volumeNode: Node, disabledReason: str) -> None:
        """Show this level of ``volumeNode``, which may be None."""
        markups = LevelMarkups(volumeNode)
        setDisabledReason(disabledReason, self._markButton, self._heightSpinBox, self._resetButton)
        plane = markups.getPlane(self._level) if volumeNode else None
        isSetByUser = plane is not None and markups.isSetByUser(self._level)
        if plane is None:
            state, heightMm = "", self._heightSpinBox.minimum
        else:
            state = _("Yours") if isSetByUser else _("Proposed")
            heightMm = round(plane.point_ras[2], 1)
            if not getGrid(volumeNode).contains(plane.point_ras):
                state = _("Out of view")
        self._stateLabel.text = state
        unsetReason = "" if plane else _("This level has not been marked or proposed yet.")
        setDisabledReason(disabledReason or unsetReason, self._goToButton)
        self._resetButton.visible = isSetByUser
        if self._heightSpinBox.value != heightMm:  # assigning discards partly typed text
            self._hasTypedHeight = False
            with suppressSignals(self._heightSpinBox):
                self._heightSpinBox.value = heightMm

    def _onTextEdited(self, _text: str) -> None:
        self._hasTypedHeight = True

    def _onEditingFinished(self) -> None:
        if self._hasTypedHeight and self._heightSpinBox.enabled:
            self._runScanAction(self._applyHeight)

    def _setPlane(self, volumeNode: Node, plane: Plane) -> None:
        markups = LevelMarkups(volumeNode)
        if previousPlane := markups.getPlane(self._level):
            anchorRas = np.array(previousPlane.point_ras)
        else:
            anchorRas = getGrid(volumeNode).corners_ras.mean(axis=0)
        markups.setPlane(self._level, plane, anchorRas)

    def _moveToViewedSlice(self, volumeNode: Node) -> None:
        self._setPlane(volumeNode, getAxialViewPlane(getImage(volumeNode)))

    def _applyHeight(self, volumeNode: Node) -> None:
        self._hasTypedHeight = False
        heightMm, unsetMm = self._heightSpinBox.value, self._heightSpinBox.minimum
        if heightMm == unsetMm:
            self._resetLevel(volumeNode)
        elif heightMm - unsetMm < MAX_STEP_FROM_UNSET_MM:
            self._moveToViewedSlice(volumeNode)
        else:
            self._setPlane(volumeNode, Plane.from_height(heightMm))

    def _resetLevel(self, volumeNode: Node) -> None:
        LevelMarkups(volumeNode).resetLevel(self._level)

    def _jumpToLevel(self, volumeNode: Node) -> None:
        if plane := LevelMarkups(volumeNode).getPlane(self._level):
            jumpToPoint(plane.point_ras)
