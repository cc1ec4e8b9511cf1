"""Draw docs/images/measures.png, which defines the measures on the synthetic head's labels.

The dimensions and the sections are where the library measured them.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from UpperAirwaySegLib import measure
from UpperAirwaySegLib.core.anatomy import LATERAL_WALLS, LUMEN, STRUCTURES
from UpperAirwaySegLib.core.segmentation import Segmentation
from UpperAirwaySegLib.datasets.synthetic import (
    extract_standard_labels,
    read_atlas,
    synthesize_scan,
)
from UpperAirwaySegLib.measurement.airway.nasopharynx import create_section_planes
from UpperAirwaySegLib.measurement.sampling import sample_occupancy

OUTPUT_PATH = Path(__file__).parents[1] / "docs" / "images" / "measures.png"
#: The panels are drawn at this size, and then halved.
PANEL_SIZE = (1100, 900)
TEXT_RGB = (25, 30, 40)
ENCLOSED_RGB = (205, 225, 240)
BONE_RGB = (215, 195, 150)
FONT = ImageFont.load_default(30)


@dataclass
class Panel:
    """A plane through ``center_ras``, whose RAS ``axes`` (2, 3) point right and down the image."""

    segmentation: Segmentation
    title: str
    center_ras: np.ndarray
    axes: np.ndarray
    pixels_per_mm: float

    def __post_init__(self):
        self.image = Image.new("RGB", PANEL_SIZE, "white")
        self.canvas = ImageDraw.Draw(self.image)
        self.canvas.text((20, 14), self.title, TEXT_RGB, ImageFont.load_default(36))

    def project(self, points_ras):
        offsets_mm = (np.asarray(points_ras) - self.center_ras) @ self.axes.T
        return offsets_mm * self.pixels_per_mm + np.divide(PANEL_SIZE, 2)

    def sample_structure(self, name):
        """Return the pixels of the structure ``name``, smoothed so that no voxel shows."""
        pixels = np.stack(np.meshgrid(*map(np.arange, PANEL_SIZE)), axis=-1)
        offsets_mm = (pixels - np.divide(PANEL_SIZE, 2)) / self.pixels_per_mm
        points_ras = self.center_ras + offsets_mm @ self.axes
        mask, grid = self.segmentation.masks[name], self.segmentation.grid
        occupancy = sample_occupancy(mask, grid, points_ras)
        return ndimage.gaussian_filter(occupancy, 0.5 * self.pixels_per_mm) > 0.47

    def fill_structures(self, names, opacity):
        for name in self.segmentation.masks:
            if name in names:
                color_rgb = BONE_RGB if name == "mandible" else STRUCTURES[name].color_rgb
                self.fill_pixels(self.sample_structure(name), color_rgb, opacity)

    def fill_pixels(self, is_selected, color_rgb, opacity=1.0):
        blended_rgb = tuple(round(255 + opacity * (channel - 255)) for channel in color_rgb)
        self.image.paste(blended_rgb, mask=Image.fromarray(is_selected))

    def draw_line(self, ends_ras, width=5):
        self.canvas.line(self.project(ends_ras).ravel().tolist(), TEXT_RGB, width)

    def draw_dimension(self, ends_ras, text, position, fraction=0.5):
        """Draw a line with end marks, and label it at ``fraction`` of its length."""
        start, end = self.project(ends_ras)
        tick = 9 * (end - start)[::-1] * (1, -1) / np.linalg.norm(end - start)
        self.draw_line(ends_ras)
        for point in (start, end):
            self.canvas.line([*(point - tick), *(point + tick)], TEXT_RGB, 4)
        self.draw_label(np.average(ends_ras, 0, (1 - fraction, fraction)), text, position)

    def draw_label(self, point_ras, text, position):
        """Write ``text`` centred at the pixel ``position``, with a leader to ``point_ras``."""
        target = self.project(point_ras)
        box = np.reshape(self.canvas.textbbox(position, text, FONT, "mm"), (2, 2))
        source = np.clip(target, box[0] - 8, box[1] + 8)
        self.canvas.line([*source, *target], (110, 115, 125), 2)
        self.canvas.text(position, text, TEXT_RGB, FONT, "mm", align="center")

    def draw_section(self, point_ras, direction_ras, is_lumen, width):
        """Draw the pixels of ``is_lumen`` on the line through ``point_ras``, within 16 mm of it."""
        points_ras = point_ras + np.outer(np.linspace(-16, 16, 300), direction_ras)
        columns, rows = self.project(points_ras).round().astype(int).T
        labels, _ = ndimage.label(is_lumen[rows, columns])
        for (run,) in ndimage.find_objects(labels):
            self.draw_line(points_ras[[run.start, run.stop - 1]], width)


def create_sagittal_panel(segmentation, title, center_ras, pixels_per_mm):
    return Panel(segmentation, title, center_ras, -np.eye(3)[1:], pixels_per_mm)


def draw_airway(segmentation, measurements):
    airway = measurements["airway"]
    tenths_ras = np.array([entry["point_ras"] for entry in airway["tenths"]])
    center_ras = tenths_ras[3] + (0, 12, -2)
    panel = create_sagittal_panel(segmentation, "Cross-sectional areas", center_ras, 7)
    panel.fill_structures(("tongue", "soft_palate", "epiglottis"), 0.15)
    panel.fill_structures(LUMEN[1:4], 0.55)
    is_lumen = np.any([panel.sample_structure(name) for name in LUMEN[1:5]], axis=0)

    for point_ras, tangent in zip(tenths_ras, np.gradient(tenths_ras, axis=0), strict=True):
        direction_ras = np.cross(tangent, (1, 0, 0))
        panel.draw_section(point_ras, direction_ras / np.linalg.norm(direction_ras), is_lumen, 2)
    masks = segmentation.masks
    planes = create_section_planes(
        masks["nasopharynx"], masks["nasal_cavity"], masks["retropalatal_airway"], segmentation.grid
    )
    for origin_ras, normal_ras in planes[::3]:
        direction_ras = np.cross((1, 0, 0), -normal_ras)
        panel.draw_section(origin_ras + 16 * direction_ras, direction_ras, is_lumen, 2)
    panel.draw_line(tenths_ras, 3)
    minimum = airway["min_section"]
    panel.draw_section(minimum["point_ras"], minimum["ap_axis_ras"], is_lumen, 8)

    nasopharynx_ras = airway["nasopharynx"]["profile"][8]["point_ras"]
    panel.draw_label(
        nasopharynx_ras, "Nasopharynx: a fan of\nsections from the choanae", (250, 150)
    )
    for point_ras, text in (
        (tenths_ras[0], "0%: hard palate"),
        (minimum["point_ras"], "Minimum"),
        (tenths_ras[7], "Area at each tenth"),
        (tenths_ras[10], "100%: epiglottis base"),
    ):
        panel.draw_label(point_ras, text, (935, panel.project(point_ras)[1]))
    panel.draw_label(tenths_ras[5:7].mean(axis=0), "Centreline: length,\nand mean area", (260, 600))
    return panel


def draw_midline_tissues(segmentation, measurements):
    lines_ras = measurements["dimension_lines_ras"]
    center_ras = np.mean(lines_ras["tongue_length_mm"], axis=0) + (0, -6, 4)
    panel = create_sagittal_panel(segmentation, "Midsagittal section", center_ras, 7)
    panel.fill_structures((*LUMEN[1:5], "other_tongue", "mandible"), 0.2)
    panel.fill_structures(("tongue", "soft_palate"), 0.55)
    for key, text, position, fraction in (
        ("soft_palate_length_mm", "Soft palate\nlength", (990, 440), 0.3),
        ("soft_palate_thickness_mm", "Soft palate thickness", (860, 100), 0.5),
        ("tongue_length_mm", "Tongue\nlength", (110, 250), 0.2),
        ("tongue_height_mm", "Tongue height", (300, 150), 0.85),
    ):
        ends_ras = sorted(lines_ras[key], key=lambda end: end[2] - end[1] / 10)
        panel.draw_dimension(ends_ras, text, position, fraction)
    return panel


def draw_axial_minimum(segmentation, measurements):
    section = measurements["airway"]["retropalatal"]["min_axial_section"]
    center_ras = np.array(section["point_ras"])
    title = "Retropalatal axial minimum"
    panel = Panel(segmentation, title, center_ras, -np.eye(3)[:2], 14)
    panel.fill_structures(("soft_palate", "fat_pads"), 0.3)
    panel.fill_structures((*LUMEN, *LATERAL_WALLS), 0.55)
    lines_ras = measurements["dimension_lines_ras"]
    for ends_ras, text, position in (
        (section["ap_segments_ras"][0], "AP diameter", (600, 130)),
        (section["lateral_segments_ras"][0], "Lateral diameter", (520, 780)),
        (lines_ras["lateral_wall_right_thickness_mm"], "Right lateral\nwall thickness", (200, 740)),
        (lines_ras["lateral_wall_left_thickness_mm"], "Left lateral\nwall thickness", (900, 740)),
    ):
        panel.draw_dimension(ends_ras, text, position, 0.3)
    return panel


def draw_mandible(segmentation, measurements):
    lines_ras = measurements["dimension_lines_ras"]
    points_ras = segmentation.get_points_ras(segmentation.masks["mandible"])
    center_ras = (points_ras.min(axis=0) + points_ras.max(axis=0)) / 2
    panel = Panel(segmentation, "Mandible, from below", center_ras, -np.eye(3)[:2], 7)
    pixels = np.zeros(PANEL_SIZE[::-1])
    pixels[tuple(panel.project(points_ras).round().astype(int).T[::-1])] = 1
    density = ndimage.gaussian_filter(pixels, panel.pixels_per_mm)
    is_bone = density > density.max() / 2
    is_enclosed = (is_bone.cumsum(axis=1) > 0) & (is_bone[:, ::-1].cumsum(axis=1) > 0)[:, ::-1]
    panel.fill_pixels(is_enclosed, ENCLOSED_RGB)
    panel.fill_pixels(is_bone, BONE_RGB)
    panel.draw_dimension(lines_ras["mandible_length_mm"], "Length", (880, 150), 0.7)
    panel.draw_dimension(lines_ras["mandible_width_mm"], "Width", (330, 840), 0.75)
    panel.draw_label(center_ras + (14, 5, 0), "Enclosed\nvolume", (170, 190))
    return panel


def main():
    labels = extract_standard_labels(read_atlas())
    segmentation = Segmentation.from_labels(labels.voxels, labels.grid)
    measurements = measure(synthesize_scan(), segmentation).measurements
    figure = Image.new("RGB", (2 * PANEL_SIZE[0], 2 * PANEL_SIZE[1]))
    for index, draw_panel in enumerate(
        (draw_airway, draw_midline_tissues, draw_axial_minimum, draw_mandible)
    ):
        corner = index % 2 * PANEL_SIZE[0], index // 2 * PANEL_SIZE[1]
        figure.paste(draw_panel(segmentation, measurements).image, corner)
    figure.reduce(2).quantize(128).save(OUTPUT_PATH, optimize=True)


if __name__ == "__main__":
    main()
