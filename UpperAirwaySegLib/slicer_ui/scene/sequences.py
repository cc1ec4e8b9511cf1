"""Volume sequences as series.

A series is identified by its proxy: the volume node that holds the displayed frame. ``getImage``,
``getGrid`` and ``addImage`` treat a plain volume and a series alike.
"""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import TypedDict

import numpy as np
import slicer
from slicer.i18n import tr as _

from ...core.enums import Mode
from ...core.geometry import Grid
from ...core.image import Scan, Series
from ...core.types import Array
from ...errors import ScanError
from ...io.frame_times import parse_sequence_frame_times
from ...io.readers import read_scan
from .nodes import Node, getAuxiliaryNodes, getWorldMatrix, hasExactClass, removeNodes
from .steps import Steps, mapInSteps, runInThread
from .volumes import (
    addVolume,
    getScan,
    getStoredFlags,
    getVoxelsAndGrid,
    isScalarVolume,
    setInitialWindowLevel,
    storeFlags,
    storeVoxelOrder,
)

_STACK_ATTRIBUTE = "UpperAirwaySeg.Stack"
_FILE_SUFFIX_PATTERN = re.compile(r"(\.seq)?\.(nii(\.gz)?|nrrd|nhdr|dcm)$", re.IGNORECASE)


class _StackDict(TypedDict):
    """A stored ``Series.stack_grid``. ``stretch`` scales the columns of a frame's affine."""

    shape: list[int]
    stretch: list[float]


def getBrowserNode(node: Node) -> Node:
    """Return the browser that plays ``node``, a sequence or a proxy volume, or None."""
    logic = slicer.modules.sequences.logic()
    if _isSequence(node):
        return logic.GetFirstBrowserNodeForSequenceNode(node) if node.GetScene() else None
    return logic.GetFirstBrowserNodeForProxyNode(node) if isScalarVolume(node) else None


def getSequenceNode(node: Node) -> Node:
    """Return ``node`` if it is a sequence, its sequence if it is a proxy volume, otherwise None."""
    if _isSequence(node):
        return node
    browserNode = getBrowserNode(node)
    return browserNode.GetSequenceNode(node) if browserNode else None


def getProxyNode(sequenceNode: Node) -> Node:
    """Return the proxy of ``sequenceNode``, or None if no browser plays it."""
    browserNode = getBrowserNode(sequenceNode)
    return browserNode.GetProxyNode(sequenceNode) if browserNode else None


def getFrameNodes(sequenceNode: Node) -> list[Node]:
    """Return the data node of each frame of ``sequenceNode``."""
    return list(map(sequenceNode.GetNthDataNode, range(sequenceNode.GetNumberOfDataNodes())))


def getIndexValues(sequenceNode: Node) -> list[str]:
    """Return the index value, such as a time, of each frame of ``sequenceNode``."""
    return list(map(sequenceNode.GetNthIndexValue, range(sequenceNode.GetNumberOfDataNodes())))


def _isSequence(node: Node) -> bool:
    return hasExactClass(node, "vtkMRMLSequenceNode")


def getImage(node: Node) -> Scan | Series:
    """Return a view of the voxels of ``node``: a volume, a sequence or its proxy.

    Raises
    ------
    ScanError
        If it holds no valid scalar image, is warped, or has frames that differ in geometry.
    """
    sequenceNode = getSequenceNode(node)
    return getScan(node) if sequenceNode is None else _getSeries(sequenceNode)


def getGrid(volumeNode: Node) -> Grid:
    """Return the world grid of ``volumeNode``. For a proxy, only the first frame is read."""
    sequenceNode = getSequenceNode(volumeNode)
    if sequenceNode is None:
        return getScan(volumeNode).grid
    _voxels, grid = _getFrame(sequenceNode, 0, getWorldMatrix(volumeNode))
    return grid


def _getSeries(sequenceNode: Node) -> Series:
    proxyNode = getProxyNode(sequenceNode)
    worldMatrix = getWorldMatrix(proxyNode) if proxyNode else np.eye(4)
    firstFrame, grid = _getFrame(sequenceNode, 0, worldMatrix)
    frames = [firstFrame]
    for frameIndex in range(1, sequenceNode.GetNumberOfDataNodes()):
        frame, frameGrid = _getFrame(sequenceNode, frameIndex, worldMatrix)
        if not _isSameGrid(frameGrid, grid):
            raise ScanError(
                f"Frame {frameIndex} of {sequenceNode.GetName()} differs from frame 0 in size or "
                "position. Provide frames that all have the same geometry."
            )
        frames.append(frame)
    timesS = _getFrameTimesS(sequenceNode)
    series = Series(frames, grid.ijk_to_ras, timesS, flags=getStoredFlags(sequenceNode))
    stack: _StackDict | None = json.loads(sequenceNode.GetAttribute(_STACK_ATTRIBUTE) or "null")
    if stack and np.prod(stack["shape"]) == len(series) * np.prod(grid.shape):
        stackGrid = Grid(tuple(stack["shape"]), grid.ijk_to_ras * stack["stretch"])
        return replace(series, stack_grid=stackGrid)
    return series


def _isSameGrid(grid: Grid, other: Grid) -> bool:
    # The exact comparison is much faster, and usually succeeds.
    isIdentical = grid.shape == other.shape and np.array_equal(grid.ijk_to_ras, other.ijk_to_ras)
    return isIdentical or grid.matches(other)


def _getFrame(sequenceNode: Node, frameIndex: int, worldMatrix: Array) -> tuple[Array, Grid]:
    hasFrame = frameIndex < sequenceNode.GetNumberOfDataNodes()
    frameNode = sequenceNode.GetNthDataNode(frameIndex) if hasFrame else None
    if not isScalarVolume(frameNode):
        raise ScanError(f"{sequenceNode.GetName()} holds no scalar volumes. Provide an MRI series.")
    return getVoxelsAndGrid(frameNode, worldMatrix, sequenceNode)


def _getFrameTimesS(sequenceNode: Node) -> Array | None:
    attributes = {key: sequenceNode.GetAttribute(key) for key in sequenceNode.GetAttributeNames()}
    triggerTimes = [
        node.GetAttribute("DICOM.triggerTime") or "" for node in getFrameNodes(sequenceNode)
    ]
    indexValues, indexUnit = getIndexValues(sequenceNode), sequenceNode.GetIndexUnit()
    # The unit defaults to seconds, even if a script then indexes the frames by number.
    if indexUnit == "s" and _hasConsecutiveIntegers(indexValues):
        indexUnit = ""
    return parse_sequence_frame_times(attributes, indexValues, indexUnit, triggerTimes)


def _hasConsecutiveIntegers(texts: list[str]) -> bool:
    return all(map(str.isdigit, texts)) and bool(np.all(np.diff(list(map(int, texts))) == 1))


def loadImage(
    path: str | Path, series: str | int | None = None, mode: str = Mode.AUTO
) -> Steps[Node]:
    """Read an image with ``read_scan``, whose arguments these are, and add it to the scene.

    Slicer's own readers do not support every format of series.

    Returns
    -------
    The proxy volume of a series, or a plain volume if the file has no time axis.
    """
    image = yield from runInThread(lambda: read_scan(path, series=series, mode=mode), _("Reading"))
    return (yield from addImage(image, _FILE_SUFFIX_PATTERN.sub("", Path(path).name)))


def addImage(image: Scan | Series, name: str) -> Steps[Node]:
    """Copy ``image`` into the scene as ``name``, and return its volume or its proxy volume."""
    if isinstance(image, Scan):
        return addVolume(image, name)
    sequenceNode = yield from createSequence(image, name)
    return ensureProxyNode(sequenceNode)


def createSequence(series: Series, name: str, worldMatrix: Array | None = None) -> Steps[Node]:
    """Copy ``series`` into a sequence node called ``name``, without adding it to the scene.

    Parameters
    ----------
    worldMatrix
        The 4 x 4 affine of the parent transform that the proxy will have, if any.

    Raises
    ------
    ScanError
        If the frame times are too close for Slicer to distinguish.
    """
    ijkToRas = series.ijk_to_ras
    if worldMatrix is not None:
        ijkToRas = np.linalg.inv(worldMatrix) @ ijkToRas
    sequenceNode = slicer.vtkMRMLSequenceNode()
    sequenceNode.SetName(slicer.mrmlScene.GenerateUniqueName(name))
    storeFlags(sequenceNode, series.flags)
    if series.times_s is None:
        sequenceNode.SetIndexName("frame")
        sequenceNode.SetIndexUnit("")
    frameNode = slicer.vtkMRMLScalarVolumeNode()
    frameNode.SetIJKToRASMatrix(slicer.util.vtkMatrixFromArray(ijkToRas))

    def addFrame(frameIndex: int) -> None:
        voxels = series.frames[frameIndex]
        if voxels.dtype.kind in "iu" and voxels.itemsize == 8:  # Slicer cannot display these
            voxels = voxels.astype(float)
        slicer.util.updateVolumeFromArray(frameNode, voxels)
        indexValue = frameIndex if series.times_s is None else float(series.times_s[frameIndex])
        sequenceNode.SetDataNodeAtValue(frameNode, str(indexValue))

    yield from mapInSteps(addFrame, range(len(series)), _("Loading the frames"))
    if sequenceNode.GetNumberOfDataNodes() < len(series):
        raise ScanError("The frames are under a millisecond apart. Correct the times in the file.")
    storeVoxelOrder(sequenceNode.GetNthDataNode(0), sequenceNode)
    if series.stack_grid is not None:
        stack = _StackDict(
            shape=list(series.stack_grid.shape),
            stretch=[*(series.stack_grid.spacing_mm / series.grid.spacing_mm), 1],
        )
        sequenceNode.SetAttribute(_STACK_ATTRIBUTE, json.dumps(stack))
    return sequenceNode


def ensureProxyNode(sequenceNode: Node) -> Node:
    """Return the proxy of ``sequenceNode``, adding the sequence, a browser or a proxy if absent."""
    scene, browserNode = slicer.mrmlScene, getBrowserNode(sequenceNode)
    if sequenceNode.GetScene() is None:
        scene.AddNode(sequenceNode)
    if browserNode is None:
        name = scene.GenerateUniqueName(f"{sequenceNode.GetName()} browser")
        browserNode = scene.AddNewNodeByClass("vtkMRMLSequenceBrowserNode", name)
        timesS = _getFrameTimesS(sequenceNode)
        if timesS is not None and len(timesS) > 1:
            browserNode.SetPlaybackRateFps(1 / np.median(np.diff(timesS)))
        browserNode.SetAndObserveMasterSequenceNodeID(sequenceNode.GetID())
        setInitialWindowLevel(browserNode.GetProxyNode(sequenceNode))
    if browserNode.GetProxyNode(sequenceNode) is None:
        browserNode.SetPlayback(sequenceNode, True)
        slicer.modules.sequences.logic().UpdateProxyNodesFromSequences(browserNode)
    return browserNode.GetProxyNode(sequenceNode)


def removeSequence(sequenceNode: Node) -> None:
    """Remove ``sequenceNode`` with its proxy, and with its browser if that plays nothing else."""
    browserNode, proxyNode = getBrowserNode(sequenceNode), getProxyNode(sequenceNode)
    nodes = [proxyNode, *getAuxiliaryNodes(proxyNode)] if proxyNode else []
    if browserNode and browserNode.GetNumberOfSynchronizedSequenceNodes(True) == 1:
        nodes.insert(0, browserNode)
    elif browserNode:
        browserNode.RemoveSynchronizedSequenceNode(sequenceNode.GetID())
    removeNodes([*nodes, sequenceNode, *getAuxiliaryNodes(sequenceNode)])


def getDisplayedFrameIndex(volumeNode: Node) -> int:
    """Return the index, from 0, of the frame that the proxy ``volumeNode`` holds."""
    browserNode = getBrowserNode(volumeNode)
    itemNumber = max(browserNode.GetSelectedItemNumber(), 0)
    indexValue = browserNode.GetMasterSequenceNode().GetNthIndexValue(itemNumber)
    return int(getSequenceNode(volumeNode).GetItemNumberFromIndexValue(indexValue, False))


def showFrame(volumeNode: Node, frameIndex: int) -> None:
    """Stop playback, and load frame ``frameIndex``, from 0, into the proxy ``volumeNode``."""
    browserNode = getBrowserNode(volumeNode)
    indexValue = getSequenceNode(volumeNode).GetNthIndexValue(frameIndex)
    browserNode.SetPlaybackActive(False)
    itemNumber = browserNode.GetMasterSequenceNode().GetItemNumberFromIndexValue(indexValue, False)
    browserNode.SetSelectedItemNumber(itemNumber)
