"""The Results section: the measurements, the flags, and each type of result's own controls."""

from collections.abc import Callable
from functools import partial

import qt
from slicer.i18n import tr as _

from ...core.anatomy import format_title
from ...core.enums import CINE_MODES, Mode, MovieView
from ...core.frame_sets import format_intervals
from ...core.options import ExportOptions
from ...measurement.dynamic_schema import DynamicClosure
from ...measurement.dynamic_tables import get_curve_title
from ...measurement.schema import StaticMeasurements
from ..scene.dynamic_nodes import DynamicNodes
from ..scene.markups import LevelMarkups
from ..scene.nodes import Node
from ..scene.result_nodes import ResultNodes
from ..scene.static_nodes import StaticNodes
from ..scene.views import center3DViews, ensure3DView
from ..scene.volumes import isFromDicomDatabase
from .measure_views import MeasureViews
from .segment_editor import EmbeddedSegmentEditor
from .widgets import (
    ActionRunner,
    QtObject,
    WidgetNamespace,
    setComboBoxItems,
    setDisabledReason,
)

#: The closure table scrolls if it has more.
MAX_VISIBLE_CLOSURE_ROWS = 6

#: In the order of the combo box's items. Only 3D+time has the last.
_MOVIE_CHOICES = {
    None: _("None"),
    MovieView.OVERLAY: _("Overlay"),
    MovieView.SURFACE: _("3D surface"),
}


class ResultControls:
    """All controls of the Results section in ``ui``. Clicks go through ``runAction``.

    Attributes
    ----------
    editor
        It is closed whenever another result is shown.
    """

    def __init__(self, ui: WidgetNamespace, runAction: ActionRunner) -> None:
        self.editor = EmbeddedSegmentEditor(ui.editorBox)
        self._ui = ui
        self._runAction = runAction
        self._nodes: ResultNodes | None = None
        self._measureViews = MeasureViews(
            ui, lambda row: self._applyToResult(lambda nodes: nodes.jumpToRow(row))
        )
        self._profileControls = _ProfileControls(ui, runAction)
        self._curveControls = _CurveControls(ui, runAction)
        ui.show3DButton.connect("clicked()", lambda: self._applyToResult(self._toggle3D))
        ui.planesCheckBox.connect("clicked()", lambda: self._applyToResult(self._togglePlanes))
        ui.editButton.connect("clicked()", lambda: self._applyToResult(self._toggleEditor))

    def getExportOptions(self) -> ExportOptions:
        """Return the chosen options that apply to the displayed result."""
        ui, isStatic = self._ui, isinstance(self._nodes, StaticNodes)
        return ExportOptions(
            movie=None if isStatic else list(_MOVIE_CHOICES)[ui.movieComboBox.currentIndex],
            cfd=isStatic and bool(ui.cfdCheckBox.checked),
            pdf=bool(ui.pdfCheckBox.checked),
        )

    def isDicomExportChecked(self) -> bool:
        """Return whether a static result's export includes the DICOM files."""
        return bool(self._ui.dicomCheckBox.checked)

    def showResult(self, nodes: ResultNodes | None, disabledReason: str, *, isStale: bool) -> None:
        """Show ``nodes``, or hide the section. A ``disabledReason`` disables the slow actions.

        Raises
        ------
        InputError
            If the measurements have a newer format.
        """
        ui, self._nodes = self._ui, nodes
        if nodes != self.editor.nodes:
            self.editor.close()
        ui.editButton.checked = ui.editorBox.visible = self.editor.nodes is not None
        ui.editButton.text = _("Finish editing") if self.editor.nodes else _("Edit segments")
        if nodes is not None:
            self._measureViews.showMeasurements(self._getPreview() or nodes.measurements)
            ui.earlierVersionLabel.visible = nodes.isFromEarlierVersion()
            ui.show3DButton.visible = nodes.mode not in CINE_MODES
            ui.show3DButton.checked = nodes.isVisibleIn3D()
            ui.planesCheckBox.visible = nodes.mode not in CINE_MODES
            ui.planesCheckBox.checked = LevelMarkups(nodes.volumeNode).isVisibleIn3D()
        ui.resultsSection.visible = nodes is not None
        ui.outOfDateBox.visible = isStale
        setDisabledReason(
            disabledReason,
            *(ui.measureButton, ui.editButton, ui.reportButton, ui.exportButton, ui.trainingButton),
        )
        self._profileControls.showResult(nodes if isinstance(nodes, StaticNodes) else None)
        self._curveControls.showResult(nodes if isinstance(nodes, DynamicNodes) else None)

    def showPreview(self) -> None:
        """Show the numbers that a running measurement has so far, if there are any."""
        if preview := self._getPreview():
            self._measureViews.showMeasurements(preview)

    def _getPreview(self) -> StaticMeasurements | None:
        return self._nodes.getPreview() if isinstance(self._nodes, StaticNodes) else None

    def _applyToResult(self, action: Callable[[ResultNodes], None]) -> None:
        if self._nodes is not None:
            self._runAction(partial(action, self._nodes))

    def _toggle3D(self, nodes: ResultNodes) -> None:
        nodes.setVisibleIn3D(self._ui.show3DButton.checked)
        if self._ui.show3DButton.checked:
            ensure3DView()
            center3DViews()

    def _togglePlanes(self, nodes: ResultNodes) -> None:
        LevelMarkups(nodes.volumeNode).setVisibleIn3D(self._ui.planesCheckBox.checked)

    def _toggleEditor(self, nodes: ResultNodes) -> None:
        if self._ui.editButton.checked:
            self.editor.open(nodes)
        else:
            self.editor.close()


class _ProfileControls:
    """A static result's area profile, its two overlays, and its export options."""

    def __init__(self, ui: WidgetNamespace, runAction: ActionRunner) -> None:
        self._ui = ui
        self._nodes: StaticNodes | None = None

        def connectButton(button: QtObject, action: Callable[[StaticNodes], None]) -> None:
            button.connect("clicked()", lambda: runAction(partial(self._applyToResult, action)))

        connectButton(ui.narrowestButton, StaticNodes.showNarrowest)
        connectButton(ui.profileButton, StaticNodes.showPlot)
        connectButton(
            ui.areaCheckBox, lambda nodes: nodes.setAreaSurfaceEnabled(ui.areaCheckBox.checked)
        )
        connectButton(
            ui.fatCheckBox, lambda nodes: nodes.setFatOverlayEnabled(ui.fatCheckBox.checked)
        )

    def showResult(self, nodes: StaticNodes | None) -> None:
        """Show the controls for ``nodes``, or hide them."""
        ui, isSameResult = self._ui, nodes == self._nodes
        self._nodes = nodes
        for widget in (ui.profileBox, ui.areaCheckBox, ui.fatCheckBox, ui.cfdCheckBox):
            widget.visible = nodes is not None
        isDicom = nodes is not None and isFromDicomDatabase(nodes.volumeNode)
        ui.dicomCheckBox.visible = isDicom
        if not isDicom:
            ui.dicomCheckBox.checked = False
        if nodes is None:
            return

        # If the user has deleted an overlay, this restores the segments that it replaced.
        if isSameResult and ui.areaCheckBox.checked and nodes.areaSurfaceNode is None:
            nodes.setAreaSurfaceEnabled(False)
        if isSameResult and ui.fatCheckBox.checked and nodes.fatOverlayNode is None:
            nodes.setFatOverlayEnabled(False)

        measurements = nodes.measurements
        hasDixon = bool(measurements["dixon"])
        profileReason = fatReason = ""
        if not measurements["profile"]:
            profileReason = _("No airway was measured behind the palate or the tongue.")
        if not (hasDixon or measurements["tongue_fat"]):
            fatReason = _("Tongue fat was not measured in this scan.")
        setDisabledReason(profileReason, ui.narrowestButton, ui.profileButton)
        ui.areaCheckBox.checked = nodes.areaSurfaceNode is not None
        setDisabledReason("" if ui.areaCheckBox.checked else profileReason, ui.areaCheckBox)
        ui.fatCheckBox.checked = nodes.fatOverlayNode is not None
        setDisabledReason("" if ui.fatCheckBox.checked else fatReason, ui.fatCheckBox)
        ui.fatCheckBox.text = _("Tongue fat (Dixon)") if hasDixon else _("Tongue fat")

    def _applyToResult(self, action: Callable[[StaticNodes], None]) -> None:
        if self._nodes is not None:
            action(self._nodes)


class _CurveControls:
    """A dynamic result's choice of plot and movie, and its table of closures."""

    def __init__(self, ui: WidgetNamespace, runAction: ActionRunner) -> None:
        self._ui = ui
        self._nodes: DynamicNodes | None = None
        #: Each closure with the key of its curve, in order of time.
        self._closures: list[tuple[str, DynamicClosure]] = []
        ui.plotComboBox.connect(
            "activated(int)", lambda chartIndex: runAction(partial(self._showPlot, chartIndex))
        )
        ui.closuresTable.connect(
            "cellClicked(int,int)",
            lambda rowIndex, _columnIndex: runAction(partial(self._showClosure, rowIndex)),
        )

    def showResult(self, nodes: DynamicNodes | None) -> None:
        """Show the controls for ``nodes``, or hide them."""
        ui, self._nodes = self._ui, nodes
        ui.curvesBox.visible = ui.movieLabel.visible = ui.movieComboBox.visible = nodes is not None
        if nodes is None:
            return
        measurements = nodes.measurements
        setComboBoxItems(ui.plotComboBox, [_getChartTitle(node) for node in nodes.chartNodes])
        movieLabels = [
            label
            for view, label in _MOVIE_CHOICES.items()
            if view != MovieView.SURFACE or nodes.mode == Mode.DYNAMIC_3D
        ]
        setComboBoxItems(ui.movieComboBox, movieLabels)

        closuresByCurve = {
            curveKey: curveClosures
            for curveKey, statistics in measurements["curves"].items()
            if (curveClosures := statistics.get("closures")) is not None
        }
        closures = [(key, closure) for key in closuresByCurve for closure in closuresByCurve[key]]
        closures.sort(key=lambda entry: entry[1]["start_frame"])
        if closures:
            ui.closuresLabel.text = _("Closures (click one to see it):")
        elif closuresByCurve:
            ui.closuresLabel.text = _("No closures.")
        else:
            ui.closuresLabel.text = _("No calibre was measured.")
        ui.closuresTable.visible = bool(closures)
        if closures != self._closures:
            self._closures = closures
            self._fillTable()

    def _showPlot(self, chartIndex: int) -> None:
        if self._nodes is not None:
            self._nodes.showPlot(chartIndex)

    def _showClosure(self, rowIndex: int) -> None:
        if self._nodes is not None:
            _curveKey, closure = self._closures[rowIndex]
            self._nodes.showFrame(closure["start_frame"])

    def _fillTable(self) -> None:
        table = self._ui.closuresTable
        table.setRowCount(len(self._closures))
        for rowIndex, (curveKey, closure) in enumerate(self._closures):
            for columnIndex, text in enumerate(_formatClosure(curveKey, closure)):
                table.setItem(rowIndex, columnIndex, qt.QTableWidgetItem(text))
        table.resizeColumnsToContents()
        rowsHeight = min(len(self._closures), MAX_VISIBLE_CLOSURE_ROWS) * table.rowHeight(0)
        headerHeight = table.horizontalHeader().sizeHint.height()
        table.setFixedHeight(headerHeight + rowsHeight + 2 * table.frameWidth)


def _getChartTitle(chartNode: Node) -> str:
    """Return what ``chartNode`` shows, which follows the scan's name and "airway" in its title."""
    return format_title(chartNode.GetTitle().rpartition(" airway ")[2].partition("_")[0])


def _formatClosure(curveKey: str, closure: DynamicClosure) -> tuple[str, ...]:
    """Return the site, frames, time and position of ``closure``. An unknown one is empty."""
    firstIndex, positionMm = closure["start_frame"], closure["position_mm"]
    timing = ""
    if closure["duration_s"] is not None:
        timing = _("at {start} s for {duration} s").format(
            start=f"{closure['start_s']:.2f}", duration=f"{closure['duration_s']:.2f}"
        )
    return (
        format_title(closure["site"]) if closure["site"] else get_curve_title(curveKey),
        format_intervals([(firstIndex, firstIndex + closure["frames"] - 1)]),
        timing,
        "" if positionMm is None else f"{positionMm:.0f} mm",
    )
