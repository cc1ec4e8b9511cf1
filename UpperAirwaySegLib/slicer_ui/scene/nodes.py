"""Adding, finding and removing the module's nodes, and reading their parent transforms.

Each node that the module adds refers to its scan's volume node. The reference does not point the
other way, so that a clone of the scan starts without results.
"""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import slicer
import vtk
from vtkmodules.util.numpy_support import vtk_to_numpy

from ...core.types import Array
from ...errors import ScanError

#: An MRML node, or None where Slicer returns a null pointer. Slicer's classes have no type stubs.
type Node = Any
#: Any other VTK object.
type VtkObject = Any

#: A grid transform whose displacements are all shorter than this is treated as the identity.
#: Slicer's DICOM plugin adds one whenever a slice corner is off by 0.001 mm, as rounding causes.
MAX_IGNORED_DISPLACEMENT_MM = 0.05

_SCAN_ROLE = "UpperAirwaySegScan"
#: Marks the module's nodes. Unlike the reference to the scan, it remains if the scan is deleted.
_MODULE_NODE_ATTRIBUTE = "UpperAirwaySeg.Made"
#: A sequence browser may append the frame to its proxy's name, as "[time=0.25s]" or "[2/300]".
_FRAME_SUFFIX_PATTERN = re.compile(r" \[(\w[\w ]*=[^]]*|\d+/\d+)\]$")


def hasExactClass(node: Node, className: str) -> bool:
    """Return whether ``node``, which may be any object, is a ``className`` and not a subclass."""
    return hasattr(node, "GetClassName") and node.GetClassName() == className


def getWorldMatrix(node: Node) -> Array:
    """Return the 4 x 4 affine from ``node``'s coordinates to world coordinates.

    Raises
    ------
    ScanError
        If a parent transform is non-linear, unless its displacement is negligible.
    """
    transformNode, matrix = node.GetParentTransformNode(), vtk.vtkMatrix4x4()
    if transformNode is None:
        return np.eye(4)
    if transformNode.IsTransformToWorldLinear():
        transformNode.GetMatrixTransformToWorld(matrix)
        return np.asarray(slicer.util.arrayFromVTKMatrix(matrix))
    if transformNode.IsLinear():
        transformNode.GetMatrixTransformToParent(matrix)
    elif not _isNegligibleWarp(transformNode):
        raise ScanError(
            f"{node.GetName()} is under the non-linear transform {transformNode.GetName()}. "
            "Harden that transform first, in the Data module."
        )
    return np.asarray(getWorldMatrix(transformNode) @ slicer.util.arrayFromVTKMatrix(matrix))


def _isNegligibleWarp(transformNode: Node) -> bool:
    # The arguments: do not log a mismatch, and return only the direction that holds the grid.
    arguments = ("vtkOrientedGridTransform", False, True)
    warp = transformNode.GetTransformToParentAs(*arguments)
    if warp is None:
        warp = transformNode.GetTransformFromParentAs(*arguments)
    if warp is None or warp.GetDisplacementGrid() is None:
        return False
    values = vtk_to_numpy(warp.GetDisplacementGrid().GetPointData().GetScalars())
    displacementsMm = values * warp.GetDisplacementScale() + warp.GetDisplacementShift()
    return bool(np.linalg.norm(displacementsMm, axis=-1).max() < MAX_IGNORED_DISPLACEMENT_MM)


def copyParentTransform(node: Node, volumeNode: Node) -> None:
    """Put ``node`` under the parent transform of ``volumeNode``, skipping a negligible warp."""
    transformNode = volumeNode.GetParentTransformNode()
    while transformNode is not None and _isNegligibleWarp(transformNode):
        transformNode = transformNode.GetParentTransformNode()
    node.SetAndObserveTransformNodeID(transformNode.GetID() if transformNode else None)


def getScanNode(node: Node) -> Node:
    """Return the volume node that ``node`` belongs to, or None."""
    return node.GetNodeReference(_SCAN_ROLE)


def isModuleNode(node: Node) -> bool:
    """Return whether this module added ``node``."""
    return bool(node.GetAttribute(_MODULE_NODE_ATTRIBUTE))


def findScanNodes(volumeNode: Node, className: str) -> list[Node]:
    """Return the nodes of ``className`` that belong to ``volumeNode``, oldest first."""
    nodes = slicer.util.getNodesByClass(className)
    return [node for node in nodes if getScanNode(node) == volumeNode]


def addNewNodeForScan(volumeNode: Node, className: str, nameSuffix: str) -> Node:
    """Add a ``className`` node that belongs to ``volumeNode``, named after it plus ``nameSuffix``.

    A displayable node gets a display node and the scan's parent transform.
    """
    node = slicer.mrmlScene.AddNewNodeByClass(className, _generateName(volumeNode, nameSuffix))
    _attachToScan(node, volumeNode)
    if node.IsA("vtkMRMLDisplayableNode"):
        copyParentTransform(node, volumeNode)
        node.CreateDefaultDisplayNodes()
    return node


def addNodeForScan(volumeNode: Node, node: Node, nameSuffix: str) -> None:
    """Add ``node`` to the scene for ``volumeNode``, named after it plus ``nameSuffix``."""
    node.SetName(_generateName(volumeNode, nameSuffix))
    slicer.mrmlScene.AddNode(node)
    _attachToScan(node, volumeNode)


def _attachToScan(node: Node, volumeNode: Node) -> None:
    node.SetNodeReferenceID(_SCAN_ROLE, volumeNode.GetID())
    node.SetAttribute(_MODULE_NODE_ATTRIBUTE, "true")


def _generateName(volumeNode: Node, nameSuffix: str) -> str:
    scanName = _FRAME_SUFFIX_PATTERN.sub("", volumeNode.GetName())
    return str(slicer.mrmlScene.GenerateUniqueName(f"{scanName} {nameSuffix}"))


def getAuxiliaryNodes(node: Node) -> list[Node]:
    """Return the storage node of ``node``, which may be None, and its display nodes."""
    nodes = [node.GetStorageNode()]
    if node.IsA("vtkMRMLDisplayableNode"):
        nodes.extend(map(node.GetNthDisplayNode, range(node.GetNumberOfDisplayNodes())))
    return nodes


def removeNode(node: Node) -> None:
    """Remove ``node`` from the scene with its storage and display nodes. None is ignored."""
    if node is not None:
        removeNodes([node, *getAuxiliaryNodes(node)])


def removeNodes(nodes: Iterable[Node]) -> None:
    """Remove exactly ``nodes``, in order, skipping those that are None or not in the scene."""
    for node in nodes:
        if node is not None and slicer.mrmlScene.IsNodePresent(node):
            slicer.mrmlScene.RemoveNode(node)
