"""Analytic tubes as label images. Each descends from S = 0 and has known cross-sections."""

from dataclasses import dataclass

import numpy as np

from support.phantoms import LABEL_VALUES, make_affine, make_segmentation
from UpperAirwaySegLib.core.field_of_view import FieldOfView
from UpperAirwaySegLib.core.geometry import Grid
from UpperAirwaySegLib.core.image import Scan
from UpperAirwaySegLib.core.options import MeasurementOptions
from UpperAirwaySegLib.core.prediction import StaticPrediction
from UpperAirwaySegLib.measurement.static import measure_static

THIN_SLICE_SPACING_MM = (0.5, 0.5, 1.5)
THICK_SLICE_SPACING_MM = (0.5, 0.5, 3.0)
STENOSIS_SIGMA_MM = 8.0


@dataclass(frozen=True, kw_only=True)
class Tube:
    """An elliptical tube with a Gaussian stenosis. Its superior half is retropalatal.

    Attributes
    ----------
    lateral_mm, anteroposterior_mm
        The diameters away from the stenosis.
    stenosis_scale, stenosis_position_mm
        The factor on both diameters at the stenosis, and its arc length from the top.
    tilt_deg, bend_deg
        The centreline's mean angle from vertical, and its total curvature, in the sagittal plane.
    end_tilt_deg
        The angle between each end plane and the orthogonal cross-section.
    channel_offsets_mm
        The lateral position of each parallel copy of the tube.
    """

    lateral_mm: float = 16.0
    anteroposterior_mm: float = 16.0
    stenosis_scale: float = 0.5
    stenosis_position_mm: float = 21.0
    length_mm: float = 72.0
    tilt_deg: float = 0.0
    bend_deg: float = 0.0
    end_tilt_deg: float = 0.0
    channel_offsets_mm: tuple[float, ...] = (0.0,)

    @property
    def min_area_mm2(self):
        return self.compute_area_mm2(self.stenosis_position_mm)

    @property
    def volume_ml(self):
        areas_mm2 = self.compute_area_mm2(np.linspace(0, self.length_mm, 2000))
        return areas_mm2.mean() * self.length_mm / 1000

    def compute_scale(self, arc_mm):
        offsets = (arc_mm - self.stenosis_position_mm) / STENOSIS_SIGMA_MM
        return 1 - (1 - self.stenosis_scale) * np.exp(-0.5 * offsets**2)

    def compute_area_mm2(self, arc_mm):
        ellipse_mm2 = np.pi / 4 * self.lateral_mm * self.anteroposterior_mm
        return len(self.channel_offsets_mm) * ellipse_mm2 * self.compute_scale(arc_mm) ** 2

    def compute_coordinates(self, grid):
        """Return each voxel's arc length, and its right and anterior offset from the centreline."""
        x, y, z = grid.get_points_ras(np.ones(grid.shape, bool)).T.reshape(3, *grid.shape)
        start_angle = np.radians(self.tilt_deg - self.bend_deg / 2)
        arc_mm = y * np.sin(start_angle) - z * np.cos(start_angle)
        anterior_mm = y * np.cos(start_angle) + z * np.sin(start_angle)
        if self.bend_deg:
            radius_mm = self.length_mm / np.radians(self.bend_deg)
            tangential, radial = arc_mm / radius_mm, 1 - anterior_mm / radius_mm
            arc_mm = radius_mm * np.arctan2(tangential, radial)
            anterior_mm = radius_mm * (1 - np.hypot(tangential, radial))
        return arc_mm, x, anterior_mm

    def rasterize(
        self, spacing_mm=THIN_SLICE_SPACING_MM, shift_voxels=(0.3, 0.1, 0.5), rotation_deg=(0, 0, 0)
    ):
        """Return the label image and its affine, for this spacing, shift and rotation."""
        grid = self._create_grid(spacing_mm, shift_voxels, rotation_deg)
        arc_mm, right_mm, anterior_mm = self.compute_coordinates(grid)
        max_radii = self.compute_scale(arc_mm) / 2
        is_inside = np.zeros(grid.shape, bool)
        for offset_mm in self.channel_offsets_mm:
            radii = np.hypot(
                (right_mm - offset_mm) / self.lateral_mm, anterior_mm / self.anteroposterior_mm
            )
            is_inside |= radii < max_radii
        oblique_arc_mm = arc_mm - anterior_mm * np.tan(np.radians(self.end_tilt_deg))
        is_inside &= (oblique_arc_mm > 0) & (oblique_arc_mm < self.length_mm)
        values = np.where(
            arc_mm < self.length_mm / 2,
            LABEL_VALUES["retropalatal_airway"],
            LABEL_VALUES["retroglossal_airway"],
        )
        return (values * is_inside).astype(np.uint8), grid.ijk_to_ras

    def _create_grid(self, spacing_mm, shift_voxels, rotation_deg):
        tilt = np.radians(self.tilt_deg)
        total_rotation_deg = np.abs(rotation_deg).sum()
        excursion = abs(np.sin(tilt)) + np.radians(abs(self.bend_deg) / 4 + total_rotation_deg)
        width_mm = self.lateral_mm + np.ptp(self.channel_offsets_mm)
        size_mm = (
            width_mm + np.radians(total_rotation_deg) * self.length_mm + 16,
            self.anteroposterior_mm + 16 + excursion * self.length_mm,
            self.length_mm + 36,
        )
        size_ijk = np.ceil(np.divide(size_mm, spacing_mm) / 2).astype(int) * 2
        center_ras = self.length_mm / 2 * np.array([0, np.sin(tilt), -np.cos(tilt)])
        affine = make_affine(spacing_mm, rotation_deg)
        affine[:3, 3] = center_ras - affine[:3, :3] @ (size_ijk / 2 - shift_voxels)
        return Grid(tuple(size_ijk[::-1]), affine)


TUBES = {
    "vertical": Tube(),
    "tilted": Tube(tilt_deg=30),
    "steep": Tube(tilt_deg=45),
    "curved": Tube(bend_deg=70),
    "elliptical": Tube(lateral_mm=26, anteroposterior_mm=12, tilt_deg=20),
    "two channels": Tube(
        lateral_mm=12,
        anteroposterior_mm=12,
        stenosis_scale=0.7,
        channel_offsets_mm=(-8, 8),
        tilt_deg=15,
    ),
    "oblique ends": Tube(end_tilt_deg=35),
    "tilted, axial ends": Tube(tilt_deg=30, end_tilt_deg=-30),
    "uniform": Tube(lateral_mm=10, anteroposterior_mm=10, stenosis_scale=1, tilt_deg=25),
}


def measure_labels(labels, ijk_to_ras):
    """Return the static measurements of a label image, on a scan in which every label is dark."""
    scan = Scan(np.where(labels > 0, 0, 100).astype(np.uint8), ijk_to_ras)
    prediction = StaticPrediction.from_segmentation(make_segmentation(labels, ijk_to_ras))
    return measure_static(scan, FieldOfView.from_grid(scan.grid), prediction, MeasurementOptions())


def compute_relative_errors(tube, airway):
    """Return the relative errors of the volume, the length and the minimum area in ``airway``."""
    keys = ("volume_ml", "length_mm", "min_area_mm2")
    return np.array([airway[key] / getattr(tube, key) - 1 for key in keys])
