"""Released results measure to their stored values, and new results keep the released layout."""

from pathlib import Path

import numpy as np
import pydicom
import pytest

import UpperAirwaySegLib
from support.results import compute_dice
from UpperAirwaySegLib import (
    InputError,
    Levels,
    Plane,
    Result,
    Scan,
    Series,
    SeriesResult,
    measure,
    read_scan,
    segment,
)

from .helpers import (
    NON_MEASUREMENT_KEYS,
    STATIC_OPTIONS,
    assert_command_status,
    assert_keys_preserved,
    assert_layout_preserved,
    assert_values_preserved,
    list_files,
    read_measurements,
    read_voxels,
)

pytestmark = pytest.mark.usefixtures("working_directory")

STATIC_LABELS = "results/static/labels.nii.gz"
CINE_LABELS = "results/sagittal-cine/labels.nii.gz"
STRUCTURE_VALUES = {
    "nasal_cavity": 1,
    "nasopharynx": 2,
    "retropalatal_airway": 3,
    "retroglossal_airway": 4,
    "laryngeal_airway": 5,
    "mandible": 6,
    "tongue": 7,
    "other_tongue": 8,
    "soft_palate": 9,
    "epiglottis": 10,
    "fat_pads": 11,
    "retropalatal_walls": 12,
    "retroglossal_walls": 13,
    "airway": 14,
}
SERIES_OPTIONS = {
    "sagittal-cine": "--range asleep=1-4 --exclude 5 --movie overlay",
    "axial-cine": "",
    "dynamic-3d": "",
}


def assert_measurements_backed_up(result_directory, released_directory):
    assert read_measurements(result_directory)["format"] > 1
    for name in ("measurements.json", "measurements.csv"):
        expected = Path(released_directory, result_directory, name).read_bytes()
        assert Path(result_directory, "backup-1", name).read_bytes() == expected


@pytest.mark.parametrize("label_file", ["labels.nii.gz", "segmentation.seg.nrrd"])
def test_static_labels_measure_to_stored_values(label_file):
    result = measure(
        read_scan("inputs/head.nii.gz"),
        f"results/static/{label_file}",
        planes="scanner",
        fat_threshold=0.6,
        fat=read_scan("inputs/fat.nii.gz"),
        water=read_scan("inputs/water.nii.gz"),
    )
    assert np.array_equal(result.labels, read_voxels(STATIC_LABELS))
    ignored_keys = (*NON_MEASUREMENT_KEYS, "format", "levels_mm")  # measure() proposes no levels
    expected = read_measurements("results/static")
    # Format 1 defined the T1 fat measures by another formula, so only their keys are preserved.
    assert_keys_preserved(result.measurements["tongue_fat"], expected.pop("tongue_fat"))
    # A profile now ends half a slice inside the airway, so only its inner entries are the same.
    for name, expected_entries in expected.pop("profile").items():
        entries = {entry["distance_mm"]: entry for entry in result.measurements["profile"][name]}
        for expected_entry in expected_entries[1:-1]:
            assert_values_preserved(entries[expected_entry["distance_mm"]], expected_entry)
    # The retroglossal minimum is now interpolated 0.01 mm lower, where the lumen is narrower.
    expected["airway"]["retroglossal"]["min_area_lateral_mm"] -= 0.02
    assert expected.pop("flags") == []
    assert "check" not in [flag["kind"] for flag in result.measurements["flags"]]
    assert_values_preserved(result.measurements, expected, ignored_keys)


@pytest.mark.parametrize("mode", SERIES_OPTIONS)
def test_series_labels_measure_to_stored_values(mode):
    labels_path = f"results/{mode}/labels.nii.gz"
    assert_command_status(
        f"measure inputs/{mode}.nii.gz {labels_path} --mode {mode} {SERIES_OPTIONS[mode]} -o new"
    )
    assert np.array_equal(read_voxels("new/labels.nii.gz"), read_voxels(labels_path))
    # Levels come from the shipped locators, which may be retrained.
    actual, expected = read_measurements("new"), read_measurements(f"results/{mode}")
    assert_keys_preserved(actual, expected)
    # The retroglossal site now excludes the uvula and the epiglottis, and a calibre can use the
    # networks' air fractions.
    for key, statistics in expected["curves"].items():
        if "closures" in statistics:
            assert_values_preserved(actual["curves"][key]["closures"], statistics["closures"])
        if not key.startswith("retroglossal"):
            tolerance = 0.1 if "closures" in statistics else 1e-6
            curve, expected_curve = (
                [frame[key] for frame in m["frames"]] for m in (actual, expected)
            )
            assert curve == pytest.approx(expected_curve, rel=tolerance)
    ignored_keys = (*NON_MEASUREMENT_KEYS, "format", "levels_mm", "curves", "frames", "flags")
    assert_values_preserved(actual, expected, ignored_keys)
    assert "check" not in [flag["kind"] for flag in actual["flags"]]


def test_new_static_result_preserves_layout():
    assert_command_status(
        f"segment inputs/dicom --series 5 {STATIC_OPTIONS} --fat-threshold 0.6 --dicom "
        "--mode static --device cpu --model models/default --title 'Visit 17' -o new"
    )
    assert_layout_preserved("new", "results/static")
    assert "Visit 17" in Path("new/report.html").read_text(encoding="utf-8")
    assert read_measurements("new")["levels_mm"]["inferior"] == -120
    assert compute_dice(read_voxels("new/labels.nii.gz") > 0, read_voxels(STATIC_LABELS) > 0) > 0.8


@pytest.mark.parametrize("mode", SERIES_OPTIONS)
def test_new_series_result_preserves_layout(mode):
    assert_command_status(f"segment inputs/{mode}.nii.gz {SERIES_OPTIONS[mode]} -o new")
    assert_layout_preserved("new", f"results/{mode}")
    assert read_measurements("new")["mode"] == mode
    assert Path("new/report.html").is_file()
    assert Path("new/movie.gif").is_file() == ("--movie" in SERIES_OPTIONS[mode])


def test_released_result_directory_is_replaced_and_its_measurements_are_backed_up(
    released_directory,
):
    assert_command_status(
        "measure inputs/head.nii.gz cohort/static_edited/labels.nii.gz --superior 0 "
        "--hard-palate -50 --inferior -110 --label-map standard -o results/static"
    )
    expected_levels = {"superior": 0, "hard_palate": -50, "inferior": -110}
    assert_values_preserved(read_measurements("results/static")["levels_mm"], expected_levels)
    assert not Path("results/static/segmentation.dcm").exists()
    assert_measurements_backed_up("results/static", released_directory)


def test_released_series_directory_is_replaced_and_its_measurements_are_backed_up(
    released_directory,
):
    mode = "sagittal-cine"
    labels_path = released_directory / "results" / mode / "labels.nii.gz"
    measure(f"inputs/{mode}.nii.gz", labels_path, mode=mode).save(f"results/{mode}")
    assert np.array_equal(read_voxels(f"results/{mode}/labels.nii.gz"), read_voxels(labels_path))
    assert_measurements_backed_up(f"results/{mode}", released_directory)


def test_static_python_api():
    stored_scan = read_scan(path="inputs/dicom", series=5, mode="auto")
    scan = Scan(voxels=stored_scan.voxels, ijk_to_ras=stored_scan.ijk_to_ras)
    levels = Levels(
        superior=0, hard_palate=None, inferior=Plane(point_ras=(0, 0, -110), normal_ras=(0, 0, 1))
    )
    result = measure(scan=scan, labels=STATIC_LABELS, levels=levels, label_map="standard")
    assert isinstance(result, Result)
    assert isinstance(result.measurements, dict)
    assert result.measurements["levels_mm"]["inferior"] == -110
    assert result.scan.voxels.shape == result.labels.shape
    assert isinstance(result.summary(), str)
    assert min(result.thumbnail().size) > 0
    assert np.array_equal(measure(scan, result.segmentation).labels, result.labels)

    result.save(folder="new", title="Visit 17")
    result.save_dicom(folder="new", source="inputs/dicom", series=5)
    assert list_files("results/static") <= list_files("new")
    assert pydicom.dcmread("new/segmentation.dcm").SeriesNumber == 901
    assert pydicom.dcmread("new/measurements.dcm").SeriesNumber == 902


def test_levels_from_slices():
    scan = read_scan("inputs/head.nii.gz")
    levels = Levels.from_slices(scan, superior=58, hard_palate=38, inferior=12)
    levels_mm = measure(scan, STATIC_LABELS, levels).measurements["levels_mm"]
    expected_mm = (scan.ijk_to_ras @ (0, 0, 38, 1))[2]
    assert levels_mm["hard_palate"] == pytest.approx(expected_mm, abs=1.3)  # half a slice


def test_series_python_api():
    frames = read_voxels("inputs/sagittal-cine.nii.gz")
    ijk_to_ras = read_scan("inputs/sagittal-cine.nii.gz").ijk_to_ras
    series = Series(frames=frames, ijk_to_ras=ijk_to_ras, times_s=np.arange(6) * 0.25)
    options = {
        "mode": "sagittal-cine",
        "frame_time_s": 0.5,
        "ranges": {"text": "0-2", "span": range(1, 4), "indices": [0, 4]},
        "exclude": "5",
    }
    fractions = []
    result = segment(
        scan=series,
        levels=Levels(inferior=-120),
        device="cpu",
        model=None,
        fat_threshold=None,
        fat=None,
        water=None,
        progress=lambda fraction, text: fractions.append(fraction),
        **options,
    )
    assert isinstance(result, SeriesResult)
    assert fractions
    assert set(np.unique(result.labels)) == {0, 14}
    assert isinstance(result.summary(), str)
    assert min(result.thumbnail().size) > 0
    for measurements in (result.measurements, measure(series, CINE_LABELS, **options).measurements):
        assert measurements["frames"][2]["time_s"] == 1
        assert measurements["ranges"].keys() == options["ranges"].keys()
        assert measurements["excluded_frames"] == "5"

    result.save(folder="new", title="Visit 17", movie="overlay")
    result.save_movie(path="overlay.gif", view="overlay")
    assert list_files("results/sagittal-cine") <= list_files("new")
    assert Path("overlay.gif").read_bytes().startswith(b"GIF")


def test_surface_movie_and_frame_time():
    assert_command_status(
        "measure inputs/dynamic-3d.nii.gz results/dynamic-3d/labels.nii.gz "
        "--movie surface --frame-time 2 -o new"
    )
    assert Path("new/movie.gif").read_bytes().startswith(b"GIF")
    assert read_measurements("new")["frames"][1]["time_s"] == 2


def test_structure_names_map_to_released_values():
    label_map = {value: name for name, value in STRUCTURE_VALUES.items()}
    scan, expected = read_scan("inputs/head.nii.gz"), read_voxels(STATIC_LABELS)
    assert set(np.unique(expected)) == set(range(14))
    assert np.array_equal(measure(scan, STATIC_LABELS, label_map=label_map).labels, expected)
    undivided_map = dict.fromkeys(range(1, 6), "airway") | dict.fromkeys(range(6, 14))
    result = measure(scan, STATIC_LABELS, label_map=undivided_map)
    assert set(np.unique(result.labels)) == {0, STRUCTURE_VALUES["airway"]}


def test_invalid_input_raises_input_error():
    assert issubclass(InputError, ValueError)
    with pytest.raises(InputError):
        read_scan("inputs/damaged.nii.gz")


def test_version_is_recorded():
    result = measure(read_scan("inputs/sagittal-cine.nii.gz"), CINE_LABELS)
    assert result.measurements["provenance"]["version"] == UpperAirwaySegLib.__version__


@pytest.mark.parametrize(
    ("keyword", "value_by_kind"),
    [
        (
            "ImageType",
            {
                "water": "WATER",
                "fat": "FAT",
                "fat-fraction": "FAT_FRACTION",
                "in-phase": "IN_PHASE",
                "opposed-phase": "OPP_PHASE",
                "other": "NONE",
            },
        ),
        ("ImageType", {"magnitude": "M", "phase": "P", "real": "R", "imaginary": "I"}),
        ("ImageType", {"type1": "AA", "type2": "BB"}),
        (
            "ImageOrientationPatient",
            {
                "axial": [1, 0, 0, 0, 1, 0],
                "coronal": [1, 0, 0, 0, 0, -1],
                "sagittal": [0, 1, 0, 0, 0, -1],
            },
        ),
        ("EchoTime", {"echo1": 2, "echo2": 4}),
        ("DiffusionBValue", {"b-value1": 0, "b-value2": 800}),
        ("InversionTime", {"inversion1": 700, "inversion2": 2500}),
        ("FlipAngle", {"flip1": 5, "flip2": 15}),
        ("StackID", {"stack1": "1", "stack2": "2"}),
    ],
)
def test_dicom_kind_selects_image(keyword, value_by_kind):
    Path("kinds").mkdir()
    for kind_index, (kind, value) in enumerate(value_by_kind.items()):
        dataset = pydicom.dcmread("inputs/dicom/00.dcm")
        dataset.PixelData = np.full_like(dataset.pixel_array, kind_index + 1).tobytes()
        setattr(dataset, keyword, value)
        normal = np.cross(*np.reshape(dataset.ImageOrientationPatient, (2, 3)))
        for slice_index in range(3):
            dataset.ImagePositionPatient = (2.5 * slice_index * normal).tolist()
            dataset.SOPInstanceUID = f"1.2.7.{kind_index}.{slice_index}"
            dataset.save_as(f"kinds/{kind}-{slice_index}.dcm")
    for kind_index, kind in enumerate(value_by_kind):
        assert read_scan("kinds", series=f"5:{kind}").voxels.max() == kind_index + 1
