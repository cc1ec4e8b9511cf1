"""Reading and moving the slice and 3D views, and showing the play toolbar."""

import numpy as np
import slicer
from numpy.typing import ArrayLike

from ...core.anatomy import Boundary
from ...core.geometry import transform_points
from ...core.image import Scan, Series
from ...core.levels import MIN_NORMAL_COSINE, Levels, Plane
from ...errors import LevelsError
from .nodes import Node
from .sequences import getBrowserNode
from .volumes import isScalarVolume

#: A view shows the scan's own slices if its normal has at least this cosine with their axis.
MIN_ALIGNED_COSINE = 0.9999

#: The axes of ``rotateToViewAxis`` are left, right, posterior, anterior, inferior and superior.
_LEFT_VIEW_AXIS = 0


def getAxialViewPlane(image: Scan | Series) -> Plane:
    """Return the plane of the most nearly axial view, snapped to a slice of ``image`` if aligned.

    Raises
    ------
    LevelsError
        If no view in the layout is within 60 degrees of axial.
    """
    viewMatrices = [
        slicer.util.arrayFromVTKMatrix(sliceNode.GetSliceToRAS())
        for sliceNode in slicer.util.getNodesByClass("vtkMRMLSliceNode")
        if sliceNode.IsMappedInLayout()
    ]
    axialMatrices = [matrix for matrix in viewMatrices if abs(matrix[2, 2]) > MIN_NORMAL_COSINE]
    if not axialMatrices:
        raise LevelsError("No axial view is showing. Show one, and scroll it to the level.")
    sliceToRas = max(axialMatrices, key=lambda matrix: abs(matrix[2, 2]))
    normalRas, pointRas = sliceToRas[:3, 2], sliceToRas[:3, 3]

    grid = image.grid
    axis = grid.ras_axes[2]
    sliceIndex = round(transform_points(grid.ras_to_ijk, pointRas)[axis])
    cosine = abs(normalRas @ grid.ijk_to_ras[:3, axis]) / grid.spacing_mm[axis]
    if cosine > MIN_ALIGNED_COSINE and 0 <= sliceIndex < grid.size_ijk[axis]:
        return Levels.from_slices(image, superior=sliceIndex).get_planes()[Boundary.SUPERIOR]
    return Plane(tuple(pointRas.tolist()), tuple(normalRas.tolist()))


def getRedCompositeNode() -> Node:
    """Return the node that holds the layers of the red slice view, or None."""
    return slicer.mrmlScene.GetNodeByID("vtkMRMLSliceCompositeNodeRed")


def getViewedScanNode() -> Node:
    """Return the scalar volume in the background of the red slice view, or None."""
    compositeNode = getRedCompositeNode()
    if compositeNode is None:
        return None
    node = slicer.mrmlScene.GetNodeByID(compositeNode.GetBackgroundVolumeID() or "")
    return node if isScalarVolume(node) else None


def jumpToPoint(pointRas: ArrayLike) -> None:
    """Offset every slice view so that it passes through ``pointRas`` (3,)."""
    for sliceNode in slicer.util.getNodesByClass("vtkMRMLSliceNode"):
        sliceNode.JumpSliceByOffsetting(*np.asarray(pointRas, float))


def alignViewsWithSlices(volumeNode: Node) -> None:
    """Rotate the slice views to the voxel axes of ``volumeNode``.

    A view that is oblique to the slices shows only a strip of a cine, and painting in it leaves
    stripes.
    """
    for sliceNode in slicer.util.getNodesByClass("vtkMRMLSliceNode"):
        sliceNode.RotateToVolumePlane(volumeNode, False)


def center3DViews() -> None:
    """Centre the 3D views on their content, seen from the left, if Slicer has a main window."""
    if layoutManager := slicer.app.layoutManager():
        for index in range(layoutManager.threeDViewCount):
            view = layoutManager.threeDWidget(index).threeDView()
            view.rotateToViewAxis(_LEFT_VIEW_AXIS)
            view.resetFocalPoint()


def ensure3DView() -> None:
    """Switch to the four-up layout if Slicer has a main window whose layout has no 3D view."""
    viewNodes = slicer.util.getNodesByClass("vtkMRMLViewNode")
    layoutManager = slicer.app.layoutManager()
    if layoutManager and not any(node.IsMappedInLayout() for node in viewNodes):
        layoutManager.setLayout(slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView)


def showPlayToolbar(node: Node) -> None:
    """Show the Sequences toolbar, set to the browser of ``node``: a sequence or its proxy.

    Nothing is done for a plain volume or without a main window. A node selector picks up the first
    proxy in a scene before its browser is set, so call this again once a series has loaded.
    """
    browserNode = getBrowserNode(node)
    if browserNode and slicer.app.layoutManager():
        slicer.modules.sequences.showSequenceBrowser(browserNode)
