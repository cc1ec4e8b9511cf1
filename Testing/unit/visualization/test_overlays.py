import numpy as np
from hypothesis import given, settings, strategies

from support.phantoms import AFFINE_STRATEGY, LABEL_VALUES, VOXEL_ORDERS, make_segmentation
from support.reports import find_structure_pixels
from UpperAirwaySegLib.core.geometry import transform_points
from UpperAirwaySegLib.core.image import Scan
from UpperAirwaySegLib.core.segmentation import Segmentation
from UpperAirwaySegLib.visualization.overlays import DISPLAY_GAMMA, render_overlay
from UpperAirwaySegLib.visualization.view_geometry import ViewPlane, ViewRegion


@settings(max_examples=15)
@given(AFFINE_STRATEGY, strategies.sampled_from(VOXEL_ORDERS), strategies.sampled_from(ViewPlane))
def test_outlines_align_with_the_image_in_radiological_orientation(ijk_to_ras, order, plane):
    labels = np.zeros((30, 30, 30), np.uint8)
    labels[12:19, 12:19, 12:19] = LABEL_VALUES["tongue"]
    scan = Scan(labels, ijk_to_ras).reorder(*order)
    segmentation = make_segmentation(scan.voxels, scan.ijk_to_ras)
    center_ras = transform_points(ijk_to_ras, (15, 15, 15))
    region = ViewRegion(
        to_ras=np.eye(4), lower_mm=center_ras - 50, upper_mm=center_ras + 30, center_mm=center_ras
    )
    slice_grid = region.create_slice_grid(plane, 0.4)

    image = render_overlay(scan.voxels, Segmentation(scan.grid, {}), slice_grid).convert("L")
    cube_pixels = np.argwhere(np.asarray(image) > image.getpixel((75, 75)) * 0.5**DISPLAY_GAMMA)
    outline = render_overlay(np.zeros(scan.grid.shape), segmentation, slice_grid)
    outline_pixels = find_structure_pixels(outline, "tongue")
    # The cube is towards the region's right, anterior and superior faces: the image's upper left.
    assert np.allclose(cube_pixels.mean(axis=0), 30 / 0.4 - 0.5, atol=0.5)
    assert np.allclose(outline_pixels.min(axis=0), cube_pixels.min(axis=0), atol=2)
    assert np.allclose(outline_pixels.max(axis=0), cube_pixels.max(axis=0), atol=2)
