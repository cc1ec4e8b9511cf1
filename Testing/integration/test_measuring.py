"""Measurements through the public API and the pipeline."""

import json

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, strategies
from PIL import Image
from scipy import ndimage

from support.cli import run_cli
from support.measuring import (
    VOLUME_GRID,
    make_dynamic_prediction,
    make_noise_series,
    make_sagittal_frame,
    make_sagittal_prediction,
    make_volume_frame,
    measure_phantom,
)
from support.phantoms import LABEL_VALUES, make_affine, make_block_phantom, make_segmentation
from support.results import get_flags, get_volumes_ml
from UpperAirwaySegLib import InputError, Levels, Scan, Series, measure, segment
from UpperAirwaySegLib.core.anatomy import PHARYNX_PARTS
from UpperAirwaySegLib.core.enums import Mode
from UpperAirwaySegLib.core.options import MeasurementOptions
from UpperAirwaySegLib.errors import Parameter
from UpperAirwaySegLib.io.writers import write_scan
from UpperAirwaySegLib.pipeline.factory import create_pipeline


def create_series_pipeline(prediction, **options):
    return create_pipeline(
        make_noise_series(prediction),
        prediction.mode,
        measurement_options=MeasurementOptions.create(**options),
    )


def test_levels_do_not_make_an_unlabeled_airway_closed():
    scan, labels = make_block_phantom()
    tongue_only = make_segmentation(labels * (labels == LABEL_VALUES["tongue"]))
    result = measure(scan, tongue_only, Levels(35, 25, 5))
    assert get_volumes_ml(result)["nasal_cavity"] is None
    assert result.measurements["airway"]["volume_ml"] is None


def test_levels_trim_supplied_labels_and_one_out_of_view_has_no_height():
    scan, labels = make_block_phantom()
    levels = Levels(superior=100, hard_palate=25, inferior=6)
    result = measure(scan, make_segmentation(labels), levels)
    assert get_volumes_ml(result)["nasopharynx"] == 0.65
    assert get_volumes_ml(result)["laryngeal_airway"] == 0.2
    assert result.measurements["levels_mm"] == {
        "superior": None,
        "hard_palate": 25,
        "palate_tip": None,
        "epiglottis_base": None,
        "inferior": 6,
    }
    assert ("level_out_of_view", None) in get_flags(result)


def test_straight_tube_is_measured_as_a_static_scan():
    _, j, i = np.indices((40, 60, 60))
    radii = np.hypot(j - 30, i - 30)
    is_lumen = radii < 8
    scan = Scan(np.where(is_lumen, 0.0, 100.0 * (radii < 25)), np.eye(4))
    result = measure(scan, make_segmentation((LABEL_VALUES["airway"] * is_lumen).astype(np.uint8)))
    assert result.measurements["airway"]["volume_ml"] == is_lumen.sum() / 1000


def test_remeasuring_a_segmentation_reproduces_its_airway_measurements(head_scan, head_result):
    airway = measure(head_scan, head_result.segmentation).measurements["airway"]
    assert airway == head_result.measurements["airway"]
    assert 40 < airway["length_mm"] < 90


def test_segmented_measurements_hold_only_json_types(head_result):
    assert repr(json.loads(json.dumps(head_result.measurements))) == repr(head_result.measurements)


@pytest.mark.parametrize("perturb_mask", [ndimage.binary_dilation, ndimage.binary_erosion])
def test_v2_is_robust_to_a_one_voxel_error_in_the_fat_pads(head_scan, head_result, perturb_mask):
    labels = head_result.labels
    is_fat_pad = labels == LABEL_VALUES["fat_pads"]
    labels[is_fat_pad] = 0
    labels[perturb_mask(is_fat_pad)] = LABEL_VALUES["fat_pads"]
    expected_v2 = head_result.measurements["tongue_fat"]["v2"]
    assert expected_v2 > 0.05
    actual_v2 = measure_phantom(head_scan, labels)["tongue_fat"]["v2"]
    assert actual_v2 == pytest.approx(expected_v2, abs=0.02)


def test_invalid_dixon_images_are_rejected_before_the_model_is_loaded():
    scan, _ = make_block_phantom()
    fat, water = Scan(0.3 * scan.voxels, np.eye(4)), Scan(0.7 * scan.voxels, np.eye(4))
    displaced_fat = Scan(fat.voxels, make_affine(origin_ras=(0, 0, 60)))
    series = Series([fat.voxels] * 3, np.eye(4))
    for image, fat_image, water_image, parameter, cause in (
        (scan, fat, None, Parameter.WATER, "missing"),
        (scan, fat, fat, None, "the same"),
        (scan, displaced_fat, water, Parameter.FAT, "outside"),
        (scan, series, water, Parameter.FAT, "3 frames"),
        (series, fat, water, None, "static scan"),
    ):
        with pytest.raises(InputError, match=cause) as raised:
            segment(image, fat=fat_image, water=water_image, model="absent")
        assert raised.value.parameter == parameter


@given(strategies.floats(60, 99), strategies.floats(0, 50))
def test_moving_the_levels_of_a_series_is_reversible_after_storage(superior_mm, inferior_mm):
    prediction = make_sagittal_prediction(make_sagittal_frame(3, 5), make_sagittal_frame(0, 5))
    pipeline = create_series_pipeline(prediction)
    trimmed = prediction.apply_levels(Levels(superior_mm, None, inferior_mm))
    heights_mm = np.flatnonzero(pipeline.measure(trimmed).labels.any(axis=(0, 2, 3)))
    assert inferior_mm - 0.01 <= heights_mm[0] <= heights_mm[-1] <= superior_mm + 0.01

    stored = json.loads(json.dumps(trimmed.to_dict()))
    restored = pipeline.restore_prediction(stored).apply_levels(Levels())
    assert np.array_equal(pipeline.measure(restored).labels, pipeline.measure(prediction).labels)


def test_series_result_files_match_the_result(tmp_path):
    frames = [make_volume_frame(radius_mm) for radius_mm in (6, 0, 4)]
    prediction = make_dynamic_prediction(Mode.DYNAMIC_3D, frames, VOLUME_GRID)
    result = create_series_pipeline(prediction, ranges={"=cmd()": "0-1"}).measure(prediction)
    result.save(tmp_path, movie="surface")

    labels = sitk.ReadImage(tmp_path / "labels.nii.gz")
    assert np.array_equal(sitk.GetArrayFromImage(labels), result.labels)
    assert set(np.unique(result.labels)) == {0, LABEL_VALUES["airway"]}
    assert labels.GetSpacing() == (1, 1, 1, 0.5)
    assert json.loads((tmp_path / "measurements.json").read_text()) == result.measurements
    assert len((tmp_path / "frames.csv").read_text().splitlines()) == 4
    csv_lines = (tmp_path / "measurements.csv").read_text().splitlines()
    assert all(line[0].isalpha() for line in csv_lines)  # no cell can start a formula
    with Image.open(tmp_path / "movie.gif") as movie:
        assert (movie.n_frames, movie.info["duration"]) == (3, 500)
    result.save(tmp_path)
    assert not (tmp_path / "movie.gif").exists()


def test_series_whose_labels_were_all_erased_can_be_saved(tmp_path):
    prediction = make_sagittal_prediction(make_sagittal_frame(3, 5), make_sagittal_frame(0, 5))
    result = create_series_pipeline(prediction).measure(prediction.apply_edit([None, None]))
    result.save(tmp_path)
    assert json.loads((tmp_path / "measurements.json").read_text()) == result.measurements


def test_five_levels_divide_an_undivided_airway_in_the_api_and_in_the_shell(tmp_path):
    scan, labels = make_block_phantom()
    labels[np.isin(labels, [LABEL_VALUES[name] for name in PHARYNX_PARTS])] = LABEL_VALUES["airway"]
    heights_mm = {
        "superior": 35.5,
        "hard_palate": 31.5,
        "palate_tip": 19.5,
        "epiglottis_base": 11.5,
        "inferior": 5.5,
    }
    result = measure(scan, make_segmentation(labels), Levels(**heights_mm))
    assert result.measurements["levels_mm"] == heights_mm
    assert [get_volumes_ml(result)[name] for name in PHARYNX_PARTS] == [0.2, 0.6, 0.4, 0.3]

    write_scan(scan, tmp_path / "scan.nii")
    write_scan(Scan(labels, scan.ijk_to_ras), tmp_path / "labels.nii")
    inputs = [tmp_path / "scan.nii", tmp_path / "labels.nii", "--label-map", "standard"]
    options = [f"--{name.replace('_', '-')}={height}" for name, height in heights_mm.items()]
    assert run_cli("measure", *inputs, *options, "-o", tmp_path / "output") == 0
    stored = json.loads((tmp_path / "output" / "measurements.json").read_text())
    for key in ("levels_mm", "structures", "airway"):
        assert stored[key] == result.measurements[key]
    assert list(stored["provenance"]["levels_set_by_user"]) == list(heights_mm)


def test_one_division_moves_only_its_adjacent_parts_of_supplied_labels():
    scan, labels = make_block_phantom()
    result = measure(scan, make_segmentation(labels), Levels(epiglottis_base=13.5))
    assert [get_volumes_ml(result)[name] for name in PHARYNX_PARTS] == [0.4, 0.5, 0.3, 0.6]
