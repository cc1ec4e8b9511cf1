"""Building and inspecting Slicer scenes."""

import numpy as np
import slicer
import vtk
from vtkmodules.util.numpy_support import numpy_to_vtk

from support.cohorts import make_fake_prediction, make_test_labels
from support.phantoms import make_affine, make_block_phantom, make_segmentation
from support.series import make_series_grid
from UpperAirwaySegLib.core.anatomy import STRUCTURES, AirwayRegion, Boundary
from UpperAirwaySegLib.core.enums import Mode
from UpperAirwaySegLib.core.geometry import Grid, transform_points
from UpperAirwaySegLib.core.head_pose import HeadPose
from UpperAirwaySegLib.core.image import Scan, Series
from UpperAirwaySegLib.core.levels import Levels
from UpperAirwaySegLib.core.prediction import DynamicPrediction, SeriesMetadata, StaticPrediction
from UpperAirwaySegLib.core.segmentation import Mask, Segmentation
from UpperAirwaySegLib.pipeline.static import StaticPipeline
from UpperAirwaySegLib.slicer_ui.scene.options import MeasurementInputs, createNodePipeline
from UpperAirwaySegLib.slicer_ui.scene.results import createResultNodes
from UpperAirwaySegLib.slicer_ui.scene.sequences import addImage, getGrid
from UpperAirwaySegLib.slicer_ui.scene.steps import runToCompletion
from UpperAirwaySegLib.slicer_ui.scene.volumes import addVolume

#: The heights of the tube's boundaries above the centre of its image.
TUBE_HEIGHTS_MM = {
    Boundary.SUPERIOR: 40,
    Boundary.HARD_PALATE: 36,
    Boundary.PALATE_TIP: 5,
    Boundary.EPIGLOTTIS_BASE: -25,
    Boundary.INFERIOR: -45,
}
#: The k coordinates of the waist phantom's boundaries.
BLOCK_HEIGHTS_VOXELS = {
    Boundary.SUPERIOR: 38,
    Boundary.HARD_PALATE: 29.5,
    Boundary.PALATE_TIP: 19.5,
    Boundary.EPIGLOTTIS_BASE: 9.5,
    Boundary.INFERIOR: 1,
}


def get_node_ids():
    slicer.mrmlScene.GetSubjectHierarchyNode()  # the host creates it on first use
    return {node.GetID() for node in slicer.mrmlScene.GetNodes()}


def reopen_scene(app, path):
    assert slicer.mrmlScene.WriteToMRB(str(path))
    app.close_scene()
    assert slicer.mrmlScene.ReadFromMRB(str(path), False)


def add_parent_transform(node, matrix):
    transform_node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
    slicer.util.updateTransformMatrixFromArray(transform_node, matrix)
    node.SetAndObserveTransformNodeID(transform_node.GetID())
    return transform_node


def add_parent_warp(node):
    """Put ``node`` under a thin-plate spline transform called "My warp"."""
    transform_node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLTransformNode", "My warp")
    transform_node.SetAndObserveTransformToParent(vtk.vtkThinPlateSplineTransform())
    node.SetAndObserveTransformNodeID(transform_node.GetID())


def add_parent_grid_transform(node, displacement_mm):
    """Put ``node`` under a grid transform that moves one corner, as Slicer's DICOM plugin does."""
    displacements_mm = np.zeros((8, 3))
    displacements_mm[-1, 2] = displacement_mm
    image = vtk.vtkImageData()
    image.SetDimensions(2, 2, 2)
    image.SetOrigin(-200, -200, -200)
    image.SetSpacing(400, 400, 400)
    image.GetPointData().SetScalars(numpy_to_vtk(displacements_mm, deep=True))
    transform = slicer.vtkOrientedGridTransform()
    transform.SetDisplacementGridData(image)
    transform_node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLGridTransformNode", "Acquisition")
    transform_node.SetAndObserveTransformToParent(transform)
    node.SetAndObserveTransformNodeID(transform_node.GetID())
    return transform_node


def get_segment_array(nodes, segment_id):
    """Return a segment on the scan's grid, and remove the nodes that Slicer's helper leaks."""
    initial_ids = get_node_ids()
    voxels = slicer.util.arrayFromSegmentBinaryLabelmap(
        nodes.segmentationNode, segment_id, nodes.volumeNode
    )
    for node_id in get_node_ids() - initial_ids:
        slicer.mrmlScene.RemoveNode(slicer.mrmlScene.GetNodeByID(node_id))
    return voxels


def get_displayed_labels(nodes):
    """Return the label image (k, j, i), as Slicer itself resamples the segments to the scan."""
    segment_ids = nodes.segmentationNode.GetSegmentation().GetSegmentIDs()
    label_images = [
        (get_segment_array(nodes, segment_id) > 0) * STRUCTURES[segment_id].value
        for segment_id in segment_ids
        if segment_id in STRUCTURES
    ]
    return np.sum(label_images, axis=0)


def get_displayed_frame_labels(nodes):
    """Step through the frames, and return their label images (t, k, j, i)."""
    frames = []
    for frame_index in range(nodes.sequenceNode.GetNumberOfDataNodes()):
        nodes.showFrame(frame_index)
        frames.append(get_displayed_labels(nodes))
    return np.stack(frames)


def paint_segment(nodes, segment_id, voxels):
    nodes.segmentationNode.GetSegmentation().SeparateSegmentLabelmap(segment_id)
    slicer.util.updateSegmentBinaryLabelmapFromArray(
        voxels.astype(np.uint8), nodes.segmentationNode, segment_id, nodes.volumeNode
    )


def assert_segments_match_structures(segmentation, names):
    """Assert that ``segmentation`` starts with the IDs, names, colours and codes of ``names``."""
    assert segmentation.GetSegmentIDs()[: len(names)] == tuple(names)
    for name in names:
        segment, structure = segmentation.GetSegment(name), STRUCTURES[name]
        assert segment.GetName() == structure.segment_name
        assert np.allclose(np.multiply(segment.GetColor(), 255), structure.color_rgb, atol=0.1)
        assert segment.GetTerminology().split("~")[2] == structure.code


def make_tube_series(mode, radii_mm=(8, 4, 0, 8, 0, 0, 4), **grid_options):
    """Return a series and its exact prediction: a vertical tube whose waist has ``radii_mm``.

    The frames are 0.25 s apart. ``grid_options`` go to ``make_series_grid``.
    """
    mode = Mode(mode)
    grid = make_series_grid(mode, **grid_options)
    center_ras = transform_points(grid.ijk_to_ras, (grid.size_ijk - 1) / 2)
    x_mm, y_mm, z_mm = (grid.get_points_ras(np.ones(grid.shape, bool)) - center_ras).T
    is_waist = (np.abs(z_mm - 20) < 6) | (mode == Mode.AXIAL_CINE)
    distances_mm = np.where(np.abs(z_mm) < 60, np.hypot(x_mm, y_mm), np.inf)
    lumens = {
        radius_mm: (distances_mm < np.where(is_waist, radius_mm, 10)).reshape(grid.shape)
        for radius_mm in set(radii_mm)
    }
    images = {radius: np.where(lumen, 20, 500).astype(np.int16) for radius, lumen in lumens.items()}
    frames = [images[radius_mm] for radius_mm in radii_mm]
    if mode == Mode.AXIAL_CINE:
        proposed_ras = {}
        metadata = SeriesMetadata(slice_regions=(AirwayRegion.RETROPALATAL,) * grid.shape[0])
    else:
        proposed_ras = {
            boundary: center_ras + (0, 0, height_mm)
            for boundary, height_mm in TUBE_HEIGHTS_MM.items()
        }
        metadata = SeriesMetadata()
    prediction = DynamicPrediction(
        mode=mode,
        grid=grid,
        masks=[Mask.from_array(lumens[radius_mm]) for radius_mm in radii_mm],
        trimmed=[None] * len(frames),
        proposed_ras=proposed_ras,
        metadata=metadata,
    )
    series = Series(frames, grid.ijk_to_ras, 0.25 * np.arange(len(frames)))
    return series, prediction.apply_levels(Levels())


def add_series(series, name="Cine"):
    return runToCompletion(addImage(series, name))


def add_result(volume_node, mode, prediction, **inputs):
    """Add the nodes of ``prediction``. ``inputs`` are the fields of ``MeasurementInputs``."""
    measurement_inputs = MeasurementInputs(**inputs)
    pipeline = createNodePipeline(volume_node, mode, measurement_inputs)
    return runToCompletion(createResultNodes(volume_node, pipeline, prediction, measurement_inputs))


def add_dynamic_result(series, prediction):
    return add_result(add_series(series), prediction.mode, prediction)


def make_waist_phantom():
    """Return the block phantom, whose 50 mm2 lumen narrows to 30 mm2 in slice 24."""
    scan, labels = make_block_phantom()
    labels[24, 6:11, 19:23] = 0
    return scan, labels


def add_block_result(volume_node, head_pose=None, **inputs):
    """Add the waist phantom's labels as the result of ``volume_node``, wherever that is."""
    ijk_to_ras = getGrid(volume_node).ijk_to_ras
    _, labels = make_waist_phantom()
    prediction = StaticPrediction(
        segmentation=make_segmentation(labels, ijk_to_ras),
        trimmed=make_segmentation(np.zeros_like(labels), ijk_to_ras),
        proposed_ras={
            boundary: transform_points(ijk_to_ras, (23.5, 8, k))
            for boundary, k in BLOCK_HEIGHTS_VOXELS.items()
        },
        levels=Levels(),
        head_pose=head_pose or HeadPose(),
    )
    return add_result(volume_node, Mode.STATIC, prediction, **inputs)


def add_dixon_volumes(fat_fraction=0.4):
    """Add uniform fat and water volumes that cover the block phantom, on a coarser grid."""
    signal = np.full((20, 22, 24), 1000.0)
    ijk_to_ras = make_affine((2, 2, 2), origin_ras=(0.5, 0.5, 0.5))
    return [
        addVolume(Scan(signal * fraction, ijk_to_ras), "Dixon")
        for fraction in (fat_fraction, 1 - fat_fraction)
    ]


def make_coded_voxels():
    """Return intensities whose tens are the block labels. A corner is blank, to reveal flips."""
    labels = make_test_labels()
    voxels = labels * 10 + np.random.default_rng(0).integers(0, 10, labels.shape, np.uint8)
    voxels[28:, 30:, :20] %= 10
    return voxels


def use_decoding_predictor(monkeypatch):
    """Replace this process's static networks with a decoder of ``make_coded_voxels``."""
    label_grid = Grid(make_test_labels().shape, np.eye(4))
    proposed_ras = make_fake_prediction(label_grid, Levels()).proposed_ras

    def predict(pipeline, levels, progress=None):
        segmentation = Segmentation.from_labels(pipeline.image.voxels // 10, pipeline.grid)
        return StaticPrediction.from_segmentation(segmentation, proposed_ras)

    monkeypatch.setattr(StaticPipeline, "predict", predict)


def get_view_position_ras():
    """Return the point at which the three slice views intersect."""
    slice_nodes = [
        slicer.app.slice_logics[name].GetSliceNode() for name in ("Yellow", "Green", "Red")
    ]
    return [node.GetSliceToRAS().GetElement(axis, 3) for axis, node in enumerate(slice_nodes)]


def get_label_layer_id():
    return slicer.app.slice_logics["Red"].GetSliceCompositeNode().GetLabelVolumeID()


def get_plotted_areas(nodes):
    """Return the values of the perpendicular and the axial line of the profile chart."""
    lines = [nodes.chartNodes[0].GetNthPlotSeriesNode(index) for index in range(2)]
    return [
        slicer.util.arrayFromTableColumn(line.GetTableNode(), line.GetYColumnName()).tolist()
        for line in lines
    ]


def read_table_node(table_node):
    """Return each row's cells by column name, keyed by the text of its first cell."""
    names = list(map(table_node.GetColumnName, range(table_node.GetNumberOfColumns())))
    return {
        table_node.GetCellText(row_index, 0): {
            name: table_node.GetCellText(row_index, index) for index, name in enumerate(names)
        }
        for row_index in range(table_node.GetNumberOfRows())
    }


def get_surface_areas(nodes):
    return slicer.util.arrayFromModelPointData(nodes.areaSurfaceNode, "area_mm2")


def get_fat_overlay_voxels(nodes):
    return slicer.util.arrayFromVolume(nodes.fatOverlayNode)
