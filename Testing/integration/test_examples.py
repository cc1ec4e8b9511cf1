import runpy

import pytest

import UpperAirwaySegLib
from support.paths import REPOSITORY_ROOT
from support.visits import make_visit


def test_the_example_finds_the_change_between_two_visits(tmp_path, monkeypatch, capsys):
    waist_voxels_by_name = {"first.nii": 5, "second.nii": 9}
    monkeypatch.setitem(  # the networks have their own tests, and would take ten seconds here
        vars(UpperAirwaySegLib),
        "segment",
        lambda path: make_visit(waist_voxels=waist_voxels_by_name[path.name]),
    )
    example = runpy.run_path(str(REPOSITORY_ROOT / "examples" / "compare_visits.py"))
    example["main"]([str(tmp_path), *waist_voxels_by_name])

    table = capsys.readouterr().out.partition("percent_change")[2]
    rows = {line.split()[0]: line.split()[1:] for line in table.splitlines()}
    assert float(rows["retropalatal_min_axial_area_mm2"][2]) == pytest.approx(80, abs=1)
    assert "tongue_volume_ml" not in rows
    assert (tmp_path / "change" / "comparison.html").is_file()
