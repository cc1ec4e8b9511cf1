import numpy as np
import torch
from hypothesis import given
from scipy import ndimage

from support.phantoms import AFFINE_STRATEGY, make_triple_strategy
from UpperAirwaySegLib.core.geometry import Grid
from UpperAirwaySegLib.core.head_pose import HeadPose
from UpperAirwaySegLib.inference.resampling import (
    compute_voxel_centers,
    create_gaussian_matrices,
    find_voxels_in_view,
    normalize_points,
    resample_volumes,
    sample_trilinear,
    transform_axes,
    upsample_parallel_grid,
)


@given(AFFINE_STRATEGY, make_triple_strategy(-1, 1))
def test_trilinear_sampling_is_exact_for_a_linear_image(affine, gradient):
    grid = Grid((6, 7, 8), affine)
    image = compute_voxel_centers(grid) @ torch.tensor(gradient)
    target_grid = grid.crop((slice(0, 6), slice(0, 6), slice(0, 8))).downsample(np.full(3, 2))
    points_ras = compute_voxel_centers(target_grid)
    values = sample_trilinear(image[None], normalize_points(grid, points_ras))[0]
    assert torch.allclose(values, points_ras @ torch.tensor(gradient), atol=0.01)


@given(make_triple_strategy(-90, 90), make_triple_strategy(-1, 1))
def test_rotated_grid_is_resampled_exactly_within_the_field_of_view(angles_deg, gradient):
    source = Grid((9, 20, 24), np.diag([1.0, 1.2, 3, 1]))
    pitch_deg, roll_deg, yaw_deg = angles_deg
    to_ras = HeadPose(pitch_deg=pitch_deg, roll_deg=roll_deg, yaw_deg=yaw_deg).head_to_ras
    to_ras[:3, 3] = 11.3
    target = Grid.create_axis_aligned((-14, -16, -18), (15, 17, 19), 2.0).transform(to_ras)
    image = compute_voxel_centers(source) @ torch.tensor(gradient)
    points_ras = compute_voxel_centers(target)

    values = resample_volumes(torch.stack([image, -image]), source, target)
    is_interior = (points_ras - 11.3).norm(dim=-1) < 6
    expected = points_ras[is_interior] @ torch.tensor(gradient)
    assert torch.allclose(values[:, is_interior], torch.stack([expected, -expected]), atol=0.01)
    is_inside = find_voxels_in_view(source, target, "cpu").numpy()
    all_points_ras = target.get_points_ras(np.ones(target.shape, bool))
    assert np.array_equal(is_inside.ravel(), source.contains(all_points_ras))


def test_each_resampler_gives_trilinear_values_on_a_parallel_grid(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 7)  # divides no point count
    source = Grid((4, 5, 6), np.diag([4.0, 3, 5, 1]))
    target = Grid.create_axis_aligned((-3, -2, -4), (27, 19, 25), 1.0)
    image = torch.rand(source.shape, generator=torch.Generator().manual_seed(0))
    points_ras = compute_voxel_centers(target)
    indices_kji = np.moveaxis(points_ras.numpy() / source.spacing_mm, -1, 0)[::-1]
    expected = ndimage.map_coordinates(image.numpy(), indices_kji, order=1, mode="nearest")
    for values in (
        sample_trilinear(image[None], normalize_points(source, points_ras))[0],
        resample_volumes(image[None], source, target)[0],
        upsample_parallel_grid(image, source, target),
    ):
        assert np.allclose(values.numpy(), expected, atol=1e-5)


def test_gaussian_matrices_equal_scipys_filter():
    grid = Grid((4, 9, 6), np.diag([1.0, 2, 4, 1]))
    image = torch.rand(grid.shape, generator=torch.Generator().manual_seed(0))
    smoothed = transform_axes(image, create_gaussian_matrices(grid, 4))
    assert np.allclose(smoothed.numpy(), ndimage.gaussian_filter(image.numpy(), (1, 2, 4)))
