import pytest

from UpperAirwaySegLib.errors import InputError, Parameter
from UpperAirwaySegLib.training.data.cases import InvalidCasesError, discover_training_cases


@pytest.mark.parametrize(
    "labels_by_scan",
    [
        {"p1.nii.gz": "p1_seg.nii.gz", "p2.nrrd": "p2.seg.nrrd"},
        {"p1/t1.nii.gz": "p1/labels.nii.gz", "p2/t1.nii.gz": "p2/Segmentation.seg.nrrd"},
        {"imagesTr/p1.nii.gz": "labelsTr/p1.nii.gz", "imagesTr/p2.nii": "labelsTr/p2_gt.nii"},
    ],
)
def test_scans_in_a_directory_are_paired_with_their_labels(labels_by_scan, tmp_path):
    for name in (*labels_by_scan, *labels_by_scan.values()):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    cases = discover_training_cases(tmp_path, tmp_path / "model")
    assert {case.scan.path: case.label_path for case in cases} == {
        str(tmp_path / scan): tmp_path / labels for scan, labels in labels_by_scan.items()
    }
    assert [case.metadata["subject"] for case in cases] == ["p1", "p2"]


@pytest.mark.parametrize(
    ("column", "value"), [("roles", "lungs"), ("split", "holdout"), ("weight", "-2")]
)
def test_invalid_cell_gives_a_case_with_an_error(column, value, tmp_path):
    (tmp_path / "a.nii").touch()
    (tmp_path / "cases.csv").write_text(f"scan,labels,{column}\na.nii,a.nii,{value}")
    [case] = discover_training_cases(tmp_path, tmp_path / "model")
    assert column in str(case.error)
    assert value in str(case.error)


def test_each_case_error_uses_the_interfaces_parameter_names():
    cause = InputError("Wrong grid.", parameter=Parameter.ANY_GRID, remedy="Set {parameter}.")
    message = InvalidCasesError([("p1", cause)]).format_message({Parameter.ANY_GRID: "--any-grid"})
    assert message.endswith("\n  p1: Wrong grid. Set --any-grid.")
