"""Series rendered from the atlas, whose retropalatal airway is occluded by known fractions."""

from functools import cache

import numpy as np
import SimpleITK as sitk

from UpperAirwaySegLib.core.anatomy import PHARYNX_PARTS, STRUCTURES
from UpperAirwaySegLib.core.enums import Mode
from UpperAirwaySegLib.core.geometry import RAS_TO_LPS, Grid
from UpperAirwaySegLib.core.image import Scan, Series
from UpperAirwaySegLib.datasets.synthetic import read_atlas, synthesize_scan

PHARYNX_VALUES = [STRUCTURES[name].value for name in PHARYNX_PARTS]
#: The occluded fraction of the lumen in each frame: 0 is fully open, and 1 is closed.
DEFAULT_OCCLUSIONS = (0, 0.4, 1, 0, 1, 1, 0.4, 0)
SLICE_THICKNESS_MM = 5
AXIAL_SLICE_DISTANCE_MM = 24
#: The RAS directions of i, j and k, as scanners store them.
SAGITTAL_AXES = ((0, -1, 0), (0, 0, -1), (1, 0, 0))
AXIAL_AXES = ((-1, 0, 0), (0, -1, 0), (0, 0, -1))


@cache
def get_structure_center_ras(name):
    """Return the read-only median position of a structure in the atlas."""
    atlas = read_atlas()
    points_ras = atlas.grid.get_points_ras(atlas.voxels == STRUCTURES[name].value)
    center_ras = np.median(points_ras, axis=0)
    center_ras.flags.writeable = False
    return center_ras


def make_centered_grid(center_ras, size_ijk, axes, spacing_mm):
    affine = np.eye(4)
    affine[:3, :3] = np.transpose(axes) * spacing_mm
    affine[:3, 3] = center_ras - affine[:3, :3] @ ((np.array(size_ijk) - 1) / 2)
    return Grid(tuple(size_ijk[::-1]), affine)


def make_series_grid(mode, pixel_count=120, pixel_mm=1.5, slice_count=1):
    """Return a frame's grid. Axial slices start at the retropalatal airway, and descend."""
    airway_ras = get_structure_center_ras("retropalatal_airway")
    size_ijk = (pixel_count, pixel_count, slice_count)
    if mode == Mode.AXIAL_CINE:
        center_ras = airway_ras + (0, 10, -AXIAL_SLICE_DISTANCE_MM / 2 * (slice_count - 1))
        step_mm = AXIAL_SLICE_DISTANCE_MM if slice_count > 1 else SLICE_THICKNESS_MM
        return make_centered_grid(center_ras, size_ijk, AXIAL_AXES, (pixel_mm, pixel_mm, step_mm))
    center_ras = airway_ras + (0, 20, -10)
    if mode == Mode.SAGITTAL_CINE:
        spacing_mm = (pixel_mm, pixel_mm, SLICE_THICKNESS_MM)
        return make_centered_grid(center_ras, size_ijk, SAGITTAL_AXES, spacing_mm)
    return make_centered_grid(center_ras, (113, 133, 46), SAGITTAL_AXES, (1.5, 1.5, 1.5))


def make_occluded_atlas(occlusion):
    """Return the atlas with soft palate in the anterior ``occlusion`` of the retropalatal lumen."""
    atlas = read_atlas()
    voxels = atlas.voxels.copy()
    lumen = np.isin(voxels, PHARYNX_VALUES)
    heights_mm = atlas.ijk_to_ras[2, 3] + atlas.ijk_to_ras[2, 2] * np.arange(len(voxels))
    center_mm = get_structure_center_ras("retropalatal_airway")[2]
    for k in np.flatnonzero(np.abs(heights_mm - center_mm) < 9):
        depths_from_posterior = lumen[k].cumsum(axis=0)
        is_anterior = depths_from_posterior > (1 - occlusion) * depths_from_posterior[-1]
        voxels[k][lumen[k] & is_anterior] = STRUCTURES["soft_palate"].value
    return Scan(voxels, atlas.ijk_to_ras)


def make_series(mode, occlusions=DEFAULT_OCCLUSIONS, frame_time_s=0.25, **grid_options):
    """Return one frame for each of ``occlusions``. ``grid_options`` go to ``make_series_grid``."""
    grid = make_series_grid(mode, **grid_options)
    slabs = [grid] if mode == Mode.DYNAMIC_3D else _split_into_slices(grid)
    rendered = {}
    for occlusion in set(occlusions):
        atlas = make_occluded_atlas(occlusion)
        rendered[occlusion] = np.concatenate(
            [synthesize_scan(atlas, slab).voxels for slab in slabs]
        )
    rng = np.random.default_rng(0)
    frames = [
        rendered[occlusion] + rng.integers(0, 20, grid.shape, np.int16) for occlusion in occlusions
    ]
    return Series(np.stack(frames), grid.ijk_to_ras, frame_time_s * np.arange(len(occlusions)))


def _split_into_slices(grid):
    """Return a grid for each slice, ``SLICE_THICKNESS_MM`` thick whatever the slice distance."""
    slice_count, row_count, column_count = grid.shape
    scale = (1, 1, SLICE_THICKNESS_MM / grid.spacing_mm[2], 1)
    slabs = [
        grid.crop((slice(k, k + 1), slice(0, row_count), slice(0, column_count)))
        for k in range(slice_count)
    ]
    return [Grid(slab.shape, slab.ijk_to_ras * scale) for slab in slabs]


def write_series(series, path):
    """Write a compressed 4D image with SimpleITK, independently of the library's writers."""
    ijk_to_lps = RAS_TO_LPS @ series.ijk_to_ras
    volumes = []
    for index in range(len(series)):
        volume = sitk.GetImageFromArray(series.frames[index])
        volume.SetSpacing(series.grid.spacing_mm.tolist())
        volume.SetOrigin(ijk_to_lps[:3, 3].tolist())
        volume.SetDirection((ijk_to_lps[:3, :3] / series.grid.spacing_mm).ravel().tolist())
        volumes.append(volume)
    sitk.WriteImage(sitk.JoinSeries(volumes, 0.0, float(series.times_s[1])), path, True, 1)
