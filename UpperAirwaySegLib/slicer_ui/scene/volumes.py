"""Scalar volume nodes as scans in world coordinates, and the files that they were loaded from."""

import json
from collections.abc import Hashable, Iterable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import slicer
import vtk
from slicer.i18n import tr as _

from ...core.acquisition import Acquisition
from ...core.enums import Mode
from ...core.flags import Flag, FlagCode
from ...core.geometry import Grid
from ...core.image import Scan
from ...core.types import Array
from ...errors import ScanError
from ...io.acquisition_attributes import parse_acquisition
from ...io.dicom.detection import is_dicom_file
from ...io.formats import NIFTI_SUFFIXES, is_image_file
from ...io.nifti import read_nifti
from ...io.sidecars import read_sidecar
from .nodes import Node, findScanNodes, getWorldMatrix, hasExactClass
from .steps import Steps, runInThread

#: The intensity percentiles that the initial window/level spans.
WINDOW_PERCENTILES = (0.1, 99.9)
#: The percentiles are estimated from about this many voxels.
WINDOW_SAMPLE_COUNT = 200_000

#: The messages of the flags from reading the image, by code. Its results repeat them.
_FLAGS_ATTRIBUTE = "UpperAirwaySeg.Flags"
#: The fields of the scan's ``Acquisition``, which hold no free text.
_ACQUISITION_ATTRIBUTE = "UpperAirwaySeg.Acquisition"
#: Marks a volume whose DICOM files have passed ``check_slice_stack``.
_DICOM_CHECKED_ATTRIBUTE = "UpperAirwaySeg.DicomChecked"
#: Marks an image whose voxel axes were left-handed. Slicer reverses its slices on loading it.
_LEFT_HANDED_ATTRIBUTE = "UpperAirwaySeg.LeftHanded"


def isScalarVolume(node: Node) -> bool:
    """Return whether ``node`` is a scalar volume, and not a subclass such as a label map."""
    return hasExactClass(node, "vtkMRMLScalarVolumeNode")


def getLocalIjkToRas(volumeNode: Node) -> Array:
    """Return the 4 x 4 affine of ``volumeNode``, without its parent transforms."""
    matrix = vtk.vtkMatrix4x4()
    volumeNode.GetIJKToRASMatrix(matrix)
    return np.asarray(slicer.util.arrayFromVTKMatrix(matrix))


def getScan(volumeNode: Node) -> Scan:
    """Return a view of the voxels of ``volumeNode``, in world coordinates.

    Raises
    ------
    ScanError
        If the node is not a scalar volume, is empty or warped, or has an invalid geometry.
    """
    _checkVolume(volumeNode)
    voxels, grid = getVoxelsAndGrid(volumeNode, getWorldMatrix(volumeNode), volumeNode)
    fields = json.loads(volumeNode.GetAttribute(_ACQUISITION_ATTRIBUTE) or "null")
    acquisition = Acquisition(**fields) if fields else None
    return Scan(voxels, grid.ijk_to_ras, getStoredFlags(volumeNode), acquisition=acquisition)


def getScanKey(volumeNode: Node) -> Hashable:
    """Return a value that changes with the result of ``getScan``, and raise what that raises."""
    scan = getScan(volumeNode)
    # VTK's modification times are unique across objects, so the key needs no node identity.
    modifiedTime = volumeNode.GetImageData().GetMTime()
    return modifiedTime, scan.ijk_to_ras.tobytes(), scan.flags, scan.acquisition


def getVoxelsAndGrid(volumeNode: Node, worldMatrix: Array, ownerNode: Node) -> tuple[Array, Grid]:
    """Return a view of a volume's voxels (k, j, i) in their original order, and their grid.

    Parameters
    ----------
    worldMatrix
        The 4 x 4 affine from the coordinates of ``volumeNode`` to world coordinates.
    ownerNode
        The node that stores the voxel order: the volume itself, or its sequence.
    """
    _checkVolume(volumeNode)
    voxels = np.asarray(slicer.util.arrayFromVolume(volumeNode))
    localIjkToRas = getLocalIjkToRas(volumeNode)
    grid = Grid(voxels.shape, worldMatrix @ localIjkToRas)
    if ownerNode.GetAttribute(_LEFT_HANDED_ATTRIBUTE) and np.linalg.det(localIjkToRas) > 0:
        return grid.reorder(voxels, (0, 1, 2), (False, False, True))
    return voxels, grid


def _checkVolume(volumeNode: Node) -> None:
    if not isScalarVolume(volumeNode):
        raise ScanError(
            f"The input is not a scalar volume (its type is {type(volumeNode).__name__}). "
            "Provide the node of a greyscale 3D scan."
        )
    imageData = volumeNode.GetImageData()
    if imageData is None or not imageData.GetNumberOfPoints():
        raise ScanError(f"{volumeNode.GetName()} is empty. Load a scan first.")


def storeVoxelOrder(volumeNode: Node, ownerNode: Node) -> None:
    """Store on ``ownerNode`` that ``volumeNode`` is left-handed, to restore it after reloading."""
    if np.linalg.det(getLocalIjkToRas(volumeNode)) < 0:
        ownerNode.SetAttribute(_LEFT_HANDED_ATTRIBUTE, "true")


def getStoredFlags(node: Node) -> tuple[Flag, ...]:
    """Return the flags from reading the image of ``node``, a volume or a sequence."""
    messages = json.loads(node.GetAttribute(_FLAGS_ATTRIBUTE) or "{}")
    return tuple(Flag(FlagCode(code), message) for code, message in messages.items())


def storeFlags(node: Node, flags: Iterable[Flag]) -> None:
    """Store ``flags`` on ``node``. Of several with one code, the last is kept."""
    messages = {flag.code.value: flag.message for flag in flags}
    node.SetAttribute(_FLAGS_ATTRIBUTE, json.dumps(messages))


def _storeAcquisition(volumeNode: Node, acquisition: Acquisition | None) -> None:
    """None keeps the stored value, since a reopened scene no longer has the source files."""
    if acquisition is not None:
        volumeNode.SetAttribute(_ACQUISITION_ATTRIBUTE, json.dumps(asdict(acquisition)))


def inspectDicomFiles(volumeNode: Node, mode: Mode) -> Steps[None]:
    """Check the slices of a volume that Slicer loaded from DICOM, and store its ``Acquisition``.

    Slicer spreads the slices that it finds evenly, so a missing one distorts the volume. Nothing is
    done for a sequence or its proxy, if ``mode`` is that of a series, or if the files are gone.

    Raises
    ------
    ScanError
        If slices are missing, duplicated, unevenly spaced or tilted, or a file is unreadable.
    """
    if (
        mode not in (Mode.AUTO, Mode.STATIC)
        or not isScalarVolume(volumeNode)
        or volumeNode.GetAttribute(_DICOM_CHECKED_ATTRIBUTE)
        or slicer.modules.sequences.logic().GetFirstBrowserNodeForProxyNode(volumeNode)
    ):
        return
    paths = _findDatabaseFiles(volumeNode) or _findLoadedDicomFiles(volumeNode)
    if not paths:
        return

    def checkFiles() -> Acquisition | None:
        from ...io.dicom import reader  # pydicom is slow to import

        reader.check_slice_stack(paths)
        return reader.read_acquisition(paths)

    try:
        acquisition = yield from runInThread(checkFiles, _("Checking the DICOM files"))
    except ScanError as error:
        raise ScanError(
            f"{volumeNode.GetName()}: {error} The panel's \u201cDICOM\u2026\u201d "
            "and the console's loadSeries read static series too."
        ) from error
    _storeAcquisition(volumeNode, acquisition)
    volumeNode.SetAttribute(_DICOM_CHECKED_ATTRIBUTE, "true")


def _findLoadedDicomFiles(volumeNode: Node) -> list[Path]:
    """Return the DICOM files in the storage node of ``volumeNode``, or none if one is gone."""
    firstPath = _getSourcePath(volumeNode)
    if firstPath is None or is_image_file(firstPath) or not is_dicom_file(firstPath):
        return []
    storageNode = volumeNode.GetStorageNode()
    names = map(storageNode.GetFullNameFromNthFileName, range(storageNode.GetNumberOfFileNames()))
    paths = sorted({path.resolve() for path in (firstPath, *map(Path, names))})
    return paths if all(path.is_file() for path in paths) else []


def inspectSourceFile(volumeNode: Node) -> Steps[None]:
    """Store the voxel order, header flags and sidecar parameters of the file of ``volumeNode``.

    Slicer's reader silently reverses the slices of a left-handed file, pads a truncated NIfTI file
    and accepts an inconsistent header. Only the sidecar is read for a scan that has a result.

    Raises
    ------
    ScanError
        If the file is a truncated or corrupt NIfTI file.
    """
    path = _getSourcePath(volumeNode)
    if path is None:
        return
    if is_image_file(path):
        _storeAcquisition(volumeNode, parse_acquisition(read_sidecar(path), time_unit_ms=1000))
    if findScanNodes(volumeNode, "vtkMRMLSegmentationNode"):
        return
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    with suppress(RuntimeError):  # a format that only Slicer reads
        reader.ReadImageInformation()
        if np.linalg.det(np.reshape(reader.GetDirection(), (reader.GetDimension(), -1))) < 0:
            volumeNode.SetAttribute(_LEFT_HANDED_ATTRIBUTE, "true")
    if path.name.lower().endswith(NIFTI_SUFFIXES) and not volumeNode.GetModifiedSinceRead():
        flags = yield from runInThread(lambda: read_nifti(path).flags, _("Checking the file"))
        storeFlags(volumeNode, [*getStoredFlags(volumeNode), *flags])


def _getSourcePath(volumeNode: Node) -> Path | None:
    """Return the file of ``volumeNode``, or None if it has none or the file has been deleted."""
    storageNode = volumeNode.GetStorageNode() if isScalarVolume(volumeNode) else None
    if storageNode is None:
        return None
    # A proxy's storage node has no file name. Path("") is the working directory, for which ITK's
    # HDF5 reader would print errors to descriptor 2.
    path = Path(storageNode.GetFullNameFromFileName() or "")
    return path if path.is_file() else None


def addVolume(scan: Scan, name: str) -> Node:
    """Copy ``scan`` into a new volume node, whose name is ``name`` made unique."""
    uniqueName = slicer.mrmlScene.GenerateUniqueName(name)
    volumeNode = slicer.util.addVolumeFromArray(scan.voxels, scan.ijk_to_ras, uniqueName)
    storeFlags(volumeNode, scan.flags)
    _storeAcquisition(volumeNode, scan.acquisition)
    setInitialWindowLevel(volumeNode)
    return volumeNode


def setInitialWindowLevel(volumeNode: Node) -> None:
    """Fix the window/level of ``volumeNode`` at ``WINDOW_PERCENTILES`` of its intensities."""
    voxels = slicer.util.arrayFromVolume(volumeNode).ravel()
    voxels = voxels[:: voxels.size // WINDOW_SAMPLE_COUNT | 1]  # odd, to sample every column
    displayNode = volumeNode.GetDisplayNode()
    displayNode.SetAutoWindowLevel(False)
    displayNode.SetWindowLevelMinMax(*np.percentile(voxels, WINDOW_PERCENTILES))


def isFromDicomDatabase(volumeNode: Node) -> bool:
    """Return whether Slicer's DICOM module loaded ``volumeNode``."""
    return bool(_getInstanceUids(volumeNode))


def findDicomFiles(volumeNode: Node) -> list[Path]:
    """Return the files in Slicer's DICOM database that a DICOM result for ``volumeNode`` cites.

    Raises
    ------
    ScanError
        If a file is missing, or a transform has moved the volume away from its DICOM images.
    """
    paths = _findDatabaseFiles(volumeNode)
    if not paths:
        raise ScanError(
            f"Slicer's DICOM database does not have the files of {volumeNode.GetName()}. "
            "Load the scan with the DICOM module, or export without DICOM."
        )
    if not np.allclose(getWorldMatrix(volumeNode), np.eye(4)):
        raise ScanError(
            f"A transform has moved {volumeNode.GetName()} away from its DICOM images. "
            "Remove the transform from the scan and its result, or export without DICOM."
        )
    return paths


def _findDatabaseFiles(volumeNode: Node) -> list[Path]:
    """Return the files of ``volumeNode`` in Slicer's DICOM database, or none if one is absent."""
    paths = [
        Path(slicer.dicomDatabase.fileForInstance(uid)) for uid in _getInstanceUids(volumeNode)
    ]
    return paths if all(path.is_file() for path in paths) else []


def _getInstanceUids(volumeNode: Node) -> list[str]:
    # A multi-frame instance is listed once for each slice.
    return list(dict.fromkeys((volumeNode.GetAttribute("DICOM.instanceUIDs") or "").split()))
