"""Closed, smoothed triangle meshes of masks, and STL files."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..core.geometry import RAS_TO_LPS, Grid, transform_points
from ..core.segmentation import Mask
from ..core.types import Array

if TYPE_CHECKING:
    from vtkmodules.vtkCommonDataModel import vtkPolyData

SMOOTHING_ITERATIONS = 20
#: The pass band of the windowed sinc filter, from 0 to 2. A lower value smooths more.
SMOOTHING_PASS_BAND = 0.05

_STL_HEADER = b"UpperAirwaySeg SPACE=LPS".ljust(80)
_STL_TRIANGLE = np.dtype([("normal", "<f4", 3), ("vertices", "<f4", (3, 3)), ("attribute", "<u2")])


class Surface(NamedTuple):
    """A triangle mesh.

    Attributes
    ----------
    points
        The vertices (n, 3), in RAS millimetres unless a function states otherwise.
    triangles
        Vertex indices (m, 3), ordered so that the normals point outwards.
    """

    points: Array
    triangles: Array

    @classmethod
    def from_poly_data(cls, poly_data: "vtkPolyData") -> "Surface":
        """Copy a VTK mesh whose polygons are all triangles."""
        from vtkmodules.util.numpy_support import vtk_to_numpy  # VTK is slow to import

        points = vtk_to_numpy(poly_data.GetPoints().GetData())
        indices = vtk_to_numpy(poly_data.GetPolys().GetConnectivityArray())
        return cls(points.astype(float), indices.reshape(-1, 3).copy())

    @classmethod
    def concatenate(cls, surfaces: Sequence["Surface"]) -> "Surface":
        """Combine one or more ``surfaces``, without merging any vertices."""
        offsets = np.cumsum([0] + [len(surface.points) for surface in surfaces[:-1]])
        triangles = [
            surface.triangles + offset for surface, offset in zip(surfaces, offsets, strict=True)
        ]
        return cls(np.vstack([surface.points for surface in surfaces]), np.vstack(triangles))

    def transform(self, affine: Array) -> "Surface":
        """Apply a 4 x 4 ``affine``. The normals still point outwards after a reflection."""
        triangles = self.triangles[:, ::-1] if np.linalg.det(affine) < 0 else self.triangles
        return Surface(transform_points(affine, self.points), np.ascontiguousarray(triangles))

    def compute_area_vectors(self) -> Array:
        """Return each triangle's normal times its area (m, 3)."""
        first, second, third = (self.points.take(column, axis=0) for column in self.triangles.T)
        return np.asarray(np.cross(second - first, third - first) / 2)

    def compute_volume(self) -> float:
        """Return the volume that a closed surface encloses."""
        return float(np.sum(self.points[self.triangles[:, 0]] * self.compute_area_vectors()) / 3)

    def write_stl(self, path: Path) -> None:
        """Write binary STL in LPS millimetres. VTK's writer is several times slower."""
        points_lps = transform_points(RAS_TO_LPS, self.points).astype(np.float32)
        normals = Surface(points_lps, self.triangles).compute_area_vectors()
        lengths = np.sqrt(np.einsum("ij,ij->i", normals, normals))
        facets = np.zeros(len(self.triangles), _STL_TRIANGLE)
        facets["normal"] = normals / np.maximum(lengths, 1e-12)[:, None]
        facets["vertices"] = points_lps.take(self.triangles, axis=0)
        with path.open("wb") as file:
            file.write(_STL_HEADER + len(facets).to_bytes(4, "little"))
            file.write(facets.data)


def contour_voxels(voxels: Array) -> "vtkPolyData":
    """Return the marching-cubes surface of boolean ``voxels`` (k, j, i), in voxel coordinates.

    Each vertex is midway between a voxel inside and its neighbour outside.
    """
    from vtkmodules.util.numpy_support import numpy_to_vtk
    from vtkmodules.vtkCommonDataModel import vtkImageData
    from vtkmodules.vtkFiltersCore import vtkFlyingEdges3D

    padded = np.pad(voxels, 1).view(np.uint8)
    image = vtkImageData()
    image.SetDimensions(padded.shape[::-1])
    image.SetOrigin(-1, -1, -1)
    image.GetPointData().SetScalars(numpy_to_vtk(padded.ravel(), deep=True))

    contour = vtkFlyingEdges3D()
    contour.SetInputData(image)
    contour.SetValue(0, 0.5)
    contour.ComputeNormalsOff()
    contour.ComputeScalarsOff()
    contour.Update()
    return contour.GetOutput()


def extract_surface(mask: Mask, grid: Grid) -> Surface:
    """Extract the closed, smoothed surface of ``mask``, which lies on ``grid``."""
    from vtkmodules.vtkFiltersCore import vtkWindowedSincPolyDataFilter

    smoother = vtkWindowedSincPolyDataFilter()
    smoother.SetInputData(contour_voxels(mask.voxels))
    smoother.SetNumberOfIterations(SMOOTHING_ITERATIONS)
    smoother.SetPassBand(SMOOTHING_PASS_BAND)
    smoother.NormalizeCoordinatesOn()
    smoother.Update()
    return Surface.from_poly_data(smoother.GetOutput()).transform(grid.crop(mask.box).ijk_to_ras)


def write_surface(path: Path, mask: Mask, grid: Grid) -> None:
    """Write the surface of ``mask`` on ``grid`` to ``path``, as ``Surface.write_stl``."""
    extract_surface(mask, grid).write_stl(path)
