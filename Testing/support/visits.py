"""Results of the block phantom that stand for visits of one person."""

from dataclasses import replace

import numpy as np

from support.phantoms import LABEL_VALUES, make_affine, make_block_phantom, make_segmentation
from UpperAirwaySegLib.core.anatomy import Boundary
from UpperAirwaySegLib.core.enums import Mode, PlaneOrientation
from UpperAirwaySegLib.core.geometry import transform_points
from UpperAirwaySegLib.core.head_pose import HeadPose, PoseSource
from UpperAirwaySegLib.core.levels import Levels
from UpperAirwaySegLib.core.options import MeasurementOptions
from UpperAirwaySegLib.core.prediction import StaticPrediction
from UpperAirwaySegLib.core.segmentation import Mask
from UpperAirwaySegLib.pipeline.factory import create_pipeline

#: The k coordinate of each boundary. Its landmark is at i = 23.5 and j = 8.
BOUNDARY_HEIGHTS_VOXELS = {
    Boundary.SUPERIOR: 38,
    Boundary.PHARYNX_ROOF: 37.5,
    Boundary.HARD_PALATE: 29.5,
    Boundary.PALATE_TIP: 19.5,
    Boundary.EPIGLOTTIS_BASE: 9.5,
    Boundary.INFERIOR: 1.5,
    Boundary.LUMEN_END: 1.5,
}
VOXEL_MM = 1.5


def make_visit(
    *,
    waist_voxels=6,
    rotation_deg=(0, 0, 0),
    origin_ras=(0, 0, 0),
    pose_source=PoseSource.SKULL,
    planes="anatomical",
    acquisition=None,
    fat_intensity=300,
    custom_name=None,
    levels=None,
    **options,
):
    """Measure the block phantom in a head pose. Its lumen is 10 x 5 voxels of ``VOXEL_MM``.

    In three retropalatal slices it narrows, from the left only, to ``waist_voxels`` x 5.
    ``custom_name`` adds a structure of 64 voxels, and ``options`` are ``MeasurementOptions``.
    """
    affine = make_affine((VOXEL_MM,) * 3, rotation_deg, origin_ras)
    scan, labels = make_block_phantom(affine)
    labels[23:26, 6:11, 19 : 29 - waist_voxels] = 0
    labels[20:30, 11:17, 19:29] = LABEL_VALUES["soft_palate"]
    voxels = np.where(scan.voxels == 300, fat_intensity, scan.voxels)
    voxels = voxels + np.random.default_rng(0).random(voxels.shape)
    scan = replace(scan, voxels=voxels, acquisition=acquisition)
    segmentation = make_segmentation(labels, affine)
    if custom_name:
        mask = Mask((slice(30, 34), slice(2, 6), slice(22, 26)), np.ones((4, 4, 4), bool))
        segmentation = segmentation.add_custom_masks([(custom_name, mask)])
    pitch_deg, roll_deg, yaw_deg = rotation_deg
    pose = HeadPose(pitch_deg=pitch_deg, roll_deg=roll_deg, yaw_deg=yaw_deg, source=pose_source)
    prediction = StaticPrediction(
        segmentation=segmentation,
        trimmed=make_segmentation(np.zeros_like(labels), affine),
        proposed_ras={
            boundary: transform_points(affine, (23.5, 8, k))
            for boundary, k in BOUNDARY_HEIGHTS_VOXELS.items()
        },
        levels=levels or Levels(),
        head_pose=HeadPose() if pose_source == PoseSource.SCANNER else pose,
        plane_orientation=PlaneOrientation(planes),
    )
    measurement_options = MeasurementOptions.create(planes=planes, **options)
    pipeline = create_pipeline(scan, Mode.STATIC, measurement_options=measurement_options)
    return pipeline.measure(prediction)
