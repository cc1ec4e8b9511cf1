"""The shipped networks on public scans. Training/score.py prints the full figures."""

import numpy as np
import pytest
from scipy import ndimage

from support.phantoms import LABEL_VALUES, make_segmentation
from support.precision import assert_labels_agree, force_bfloat16, predict_labels
from support.results import get_flags
from tools.dynamic_scoring import DICE_AT_ANNOTATED_LEVELS, score_real_cine
from tools.sources import OutlineSet, SourceSplit, find_outlined_sources
from tools.static_scoring import Comparison, score_mri
from UpperAirwaySegLib import Scan, measure, read_scan, segment
from UpperAirwaySegLib.core.enums import Mode
from UpperAirwaySegLib.core.mode_detection import resolve_mode
from UpperAirwaySegLib.errors import AmbiguousModeError, Parameter, ScanError

VALIDATION_SCAN_NAMES = ("ixi095-t1", "ixi150-t1", "sct-errsm21-t1", "sct-errsm21-t2")
MIN_VALIDATION_DICE = {"airway": 0.91, "tongue": 0.93, "soft_palate": 0.83, "mandible": 0.88}


def read_static_scan(public_scans_directory, name):
    return read_scan(public_scans_directory / "static" / f"{name}.nii.gz")


def measure_tongue_fat_v2(scan, segmentation):
    return measure(scan, segmentation).measurements["tongue_fat"]["v2"]


@pytest.mark.parametrize("name", ["xa30-t1-5", "decub-hfs-t1"])
def test_dicom_series_equals_its_nifti_conversion(public_scans_directory, name):
    scan = read_scan(public_scans_directory / "dicom" / name).to_ras_order()
    expected = read_static_scan(public_scans_directory, name).to_ras_order()
    assert scan.grid.matches(expected.grid)
    assert np.array_equal(scan.voxels, expected.voxels)


def test_accuracy_on_the_validation_set(public_scans_directory):
    rows = [
        score_mri(public_scans_directory, source, OutlineSet.HELD_OUT, None)[Comparison.MODEL]
        for source in find_outlined_sources(SourceSplit.VALIDATION, OutlineSet.HELD_OUT)
        if source.name in VALIDATION_SCAN_NAMES
    ]
    means = {key: np.mean([row[key] for row in rows if key in row]) for key in set().union(*rows)}
    for name, min_dice in MIN_VALIDATION_DICE.items():
        assert means[name] >= min_dice, name
    assert max(means["superior_mm"], means["hard_palate_mm"]) < 3


@pytest.mark.parametrize("name", ["usctimit-M2-359", "artspeech-P9"])
def test_cine_accuracy_on_held_out_speakers(public_scans_directory, name):
    scores = score_real_cine(public_scans_directory / "cine" / f"{name}.nii.gz", None)
    assert np.mean(scores[DICE_AT_ANNOTATED_LEVELS]) >= 0.85


def test_bfloat16_agrees_with_float32(public_scans_directory):
    scan = read_static_scan(public_scans_directory, "xa30-t1-5")
    float32_labels = predict_labels(scan, full_precision=True)
    with force_bfloat16():
        labels = predict_labels(scan)
    assert not np.array_equal(labels, float32_labels), "bfloat16 was not used"
    assert_labels_agree(labels, float32_labels)


@pytest.mark.parametrize("name", ["uih-t1-1", "bisweb-t1"])
def test_tongue_fat_is_robust_to_bias_fields_and_fat_pad_errors(public_scans_directory, name):
    scan = read_static_scan(public_scans_directory, name)
    result = segment(scan)
    expected = pytest.approx(result.measurements["tongue_fat"]["v2"], abs=0.02)
    for axis, indices in enumerate(np.indices(scan.voxels.shape, sparse=True)):
        positions_mm = indices * scan.grid.spacing_mm[2 - axis]
        biased = Scan(scan.voxels * 1.2 ** (positions_mm / 80), scan.ijk_to_ras)
        assert measure_tongue_fat_v2(biased, result.segmentation) == expected

    fat_pads = result.labels == LABEL_VALUES["fat_pads"]
    for perturbed_pads in (
        ndimage.binary_dilation(fat_pads),
        ndimage.binary_erosion(fat_pads),
        np.roll(fat_pads, 1, axis=2),
    ):
        labels = np.where(perturbed_pads, LABEL_VALUES["fat_pads"], result.labels * ~fat_pads)
        assert measure_tongue_fat_v2(scan, make_segmentation(labels, scan.ijk_to_ras)) == expected


@pytest.mark.parametrize(
    ("name", "expected_codes"), [("ixi280-t1", {"metal"}), ("ixi095-t1", set())]
)
def test_only_the_scan_with_dental_metal_is_flagged(public_scans_directory, name, expected_codes):
    result = segment(read_static_scan(public_scans_directory, name))
    codes = {code for code, _ in get_flags(result)}
    assert codes & {"low_confidence", "metal", "motion", "defaced"} == expected_codes


def test_brain_slab_is_rejected(public_scans_directory):
    scan = read_static_scan(public_scans_directory, "ixi095-t1").to_ras_order()
    with pytest.raises(ScanError, match="No upper airway"):
        segment(Scan(scan.voxels[70:], scan.ijk_to_ras))


def test_ct_is_rejected(public_scans_directory):
    with pytest.raises(ScanError, match="CT"):
        segment(read_scan(public_scans_directory / "nasal-ct" / "P001.nii.gz"))


def test_cines_stored_as_stacks_are_detected(public_scans_directory):
    paths = list((public_scans_directory / "cine").glob("usctimit-*.nii.gz"))
    assert paths
    for path in paths:
        series = read_scan(path)
        voxels = np.concatenate([series.frames[index] for index in range(len(series))])
        with pytest.raises(AmbiguousModeError) as caught:
            resolve_mode(Scan(voxels, series.ijk_to_ras))
        assert caught.value.parameter == Parameter.MODE


def test_static_slabs_are_not_mistaken_for_cines(public_scans_directory):
    paths = list((public_scans_directory / "static").glob("[gs]*.nii.gz"))
    assert paths
    for path in paths:
        assert resolve_mode(read_scan(path))[0] == Mode.STATIC
