import csv
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

from support.phantoms import make_block_phantom, make_segmentation
from UpperAirwaySegLib import InputError, Levels, measure, read_scan
from UpperAirwaySegLib.datasets.case_table import read_case_table
from UpperAirwaySegLib.io.labels import read_labels
from UpperAirwaySegLib.training.collecting import add_case
from UpperAirwaySegLib.training.data.cases import discover_training_cases


@pytest.fixture(scope="module")
def block_result():
    affine = np.diag([2.0, 2, 2, 1])
    scan, labels = make_block_phantom(affine)
    return measure(scan, make_segmentation(labels, affine), Levels(hard_palate=59))


def test_adding_a_scan_again_replaces_its_labels(head_scan, head_result, tmp_path):
    name = add_case(tmp_path, head_result, subject="s1")
    masks = {"tongue": head_result.segmentation.masks["tongue"]}
    corrected = replace(head_result, segmentation=replace(head_result.segmentation, masks=masks))
    assert add_case(tmp_path, corrected) == name

    [case] = discover_training_cases(tmp_path, tmp_path / "model")
    assert (case.name, case.metadata["subject"]) == (name, "s1")
    assert case.levels.hard_palate == head_result.measurements["levels_mm"]["hard_palate"]
    assert np.array_equal(read_scan(case.scan.path).voxels, head_scan.voxels)
    saved_masks = read_labels(case.label_path).masks
    assert saved_masks.keys() == {"tongue"}
    assert saved_masks["tongue"].equals(masks["tongue"])
    assert not sitk.ReadImage(case.scan.path).GetMetaData("descrip")


def test_directory_with_files_but_no_table_is_rejected(block_result, tmp_path):
    (tmp_path / "p1.nii.gz").touch()
    with pytest.raises(InputError, match=r"has no cases\.csv"):
        add_case(tmp_path, block_result)


@pytest.mark.parametrize("delimiter", [",", ";", "\t", "|"])
@pytest.mark.parametrize(("prefix", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
def test_existing_table_text_is_preserved(delimiter, prefix, newline, block_result, tmp_path):
    header = ["Case", "Scan", "AHI level", "", "Hard palate (mm)", "Nötes"]
    row = ["p1", "p1.nii.gz", " 12.0", "untitled", "NA", f'"a{delimiter}b{newline}c"']
    title_text = f"{prefix}Sleep study{newline}{newline}"
    table_path = tmp_path / "cases.csv"
    table_path.write_bytes(
        f"{title_text}{delimiter.join(header)}{newline}{delimiter.join(row)}".encode()
    )

    name = add_case(tmp_path, block_result)

    added_columns = ["labels", "subject", "study", "group", "mode", "superior", "inferior"]
    expected_lines = [header + added_columns, row + [""] * len(added_columns)]
    expected_start = title_text + "".join(delimiter.join(line) + newline for line in expected_lines)
    assert table_path.read_bytes().decode().startswith(expected_start)
    _, added_row = read_case_table(table_path)
    assert added_row.get_text("case") == name
    assert added_row.get_number("hard_palate") == 59
    assert added_row.get_path("labels").is_file()


def test_adding_a_scan_again_keeps_the_users_cells_in_its_row(block_result, tmp_path):
    name = add_case(tmp_path, block_result)
    table_path = tmp_path / "cases.csv"
    header, row = table_path.read_text().splitlines()
    table_path.write_text(f'{header},AHI level\n{row},"high, ""supine"""\n')
    add_case(tmp_path, block_result, subject="s1")
    [cells] = csv.DictReader(table_path.read_text().splitlines())
    assert (cells["case"], cells["subject"], cells["AHI level"]) == (name, "s1", 'high, "supine"')


def test_module_does_not_import_torch():
    script = "import sys, UpperAirwaySegLib.training.collecting; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_adding_a_case_again_backs_up_its_edited_labels(tmp_path, block_result):
    name = add_case(tmp_path, block_result)
    (tmp_path / name / "labels.nii.gz").write_text("edit")
    add_case(tmp_path, block_result)
    assert (tmp_path / "backup-1" / name / "labels.nii.gz").read_text() == "edit"
