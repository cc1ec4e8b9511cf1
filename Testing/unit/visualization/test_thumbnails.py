import numpy as np
import pytest

from support.phantoms import make_affine, make_block_phantom, make_segmentation
from support.reports import DYNAMIC_MODES, find_structure_pixels, make_tube_result
from UpperAirwaySegLib.core.image import Scan
from UpperAirwaySegLib.visualization.thumbnails import render_static_thumbnail


def test_rescaling_to_negative_intensities_does_not_change_the_thumbnail():
    scan, labels = make_block_phantom(make_affine((1, 1.2, 2), (10, 0, 0), (30, -20, 5)))
    segmentation = make_segmentation(labels, scan.ijk_to_ras)
    rescaled_scan = Scan((scan.voxels - 400) / 100, scan.ijk_to_ras)
    expected = np.asarray(render_static_thumbnail(scan, segmentation, 240), float)
    actual = np.asarray(render_static_thumbnail(rescaled_scan, segmentation, 240), float)
    assert np.abs(actual - expected).mean() < 2 < expected.mean()


@pytest.mark.parametrize("mode", DYNAMIC_MODES)
def test_the_thumbnail_of_a_series_outlines_the_airway(mode):
    thumbnail = make_tube_result(mode, [1, 0]).thumbnail()
    assert len(find_structure_pixels(thumbnail, "airway"))


@pytest.mark.parametrize("mode", DYNAMIC_MODES)
def test_erased_labels_give_a_black_thumbnail(mode):
    thumbnail = make_tube_result(mode, [0, 0], is_erased=True).thumbnail(50)
    assert thumbnail.size == (50, 50)
    assert not np.asarray(thumbnail).any()
