"""Adding a corrected result to a training directory. This module does not import torch."""

import csv
import hashlib
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..core.anatomy import PRIMARY_LEVELS
from ..core.types import Array
from ..datasets.case import METADATA_COLUMNS
from ..datasets.case_table import read_case_table, read_table_layout
from ..errors import InputError
from ..export.label_files import write_label_nifti, write_series_label_nifti
from ..io.atomic import write_atomically
from ..io.nifti import TimeAxis, write_nifti
from ..io.ownership import OutputDirectory
from ..io.writers import write_scan
from ..measurement.schema import Measurements
from ..pipeline.results import Result, SeriesResult

CASE_TABLE_FILE = "cases.csv"

_STANDARD_COLUMNS = ("case", "scan", "labels", *METADATA_COLUMNS, "mode", *map(str, PRIMARY_LEVELS))
_BYTE_ORDER_MARK = "\ufeff"


def add_case(folder: str | Path, result: Result | SeriesResult, *, subject: str = "") -> str:
    """Write a result's scan, labels and levels, and list them in the directory's ``cases.csv``.

    The files hold only voxels and geometry. Adding a scan again replaces its files and levels, and
    backs up a file that was edited since. The table's delimiter, headers, other rows and other
    cells are preserved.

    Parameters
    ----------
    folder
        A directory that is empty, does not exist, or has a ``cases.csv``.
    result
        Every structure and every frame of it counts as correct.
    subject
        The value of the ``subject`` cell. If empty, an existing value is kept.

    Returns
    -------
    The case's name, which is derived from a checksum of the scan's voxels.

    Raises
    ------
    InputError
        If the directory holds files but no table, or its table cannot be read.
    """
    directory = Path(folder)
    table_path = directory / CASE_TABLE_FILE
    if table_path.exists():
        table = _EditableTable.read(table_path)
    elif any(directory.glob("[!.]*")):  # a new table would hide the cases in those files
        raise InputError(
            f"{directory} has no {CASE_TABLE_FILE}. Choose an empty directory, or one that has."
        )
    else:
        table = _EditableTable.create()

    frames = _read_frames(result)
    checksum = hashlib.sha256()
    for frame in frames:
        checksum.update(np.ascontiguousarray(frame, np.float32).data)
    name = f"case-{checksum.hexdigest()[:10]}"
    scan_file = f"{name}/scan.nii.gz"
    label_file = f"{name}/labels.nii.gz"

    cells = {"case": name, "scan": scan_file, "labels": label_file, "mode": str(result.mode)}
    cells |= _get_level_cells(result.measurements)
    if subject:
        cells["subject"] = subject
    table.add_missing_columns(_STANDARD_COLUMNS)
    table.set_cells(name, cells)

    # The table is the user's to edit, so it is merged above and has no recorded checksum.
    with (
        write_atomically(table_path) as staged_table_path,
        OutputDirectory(directory).stage(back_up_conflicts=True) as staging_directory,
    ):
        table.write(staged_table_path)
        (staging_directory / name).mkdir()
        _write_images(result, frames, staging_directory / scan_file, staging_directory / label_file)
    return name


def _read_frames(result: Result | SeriesResult) -> list[Array]:
    """Return a series' frames, or a scan in RAS order as a single frame."""
    if isinstance(result, SeriesResult):
        return [result.series.frames[index] for index in range(len(result.series))]
    return [result.scan.to_ras_order().voxels]


def _write_images(
    result: Result | SeriesResult, frames: list[Array], scan_path: Path, label_path: Path
) -> None:
    if isinstance(result, SeriesResult):
        write_nifti(scan_path, frames, result.series.grid, time_axis=TimeAxis(len(frames), None))
        # The labels get the layout of the scan's file, not of the file that the series came from.
        series = replace(result.series, times_s=None, stack_grid=None, nifti_forms=None)
        write_series_label_nifti(label_path, result.masks, series)
    else:
        write_scan(result.scan, scan_path)
        write_label_nifti(label_path, result.labels, result.segmentation.grid)


def _get_level_cells(measurements: Measurements) -> dict[str, str]:
    """Return a static scan's levels as text. One that is out of view is left to the locator."""
    cells = dict.fromkeys(map(str, PRIMARY_LEVELS), "")
    if measurements["mode"] == "static":
        for level, height_mm in measurements["levels_mm"].items():
            if level in cells and height_mm is not None:
                cells[level] = str(height_mm)
    return cells


@dataclass(kw_only=True)
class _EditableTable:
    """A case table as text, so that whatever is not edited is written back as it was read.

    Attributes
    ----------
    records
        The text of each CSV record, without its line terminator. Titles and blank lines count.
    columns
        The normalized name of each column of the header.
    data_indices
        The indices in ``records`` of the rows that define cases.
    index_by_case
        The index in ``records`` of the first row with each ``case`` cell.
    """

    records: list[str]
    columns: list[str]
    header_index: int
    data_indices: list[int]
    index_by_case: dict[str, int]
    delimiter: str = ","
    line_terminator: str = "\r\n"
    prefix: str = ""

    @classmethod
    def create(cls) -> "_EditableTable":
        return cls(
            records=[",".join(_STANDARD_COLUMNS)],
            columns=list(_STANDARD_COLUMNS),
            header_index=0,
            data_indices=[],
            index_by_case={},
        )

    @classmethod
    def read(cls, path: Path) -> "_EditableTable":
        rows = read_case_table(path)
        layout = read_table_layout(path)
        text = path.read_bytes().decode()
        lines = io.StringIO(text.removeprefix(_BYTE_ORDER_MARK), newline="").readlines()
        reader = csv.reader(lines, delimiter=layout.delimiter, skipinitialspace=True)
        records = []
        line_index = 0
        for _ in reader:  # a quoted cell may span several lines
            records.append("".join(lines[line_index : reader.line_num]).rstrip("\r\n"))
            line_index = reader.line_num
        return cls(
            records=records,
            columns=list(layout.columns),
            header_index=layout.header_row_number - 1,
            data_indices=[row.row_number - 1 for row in rows],
            index_by_case={row.get_text("case"): row.row_number - 1 for row in reversed(rows)},
            delimiter=layout.delimiter,
            line_terminator=lines[0].removeprefix(lines[0].rstrip("\r\n")),
            prefix=_BYTE_ORDER_MARK if text.startswith(_BYTE_ORDER_MARK) else "",
        )

    def add_missing_columns(self, columns: Sequence[str]) -> None:
        for column in columns:
            if column not in self.columns:
                self.columns.append(column)
                self.records[self.header_index] += self.delimiter + column
                for index in self.data_indices:
                    self.records[index] += self.delimiter

    def set_cells(self, case_name: str, cells: Mapping[str, str]) -> None:
        """Set ``cells``, by column, in the row of ``case_name``, which is appended if absent."""
        index = self.index_by_case.setdefault(case_name, len(self.records))
        if index == len(self.records):
            self.records.append("")
            self.data_indices.append(index)
        [values] = csv.reader(
            [self.records[index]], delimiter=self.delimiter, skipinitialspace=True
        )
        values += [""] * (len(self.columns) - len(values))
        for column, value in cells.items():
            values[self.columns.index(column)] = value
        buffer = io.StringIO()
        csv.writer(buffer, delimiter=self.delimiter).writerow(values)
        self.records[index] = buffer.getvalue().removesuffix("\r\n")

    def write(self, path: Path) -> None:
        text = "".join(record + self.line_terminator for record in self.records)
        path.write_bytes((self.prefix + text).encode())
