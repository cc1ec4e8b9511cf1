import pytest

from UpperAirwaySegLib import InputError, Levels
from UpperAirwaySegLib.datasets.case_table import (
    TableLayout,
    escape_cell,
    read_case_table,
    read_table_layout,
)


def write_table(directory, content):
    path = directory / "cases.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize(
    "text",
    [
        "scan,group,hard_palate\nSüß/a.nii,=x,-35.5\nb.nii,,\n",
        "\ufeffScan;GROUP;Hard palate\r\nSüß\\a.nii;=x;-35,5\r\n;;\r\n\r\nb.nii;;\r\n;;\r\n",
        'sep=,\nMy study,,\n\n"scan", "group", "hardPalate",\n Süß/a.nii , =x,"-35,5",\nb.nii',
        "hard_palate_mm\tscan\tgroup\r\u221235.5 mm\tSüß/a.nii\t=x\rNA\tb.nii\t\r",
    ],
)
def test_all_dialects_give_the_same_rows(tmp_path, text):
    rows = read_case_table(write_table(tmp_path, text))
    assert [(row.get_path("scan"), row.get_text("group"), row.get_levels()) for row in rows] == [
        (tmp_path / "Süß" / "a.nii", "=x", Levels(hard_palate=-35.5)),
        (tmp_path / "b.nii", "", Levels()),
    ]
    assert [row.get_path("fat") for row in rows] == [None, None]


def test_a_single_column_is_not_split(tmp_path):
    (row,) = read_case_table(write_table(tmp_path, "scan\nDoe, 2; a.nii\n"))
    assert row.get_path("scan").name == "Doe, 2; a.nii"


def test_row_levels_override_the_defaults(tmp_path):
    (row,) = read_case_table(write_table(tmp_path, "scan,inferior,superior\na,-100,\n"))
    assert row.get_levels(Levels(20, None, -120)).coincide_with(Levels(20, None, -100))


def test_layout_gives_the_delimiter_and_the_header(tmp_path):
    path = write_table(tmp_path, "My study\n\nScan;;Hard palate (mm)\na.nii;;-35,5\n")
    assert read_table_layout(path) == TableLayout(
        ";", 3, ["scan", "", "hard_palate"], ["Scan", "", "Hard palate (mm)"]
    )


@pytest.mark.parametrize(
    ("content", "expected_text"),
    [
        ("file,group\na,b\n", "columns: scan"),
        ("scan\n\n", "no cases"),
        ("scan,Scan\na,b\n", "two columns scan"),
        ("scan,inferior\n\na,-35,5\n", "row 3: it has more cells"),
        ("scan;inferior\na;1.035,5\n", "row 2: inferior is '1.035,5'"),
        ('scan\n"a\nb\n', "never closed"),
        ("scan\nSüß\n".encode("cp1252"), "CSV UTF-8"),
    ],
)
def test_an_ambiguous_table_is_rejected(tmp_path, content, expected_text):
    with pytest.raises(InputError, match=expected_text):
        [row.get_levels() for row in read_case_table(write_table(tmp_path, content))]


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("column_index", range(3))
@pytest.mark.parametrize(
    "cells",
    [
        ('"x', "x", "x"),
        ('"', '"', "x"),
        ('"', "x", '"'),
        ('"', '"', '"'),
        ('"x', '"y"', "x"),
        ('"x', '5"', "x"),
    ],
)
def test_a_stray_quote_is_reported_with_its_line(tmp_path, delimiter, column_index, cells):
    rows = [["subject", "scan", "notes"], *([f"s{n}", f"p{n}", "x"] for n in range(4))]
    for row, cell in zip(rows[2:], cells, strict=True):
        row[column_index] = cell
    with pytest.raises(InputError, match="line 3: a quotation mark"):
        read_case_table(write_table(tmp_path, "\n".join(map(delimiter.join, rows))))


@pytest.mark.parametrize(
    ("text", "line_number"),
    [
        ('scan,group\na.nii,x\nb.nii,"x', 3),
        ('scan,group,study,notes\na.nii,",",x\n', 2),
        ('scan,group,study,notes\na.nii,"x\nb.nii,y"\n', 2),
        ('scan,group,study\na.nii,"x,"y"\n', 2),
        ('"My study\nscan,group\na.nii,x\n', 1),
        ('scan,notes\na.nii,"' + "b.nii,x\n" * 20_000, 2),
    ],
    ids=["last_row", "one_row", "short_rows", "reopened", "title", "long"],
)
def test_other_stray_quotes_are_reported(tmp_path, text, line_number):
    with pytest.raises(InputError, match=f"line {line_number}: a quotation mark"):
        read_case_table(write_table(tmp_path, text))


def test_quoted_notes_may_have_lines_delimiters_and_quotes(tmp_path):
    text = 'scan,"Study\nsite",notes\na.nii,x,"snores,\nuses ""CPAP"""\nb.nii,5" tube,"y" \n'
    rows = read_case_table(write_table(tmp_path, text))
    assert [list(row.cells.values()) for row in rows] == [
        ["a.nii", "x", 'snores,\nuses "CPAP"'],
        ["b.nii", '5" tube', "y"],
    ]


@pytest.mark.parametrize("cell", ['""""', "\u3003", "\u201d", "''"])
def test_a_saved_ditto_mark_is_not_a_value(tmp_path, cell):
    _, row = read_case_table(write_table(tmp_path, f"scan,subject\na,s1\nb,{cell}\n"))
    with pytest.raises(InputError, match="row 3: subject is a ditto mark"):
        row.get_text("subject")


def test_only_text_that_looks_like_a_formula_is_escaped():
    values = ["=1+1", " -x", "a=b", -3.5, None]
    assert list(map(escape_cell, values)) == ["'=1+1", "' -x", "a=b", -3.5, None]
