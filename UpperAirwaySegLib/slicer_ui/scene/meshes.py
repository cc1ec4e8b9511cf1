"""Triangle meshes as the data of model nodes."""

import numpy as np
import vtk
from vtkmodules.util.numpy_support import numpy_to_vtk, numpy_to_vtkIdTypeArray

from ...core.geometry import transform_points
from ...core.types import Array
from .nodes import VtkObject


def createSurfaceData(pointsRas: Array, triangles: Array, worldMatrix: Array) -> VtkObject:
    """Return a ``vtkPolyData`` with normals, and with its points in the given order.

    Parameters
    ----------
    pointsRas, triangles
        The vertices (n, 3) in world coordinates, and the vertex indices (m, 3).
    worldMatrix
        The 4 x 4 affine from the model node's coordinates to world coordinates.
    """
    mesh, points, cells = vtk.vtkPolyData(), vtk.vtkPoints(), vtk.vtkCellArray()
    points.SetData(numpy_to_vtk(transform_points(np.linalg.inv(worldMatrix), pointsRas), deep=True))
    cells.SetData(3, numpy_to_vtkIdTypeArray(triangles.astype(np.int64).ravel(), deep=True))
    mesh.SetPoints(points)
    mesh.SetPolys(cells)
    normalsFilter = vtk.vtkPolyDataNormals()
    normalsFilter.SetInputData(mesh)
    normalsFilter.SplittingOff()
    normalsFilter.ConsistencyOff()
    normalsFilter.Update()
    return normalsFilter.GetOutput()
