"""An analytic pharynx with its tissues, whose dimensions are known in the head's frame.

The hard palate level is z = 0, and the airway below it is centred on x = y = 0. The nasopharynx is
a quarter of a torus that turns forwards into the nasal cavity.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.integrate import quad

from support.phantoms import LABEL_VALUES, make_segmentation
from UpperAirwaySegLib import Scan, measure
from UpperAirwaySegLib.core.geometry import Grid
from UpperAirwaySegLib.core.head_pose import HeadPose, PoseSource

UPRIGHT_POSE = HeadPose(source=PoseSource.SKULL)
TILTED_POSE = HeadPose(pitch_deg=18, roll_deg=-7, yaw_deg=9, source=PoseSource.SKULL)

LATERAL_DIAMETER_MM = 20.0
AP_DIAMETER_MM = 14.0
REGION_LENGTH_MM = 30.0
#: The retropalatal stenosis: its depth below the hard palate, and its factor on both diameters.
STENOSIS_DEPTH_MM = 15.0
STENOSIS_SCALE = 0.6
STENOSIS_SIGMA_MM = 7.0
BEND_RADIUS_MM = 14.0
ADENOID_SIGMA_DEG = 22.0
WALL_THICKNESSES_MM = {"left": 8.0, "right": 11.0}
PALATE_AXES_MM = (36.0, 10.0)
TONGUE_AXES_MM = (36.0, 50.0, 40.0)
#: The mandible is half an elliptical ring: its outer and inner semi-axes (x, y), and its height.
MANDIBLE_OUTER_MM = (45.0, 66.0)
MANDIBLE_INNER_MM = (37.0, 58.0)
MANDIBLE_HEIGHT_MM = 30.0


def compute_scale(depth_mm):
    offsets = (depth_mm - STENOSIS_DEPTH_MM) / STENOSIS_SIGMA_MM
    return 1 - (1 - STENOSIS_SCALE) * np.exp(-0.5 * offsets**2)


def compute_area_mm2(depth_mm):
    return np.pi / 4 * LATERAL_DIAMETER_MM * AP_DIAMETER_MM * compute_scale(depth_mm) ** 2


def compute_mean_area_mm2(start_mm, end_mm):
    return quad(compute_area_mm2, start_mm, end_mm)[0] / (end_mm - start_mm)


@dataclass(frozen=True, kw_only=True)
class Pharynx:
    """``adenoid_scale`` is the factor on the nasopharynx's diameters, halfway round its bend."""

    spacing_mm: tuple[float, float, float] = (1.0, 1.0, 1.0)
    pose: HeadPose = UPRIGHT_POSE
    adenoid_scale: float = 0.75

    def compute_bend_scale(self, angle_deg):
        offsets = (angle_deg - 45) / ADENOID_SIGMA_DEG
        return 1 - (1 - self.adenoid_scale) * np.exp(-0.5 * offsets**2)

    def rasterize(self):
        """Return the label image and its affine, whose axes are the scanner's."""
        affine = np.diag([*self.spacing_mm, 1.0])
        affine[:3, 3] = (-58.3, -20.2, -80.4)
        size_ijk = np.ceil(np.divide((112, 124, 128), self.spacing_mm)).astype(int)
        grid = Grid(tuple(size_ijk[::-1].tolist()), affine)
        points_mm = grid.transform(self.pose.head_to_ras.T).get_points_ras(
            np.ones(grid.shape, bool)
        )
        x, y, z = points_mm.T.astype(np.float32)
        labels = np.zeros(len(x), np.uint8)
        for name, is_inside in (*_create_tissues(x, y, z), *self._create_lumen(x, y, z)):
            labels[is_inside] = LABEL_VALUES[name]
        return labels.reshape(grid.shape), affine

    def measure_labels(self, labels, affine):
        """Return the result for a label image, on a scan in which every label is dark."""
        segmentation = replace(make_segmentation(labels, affine), head_pose=self.pose)
        return measure(Scan(np.where(labels, 0, 100).astype(np.uint8), affine), segmentation)

    def _create_lumen(self, x, y, z):
        lateral = x / (LATERAL_DIAMETER_MM / 2)
        is_tube = np.hypot(lateral, y / (AP_DIAMETER_MM / 2)) < compute_scale(-z)
        radial = (np.hypot(BEND_RADIUS_MM - y, z) - BEND_RADIUS_MM) / (AP_DIAMETER_MM / 2)
        scales = self.compute_bend_scale(np.degrees(np.arctan2(z, BEND_RADIUS_MM - y)))
        is_bend = (np.hypot(lateral, radial) < scales) & (z > 0) & (y < BEND_RADIUS_MM)
        is_nose = np.hypot(lateral, (z - BEND_RADIUS_MM) / (AP_DIAMETER_MM / 2)) < 1
        return [
            ("laryngeal_airway", is_tube & (z <= 0) & (z > -68)),
            ("retroglossal_airway", is_tube & (z <= 0) & (z > -2 * REGION_LENGTH_MM)),
            ("retropalatal_airway", is_tube & (z <= 0) & (z > -REGION_LENGTH_MM)),
            ("nasopharynx", is_bend),
            ("nasal_cavity", is_nose & (y >= BEND_RADIUS_MM) & (y < 40)),
        ]


def _create_tissues(x, y, z):
    tongue_offsets = np.array([x, y - 50, z + 30]).T / TONGUE_AXES_MM
    along_mm, across_mm = 0.6 * (y - 20) + 0.8 * (z + 12), 0.8 * (y - 20) - 0.6 * (z + 12)
    palate_radii = np.hypot(along_mm / PALATE_AXES_MM[0], across_mm / PALATE_AXES_MM[1])
    outer_radii, inner_radii = (
        np.hypot(x / width_mm, (y - 22) / length_mm)
        for width_mm, length_mm in (MANDIBLE_OUTER_MM, MANDIBLE_INNER_MM)
    )
    is_mandible_level = (y > 22) & (np.abs(z + 45) < MANDIBLE_HEIGHT_MM / 2)
    depths_mm = np.abs(x) - LATERAL_DIAMETER_MM / 2 * compute_scale(-z)
    thicknesses_mm = np.where(x < 0, WALL_THICKNESSES_MM["left"], WALL_THICKNESSES_MM["right"])
    is_wall = (depths_mm > 0) & (depths_mm < thicknesses_mm) & (np.abs(y) < 7) & (z <= 0)
    return [
        ("tongue", np.square(tongue_offsets).sum(axis=1) < 0.25),
        ("other_tongue", (np.abs(x) < 15) & (np.abs(y - 50) < 15) & (np.abs(z + 57) < 6)),
        ("soft_palate", (palate_radii < 0.5) & (np.abs(x) < 9)),
        ("mandible", (outer_radii < 1) & (inner_radii > 1) & is_mandible_level),
        ("retroglossal_walls", is_wall & (z > -2 * REGION_LENGTH_MM)),
        ("retropalatal_walls", is_wall & (z > -REGION_LENGTH_MM)),
    ]


def compute_expected_values(pharynx):
    """Return the true value of each row that ``pharynx`` determines, by key."""
    open_area_mm2 = np.pi / 4 * LATERAL_DIAMETER_MM * AP_DIAMETER_MM
    length_mm = 2 * REGION_LENGTH_MM
    bend_scales = pharynx.compute_bend_scale(np.linspace(0, 90, 200))
    values = {
        "airway_oropharynx_volume_ml": compute_mean_area_mm2(0, length_mm) * length_mm / 1000,
        "lateral_walls_volume_ml": sum(WALL_THICKNESSES_MM.values()) * 14 * length_mm / 1000,
        "whole_tongue_volume_ml": (np.pi / 6 * np.prod(TONGUE_AXES_MM) + 30 * 30 * 12) / 1000,
        "airway_min_area_below_palate_mm": STENOSIS_DEPTH_MM,
        "retropalatal_min_axial_area_ap_mm": AP_DIAMETER_MM * STENOSIS_SCALE,
        "retropalatal_min_axial_area_lateral_mm": LATERAL_DIAMETER_MM * STENOSIS_SCALE,
        "nasopharynx_length_mm": np.pi / 2 * BEND_RADIUS_MM,
        "nasopharynx_mean_area_mm2": open_area_mm2 * np.mean(bend_scales**2),
        "nasopharynx_min_area_mm2": open_area_mm2 * pharynx.adenoid_scale**2,
        "nasopharynx_min_area_ap_mm": AP_DIAMETER_MM * pharynx.adenoid_scale,
        "nasopharynx_min_area_lateral_mm": LATERAL_DIAMETER_MM * pharynx.adenoid_scale,
        "soft_palate_length_mm": PALATE_AXES_MM[0],
        "soft_palate_thickness_mm": PALATE_AXES_MM[1],
        "tongue_length_mm": TONGUE_AXES_MM[1],
        "tongue_height_mm": TONGUE_AXES_MM[2],
        "lateral_wall_left_thickness_mm": WALL_THICKNESSES_MM["left"],
        "lateral_wall_right_thickness_mm": WALL_THICKNESSES_MM["right"],
        "mandible_length_mm": MANDIBLE_OUTER_MM[1],
        "mandible_width_mm": 2 * MANDIBLE_OUTER_MM[0],
        "mandible_enclosed_volume_ml": np.pi
        / 2e3
        * np.prod(MANDIBLE_INNER_MM)
        * MANDIBLE_HEIGHT_MM,
    }
    for name, extent_mm in {
        "airway": (0, length_mm),
        "retropalatal": (0, REGION_LENGTH_MM),
        "retroglossal": (REGION_LENGTH_MM, length_mm),
    }.items():
        values[f"{name}_mean_area_mm2"] = compute_mean_area_mm2(*extent_mm)
        values[f"{name}_mean_axial_area_mm2"] = compute_mean_area_mm2(*extent_mm)
    for percent in range(0, 101, 10):
        values[f"airway_area_{percent}_percent_mm2"] = compute_area_mm2(length_mm * percent / 100)
    return values
