"""``evaluate`` on the files and directories that users have."""

import csv
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import stats

from support.cli import run_cli
from support.cohorts import run_batch_in_process
from support.phantoms import LABEL_VALUES, make_affine, make_block_phantom, make_segmentation
from support.reports import ParsedPage
from support.results import get_volumes_ml, read_directory_contents
from UpperAirwaySegLib import InputError, Scan, measure, read_scan
from UpperAirwaySegLib.batch.case_state import CaseDirectory, ReviewStatus
from UpperAirwaySegLib.core.anatomy import LUMEN
from UpperAirwaySegLib.core.geometry import Grid
from UpperAirwaySegLib.errors import OutputConflictError, Parameter
from UpperAirwaySegLib.evaluation import evaluate, schema
from UpperAirwaySegLib.io.ownership import RECORD_FILE
from UpperAirwaySegLib.io.sitk_images import to_sitk_image
from UpperAirwaySegLib.io.writers import write_scan

AIRWAY_VALUE = LABEL_VALUES["airway"]
TONGUE_VALUE = LABEL_VALUES["tongue"]
TONGUE_MAP = {1: "tongue"}


@pytest.fixture(autouse=True)
def use_temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def scan():
    return make_block_phantom()[0]


@pytest.fixture
def labels():
    return make_block_phantom()[1]


@pytest.fixture
def tongue(labels):
    return (labels == TONGUE_VALUE).astype(np.uint8)


@pytest.fixture
def undivided_airway(labels):
    is_lumen = np.isin(labels, [LABEL_VALUES[name] for name in LUMEN])
    return AIRWAY_VALUE * is_lumen.astype(np.uint8)


@pytest.fixture(scope="module")
def result_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("results") / "p1"
    scan, labels = make_block_phantom()
    measure(scan, make_segmentation(labels)).save(directory)
    return directory


def write_labels(path, voxels, ijk_to_ras=None):
    """Write a 3D or 4D image with SimpleITK, independently of the library's writers."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    grid = Grid(voxels.shape[-3:], np.eye(4) if ijk_to_ras is None else ijk_to_ras)
    frames = [to_sitk_image(frame, grid) for frame in voxels.reshape(-1, *grid.shape)]
    sitk.WriteImage(sitk.JoinSeries(frames) if voxels.ndim == 4 else frames[0], path)
    return path


def write_table(*lines):
    Path("cases.csv").write_text("\n".join(lines), encoding="utf-8")
    return "cases.csv"


def make_cuboid(length, value=TONGUE_VALUE):
    voxels = np.zeros((24, 12, 12), np.uint8)
    voxels[1 : 1 + length, 1:11, 1:11] = value
    return voxels


def make_cine(widths):
    """Return frames of one slice, each with a rectangle of 10 pixels by its width."""
    frames = np.zeros((len(widths), 1, 16, 16), np.uint8)
    for frame, width in zip(frames, widths, strict=True):
        frame[0, 2:12, 2 : 2 + width] = AIRWAY_VALUE
    return frames


def evaluate_standard_labels(prediction, reference, **options):
    return evaluate(prediction, reference, "out", label_map="standard", **options)


def get_dice(evaluation, key="structure"):
    return {row[key]: pytest.approx(row["dice"]) for row in evaluation.scores}


def get_message(evaluation):
    return evaluation.matching[0]["message"]


def read_rows(path):
    return list(csv.DictReader(Path(path).read_text(encoding="utf-8").splitlines()))


def test_label_map_applies_to_the_reference_but_not_to_a_result(result_directory, tongue):
    tongue[:2, :2, :2] = 2
    reference = write_labels("reference.nii.gz", tongue)
    with pytest.raises(InputError) as caught:
        evaluate(result_directory, reference, "out")
    assert caught.value.parameter == Parameter.LABEL_MAP

    copy = shutil.copy(result_directory / "segmentation.seg.nrrd", "copy.seg.nrrd")
    for prediction in (result_directory, result_directory / "labels.nii.gz", copy):
        evaluation = evaluate(prediction, reference, "out", label_map={1: "tongue", 2: "mandible"})
        assert get_dice(evaluation) == {"mandible": 0, "tongue": 1}
    mandible = evaluation.scores[0]
    assert (mandible["missed"], mandible["modified_hausdorff_mm"]) == (1, None)
    volumes_ml = mandible["found_volume_ml"], mandible["reference_volume_ml"]
    assert volumes_ml == pytest.approx((0, 0.008))
    assert "The reference has no nasopharynx" in get_message(evaluation)


def test_result_is_read_from_its_newest_label_file(result_directory, labels):
    shutil.copytree(result_directory, "edited")
    labels[24:] = 0
    os.utime(write_labels("edited/labels.nii.gz", labels), (2**31 - 1,) * 2)
    assert get_dice(evaluate(result_directory, "edited", "out"))["tongue"] == 2 / 3


def test_empty_prediction_misses_every_structure(tongue):
    paths = write_labels("empty.nrrd", 0 * tongue), write_labels("reference.nrrd", tongue)
    assert get_dice(evaluate(*paths, "out", label_map=TONGUE_MAP)) == {"tongue": 0}


def test_prediction_can_have_its_own_label_map(tongue):
    paths = write_labels("tool.nrrd", 9 * tongue), write_labels("reference.nrrd", tongue)
    evaluation = evaluate(*paths, "out", label_map=TONGUE_MAP, found_label_map={9: "tongue"})
    assert get_dice(evaluation) == {"tongue": 1}


def test_undivided_airway_in_the_reference_or_the_prediction(labels, undivided_airway):
    labels[30:38, 0:3, 19:29] = LABEL_VALUES["nasal_cavity"]
    divided = write_labels("divided.nii", labels)
    undivided = write_labels("undivided.nii", undivided_airway)
    expected_dice = 2 * 1800 / (2 * 1800 + 240)

    evaluation = evaluate_standard_labels(divided, undivided)
    assert get_dice(evaluation) == {"airway": expected_dice}
    assert "omits the predicted nasal cavity." in get_message(evaluation)
    parts = ["Nasopharynx", "retropalatal airway", "retroglossal_airway", "laryngeal_airway"]
    evaluation = evaluate_standard_labels(divided, undivided, airway_parts=parts)
    assert get_dice(evaluation) == {"airway": 1}

    dice = get_dice(evaluate_standard_labels(undivided, divided))
    assert (dice["airway"], dice["tongue"]) == (expected_dice, 0)
    assert not dice.keys() & {"nasopharynx", "airway_pharynx"}


def test_one_reference_label_for_both_parts_of_the_walls(labels):
    reference = write_labels("whole.nii", labels)
    is_lower_wall = labels[:23] == LABEL_VALUES["retropalatal_walls"]
    labels[:23][is_lower_wall] = LABEL_VALUES["retroglossal_walls"]
    prediction = write_labels("divided.nii", labels)

    parameter_names = {Parameter.WHOLE_WALLS: "--whole-walls"}
    evaluation = evaluate_standard_labels(prediction, reference, parameter_names=parameter_names)
    assert get_dice(evaluation)["retropalatal_walls"] == 2 / 3
    assert "--whole-walls" in get_message(evaluation)
    dice = get_dice(evaluate_standard_labels(prediction, reference, whole_walls=True))
    assert (dice["lateral_walls"], dice.get("retropalatal_walls")) == (1, None)


def test_closed_part_is_scored_but_unannotated_part_is_not(labels):
    values = [LABEL_VALUES["nasopharynx"], LABEL_VALUES["retroglossal_airway"]]
    reference = write_labels("closed.nii", np.where(np.isin(labels, values), labels, 0))
    evaluation = evaluate_standard_labels(write_labels("prediction.nii", labels), reference)
    assert get_dice(evaluation) == {
        "nasopharynx": 1,
        "retropalatal_airway": 0,
        "retroglossal_airway": 1,
    }


def test_reference_on_another_grid(result_directory, tongue):
    def score_tongue(voxels, ijk_to_ras):
        reference = write_labels("reference.nrrd", np.ascontiguousarray(voxels), ijk_to_ras)
        evaluation = evaluate(result_directory, reference, "out", label_map=TONGUE_MAP)
        return evaluation.scores[0], get_message(evaluation)

    reordered = Scan(tongue, np.eye(4)).reorder((2, 0, 1), (True, False, True))
    row, message = score_tongue(reordered.voxels, reordered.ijk_to_ras)
    assert row["dice"] == 1
    assert "resampled" not in message

    fine_affine = make_affine((0.5, 1, 1), origin_ras=(-0.25, 0, 0))
    row, message = score_tongue(tongue.repeat(2, axis=2), fine_affine)
    assert (row["dice"], row["reference_volume_ml"]) == pytest.approx((1, 8))
    assert "resampled" in message

    # Predicted voxels outside a cropped reference are false positives.
    row, _ = score_tongue(tongue[24:34, 18:38, 14:34], make_affine(origin_ras=(14, 18, 24)))
    assert (row["dice"], row["hd95_mm"]) == pytest.approx((2 / 3, 10))
    assert row["false_positive_rate"] == pytest.approx(4000 / (tongue.size - 4000))

    with pytest.raises(InputError, match="different positions"):
        score_tongue(tongue, make_affine(origin_ras=(0, 9, 0)))


def test_table_levels_and_ignore_mask_apply_to_both_annotations(labels, tongue, undivided_airway):
    reference = undivided_airway + TONGUE_VALUE * tongue
    ignore_mask = np.zeros_like(labels)
    reference[20:], ignore_mask[20:] = 0, 1
    write_labels("predictions/p1.nii", labels)
    write_labels("p1.nii", reference)
    write_labels("ignored.nii", ignore_mask)

    table = write_table("labels,superior", "p1.nii,19")
    evaluation = evaluate_standard_labels("predictions", table)
    assert get_dice(evaluation) == {"airway": 1, "tongue": 12 / 26}

    table = write_table("labels,unlabelled", "p1.nii,ignored.nii")
    evaluation = evaluate_standard_labels("predictions", table)
    assert get_dice(evaluation) == {"airway": 1, "tongue": 1}
    assert not evaluation.measures


def test_every_case_gets_a_status(capsys):
    for name in ("P-1", "site/p2", "p3", "p4", "extra"):
        write_labels(f"predictions/{name}.nii.gz", make_cuboid(10))
    for name in ("p_1_seg.nii", "site/p2/labels.nrrd", "p3.nii", "p4.nii", "p4.nrrd", "lost.nii"):
        write_labels(f"references/{name}", make_cuboid(20))
    Path("references/p3.nii").write_text("damaged")

    arguments = ["predictions", "references", "-o", "out", "--label-map", "standard"]
    assert run_cli("evaluate", *arguments) == 1
    assert {row["case"]: row["status"] for row in read_rows("out/matching.csv")} == {
        **dict.fromkeys(("p_1", "site_p2"), "scored"),
        **dict.fromkeys(("p3", "p4"), "failed"),
        **dict.fromkeys(("lost", "extra"), "unmatched"),
    }
    assert [row["dice"] for row in read_rows("out/scores.csv")] == ["0.666667"] * 2
    for text in (capsys.readouterr().out, Path("out/evaluation.html").read_text("utf-8")):
        assert all(f"{name}:" in text for name in ("p3", "p4", "lost", "extra"))


def test_subject_with_two_visits_is_not_matched_by_subject():
    for path in ("predictions/s1.nii", "predictions/s2.nii", "a.nii", "b.nii", "c.nii"):
        write_labels(path, make_cuboid(10))
    table = write_table("labels,subject", "a.nii,s1", "b.nii,s1", "c.nii,s2")
    evaluation = evaluate_standard_labels("predictions", table)
    assert get_dice(evaluation, "case") == {"c": 1}
    assert evaluation.unmatched == ["a", "b", "s1"]


def test_groups_agreement_and_second_reader():
    lengths = np.array([(10, 11, 9), (12, 12, 15), (15, 13, 14), (18, 20, 17), (20, 17, 22)])
    groups = ("=<i>apnoea", "=<i>Apnoea", "=<i>apnoea", "control", "control")
    for index, case_lengths in enumerate(lengths):
        for directory, length in zip(("first", "predictions", "second"), case_lengths, strict=True):
            write_labels(f"{directory}/p{index}.nii", make_cuboid(length))
    lines = [f"p{index};first/p{index}.nii;{group};A" for index, group in enumerate(groups)]
    table = write_table("Case;Labels;Group;Study", *lines)
    options = ["-o", "out", "--label-map", "standard", "--second", "second"]
    assert run_cli("evaluate", "predictions", table, *options) == 0

    rows = read_rows("out/agreement.csv")
    assert [(row["by"], row["subset"], row["cases"]) for row in rows] == [
        ("all", "all", "5"),
        ("group", "'=<i>apnoea", "3"),
        ("group", "control", "2"),
        ("study", "A", "5"),
    ]
    assert float(rows[1]["difference_mean"]) == pytest.approx(-0.1 / 3, rel=1e-4)

    def compute_nested_dice(first, second):
        return 2 * np.minimum(first, second) / (first + second)

    reference_lengths, predicted_lengths, second_lengths = lengths.T
    reference_second = compute_nested_dice(reference_lengths, second_lengths)
    reference_prediction = compute_nested_dice(reference_lengths, predicted_lengths)
    expected_values = {
        "dice_reference_second_mean": reference_second.mean(),
        "dice_second_found_mean": compute_nested_dice(second_lengths, predicted_lengths).mean(),
        "p_reference_second_vs_reference_found": stats.ttest_rel(
            reference_second, reference_prediction
        ).pvalue,
    }
    readers = read_rows("out/readers.csv")[0]
    for column, expected in expected_values.items():
        assert float(readers[column]) == pytest.approx(expected, rel=1e-5)

    page = ParsedPage.from_file(Path("out/evaluation.html"))
    assert len(page.find_elements("svg")) == 5
    assert "<i>" not in page.source
    assert "http:" not in page.source
    assert {"Group: =<i>apnoea", "control (n = 2)", "p0: 0.952"} <= set(page.texts)
    evaluate_standard_labels("predictions", table)
    assert not Path("out/readers.csv").exists()
    assert not Path("out/backup-1").exists()


def test_rows_have_the_keys_of_their_schema_and_plain_values():
    prediction = write_labels("prediction.nii", make_cine([4, 5]))
    reference = write_labels("reference.nii", make_cine([4, 8]))
    evaluation = evaluate_standard_labels(prediction, reference, second=reference)
    for rows, row_type in (
        (evaluation.scores, schema.ScoreRow),
        (evaluation.frame_scores, schema.FrameScoreRow),
        (evaluation.summary, schema.SummaryRow),
        (evaluation.measures, schema.MeasureRow),
        (evaluation.agreement, schema.AgreementRow),
        (evaluation.reader_scores, schema.ReaderScoreRow),
        (evaluation.readers, schema.ReaderSummaryRow),
        (evaluation.matching, schema.MatchingRow),
    ):
        assert rows[0].keys() == row_type.__required_keys__
        assert set(map(type, rows[0].values())) <= {str, int, float, bool, type(None)}


def test_batch_output_supplies_scans_groups_and_review_statuses(scan, labels):
    write_labels("prediction.nii", labels)
    labels[:, 28:][labels[:, 28:] == TONGUE_VALUE] = 0
    for name in ("p1", "p2"):
        write_scan(scan, Path(f"{name}.nii"))
    for name in ("p1", "p2", "p3"):
        write_labels(f"references/{name}_labels.nii", labels)
    lines = [f"{name}.nii,prediction.nii,osa" for name in ("p1", "p2", "p3")]
    run_batch_in_process(write_table("scan,labels,group", *lines), "batch", label_map="standard")
    CaseDirectory(Path("batch/p2")).set_review_status(ReviewStatus.EXCLUDED)

    evaluation = evaluate_standard_labels("batch", "references")
    assert [row["status"] for row in evaluation.matching] == ["scored", "excluded", "failed"]
    fat = evaluation.measures[-1]
    assert (fat["measure"], fat["group"]) == ("tongue_fat_v2", "osa")
    # V2 is the tongue's mean intensity over that of fat, and muscle is a third as bright as fat.
    expected_v2 = [fat_fraction + (1 - fat_fraction) / 3 for fat_fraction in (0.25, 0.5)]
    assert [fat["found"], fat["reference"]] == pytest.approx(expected_v2, abs=0.01)

    paths = "batch/p1", "references/p1_labels.nii"
    assert "requires the scan. Set scans" in get_message(evaluate_standard_labels(*paths))
    measures = evaluate_standard_labels(*paths, scans="p1.nii").measures
    assert measures[-1]["reference"] == fat["reference"]


def test_excluded_frames_do_not_affect_a_static_case(scan, labels):
    write_scan(scan, Path("p1.nii"))
    write_labels("p1_labels.nii", labels)
    table = write_table("scan,labels", "p1.nii,p1_labels.nii")
    run_batch_in_process(table, "batch", label_map="standard", exclude="40-46")
    assert get_dice(evaluate_standard_labels("batch", table))["tongue"] == 1

    table = write_table("labels,exclude_frames", "p1_labels.nii,0")
    assert get_dice(evaluate_standard_labels("batch/p1", table))["tongue"] == 1


@pytest.mark.parametrize("fat_threshold", [None, 0.5])
def test_tongue_fat_and_volumes_equal_those_of_measure(scan, labels, fat_threshold):
    rng = np.random.default_rng(0)
    voxels = scan.voxels + rng.normal(0, 10, labels.shape)
    voxels[:, -4:] = 0
    write_scan(Scan((voxels - voxels.mean()) / voxels.std(), np.eye(4)), Path("z_scores.nii"))
    path = write_labels("p1.nii", labels)
    options = {"label_map": "standard", "fat_threshold": fat_threshold}
    result = measure(read_scan("z_scores.nii"), path, mode="static", **options)

    evaluation = evaluate(path, path, "out", scans="z_scores.nii", **options)
    values = {row["measure"]: row["found"] for row in evaluation.measures}
    ratios = result.measurements["tongue_fat"]
    assert (values["tongue_fat_v1"], values["tongue_fat_v2"]) == (ratios["v1"], ratios["v2"])
    for name, volume_ml in get_volumes_ml(result).items():
        assert values.get(f"{name}_volume_ml") == pytest.approx(volume_ml, abs=1e-4)


def test_unmeasurable_tongue_fat_gives_a_note(scan, labels):
    path = write_labels("p1.nii", labels)
    write_scan(Scan(np.minimum(scan.voxels, 100), np.eye(4)), Path("fat_suppressed.nii"))
    evaluation = evaluate_standard_labels(path, path, scans="fat_suppressed.nii")
    assert get_message(evaluation).startswith("No tongue fat: the fat pads")
    assert get_dice(evaluation)["tongue"] == 1

    empty = write_labels("empty.nii", 0 * labels)
    evaluation = evaluate_standard_labels(empty, path, scans="fat_suppressed.nii")
    assert get_message(evaluation).startswith("No tongue fat: the tongue label is missing")


@pytest.mark.parametrize(
    ("rotation_deg", "mode", "expected_dice"),
    [
        ((0, 90, 0), "sagittal-cine", {0: 1, 1: 2 / 3, 2: 0}),
        ((0, 0, 0), "axial-cine", {0: 1, 1: 2 / 3, 2: 0, 3: 0}),
    ],
)
def test_cine_is_scored_by_frame(rotation_deg, mode, expected_dice):
    affine = make_affine((2, 2, 6), rotation_deg)
    prediction = write_labels("prediction.nii.gz", make_cine([4, 4, 0, 4, 0]), affine)
    frames = make_cine([4, 8, 4, 0, 0])
    for reference in (
        write_labels("4d.nrrd", frames, affine),
        write_labels("stack.nii", frames[:, 0], affine),
    ):
        evaluation = evaluate_standard_labels(prediction, reference)
        dice = {row["frame"]: row["dice"] for row in evaluation.frame_scores}
        assert dice == pytest.approx(expected_dice)
        frame_row = evaluation.frame_scores[1]
        assert (frame_row["hd95_mm"], frame_row["modified_hausdorff_mm"]) == pytest.approx((8, 2.5))
        assert frame_row["reference_area_mm2"] == pytest.approx(320)
        assert frame_row["found_volume_ml"] is None
        [row] = evaluation.scores
        assert (row["mode"], row["frames"], row["missed"]) == (mode, len(expected_dice), 1)
        assert row["dice"] == pytest.approx(np.mean(list(expected_dice.values())))
    with pytest.raises(InputError, match="5 and 4 frames"):
        evaluate_standard_labels(prediction, write_labels("short.nii", frames[:4], affine))


def test_3d_frames_have_volumes_and_can_be_excluded():
    write_labels("predictions/p1.nii.gz", np.stack([make_cuboid(10, AIRWAY_VALUE)] * 3))
    frames = [make_cuboid(length, AIRWAY_VALUE) for length in (10, 1, 20)]
    write_labels("p1.nii.gz", np.stack(frames))
    table = write_table("labels,exclude_frames", "p1.nii.gz,1")
    [row] = evaluate_standard_labels("predictions", table).scores
    assert (row["mode"], row["frames"]) == ("dynamic-3d", 2)
    assert (row["dice"], row["reference_volume_ml"]) == pytest.approx((5 / 6, 1.5))

    table = write_table("labels,exclude_frames", "p1.nii.gz,40-46")
    with pytest.raises(InputError, match="40-46"):
        evaluate_standard_labels("predictions", table)


@pytest.mark.parametrize(
    ("paths", "options", "pattern", "parameter"),
    [
        (("cases", "absent", "out"), {}, "no file or directory absent", None),
        (("cases", "other", "out"), {}, r"No case of cases \(p1, p2\).*other \(q1\)", None),
        (("cases", "foreign", "out"), {}, "foreign holds no labels", None),
        (("cases", "cases", "foreign"), {}, "scores.csv is not UpperAirwaySeg", None),
        (("cases", "cases", "out"), {"structures": ["toungue"]}, "toungue", Parameter.STRUCTURES),
        (("cases", "cases", "out"), {"airway_parts": ["tongue"]}, "tongue", Parameter.AIRWAY_PARTS),
        (("cases", "cases", "out"), {"mode": "coronal"}, "coronal", Parameter.MODE),
        (("cases", "cases", "out"), {"tolerance_mm": -1}, "tolerance.*-1", None),
        (("cases", "cases", "out"), {"second": "other"}, "No case of other", None),
    ],
)
def test_rejected_input_writes_nothing(tmp_path, paths, options, pattern, parameter):
    for path in ("cases/p1.nii", "cases/p2.nii", "other/q1.nii"):
        write_labels(path, make_cuboid(10))
    Path("foreign").mkdir()
    Path("foreign/scores.csv").write_text("another program's file")
    contents = read_directory_contents(tmp_path)
    with pytest.raises(InputError, match=pattern) as caught:
        evaluate(*paths, label_map="standard", **options)
    assert caught.value.parameter == parameter
    assert read_directory_contents(tmp_path) == contents


def test_edited_table_and_input_table_are_not_replaced():
    path = write_labels("p1.nii", make_cuboid(10))
    evaluate_standard_labels(path, path)
    Path("out/scores.csv").write_text("labels\n../p1.nii")
    with pytest.raises(OutputConflictError, match=r"scores\.csv was edited"):
        evaluate_standard_labels(path, path)
    Path("out", RECORD_FILE).unlink()
    with pytest.raises(OutputConflictError, match=r"the input .*scores\.csv"):
        evaluate_standard_labels(path, "out/scores.csv")


def test_evaluation_without_an_ownership_record_is_replaced():
    path = write_labels("p1.nii", make_cuboid(10))
    evaluate_standard_labels(path, path, second=path)
    Path("out", RECORD_FILE).unlink()
    evaluate_standard_labels(write_labels("longer.nii", make_cuboid(20)), path)
    assert read_rows("out/scores.csv")[0]["dice"] == "0.666667"
    assert not Path("out/readers.csv").exists()
    assert {"readers.csv", "scores.csv"} <= {path.name for path in Path("out/backup-1").iterdir()}
