import numpy as np
from hypothesis import given, strategies

from support.phantoms import make_triple_strategy
from UpperAirwaySegLib.core.geometry import Grid, transform_points
from UpperAirwaySegLib.inference.roi import create_covering_grid

IMAGE_GRID = Grid((100, 100, 100), np.eye(4))


@given(
    make_triple_strategy(10, 40),
    make_triple_strategy(5, 50),
    strategies.sampled_from([1.0, 2.0]),
    make_triple_strategy(-50, 50),
)
def test_covering_grid_is_on_the_lattice_and_contains_its_bounds_in_whole_multiples(
    min_ras, size_mm, spacing_mm, lattice_origin_ras
):
    bounds_ras = np.array([min_ras, np.add(min_ras, size_mm)])
    grid = create_covering_grid(
        bounds_ras, IMAGE_GRID, spacing_mm, (16, 16, 1), np.array(lattice_origin_ras)
    )
    assert grid.shape[1] % 16 == grid.shape[2] % 16 == 0
    assert grid.contains(bounds_ras + np.array([[0.52], [-0.52]]) * spacing_mm).all()
    lattice_origin_ijk = transform_points(grid.ras_to_ijk, lattice_origin_ras)
    assert np.allclose(lattice_origin_ijk, lattice_origin_ijk.round())


def test_bounds_outside_the_field_of_view_have_no_grid():
    bounds_ras = np.array([[0, 0, 200], [10, 10, 210]])
    assert create_covering_grid(bounds_ras, IMAGE_GRID, 1, (1, 1, 1), np.zeros(3)) is None
