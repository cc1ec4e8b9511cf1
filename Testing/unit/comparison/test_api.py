import csv
import pickle

import pytest

from support.cli import run_cli
from support.reports import MARKUP_TEXT, ParsedPage, make_tube_result
from support.results import read_directory_contents
from support.visits import make_visit
from UpperAirwaySegLib import InputError, compare
from UpperAirwaySegLib.core.enums import Mode
from UpperAirwaySegLib.io.ownership import OutputDirectory


@pytest.fixture(scope="module")
def visits():
    return [
        make_visit(custom_name="=<b>x"),
        make_visit(waist_voxels=9, rotation_deg=(12, 0, 0), custom_name="=<b>x"),
    ]


@pytest.fixture(scope="module")
def visit_directories(visits, tmp_path_factory):
    directories = [tmp_path_factory.mktemp("DOE_JANE") for _ in visits]
    for result, directory in zip(visits, directories, strict=True):
        result.save(directory)
    return directories


def test_the_command_writes_what_python_does(visits, visit_directories, tmp_path, capsys):
    assert run_cli("compare", *visit_directories, "-o", tmp_path, "--title", MARKUP_TEXT) == 0
    comparison = pickle.loads(pickle.dumps(compare(*visits)))
    assert comparison.summary() in capsys.readouterr().out
    assert "Head pitch differs by 12\u00b0" in comparison.summary()

    with (tmp_path / "changes.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert rows == [
        {column: "" if value is None else str(value) for column, value in record.items()}
        for record in comparison.to_records()
    ]
    assert all(row["measure"][0].isalpha() for row in rows)
    waist = next(row for row in rows if row["measure"] == "retropalatal_min_axial_area_mm2")
    assert float(waist["percent_change"]) == pytest.approx(50, abs=2)
    assert waist["exceeds_limit"] == "True"

    page = ParsedPage.from_file(tmp_path / "comparison.html")
    assert {MARKUP_TEXT, comparison.finding, "Below the hard palate (mm)"} <= set(page.texts)
    assert f"+{float(waist['change']):.1f}" in page.texts
    assert len(page.decode_images()) == 2 + 3 * 2  # the midlines, and two views of three surfaces
    assert not page.find_elements("script")
    for text in ("DOE_JANE", "<b>x", "outlines only"):
        assert text not in page.source


def test_an_edited_table_is_never_replaced(visit_directories, tmp_path, capsys):
    (tmp_path / "changes.csv").write_text("my notes")
    contents = read_directory_contents(tmp_path)
    assert run_cli("compare", *visit_directories, "-o", tmp_path) == 2
    assert "changes.csv" in capsys.readouterr().err
    assert read_directory_contents(tmp_path) == contents


def test_the_table_of_a_batch_is_never_replaced(visits, tmp_path):
    with OutputDirectory(tmp_path).stage() as staging_directory:
        (staging_directory / "changes.csv").write_text("subject,measure")
    with pytest.raises(InputError, match="holds a batch"):
        compare(*visits).save(tmp_path)


def test_series_get_a_table_without_limits(tmp_path):
    comparison = compare(*(make_tube_result(Mode.SAGITTAL_CINE, [0, flag]) for flag in (1, 0)))
    comparison.save(tmp_path)
    comparison.save(tmp_path)
    page = ParsedPage.from_file(tmp_path / "comparison.html")
    assert "No measured limit" in page.texts
    assert not page.decode_images()


def test_other_modes_and_other_types_are_rejected(visits):
    with pytest.raises(InputError, match="static before, sagittal-cine after"):
        compare(visits[0], make_tube_result(Mode.SAGITTAL_CINE, [0]))
    with pytest.raises(InputError, match="after is of type dict"):
        compare(visits[0], visits[1].measurements)


def test_a_comparison_has_a_short_repr_and_an_escaped_view(visits):
    comparison = compare(*visits)
    assert len(repr(comparison)) < 80
    view = ParsedPage(comparison._repr_html_())
    assert "Exceeds the limit" in view.texts
    assert "<b>x" not in view.source
