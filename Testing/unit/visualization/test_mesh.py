import numpy as np
import pytest
from hypothesis import given, strategies
from vtkmodules.vtkIOGeometry import vtkSTLReader

from support.phantoms import AFFINE_STRATEGY, make_affine
from UpperAirwaySegLib.core.geometry import Grid
from UpperAirwaySegLib.core.segmentation import Mask
from UpperAirwaySegLib.visualization.mesh import extract_surface, write_surface


def make_sphere():
    return ((np.indices((24, 24, 24)) - 12) ** 2).sum(axis=0) < 100


@given(AFFINE_STRATEGY, strategies.booleans())
def test_a_surface_is_closed_faces_outwards_and_encloses_the_volume(ijk_to_ras, is_mirrored):
    sphere = make_sphere()
    grid = Grid(sphere.shape, ijk_to_ras @ np.diag([-1 if is_mirrored else 1, 1, 1, 1]))
    points_ras, triangles = extract_surface(Mask.from_array(sphere), grid)
    edges = set(zip(triangles.ravel(), np.roll(triangles, 1, axis=1).ravel(), strict=True))
    assert edges == {(end, start) for start, end in edges}
    enclosed_ml = np.linalg.det((points_ras - points_ras.mean(axis=0))[triangles]).sum() / 6000
    assert enclosed_ml == pytest.approx(sphere.sum() * grid.voxel_volume_ml, rel=0.03)


def test_the_stl_file_is_in_lps(tmp_path):
    sphere = make_sphere()
    grid = Grid(sphere.shape, make_affine(origin_ras=(10, 20, 30)))
    write_surface(tmp_path / "sphere.stl", Mask.from_array(sphere), grid)
    reader = vtkSTLReader()
    reader.SetFileName(str(tmp_path / "sphere.stl"))
    reader.Update()
    assert reader.GetOutput().GetCenter() == pytest.approx((-22, -32, 42), abs=0.1)
