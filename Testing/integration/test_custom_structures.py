"""A user's own segments, from a label file to the tables and back."""

import csv
import json
import shutil

import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

from support.dicom import write_source_series
from support.phantoms import LABEL_VALUES, make_block_phantom, make_segmentation
from UpperAirwaySegLib import Scan, measure
from UpperAirwaySegLib.core.custom_structures import MAX_CUSTOM_STRUCTURE_COUNT, clean_title
from UpperAirwaySegLib.core.levels import Levels
from UpperAirwaySegLib.core.segmentation import Mask
from UpperAirwaySegLib.errors import LabelsError
from UpperAirwaySegLib.io.labels import read_labels
from UpperAirwaySegLib.io.nifti import write_nifti
from UpperAirwaySegLib.pipeline.factory import create_pipeline

#: Each segment's title and box. The tonsils lie inside a wall, and the nodule partly in them.
SEGMENTS = [
    ("Adenoid", np.s_[35:39, 1:5, 19:29]),
    ("palatine-TONSILS", np.s_[14:20, 5:10, 11:16]),
    ("Palatine tonsils", np.s_[14:20, 5:10, 31:36]),
    ("Knötchen 腺", np.s_[12:16, 5:10, 8:13]),
    ("=1+1,<b>../x\\y\n", np.s_[1:3, 20:25, 2:7]),
    ("pharynx", np.s_[0:2, 30:35, 2:7]),
]
EXPECTED_VOLUMES_ML = {
    "adenoid": 0.16,
    "palatine_tonsils": 0.3,
    "pterygoids": None,
    "=1+1,<b>../x/y": 0.05,
    "knötchen_腺": 0.1,
    "pharynx": 0.05,
}


def make_box_mask(box):
    return Mask(box, np.ones([extent.stop - extent.start for extent in box], bool))


def get_volumes_ml(result):
    entries = result.measurements["custom_structures"]
    return {name: entry["volume_ml"] for name, entry in entries.items()}


@pytest.fixture(scope="module")
def result():
    scan, labels = make_block_phantom()
    titled_masks = [(title, make_box_mask(box)) for title, box in SEGMENTS]
    segmentation = make_segmentation(labels).add_custom_masks([*titled_masks, ("Pterygoids", None)])
    return measure(Scan(scan.voxels.astype(np.int16), scan.ijk_to_ras), segmentation)


@pytest.fixture(scope="module")
def result_directory(result, tmp_path_factory):
    directory = tmp_path_factory.mktemp("result")
    result.save(directory)
    return directory


def test_each_structure_has_a_row_and_a_surface(result, result_directory):
    assert get_volumes_ml(result) == EXPECTED_VOLUMES_ML
    with (result_directory / "measurements.csv").open(encoding="utf-8") as file:
        rows = {row["measure"]: row for row in csv.DictReader(file)}
    assert rows["custom_knötchen_腺_volume_ml"]["value"] == "0.1"
    assert rows["custom_pterygoids_volume_ml"]["quality"] == "not_measured"
    assert rows["custom_pharynx_volume_ml"]["quality"] == "lower_bound"
    assert rows["retropalatal_walls_volume_ml"]["value"] == "3.52"
    assert "overlap" not in {flag["code"] for flag in result.measurements["flags"]}

    stems = {path.stem for path in (result_directory / "surfaces").iterdir()}
    custom_stems = stems - result.segmentation.masks.keys() - {"pharynx"}
    assert len(custom_stems) == 5
    assert custom_stems > {"adenoid", "palatine_tonsils", "knötchen_腺"}
    assert "<b>../" not in (result_directory / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("file_name", ["labels.nii.gz", "segmentation.seg.nrrd"])
def test_saved_labels_measure_the_same(result, result_directory, file_name):
    assert measure(result.scan, result_directory / file_name).measurements == result.measurements
    assert sitk.GetArrayFromImage(sitk.ReadImage(result_directory / file_name)).max() > 100


def test_surface_of_a_deleted_structure_is_removed(result, result_directory, tmp_path):
    directory = shutil.copytree(result_directory, tmp_path / "result")
    measure(result.scan, make_segmentation(make_block_phantom()[1])).save(directory)
    assert not (directory / "surfaces" / "adenoid.stl").exists()


def test_dicom_export_keeps_titles_and_overlaps(result, tmp_path):
    (tmp_path / "source").mkdir()
    result.save_dicom(tmp_path, write_source_series(tmp_path / "source", result.scan))
    expected = {name: volume_ml for name, volume_ml in EXPECTED_VOLUMES_ML.items() if volume_ml}
    assert get_volumes_ml(measure(result.scan, tmp_path / "segmentation.dcm")) == expected
    report = pydicom.dcmread(tmp_path / "measurements.dcm")
    assert report.PatientName == "Müller^Jörg"  # The source's character set is Latin-1.
    assert "knötchen_腺" in [item.value for item in report.iterall() if item.keyword == "TextValue"]


def test_structures_survive_levels_and_a_stored_prediction(result):
    pipeline = create_pipeline(result.scan)
    prediction = pipeline.load_labels(result.segmentation, Levels(hard_palate=16, superior=33))
    restored = pipeline.restore_prediction(json.loads(json.dumps(prediction.to_dict())))
    moved = restored.apply_levels(Levels(hard_palate=25, superior=36))
    assert get_volumes_ml(pipeline.measure(moved)) == EXPECTED_VOLUMES_ML


def test_edit_that_drops_the_header_comment_loses_nothing(result, result_directory, tmp_path):
    path = tmp_path / "labels.nii.gz"
    image = nibabel.load(result_directory / path.name)
    image.header.extensions.clear()
    nibabel.save(image, path)
    with pytest.raises(LabelsError, match="lacks: 101"):
        measure(result.scan, path)
    pipeline = create_pipeline(result.scan)
    edited = pipeline.apply_edited_labels(pipeline.load_labels(result.segmentation, Levels()), path)
    assert get_volumes_ml(pipeline.measure(edited)) == EXPECTED_VOLUMES_ML


def test_cropped_label_image_with_overlaps_is_rejected(result_directory, tmp_path):
    image = nibabel.load(result_directory / "labels.nii.gz")
    nibabel.save(image.slicer[1:], tmp_path / "cropped.nii")
    with pytest.raises(LabelsError, match="cropped or reoriented"):
        read_labels(tmp_path / "cropped.nii")


def test_label_map_names_custom_structures(result, tmp_path):
    labels = make_block_phantom()[1]
    values = np.select(
        [labels == LABEL_VALUES["tongue"], labels == LABEL_VALUES["fat_pads"]], [1, 2]
    )
    write_nifti(tmp_path / "a.nii", [values.astype(np.uint8)], result.scan.grid)
    label_map = {1: "Lingual tonsil", 2: "Parapharyngeal fat pads"}
    measured = measure(result.scan, tmp_path / "a.nii", label_map=label_map)
    assert get_volumes_ml(measured) == {"lingual_tonsil": 8.0}
    assert list(measured.segmentation.masks) == ["fat_pads"]


def test_titles_stay_distinct_and_portable(result):
    titles = ["a" * 70, "a" * 71, "腺" * 64, "tonsil+", "tonsil*", "NUL", " ", "\ud800x"]
    segmentation = result.segmentation.add_custom_masks((title, None) for title in titles)
    structures = [structure for structure, _ in segmentation.get_custom_segments()]
    assert len({item.file_stem for item in structures}) == len(titles) + len(EXPECTED_VOLUMES_ML)
    for structure in structures:
        assert clean_title(structure.title) == structure.title
        assert structure.file_stem.replace("-", "").replace("_", "").isalnum()
        assert structure.file_stem not in ("nul", "pharynx")
        assert len(structure.file_stem.encode()) < 200
    with pytest.raises(LabelsError, match=f"limit is {MAX_CUSTOM_STRUCTURE_COUNT}"):
        segmentation.add_custom_masks((f"Node {index}", None) for index in range(200))
