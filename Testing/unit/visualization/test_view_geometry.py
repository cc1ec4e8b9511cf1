import numpy as np
import pytest

from support.phantoms import LABEL_VALUES
from UpperAirwaySegLib.core.anatomy import LUMEN, STRUCTURES
from UpperAirwaySegLib.core.segmentation import Segmentation
from UpperAirwaySegLib.visualization.view_geometry import ViewPlane, ViewRegion


@pytest.mark.parametrize("names", [list(STRUCTURES), LUMEN, ["nasal_cavity"], ["airway"]])
def test_no_slice_reaches_the_nose_or_the_lips(atlas, names):
    labels = atlas.voxels * np.isin(atlas.voxels, list(LABEL_VALUES.values()))
    head = Segmentation.from_labels(labels, atlas.grid)
    if names == ["airway"]:
        masks = {"airway": head.get_union(LUMEN)}
    else:
        masks = {name: mask for name, mask in head.masks.items() if name in names}
    mandible_mm = head.get_points_ras(head.masks["mandible"])[:, 1].max()
    nostrils_mm = head.get_points_ras(head.masks["nasal_cavity"])[:, 1].max()
    face_mm = min(mandible_mm + 5, nostrils_mm)  # the chin and the lips are thicker than 5 mm

    region = ViewRegion.from_segmentation(Segmentation(atlas.grid, masks))
    for plane in ViewPlane:
        point_ras = np.array([0, face_mm, 0]) if plane == ViewPlane.CORONAL else None
        assert region.create_slice_grid(plane, 0.5, point_ras).corners_ras[:, 1].max() < face_mm
