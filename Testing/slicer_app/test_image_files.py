"""The library reads files as Slicer does, and reads the files that Slicer writes."""

import pytest
import slicer

from support.image_files import (
    FRAME_TIMES_S,
    assert_series,
    make_random_frames,
    make_series_affine,
    patch_nifti_header,
    write_phantom_file,
)
from UpperAirwaySegLib import Scan, read_scan
from UpperAirwaySegLib.slicer_ui.scene.volumes import addVolume, getScan

pytestmark = pytest.mark.usefixtures("app")


@pytest.mark.parametrize("sform_code", [1, 2])
def test_slicer_selects_the_same_form(tmp_path, sform_code):
    path = write_phantom_file(tmp_path / "a.nii")
    patch_nifti_header(path, sform_code=sform_code, sform_origin_x=40)
    volume_node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLScalarVolumeNode")
    storage_node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLVolumeArchetypeStorageNode")
    storage_node.SetFileName(str(path))
    assert storage_node.ReadData(volume_node)
    assert getScan(volume_node).grid.matches(read_scan(path).grid)


@pytest.mark.parametrize(("frame_count", "slice_count"), [(6, 3), (3, 1)])
def test_slicer_sequence_file_is_a_series(tmp_path, frame_count, slice_count):
    frames = make_random_frames()[:frame_count, :slice_count]
    sequence_node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSequenceNode")
    sequence_node.SetIndexUnit("ms")
    for index, frame in enumerate(frames):
        frame_node = addVolume(Scan(frame, make_series_affine()), "Frame")
        sequence_node.SetDataNodeAtValue(frame_node, str(10 + 40 * index))
    storage_node = slicer.mrmlScene.AddNode(slicer.vtkMRMLVolumeSequenceStorageNode())
    storage_node.SetFileName(str(tmp_path / "a.seq.nrrd"))
    assert storage_node.WriteData(sequence_node)
    assert_series(read_scan(tmp_path / "a.seq.nrrd"), frames, FRAME_TIMES_S[:frame_count])
