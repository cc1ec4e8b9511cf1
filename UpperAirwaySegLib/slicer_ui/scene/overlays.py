"""The colour maps of a static result: the airway's surface by area, and tongue fat by voxel."""

from typing import NamedTuple

import numpy as np
import slicer
import vtk
from slicer.i18n import tr as _
from vtkmodules.util.numpy_support import numpy_to_vtk

from ...core.anatomy import MEASURED_REGIONS
from ...core.image import Scan
from ...core.prediction import StaticPrediction
from ...core.types import Array
from ...measurement.maps import compute_area_map, compute_tongue_fat_map
from ...pipeline.results import Result
from ...pipeline.static import StaticPipeline
from ...visualization.mesh import extract_surface
from .meshes import createSurfaceData
from .nodes import (
    Node,
    addNewNodeForScan,
    addNodeForScan,
    getWorldMatrix,
    isModuleNode,
    removeNode,
)

#: The colour scale is fixed, so that colours are comparable between scans. Red is closed.
AREA_RANGE_MM2 = (0.0, 300.0)
MAX_FAT_PERCENT = 100

_AREA_ARRAY_NAME = "area_mm2"
_PROFILED_STRUCTURES = (*MEASURED_REGIONS.values(), "airway")
#: Red, green, blue and opacity by fat percentage. Lean muscle is nearly transparent.
_FAT_COLOR_STOPS = {
    0: (0.1, 0.2, 0.9, 0.15),
    25: (0.9, 0.2, 0.3, 0.6),
    50: (1.0, 0.7, 0.0, 0.8),
    100: (1.0, 1.0, 0.8, 0.9),
}


def _addColorBar(node: Node, title: str, labelCount: int) -> Node:
    legendNode = slicer.modules.colors.logic().AddDefaultColorLegendDisplayNode(node)
    legendNode.SetTitleText(title)
    legendNode.SetUseColorNamesForLabels(False)
    legendNode.SetLabelFormat("%.0f")
    legendNode.SetNumberOfLabels(labelCount)
    return legendNode


def addAreaSurface(volumeNode: Node) -> Node:
    """Add an empty model node with a colour bar for ``volumeNode``, and return it."""
    modelNode = addNewNodeForScan(volumeNode, "vtkMRMLModelNode", "airway by area")
    displayNode = modelNode.GetDisplayNode()
    displayNode.SetActiveScalar(_AREA_ARRAY_NAME, vtk.vtkAssignAttribute.POINT_DATA)
    displayNode.SetAndObserveColorNodeID("vtkMRMLColorTableNodeRainbow")
    displayNode.SetScalarRangeFlag(displayNode.UseManualScalarRange)
    displayNode.SetScalarRange(*AREA_RANGE_MM2)
    displayNode.SetScalarVisibility(True)
    _addColorBar(modelNode, _("Area (mm\u00b2)"), labelCount=7).SetVisibility2D(False)
    return modelNode


class AreaMesh(NamedTuple):
    """The measured airway's vertices (n, 3), triangles (m, 3), and the area (n,) at each vertex."""

    pointsRas: Array
    triangles: Array
    areasMm2: Array


def computeAreaMesh(result: Result) -> AreaMesh:
    """Return the mesh of ``result``, which is empty if it has no profile."""
    lumen = result.segmentation.get_union(_PROFILED_STRUCTURES)
    profile = result.measurements["profile"]
    if lumen is None or profile is None:
        return AreaMesh(np.zeros((0, 3)), np.zeros((0, 3)), np.zeros(0))
    pointsRas, triangles = extract_surface(lumen, result.segmentation.grid)
    return AreaMesh(pointsRas, triangles, compute_area_map(pointsRas, profile["perpendicular"]))


def updateAreaSurface(modelNode: Node, areaMesh: AreaMesh) -> None:
    """Fill ``modelNode`` with ``areaMesh``."""
    mesh = createSurfaceData(areaMesh.pointsRas, areaMesh.triangles, getWorldMatrix(modelNode))
    areasMm2 = numpy_to_vtk(areaMesh.areasMm2, deep=True)
    areasMm2.SetName(_AREA_ARRAY_NAME)
    mesh.GetPointData().SetScalars(areasMm2)
    modelNode.SetAndObservePolyData(mesh)


def showOnlyAreaSurface(modelNode: Node) -> None:
    """Show ``modelNode``, which may be None, and hide the module's other models."""
    for node in filter(isModuleNode, slicer.util.getNodesByClass("vtkMRMLModelNode")):
        node.SetDisplayVisibility(node == modelNode)


def addFatOverlay(volumeNode: Node) -> Node:
    """Add an empty label map with a colour table for ``volumeNode``, and return it.

    It is not a scalar volume, because the panel would offer that as a scan.
    """
    colorNode = slicer.vtkMRMLColorTableNode()
    colorNode.SetTypeToUser()
    colorNode.SetHideFromEditors(False)  # otherwise the Save dialog omits it
    colorNode.SetNumberOfColors(MAX_FAT_PERCENT + 1)
    colorNode.SetColor(0, "none", 0, 0, 0, 0)
    stopPercents = list(_FAT_COLOR_STOPS)
    channels = np.transpose(list(_FAT_COLOR_STOPS.values()))
    for percent in range(1, MAX_FAT_PERCENT + 1):
        rgba = [float(np.interp(percent, stopPercents, channel)) for channel in channels]
        colorNode.SetColor(percent, f"{percent}% fat", *rgba)
    addNodeForScan(volumeNode, colorNode, "tongue fat colours")
    overlayNode = addNewNodeForScan(volumeNode, "vtkMRMLLabelMapVolumeNode", "tongue fat")
    overlayNode.GetDisplayNode().SetAndObserveColorNodeID(colorNode.GetID())
    return overlayNode


def computeFatImage(pipeline: StaticPipeline, prediction: StaticPrediction, result: Result) -> Scan:
    """Return the fat percentages from which ``pipeline`` measured ``result``.

    ``prediction`` gives the head's pose. The image covers the tongue's bounding box. It is blank
    if no fat was measured.
    """
    segmentation = result.segmentation
    dixon = pipeline.dixon if result.measurements["dixon"] else None
    fatThreshold = pipeline.measurement_options.fat_threshold
    fractions = compute_tongue_fat_map(
        pipeline.image, segmentation, fatThreshold, dixon, prediction.head_pose.anterior_ras
    )
    if fractions is None:
        percents, grid = np.zeros((1, 1, 1)), segmentation.grid
    else:
        percents = np.round(MAX_FAT_PERCENT * np.nan_to_num(fractions))
        grid = segmentation.grid.crop(segmentation.masks["tongue"].box)
    return Scan(percents.astype(np.uint8), grid.ijk_to_ras)


def updateFatOverlay(overlayNode: Node, fatImage: Scan) -> None:
    """Fill ``overlayNode`` with ``fatImage``, from ``computeFatImage``."""
    ijkToLocal = np.linalg.inv(getWorldMatrix(overlayNode)) @ fatImage.ijk_to_ras
    overlayNode.SetIJKToRASMatrix(slicer.util.vtkMatrixFromArray(ijkToLocal))
    slicer.util.updateVolumeFromArray(overlayNode, fatImage.voxels)


def removeUnusedColorTables() -> None:
    """Remove the colour tables of deleted fat overlays, including those that the user deleted."""
    usedNodes = [
        displayNode.GetColorNode()
        for displayNode in slicer.util.getNodesByClass("vtkMRMLLabelMapVolumeDisplayNode")
        if displayNode.GetDisplayableNode()
    ]
    for colorNode in slicer.util.getNodesByClass("vtkMRMLColorTableNode"):
        if isModuleNode(colorNode) and colorNode not in usedNodes:
            removeNode(colorNode)


def showOnlyFatOverlay(overlayNode: Node) -> None:
    """Make ``overlayNode`` the slice views' label layer, with its colour bar.

    None clears all but a user's label map.
    """
    for compositeNode in slicer.util.getNodesByClass("vtkMRMLSliceCompositeNode"):
        displayedNode = slicer.mrmlScene.GetNodeByID(compositeNode.GetLabelVolumeID() or "")
        if overlayNode:
            compositeNode.SetLabelVolumeID(overlayNode.GetID())
        elif displayedNode and isModuleNode(displayedNode):
            compositeNode.SetLabelVolumeID(None)
    # A view does not always update a colour bar when its layers change.
    getColorBar = slicer.vtkSlicerColorLogic.GetColorLegendDisplayNode
    for node in filter(isModuleNode, slicer.util.getNodesByClass("vtkMRMLLabelMapVolumeNode")):
        if legendNode := getColorBar(node):
            legendNode.SetVisibility(node == overlayNode)
        elif node == overlayNode:
            _addColorBar(node, _("Fat (%)"), labelCount=5).SetVisibility3D(False)
