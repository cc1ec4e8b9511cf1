import numpy as np
import pytest

from support.image_files import make_oblique_phantom
from support.phantoms import make_affine, make_segmentation
from UpperAirwaySegLib.core.flags import FlagCode
from UpperAirwaySegLib.errors import LabelsError
from UpperAirwaySegLib.io.label_resampling import resample_labels


def test_labels_in_another_voxel_order_are_resampled_exactly():
    scan, labels = make_oblique_phantom()
    reordered, grid = scan.grid.reorder(labels, (2, 0, 1), (True, False, True))
    source = make_segmentation(reordered, grid.ijk_to_ras)
    segmentation, flags = resample_labels(source, scan.grid, is_cropped=False)
    assert np.array_equal(segmentation.to_labels(), labels)
    assert not flags


@pytest.mark.parametrize("slice_count", [40, 30])
def test_labels_outside_the_scan_are_rejected(slice_count):
    scan, labels = make_oblique_phantom()
    source = make_segmentation(labels[:slice_count], make_affine(origin_ras=(900, 0, 0)))
    with pytest.raises(LabelsError, match="belong to this scan"):
        resample_labels(source, scan.grid, is_cropped=False)


def test_structure_at_the_edge_of_smaller_labels_is_flagged_unless_they_are_cropped():
    scan, labels = make_oblique_phantom()
    source = make_segmentation(labels[:, :, :24], scan.ijk_to_ras)
    _, flags = resample_labels(source, scan.grid, is_cropped=False)
    assert {flag.code for flag in flags} == {FlagCode.TRUNCATED}
    assert "tongue" in [flag.structure for flag in flags]
    assert resample_labels(source, scan.grid, is_cropped=True)[1] == ()
