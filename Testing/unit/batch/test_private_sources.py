import csv

from UpperAirwaySegLib.batch.private_sources import read_private_sources, write_private_sources
from UpperAirwaySegLib.datasets.case import Case, ImageSource

MAX_SPREADSHEET_CELL_LENGTH = 32_767


def test_a_long_series_and_any_name_survive_a_round_trip(tmp_path):
    hashed_files = tuple(f"{index:016x}" for index in range(10_000))
    scan = ImageSource('/Süß\n"\udcff ', hashed_files=hashed_files)
    case = Case(identity="1 =x", name="=x", scan=scan, directory_name="=x")
    write_private_sources(tmp_path, [case])
    assert read_private_sources(tmp_path) == {"=x": case}
    with (tmp_path / "private_sources.csv").open(encoding="utf-8", newline="") as file:
        *_, cells = csv.reader(file)
    assert cells[0] == "'=x"
    assert max(map(len, cells)) <= MAX_SPREADSHEET_CELL_LENGTH
