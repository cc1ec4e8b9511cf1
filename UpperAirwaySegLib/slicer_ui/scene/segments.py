"""Converting between masks and the segments of a segmentation node or of a sequence's frames."""

import zlib
from collections.abc import Hashable, Iterable
from functools import cache
from typing import NamedTuple

import numpy as np
import slicer
import vtk
from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy

from ...core.anatomy import (
    LUMEN,
    STATIC_STRUCTURES,
    STRUCTURES,
    Structure,
    normalize_name,
    parse_structure_name,
)
from ...core.custom_structures import READY_CUSTOM_STRUCTURES
from ...core.geometry import Grid
from ...core.segmentation import Mask, Segmentation, find_bounding_box
from ...core.types import Array, Box
from ...export.label_files import format_terminology_entry
from ...io.label_resampling import resample_mask
from .nodes import Node, VtkObject, getWorldMatrix

#: A labelmap whose affine is this close to the scan's is read without resampling.
AFFINE_TOLERANCE_MM = 1e-5
#: Tissues are translucent in 3D, so that the airway is visible through them.
TISSUE_OPACITY = 0.35
MAX_CACHED_CHECKSUMS = 50_000
#: The ID of the one segment in each frame of a series.
FRAME_SEGMENT_ID = "airway"

#: Frame checksums by grid and modification time, so that only edited frames are read again.
_checksumCache: dict[Hashable, int] = {}


def getSegmentStructures(segmentationNode: Node) -> dict[str, str | None]:
    """Return the structure name, or None, of each segment of ``segmentationNode`` by its ID.

    A segment's name decides. If that is not a structure's, its ID does, which renaming preserves.
    """
    segments = segmentationNode.GetSegmentation()
    return {
        segmentId: parse_structure_name(segments.GetSegment(segmentId).GetName())
        or parse_structure_name(segmentId)
        for segmentId in segments.GetSegmentIDs()
    }


def getSegmentsKey(segmentationNode: Node) -> Hashable:
    """Return a value that changes when a segment of ``segmentationNode`` is edited or renamed."""
    # VTK's modification times are unique across objects, so the key needs no node identity.
    segments, segmentKeys = segmentationNode.GetSegmentation(), []
    for segmentId in segments.GetSegmentIDs():
        segment = segments.GetSegment(segmentId)
        representation = segment.GetRepresentation(segments.GetSourceRepresentationName())
        modifiedTime = representation.GetMTime() if representation else None
        segmentKeys.append((segment.GetName(), segment.GetLabelValue(), modifiedTime))
    return tuple(segmentKeys)


def readSegments(segmentationNode: Node, grid: Grid) -> Segmentation:
    """Return the segments of ``segmentationNode`` on the world ``grid``, keeping overlaps.

    One that is no standard structure is a custom structure, unless it is empty.
    """
    segmentationNode.CreateBinaryLabelmapRepresentation()
    segments, worldMatrix = segmentationNode.GetSegmentation(), getWorldMatrix(segmentationNode)
    readLayer = cache(_readLayer)  # segments can share a labelmap that covers the whole scan
    namedMasks, titledMasks = [], []
    for segmentId, name in getSegmentStructures(segmentationNode).items():
        segment, mask = segments.GetSegment(segmentId), None
        if layer := readLayer(segmentationNode.GetBinaryLabelmapInternalRepresentation(segmentId)):
            mask = _extractMask(layer, segment.GetLabelValue(), worldMatrix, grid)
        if name:
            namedMasks.append((name, mask))
        elif mask:
            titledMasks.append((segment.GetName(), mask))
    return Segmentation.from_masks(namedMasks, grid).add_custom_masks(titledMasks)


class _Layer(NamedTuple):
    """The ``values`` (k, j, i) of a labelmap within ``box``, the bounds of its non-zero ones."""

    values: Array
    box: Box
    ijkToLocal: Array


def _readLayer(labelmap: VtkObject) -> _Layer | None:
    if labelmap is None or labelmap.IsEmpty():
        return None
    values = vtk_to_numpy(labelmap.GetPointData().GetScalars())
    values = values.reshape(labelmap.GetDimensions()[::-1])
    localBox = find_bounding_box(values)
    if localBox is None:
        return None
    box = tuple(
        slice(offset + axis.start, offset + axis.stop)
        for offset, axis in zip(labelmap.GetExtent()[4::-2], localBox, strict=True)
    )
    matrix = vtk.vtkMatrix4x4()
    labelmap.GetImageToWorldMatrix(matrix)
    return _Layer(values[localBox], box, slicer.util.arrayFromVTKMatrix(matrix))


def _extractMask(layer: _Layer, labelValue: int, worldMatrix: Array, grid: Grid) -> Mask | None:
    voxels, ijkToRas = layer.values == labelValue, worldMatrix @ layer.ijkToLocal
    isInsideGrid = all(
        axis.start >= 0 and axis.stop <= size
        for axis, size in zip(layer.box, grid.shape, strict=True)
    )
    if isInsideGrid and np.abs(ijkToRas - grid.ijk_to_ras).max() < AFFINE_TOLERANCE_MM:
        return Mask.from_array(voxels, layer.box)
    mask = Mask.from_array(voxels)
    return resample_mask(mask, Grid((), ijkToRas).crop(layer.box), grid) if mask else None


def addSegments(segmentationNode: Node, segmentation: Segmentation) -> None:
    """Add each structure of ``segmentation`` that ``segmentationNode`` has no segment for.

    Any other of the ``STATIC_STRUCTURES`` and ``READY_CUSTOM_STRUCTURES`` gets an empty one.
    """
    segments = segmentationNode.GetSegmentation()
    ijkToLocal = _getIjkToLocal(segmentationNode, segmentation.grid)
    existingNames = {
        name or normalize_name(segments.GetSegment(segmentId).GetName())
        for segmentId, name in getSegmentStructures(segmentationNode).items()
    }
    structures = {name: STRUCTURES[name] for name in STATIC_STRUCTURES} | READY_CUSTOM_STRUCTURES
    structures |= {structure.name: structure for structure, _mask in segmentation.get_segments()}
    masks = segmentation.get_all_masks()
    for name, structure in structures.items():
        if name not in existingNames:
            _insertSegment(
                segmentationNode, structure, _createLabelmap(masks.get(name), ijkToLocal)
            )


def writeSegments(segmentationNode: Node, segmentation: Segmentation, names: Iterable[str]) -> None:
    """Copy the standard structures in ``names`` from ``segmentation`` into ``segmentationNode``.

    A structure without a mask gets an empty segment. Other segments are not changed.
    """
    segments = segmentationNode.GetSegmentation()
    ijkToLocal = _getIjkToLocal(segmentationNode, segmentation.grid)
    logic = slicer.vtkSlicerSegmentationsModuleLogic
    for name in names:
        structures = getSegmentStructures(segmentationNode)
        segmentIds = [segmentId for segmentId in structures if structures[segmentId] == name]
        mask = segmentation.masks.get(name)
        labelmap = _createLabelmap(mask, ijkToLocal)
        # A segment that is emptied in place would keep its surface, so it is replaced.
        for obsoleteId in segmentIds[1:] if mask else segmentIds:
            segments.RemoveSegment(obsoleteId)
        if mask and segmentIds:
            # In a shared layer, the new voxels would overwrite those of overlapping segments.
            segments.SeparateSegmentLabelmap(segmentIds[0])
            logic.SetBinaryLabelmapToSegment(
                labelmap, segmentationNode, segmentIds[0], logic.MODE_REPLACE
            )
        else:
            _insertSegment(segmentationNode, STRUCTURES[name], labelmap)


def _getIjkToLocal(segmentationNode: Node, grid: Grid) -> Array:
    return np.asarray(np.linalg.inv(getWorldMatrix(segmentationNode)) @ grid.ijk_to_ras)


def _insertSegment(segmentationNode: Node, structure: Structure, labelmap: VtkObject) -> None:
    """Insert a segment before the first that is custom or has a higher label value."""
    laterIds = (
        segmentId
        for segmentId, name in getSegmentStructures(segmentationNode).items()
        if not structure.is_custom and (name is None or STRUCTURES[name].value > structure.value)
    )
    segment = _createSegment(structure, labelmap)
    segmentationNode.GetSegmentation().AddSegment(segment, structure.name, next(laterIds, ""))
    displayNode = segmentationNode.GetDisplayNode()
    if displayNode and structure.name not in LUMEN:
        displayNode.SetSegmentOpacity3D(structure.name, TISSUE_OPACITY)


def _createLabelmap(mask: Mask | None, ijkToLocal: Array) -> VtkObject:
    """Return a ``vtkOrientedImageData`` whose extent is the bounding box of ``mask``."""
    box = mask.box if mask else (slice(0, 0),) * 3
    voxels = mask.voxels if mask else np.zeros(0)
    labelmap = slicer.vtkOrientedImageData()
    labelmap.SetImageToWorldMatrix(slicer.util.vtkMatrixFromArray(ijkToLocal))
    labelmap.SetExtent([int(end) for axis in box[::-1] for end in (axis.start, axis.stop - 1)])
    labelmap.GetPointData().SetScalars(numpy_to_vtk(voxels.astype(np.uint8).ravel(), deep=True))
    return labelmap


def _createSegment(structure: Structure, labelmap: VtkObject) -> VtkObject:
    segment = slicer.vtkSegment()
    segment.SetName(structure.segment_name)
    segment.SetNameAutoGenerated(False)
    segment.SetColor([channel / 255 for channel in structure.color_rgb])
    segment.SetColorAutoGenerated(False)
    segment.SetTag(segment.GetTerminologyEntryTagName(), format_terminology_entry(structure))
    representationName = slicer.vtkSegmentationConverter.GetBinaryLabelmapRepresentationName()
    segment.AddRepresentation(representationName, labelmap)
    return segment


def computeMaskChecksum(mask: Mask | None) -> int:
    """Return the CRC-32 of the box and voxels of ``mask``, or 0 for None. Scenes store it."""
    if mask is None:
        return 0
    bounds = [(int(axis.start), int(axis.stop)) for axis in mask.box]
    return zlib.crc32(np.packbits(mask.voxels).tobytes(), zlib.crc32(repr(bounds).encode()))


class FrameConverter:
    """Converts between one frame's airway and a data node of a segmentation sequence.

    Parameters
    ----------
    grid
        The world grid of a frame.
    worldMatrix
        The 4 x 4 affine of the proxy's parent transforms, which the data nodes do not have.
    """

    def __init__(self, grid: Grid, worldMatrix: Array) -> None:
        ijkToLocal = np.linalg.inv(worldMatrix) @ grid.ijk_to_ras
        self._localGrid = Grid(grid.shape, ijkToLocal)
        # Adding zero converts -0.0, whose bytes differ from those of 0.0.
        self._gridKey = grid.shape, (ijkToLocal.round(4) + 0.0).tobytes()
        self._referenceGeometry = slicer.vtkSegmentationConverter.SerializeImageGeometry(
            slicer.util.vtkMatrixFromArray(ijkToLocal),
            [int(end) for size in grid.size_ijk for end in (0, size - 1)],
        )

    def readMask(self, frameNode: Node) -> Mask | None:
        """Return the union of the lumen segments of ``frameNode``."""
        mask = readSegments(frameNode, self._localGrid).get_union(LUMEN)
        self._cacheChecksum(frameNode, mask)
        return mask

    def getChecksum(self, frameNode: Node) -> int:
        """Return the checksum of the lumen of ``frameNode``, from the cache if it is unmodified."""
        checksum = _checksumCache.get(self._getCacheKey(frameNode))
        return computeMaskChecksum(self.readMask(frameNode)) if checksum is None else checksum

    def createNode(self, mask: Mask | None, previousNode: Node = None) -> Node:
        """Return a data node with the airway ``mask`` and the other segments of ``previousNode``.

        A frame without lumen gets an empty segment, so that the user can paint in it.
        """
        frameNode = slicer.vtkMRMLSegmentationNode()
        segments = frameNode.GetSegmentation()
        parameterName = slicer.vtkSegmentationConverter.GetReferenceImageGeometryParameterName()
        segments.SetConversionParameter(parameterName, self._referenceGeometry)
        labelmap = _createLabelmap(mask, self._localGrid.ijk_to_ras)
        segments.AddSegment(_createSegment(STRUCTURES["airway"], labelmap), FRAME_SEGMENT_ID)
        if previousNode is not None:
            for segmentId, name in getSegmentStructures(previousNode).items():
                if name not in LUMEN:
                    segments.CopySegmentFromSegmentation(previousNode.GetSegmentation(), segmentId)
        self._cacheChecksum(frameNode, mask)
        return frameNode

    def _cacheChecksum(self, frameNode: Node, mask: Mask | None) -> None:
        if len(_checksumCache) >= MAX_CACHED_CHECKSUMS:
            _checksumCache.clear()
        _checksumCache[self._getCacheKey(frameNode)] = computeMaskChecksum(mask)

    def _getCacheKey(self, frameNode: Node) -> Hashable:
        return self._gridKey, getSegmentsKey(frameNode)
