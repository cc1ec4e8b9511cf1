import numpy as np
import pytest
import SimpleITK as sitk

from support.image_files import (
    make_oblique_phantom,
    make_series_affine,
    write_nifti_file,
    write_phantom_file,
)
from support.phantoms import LABEL_VALUES, make_affine, make_segmentation
from UpperAirwaySegLib.core.geometry import Grid
from UpperAirwaySegLib.core.image import Series
from UpperAirwaySegLib.datasets.synthetic import extract_standard_labels, read_atlas
from UpperAirwaySegLib.errors import LabelsError, Parameter
from UpperAirwaySegLib.export.label_files import write_label_nifti, write_segmentation_nrrd
from UpperAirwaySegLib.io.labels import (
    STANDARD_LABELS_DESCRIPTION,
    read_label_map,
    read_labels,
    read_series_labels,
)
from UpperAirwaySegLib.io.nifti import TimeAxis, write_nifti
from UpperAirwaySegLib.io.nrrd import write_nrrd
from UpperAirwaySegLib.io.sitk_images import to_sitk_image


@pytest.fixture
def labels():
    return make_oblique_phantom()[1]


@pytest.fixture
def grid():
    return make_oblique_phantom()[0].grid


def keep_only_tongue(labels):
    return np.where(labels == LABEL_VALUES["tongue"], labels, 0)


def test_foreign_values_need_a_complete_label_map(tmp_path, labels):
    values = np.select([labels == LABEL_VALUES["tongue"], labels > 0], [1.0, 300.0])
    path = write_phantom_file(tmp_path / "foreign.nii.gz", values)
    with pytest.raises(LabelsError) as raised:
        read_labels(path)
    assert raised.value.parameter == Parameter.LABEL_MAP
    for label_map, cause in (
        ("standard", "lacks: 300"),
        ({1: "tonge", 300: None}, "'tonge'"),
        (tmp_path / "absent.json", "JSON"),
    ):
        with pytest.raises(LabelsError, match=cause):
            read_labels(path, label_map)
    (tmp_path / "map.json").write_text('{"1": "Tongue", "300": null}', encoding="utf-8-sig")
    segmentation = read_labels(path, tmp_path / "map.json")
    assert np.array_equal(segmentation.to_labels(), keep_only_tongue(labels))


def test_segment_with_an_unknown_name_needs_a_label_map(tmp_path, labels, grid):
    path = tmp_path / "a.seg.nrrd"
    write_segmentation_nrrd(path, make_segmentation(labels, grid.ijk_to_ras))
    image = sitk.ReadImage(path)
    image.SetMetaData("Segment0_Name", "Segment_1")
    sitk.WriteImage(image, path)
    assert np.array_equal(read_labels(path).to_labels(), labels)  # Its ID is still standard.
    image.SetMetaData("Segment0_ID", "Segment_1")
    image.EraseMetaData("descrip")
    sitk.WriteImage(image, path)
    assert list(read_labels(path, allow_unknown_names=True).custom_masks) == ["Segment_1"]
    for label_map in (None, "standard"):
        with pytest.raises(LabelsError, match="Segment_1") as raised:
            read_labels(path, label_map)
        assert raised.value.parameter == Parameter.LABEL_MAP
    assert np.array_equal(read_labels(path, {"Segment_1": "nasopharynx"}).to_labels(), labels)


def test_legacy_segments_each_have_their_own_layer(tmp_path, labels, grid):
    layers = np.stack([labels == LABEL_VALUES[name] for name in ("tongue", "fat_pads")], axis=-1)
    metadata = {"Segment0_Name": "Tongue", "Segment1_Name": "Fat pads"}
    write_nrrd(tmp_path / "a.seg.nrrd", layers.astype(np.uint8), grid, metadata)
    expected = np.where(layers.any(axis=-1), labels, 0)
    assert np.array_equal(read_labels(tmp_path / "a.seg.nrrd").to_labels(), expected)


def test_scaled_binary_mask_with_the_standard_header_needs_a_label_map(tmp_path, labels, grid):
    write_label_nifti(tmp_path / "labels.nii.gz", labels, grid)
    standard_image = sitk.ReadImage(tmp_path / "labels.nii.gz")
    mask = sitk.Cast(standard_image == LABEL_VALUES["tongue"], sitk.sitkFloat32) * 1.02
    mask.SetMetaData("ITK_FileNotes", standard_image.GetMetaData("descrip"))
    sitk.WriteImage(mask, tmp_path / "mask.nii.gz")
    with pytest.raises(LabelsError) as raised:
        read_labels(tmp_path / "mask.nii.gz")
    assert raised.value.parameter == Parameter.LABEL_MAP
    segmentation = read_labels(tmp_path / "mask.nii.gz", {1: "tongue"})
    assert np.array_equal(segmentation.to_labels(), keep_only_tongue(labels))


def test_metaimage_labels_are_read(tmp_path, labels, grid):
    segmentation = read_labels(write_phantom_file(tmp_path / "a.mha", labels), "standard")
    assert segmentation.grid.matches(grid)
    assert np.array_equal(segmentation.to_labels(), labels)


def test_blank_labels_are_read_only_if_allowed(tmp_path, labels, grid):
    path = write_phantom_file(tmp_path / "a.nii", np.zeros_like(labels))
    with pytest.raises(LabelsError, match="no labelled structure"):
        read_labels(path, "standard")
    segmentation = read_labels(path, allow_empty=True)
    assert segmentation.grid.matches(grid)
    assert not segmentation.masks


def test_series_labels_may_be_a_stack_with_a_frame_time_as_spacing(tmp_path, frames):
    series = Series(frames[:, :1], make_series_affine() @ np.diag([1, 1, 5 / 6, 1]))
    stack = np.where(frames[:, 0] > 500, LABEL_VALUES["airway"], LABEL_VALUES["tongue"])
    stack_grid = Grid(stack.shape, make_series_affine() @ np.diag([1, 1, 43 / 6, 1]))
    sitk.WriteImage(to_sitk_image(stack.astype(np.uint8), stack_grid), tmp_path / "a.nrrd")
    masks = read_series_labels(tmp_path / "a.nrrd", series, "standard")
    whole_frame = tuple(slice(0, size) for size in series.grid.shape)
    assert np.array_equal([mask.to_array(whole_frame) for mask in masks], frames[:, :1] > 500)


def test_a_mapped_name_that_would_be_ignored_is_rejected(tmp_path, frames):
    labels, label_map = 1 + np.uint8(frames > 500), {1: "airway", 2: "Velum"}
    static_path = write_nifti_file(tmp_path / "static.nii", labels[0])
    assert "Velum" in read_labels(static_path, label_map, allow_unknown_names=True).custom_masks
    with pytest.raises(LabelsError, match="'Velum', which is not a standard structure"):
        read_labels(static_path, label_map)
    series_path = write_nifti_file(tmp_path / "series.nii", labels)
    series = Series(frames, make_series_affine())
    with pytest.raises(LabelsError, match="'Velum', which is not a standard structure"):
        read_series_labels(series_path, series, label_map)
    assert any(read_series_labels(series_path, series, {1: "airway", 2: None, 3: "Velum"}))


def test_series_labels_need_the_series_frame_count(tmp_path, frames):
    path = write_nifti_file(tmp_path / "a.nii", np.ones_like(frames[:4]))
    with pytest.raises(LabelsError, match="6 frames"):
        read_series_labels(path, Series(frames, make_series_affine()), "standard")


@pytest.mark.parametrize("key", ["1", "01", "1.0", " +1 "])
def test_repeated_key_is_rejected(tmp_path, key):
    (tmp_path / "map.json").write_text(f'{{"1": "tongue", "{key}": "mandible"}}')
    with pytest.raises(LabelsError, match="repeats the key '1'"):
        read_label_map(tmp_path / "map.json")


def test_keys_are_normalized_and_any_name_for_zero_is_ignored():
    label_map = {"0": "Clear Label", "07": "tongue", 10.0: None, "Jaw": "mandible"}
    assert read_label_map(label_map) == {"0": None, "7": "tongue", "10": None, "Jaw": "mandible"}


@pytest.fixture(scope="module")
def atlas_labels():
    labels = extract_standard_labels(read_atlas())
    return labels.voxels[::2, ::2, ::2], labels.ijk_to_ras @ np.diag([2, 2, 2, 1])


@pytest.mark.parametrize(
    ("value_by_name", "cause"),
    [
        ({"mandible": 2, "tongue": 1}, "value 2 .* mL"),
        ({"laryngeal_airway": 2, "nasopharynx": 5}, "value 2 .* below value 5"),
        ({"nasal_cavity": 13, "laryngeal_airway": 4}, "mm from"),
    ],
)
def test_other_values_under_the_standard_header_need_a_label_map(
    tmp_path, atlas_labels, value_by_name, cause
):
    voxels, affine = atlas_labels
    values = np.select(
        [voxels == LABEL_VALUES[name] for name in value_by_name], list(value_by_name.values())
    )
    write_label_nifti(tmp_path / "a.nii", values, Grid(values.shape, affine))
    with pytest.raises(LabelsError, match=cause) as raised:
        read_labels(tmp_path / "a.nii")
    assert raised.value.parameter == Parameter.LABEL_MAP
    assert len(read_labels(tmp_path / "a.nii", "standard").masks) == 2


@pytest.mark.parametrize(("scale", "pitch_deg"), [(0.5, 30), (1.3, -30)])
def test_small_large_and_pitched_heads_are_plausible(tmp_path, atlas_labels, scale, pitch_deg):
    voxels, affine = atlas_labels
    grid = Grid(voxels.shape, make_affine((scale,) * 3, (pitch_deg, 0, 0)) @ affine)
    write_label_nifti(tmp_path / "a.nii", voxels, grid)
    assert np.array_equal(read_labels(tmp_path / "a.nii").to_labels(), voxels)


def test_other_series_values_under_the_standard_header_need_a_label_map(tmp_path, frames):
    series = Series(frames, make_series_affine())
    time_axis = TimeAxis(len(frames), None)
    path = tmp_path / "a.nii"
    write_nifti(path, frames % 3, series.grid, STANDARD_LABELS_DESCRIPTION, time_axis=time_axis)
    with pytest.raises(LabelsError) as raised:
        read_series_labels(path, series)
    assert raised.value.parameter == Parameter.LABEL_MAP
