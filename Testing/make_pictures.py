"""Make the docs' images: the real panel beside Slicer's own rendering, on the test host."""

import argparse
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image
from PyQt5 import QtGui, QtWidgets

from host.application import PANEL_SIZE_PIXELS, Application
from host.panel_driver import PanelDriver
from host.pythonqt import unwrap
from host.views import PlotView, SliceView, ThreeDView
from support.phantoms import make_affine
from support.scenes import add_series
from support.series import make_series
from UpperAirwaySegLib import read_scan
from UpperAirwaySegLib.core.anatomy import Boundary
from UpperAirwaySegLib.core.enums import Mode
from UpperAirwaySegLib.datasets.synthetic import synthesize_scan
from UpperAirwaySegLib.io.writers import write_scan
from UpperAirwaySegLib.slicer_ui.scene.markups import LevelMarkups
from UpperAirwaySegLib.slicer_ui.scene.volumes import addVolume

VIEW_SIZE_PIXELS = 400
IMAGE_HEIGHT_PIXELS = 2 * VIEW_SIZE_PIXELS
JPEG_QUALITY = 70
FIELD_OF_VIEW_MM = 185
CAMERA_DIRECTION_RAS = (-1, 0, 0)
#: From the hard palate's markup to the centre of the slice views.
STATIC_CENTER_OFFSET_MM = (0, 8, -15)
CINE_CENTER_OFFSET_MM = (0, 8, -30)
OPEN_FRAME_INDEX = 0
CLOSED_FRAME_INDEX = 22
#: The synthetic second visit is the first one, pitched and this much wider.
SECOND_VISIT_PITCH_DEG = 6
SECOND_VISIT_SCALE = (1.15, 1, 1)
DOCUMENTED_STATES = ("levels", "results", "profile", "comparison", "cine", "review")


class Screenshots:
    """Writes ``<state><suffix>`` to ``output_directory``, for each state that is in ``states``."""

    def __init__(self, output_directory, suffix, states):
        self._output_directory, self._suffix, self._states = output_directory, suffix, states
        app = Application()
        self.slice_views = {
            name: SliceView(logic, VIEW_SIZE_PIXELS) for name, logic in app.slice_logics.items()
        }
        self.view_3d = ThreeDView(VIEW_SIZE_PIXELS)
        self.panel = PanelDriver(app)
        app.scroll_area.resize(PANEL_SIZE_PIXELS[0], IMAGE_HEIGHT_PIXELS)

    def center_views(self, offset_mm=STATIC_CENTER_OFFSET_MM):
        """Pan the views to ``offset_mm`` from the hard palate's markup, keeping their slices."""
        plane = LevelMarkups(self.panel.scan_node).getPlane(Boundary.HARD_PALATE)
        for view in self.slice_views.values():
            slice_offset_mm = view.node.GetSliceOffset()
            view.node.SetFieldOfView(FIELD_OF_VIEW_MM, FIELD_OF_VIEW_MM, 1)
            view.node.JumpSliceByCentering(*np.add(plane.point_ras, offset_mm))
            view.node.SetSliceOffset(slice_offset_mm)
        self.view_3d.set_camera_direction(CAMERA_DIRECTION_RAS)

    def write_four_up(self, state):
        red, yellow, green = self.slice_views.values()
        rows = [[red, self.view_3d], [green, yellow]]
        self._write_image(state, [[view.render_image() for view in row] for row in rows])

    def write_with_chart(self, state, chart_node, top_images=None):
        """Show ``top_images``, or else the sagittal and the 3D view, above ``chart_node``."""
        views = (self.slice_views["Yellow"], self.view_3d)
        chart_view = PlotView(chart_node, (2 * VIEW_SIZE_PIXELS, VIEW_SIZE_PIXELS))
        top_images = top_images or [view.render_image() for view in views]
        self._write_image(state, [top_images, [chart_view.render_image()]])

    def _write_image(self, state, image_rows):
        if self._states is not None and state not in self._states:
            return
        self.panel.app.process_events()
        image = self.panel.app.scroll_area.grab().toImage()
        image = image.convertToFormat(QtGui.QImage.Format_RGBX8888)
        panel_pixels = np.frombuffer(image.constBits().asstring(image.byteCount()), np.uint8)
        panel_pixels = panel_pixels.reshape(image.height(), image.width(), 4)[..., :3]
        view_pixels = np.vstack([np.hstack(images) for images in image_rows])
        path = self._output_directory / f"{state}{self._suffix}"
        Image.fromarray(np.hstack([panel_pixels, view_pixels])).save(
            path, quality=JPEG_QUALITY, optimize=True
        )


def write_static_states(screenshots, scan):
    panel, ui = screenshots.panel, screenshots.panel.ui
    screenshots.write_four_up("empty")
    panel.select_scan(addVolume(scan, "First visit"))
    panel.click(ui.proposeButton)
    panel.click(ui.hardPalateMark)
    screenshots.center_views()
    screenshots.write_four_up("levels")
    panel.enter_text(ui.inferiorHeight, str(ui.superiorHeight.value + 10))
    screenshots.write_four_up("error")
    panel.click(ui.inferiorReset)
    panel.click(ui.hardPalateReset)
    unwrap(ui.inferiorHeight).findChild(QtWidgets.QLineEdit).deselect()
    panel.start_segmentation()
    screenshots.write_four_up("running")
    panel.wait_until_idle()
    screenshots.center_views()
    screenshots.write_four_up("results")
    panel.click(ui.editButton)
    screenshots.write_four_up("editing")
    for button in (ui.editButton, ui.areaCheckBox, ui.fatCheckBox):
        panel.click(button)
    panel.click_measure("airway_min_area_mm2")
    screenshots.center_views()
    panel.app.scroll_area.verticalScrollBar().setValue(ui.applyButton.y)
    screenshots.write_with_chart("profile", panel.nodes.chartNodes[0])
    for button in (ui.areaCheckBox, ui.fatCheckBox):
        panel.click(button)
    panel.click_heading("Airway")


def write_comparison_state(screenshots, scan):
    panel = screenshots.panel
    panel.select_scan(addVolume(scan, "Second visit"))
    panel.click(panel.ui.applyButton)
    panel.compare_ui.compareSection.collapsed = False
    panel.click(panel.compare_ui.compareButton)
    screenshots.center_views()
    screenshots.write_with_chart("comparison", panel.app.layout_manager.chart_nodes[-1])
    panel.compare_ui.compareSection.collapsed = True


def write_cine_state(screenshots, series):
    """Show an open and a closed frame above the calibre curves."""
    panel = screenshots.panel
    panel.app.close_scene()
    panel.select_scan(add_series(series, "Cine"))
    panel.click(panel.ui.applyButton)
    screenshots.center_views(CINE_CENTER_OFFSET_MM)
    frame_images = []
    for frame_index in (OPEN_FRAME_INDEX, CLOSED_FRAME_INDEX):
        panel.nodes.showFrame(frame_index)
        frame_images.append(screenshots.slice_views["Yellow"].render_image())
    panel.app.scroll_area.verticalScrollBar().setValue(0)
    screenshots.write_with_chart("cine", panel.nodes.chartNodes[0], frame_images)


def write_review_states(screenshots, scans):
    panel, ui = screenshots.panel, screenshots.panel.batch_ui
    panel.app.close_scene()
    with TemporaryDirectory() as directory:
        for index, scan in enumerate(scans):
            write_scan(scan, Path(directory, f"case-{index + 1:02}.nii"))
        ui.batchSection.collapsed = False
        ui.batchCasesEdit.text = directory
        ui.batchOutputEdit.text = str(Path(directory, "results"))
        panel.click(ui.batchRunButton)
        screenshots.write_four_up("batch")
        panel.click(ui.caseNextButton)
        screenshots.center_views()
        screenshots.write_four_up("review")


def make_synthetic_visits():
    scan = synthesize_scan()
    affine = make_affine(SECOND_VISIT_SCALE, rotation_deg=(SECOND_VISIT_PITCH_DEG, 0, 0))
    return scan, replace(scan, ijk_to_ras=affine @ scan.ijk_to_ras)


def make_synthetic_cine():
    occlusions = np.clip(0.25 - 0.25 * np.cos(np.arange(60) * np.pi / 8), 0, 1).round(1)
    occlusions[CLOSED_FRAME_INDEX:28] = occlusions[39:42] = 1
    return make_series(Mode.SAGITTAL_CINE, occlusions.tolist())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the directory for the images")
    parser.add_argument("--visits", nargs=2, help="two scans to use instead of synthetic ones")
    parser.add_argument("--cine", help="a sagittal cine to use instead of a synthetic one")
    parser.add_argument(
        "--all-states", action="store_true", help="write every state of the panel, as PNG"
    )
    arguments = parser.parse_args()

    suffix, states = (".png", None) if arguments.all_states else (".jpg", DOCUMENTED_STATES)
    screenshots = Screenshots(arguments.output, suffix, states)
    scans = list(map(read_scan, arguments.visits)) if arguments.visits else make_synthetic_visits()
    series = read_scan(arguments.cine) if arguments.cine else make_synthetic_cine()
    try:
        write_static_states(screenshots, scans[0])
        write_comparison_state(screenshots, scans[1])
        write_cine_state(screenshots, series)
        write_review_states(screenshots, scans)
    finally:
        screenshots.panel.widget.cleanup()


if __name__ == "__main__":
    main()
