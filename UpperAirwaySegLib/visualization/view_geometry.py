"""The region that images display: the pharynx and its tissues, without the face."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from ..core.anatomy import LUMEN, PHARYNX_LUMEN
from ..core.geometry import Grid, transform_points
from ..core.head_pose import PoseSource
from ..core.segmentation import Segmentation
from ..core.types import Array
from ..measurement.sampling import sample_points_ras

#: The margin around the labels of a static scan.
STATIC_MARGIN_MM = 8.0
#: A series has no tissue labels, so it needs a wider margin to show the tissues.
SERIES_MARGIN_MM = 16.0
#: The region extends at least this far from the pharynx's centre in every direction.
MIN_HALF_SIZE_MM = 30.0
#: Without a tongue label, the region ends this far anterior to the posterior pharynx.
ANTERIOR_EXTENT_MM = 42.0
#: With one, it ends at the tongue's tip, which is behind the teeth, but no further than this.
MAX_ANTERIOR_EXTENT_MM = 75.0
#: The lumen within this distance of the posterior pharynx determines the pharynx's centre.
PHARYNX_DEPTH_MM = 15.0
MAX_SAMPLE_POINTS = 3000
#: The ridge penalty of the midsagittal plane's fit, so that a few centroids barely rotate it.
MIDLINE_RIDGE_PENALTY_MM2 = 200

_MIDLINE_STRUCTURES = (*LUMEN, "tongue", "soft_palate", "epiglottis")


class ViewPlane(StrEnum):
    """The orientation of a displayed slice."""

    SAGITTAL = "sagittal"
    CORONAL = "coronal"
    AXIAL = "axial"


#: The region's axes (0 is right, 1 anterior, 2 superior) that point left and up in the image,
#: following the radiological convention, and the axis normal to the image.
_IMAGE_AXES = {
    ViewPlane.SAGITTAL: (1, 2, 0),
    ViewPlane.CORONAL: (0, 2, 1),
    ViewPlane.AXIAL: (0, 1, 2),
}


@dataclass(frozen=True, kw_only=True)
class ViewRegion:
    """A rotated cuboid in patient space. Its coordinates are millimetres along its own axes.

    Attributes
    ----------
    to_ras
        A 4 x 4 rotation whose columns point right, anteriorly and superiorly.
    lower_mm, upper_mm
        Its opposite corners (3,).
    center_mm
        A point (3,) in the pharynx, through which slices pass by default.
    """

    to_ras: Array
    lower_mm: Array
    upper_mm: Array
    center_mm: Array

    @classmethod
    def from_segmentation(
        cls, segmentation: Segmentation, *, is_series: bool = False
    ) -> "ViewRegion":
        """Fit the region to a segmentation.

        Parameters
        ----------
        segmentation
            It must have at least one structure. The region follows its head pose, if that was
            estimated, and otherwise the midline of its structures.
        is_series
            Whether to align the region with the grid's slices, instead of the head.
        """
        grid = segmentation.grid
        points_ras = {
            name: sample_points_ras(mask, grid, MAX_SAMPLE_POINTS)
            for name, mask in segmentation.masks.items()
        }
        if is_series:
            to_ras = _get_grid_rotation(grid)
        elif segmentation.head_pose and segmentation.head_pose.source != PoseSource.SCANNER:
            to_ras = segmentation.head_pose.head_to_ras
        else:
            to_ras = _fit_head_rotation(points_ras)
        points = {name: transform_points(to_ras.T, ras) for name, ras in points_ras.items()}

        if pharynx_parts := [points[name] for name in PHARYNX_LUMEN if name in points]:
            # An undivided airway may include the nose, so only its posterior quartile is reliable.
            pharynx = np.concatenate(pharynx_parts)
            posterior_mm = float(np.percentile(pharynx[:, 1], 25))
        else:
            pharynx = np.concatenate(list(points.values()))
            posterior_mm = float(pharynx[:, 1].min())
        center_mm = np.median(pharynx[pharynx[:, 1] <= posterior_mm + PHARYNX_DEPTH_MM], axis=0)
        if is_series:  # snap to a voxel centre, because the median may lie between two slices
            center_mm = pharynx[np.linalg.norm(pharynx - center_mm, axis=1).argmin()]

        anterior_mm = posterior_mm + ANTERIOR_EXTENT_MM
        if "tongue" in points:
            tongue_tip_mm = points["tongue"][:, 1].max() + 1
            anterior_mm = min(tongue_tip_mm, posterior_mm + MAX_ANTERIOR_EXTENT_MM)

        visible = np.concatenate([pharynx, *(points[n] for n in points if n != "nasal_cavity")])
        margin_mm = SERIES_MARGIN_MM if is_series else STATIC_MARGIN_MM
        lower_mm = np.minimum(visible.min(axis=0) - margin_mm, center_mm - MIN_HALF_SIZE_MM)
        upper_mm = np.maximum(visible.max(axis=0) + margin_mm, center_mm + MIN_HALF_SIZE_MM)
        upper_mm[1] = max(anterior_mm, center_mm[1] + MIN_HALF_SIZE_MM)
        return cls(to_ras=to_ras, lower_mm=lower_mm, upper_mm=upper_mm, center_mm=center_mm)

    def create_slice_grid(
        self, plane: ViewPlane, pixel_mm: float, point_ras: Array | None = None
    ) -> Grid:
        """Create the pixel grid of a slice through the region, in radiological orientation.

        Parameters
        ----------
        plane, pixel_mm
            The slice's orientation and pixel size.
        point_ras
            A point (3,) that the slice passes through, once clipped to the region. The default is
            the region's centre.

        Returns
        -------
        A grid of shape (1, rows, columns).
        """
        left_axis, up_axis, normal_axis = _IMAGE_AXES[plane]
        in_plane_axes = [left_axis, up_axis]
        point_mm = self.center_mm
        if point_ras is not None:
            point_mm = transform_points(self.to_ras.T, point_ras)
        affine = np.diag([-pixel_mm, -pixel_mm, -pixel_mm, 1.0])
        affine = affine[:, [left_axis, up_axis, normal_axis, 3]]
        affine[:3, 3] = np.clip(point_mm, self.lower_mm, self.upper_mm)
        affine[in_plane_axes, 3] = self.upper_mm[in_plane_axes] - pixel_mm / 2
        width, height = np.ceil((self.upper_mm - self.lower_mm)[in_plane_axes] / pixel_mm)
        return Grid((1, int(height), int(width)), self.to_ras @ affine)


def _get_grid_rotation(grid: Grid) -> Array:
    """Return the rotation (4, 4) nearest to the grid's axes in RAS order."""
    _, ras_grid = grid.to_ras_order(np.broadcast_to(False, grid.shape))
    left, _, right = np.linalg.svd(ras_grid.ijk_to_ras[:3, :3] / ras_grid.spacing_mm)
    rotation = np.eye(4)
    rotation[:3, :3] = left @ right
    return rotation


def _fit_head_rotation(points_ras: dict[str, Array]) -> Array:
    """Return the rotation (4, 4) whose sagittal plane best fits the midline's centroids."""
    rotation = np.eye(4)
    centroids = [
        points_ras[name].mean(axis=0) for name in _MIDLINE_STRUCTURES if name in points_ras
    ]
    if not centroids:
        return rotation
    # Ridge regression of the centroids' R coordinate on their A and S coordinates.
    offsets = np.array(centroids) - np.mean(centroids, axis=0)
    gram_matrix = offsets[:, 1:].T @ offsets[:, 1:] + MIDLINE_RIDGE_PENALTY_MM2 * np.eye(2)
    moments: Array = offsets[:, 1:].T @ offsets[:, 0]
    slopes: Array = np.linalg.solve(gram_matrix, moments)
    right = np.append(1, -slopes)
    anterior = np.cross((0, 0, 1), right)
    rotation[:3, :3] = np.column_stack([right, anterior, np.cross(right, anterior)])
    return np.asarray(rotation / np.linalg.norm(rotation, axis=0))
