"""Reading a CSV table of cases, as people type it and as spreadsheets save it."""

import csv
import io
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ..core.anatomy import LEVELS
from ..core.levels import Levels
from ..errors import InputError
from ..io.formats import is_image_file

#: If several delimiters give as many columns, the first is used. A tab splits no path, which
#: matters for a table of one column.
_DELIMITERS = "\t,;|"
_MISSING_VALUES = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-")
_NUMBER_PATTERN = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?")
_FORMULA_PREFIXES = tuple("=+-@\t\r\n")
_DITTO_PATTERN = re.compile("[-\u2013]? ?([\"\u201c-\u201e\u2033\u3003]+|['\u2019]{2}) ?[-\u2013]?")


class _RawRow(NamedTuple):
    """A CSV record with its unstripped ``cells``, and the ``lines`` from ``line_number`` on."""

    row_number: int
    cells: list[str]
    line_number: int
    lines: list[str]


@dataclass(frozen=True)
class TableLayout:
    """How a case table is laid out, for code that edits it in place.

    Attributes
    ----------
    header_row_number
        From 1, like ``CaseRow.row_number``.
    columns
        The name of each column, in snake case and without a unit. It may be empty, or repeat.
    titles
        The header of each column as it is written, on one line.
    """

    delimiter: str
    header_row_number: int
    columns: list[str]
    titles: list[str]


@dataclass(frozen=True)
class CaseRow:
    """One row of a case table. A column that the table lacks reads as an empty cell.

    Attributes
    ----------
    row_number
        From 1, as a spreadsheet shows it.
    texts
        The text of each column of ``layout``.
    """

    table_path: Path
    row_number: int
    layout: TableLayout
    texts: list[str]

    @cached_property
    def cells(self) -> dict[str, str]:
        """The text of each named column."""
        pairs = zip(self.layout.columns, self.texts, strict=True)
        return {column: text for column, text in pairs if column}

    def get_text(self, column: str) -> str:
        """Return the text in ``column`` as it is written.

        Raises
        ------
        InputError
            If it is a ditto mark, or the table has two such columns.
        """
        check_unique_columns(self.table_path, self.layout.columns, [column])
        text = self.cells.get(column, "")
        if _DITTO_PATTERN.fullmatch(text):
            raise self.create_error(f"{column} is a ditto mark. Write the value in every row.")
        return text

    def get_value(self, column: str) -> str | None:
        """Return the text in ``column``, or None if it is empty or a placeholder such as ``NA``."""
        text = self.get_text(column)
        return None if is_missing_value(text) else text

    def get_path(self, column: str) -> Path | None:
        """Return the path in ``column``, which is relative to the table and need not exist."""
        text = self.get_value(column)
        if text is None:
            return None
        text = text.strip('"').replace("\\", "/")  # Windows' "Copy as path" adds the quotes
        if text.startswith("~/"):
            return Path.home() / text.removeprefix("~/")
        return self.table_path.parent / text

    def get_number(self, column: str, unit: str = "") -> float | None:
        """Parse the number in ``column``, which may have a decimal comma and end in ``unit``.

        Returns
        -------
        The number, or None if the value is missing.

        Raises
        ------
        InputError
            If the text is not a number.
        """
        text = self.get_value(column)
        if text is None:
            return None
        digits = re.sub("[\u2212\u2013]", "-", text.lower()).removesuffix(unit).strip()
        if not _NUMBER_PATTERN.fullmatch(digits):
            raise self.create_error(
                f"{column} is {text!r}, which is not a number. Write it like -35.5."
            )
        return float(digits.replace(",", "."))

    def get_mode_name(self) -> str | None:
        """Return the ``mode`` cell spelt like a ``Mode`` value, or None. It is not validated."""
        text = self.get_value("mode")
        return None if text is None else re.sub(r"[\s_]+", "-", text.lower())

    def get_levels(self, defaults: Levels | None = None) -> Levels:
        """Return the row's levels, with ``defaults`` for those that it leaves empty.

        Raises
        ------
        InputError
            If a level is not a number, or the levels are out of order.
        """
        heights_mm = {}
        for level in LEVELS:
            height_mm = self.get_number(level, "mm")
            if height_mm is not None:
                heights_mm[level.value] = height_mm
        return replace(defaults or Levels(), **heights_mm)

    def create_error(self, message: str) -> InputError:
        """Return an exception whose text is the table's name, the row number and ``message``."""
        return InputError(f"{self.table_path.name}, row {self.row_number}: {message}")


def read_case_table(
    table_path: str | Path, required_columns: Sequence[str] = ("scan",)
) -> list[CaseRow]:
    """Read a table of cases, detecting its delimiter and its header row.

    Parameters
    ----------
    table_path
        A CSV file in UTF-8.
    required_columns
        The header is the first row that names all of these.

    Returns
    -------
    The rows below the header that are not empty. There is at least one.

    Raises
    ------
    InputError
        If the file cannot be read, has no cases, repeats a required column, or has a malformed row.
    """
    layout, raw_rows = _parse_table(Path(table_path), required_columns)
    return [_create_row(Path(table_path), raw_row, layout) for raw_row in raw_rows]


def read_table_layout(
    table_path: str | Path, required_columns: Sequence[str] = ("scan",)
) -> TableLayout:
    """Return a table's layout. The parameters and the errors are those of ``read_case_table``."""
    layout, _ = _parse_table(Path(table_path), required_columns)
    return layout


def check_unique_columns(table_path: Path, columns: list[str], names: Sequence[str]) -> None:
    """Raise ``InputError`` if one of ``names`` is repeated in the ``columns`` of ``table_path``."""
    for name in names:
        if columns.count(name) > 1:
            raise InputError(f"{table_path.name} has two columns {name}. Remove or rename one.")


def is_missing_value(text: str) -> bool:
    """Return whether ``text`` is empty or a placeholder such as ``NA``."""
    return text.lower() in _MISSING_VALUES


def _parse_table(
    table_path: Path, required_columns: Sequence[str]
) -> tuple[TableLayout, list[_RawRow]]:
    try:
        text = table_path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"The table {table_path} cannot be opened. Check the path.") from error
    except UnicodeDecodeError as error:
        raise InputError(
            f'{table_path.name} is not a table in UTF-8 text. In Excel, save it as "CSV UTF-8".'
        ) from error
    # With a final line break, a quotation that is still open there leaves it in the last cell.
    lines = io.StringIO(text.rstrip() + "\n").readlines()
    headers = {
        delimiter: _find_header(_iter_rows(table_path, lines, delimiter), required_columns)
        for delimiter in _DELIMITERS
    }
    # The delimiter is the one that splits the header into the most columns.
    delimiter = max(headers, key=lambda delimiter: len(headers[delimiter].cells))
    header = headers[delimiter]
    columns = [_normalize_column_name(title) for title in header.cells]
    path_indices = [index for index, name in enumerate(columns) if name in required_columns]

    data_rows = []
    for row in _iter_rows(table_path, lines, delimiter):
        if any(_has_stray_quote(cell, row, delimiter) for cell in row.cells) or _has_merged_rows(
            row, delimiter, len(columns), path_indices, table_path.parent
        ):
            raise _create_quote_error(table_path, row.line_number)
        if columns and row.row_number > header.row_number and "".join(row.cells).strip():
            data_rows.append(row)
    if not data_rows:
        raise InputError(
            f"{table_path.name} lists no cases. Provide a CSV file with one row for each case, "
            f"under a header that has the columns: {', '.join(required_columns)}."
        )
    check_unique_columns(table_path, columns, required_columns)
    titles = [" ".join(title.split()) for title in header.cells]
    return TableLayout(delimiter, header.row_number, columns, titles), data_rows


def _iter_rows(table_path: Path, lines: list[str], delimiter: str) -> Iterator[_RawRow]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line_index = 0
    try:
        for row_number, cells in enumerate(reader, 1):
            yield _RawRow(row_number, cells, line_index + 1, lines[line_index : reader.line_num])
            line_index = reader.line_num
    except csv.Error as error:  # a cell exceeds the csv module's size limit
        raise _create_quote_error(table_path, line_index + 1) from error


def _find_header(rows: Iterator[_RawRow], required_columns: Sequence[str]) -> _RawRow:
    """Return the first row that names all ``required_columns``, or a row without cells."""
    with suppress(InputError):  # the delimiter may be the wrong one
        for row in rows:
            if set(required_columns) <= set(map(_normalize_column_name, row.cells)):
                return row
    return _RawRow(0, [], 0, [])


def _has_stray_quote(cell: str, row: _RawRow, delimiter: str) -> bool:
    """Return whether a ditto mark opened or closed ``cell``, or its quotation was not closed."""
    text = cell.strip(" ")
    if text.startswith((delimiter, "\n")) or text.endswith("\n"):
        return True
    if "\n" in text and text.endswith(delimiter):
        return True
    # The quotation was closed by the mark that should have opened another cell.
    has_unpaired_quote = '"' in text and "".join(row.lines).count('"') % 2 == 1
    return has_unpaired_quote and (delimiter in text or "\n" in text)


def _has_merged_rows(
    row: _RawRow, delimiter: str, column_count: int, path_indices: list[int], directory: Path
) -> bool:
    """Return whether the lines of ``row`` are separate rows, as opposed to a note of several lines.

    They are if a cell spans as many delimiters as a row has, or a later line has a path of its own
    in one of the columns ``path_indices``. Paths are relative to ``directory``.
    """
    for index, cell in enumerate(row.cells):
        if "\n" in cell and (index in path_indices or cell.count(delimiter) >= column_count - 1):
            return True
    for line in row.lines[1:]:
        for index, cell in enumerate(line.split(delimiter)):
            text = cell.strip('" \n').replace("\\", "/")
            # Path.exists raises for some invalid names.
            is_path = is_image_file(Path(text)) or os.path.exists(directory / text)  # noqa: PTH110
            if text and index in path_indices and is_path:
                return True
    return False


def _create_quote_error(table_path: Path, line_number: int) -> InputError:
    return InputError(
        f"{table_path.name}, line {line_number}: a quotation mark is never closed in its cell, "
        "which would merge cells or rows. Close it, or replace a ditto mark with the value."
    )


def _normalize_column_name(title: str) -> str:
    """Convert both ``Hard palate (mm)`` and ``hardPalate`` to ``hard_palate``."""
    title = title.replace("%", " percent")  # "Fat (%)" is not the column of a fat image
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", title).lower())
    return re.sub(r"(_level)?(_mm|_s)?$", "", "_".join(words))


def _create_row(table_path: Path, raw_row: _RawRow, layout: TableLayout) -> CaseRow:
    column_count = len(layout.columns)
    padded_cells = [cell.strip() for cell in raw_row.cells] + [""] * column_count
    row = CaseRow(table_path, raw_row.row_number, layout, padded_cells[:column_count])
    if any(padded_cells[column_count:]):
        raise row.create_error(
            "it has more cells than the header. Quote any cell that contains the delimiter."
        )
    return row


def escape_cell(value: object) -> object:
    """Return ``value`` for an output table, escaping text that a spreadsheet would evaluate."""
    if not isinstance(value, str):
        return value
    text = value.encode(errors="replace").decode()  # a file name need not be valid Unicode
    return f"'{text}" if text.lstrip(" ").startswith(_FORMULA_PREFIXES) else text
