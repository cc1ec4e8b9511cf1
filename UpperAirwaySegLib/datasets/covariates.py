"""Covariates: the columns of a case table that no option reads, such as age, BMI and AHI."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from ..io.formats import is_image_file
from .case_table import CaseRow, is_missing_value

#: A shorter patient ID may equal a measured value by chance.
MIN_PATIENT_ID_LENGTH = 5

_NUMBER_PATTERN = re.compile(r"[+-]?(\d+([.,]\d+)?|[.,]\d+)(e[+-]\d\d?)?", re.ASCII | re.IGNORECASE)
#: A number whose separator may be that of thousands.
_THOUSANDS_PATTERN = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
#: Digits that a number would not preserve: a leading zero, or more than a float's precision.
_CODE_PATTERN = re.compile(r"0\d+|[+-]?\d{16,}.*")
_PERSON = r"(patient|pat|pt|subject|participant|child|parent|mother|father)s?"
#: Matches the normalised header of a column that identifies a person.
_IDENTIFIER_HEADER_PATTERN = re.compile(
    rf"(({_PERSON}_?)?((first|last|middle|given|family|full|maiden|sur|fore|vor|nach)_?)?names?"
    r"|nom|pr[eé]nom|nombre|apellidos?|zip|mobile)(_\d+)?"
    r"|(.*_)?(initials|dob|d_o_b|date_?of_?birth|birth_?(date|day)|geburtsdatum|date_de_naissance"
    r"|mrn|ssn|social_security|medical_record|(nhs|hospital|insurance|patient)_?(id|no|number)"
    r"|accession|address|post(al)?_?code|zip_?code|(tele)?phone|e_?mail)(_.*)?"
)
#: Under a header such as "Patient", this is a name and not a code: several words without digits.
_FULL_NAME_PATTERN = re.compile(r"[^\W\d_]+([ ,.^'\u2019_-]+[^\W\d_]+)+\.?")
_EMAIL_PATTERN = re.compile(r"\w@[\w-]+\.[a-z]{2}", re.IGNORECASE)


def read_covariates(
    rows: Sequence[CaseRow], used_columns: Collection[str]
) -> tuple[list[dict[str, str]], list[str]]:
    """Read the columns of a table that are not among the normalised ``used_columns``.

    Returns
    -------
    For each of ``rows``, its text by unique header; and the headers of the columns that are
    omitted because they identify patients or hold paths. In a column of numbers, the text has a
    decimal point and a missing value is empty. An untitled column is named by its position.
    """
    layout, directory = rows[0].layout, rows[0].table_path.parent
    texts_by_header: dict[str, list[str]] = {}
    private_headers = []
    for index, (column, title) in enumerate(zip(layout.columns, layout.titles, strict=True)):
        texts = [row.texts[index] for row in rows]
        if column in used_columns or not (title or any(texts)):
            continue
        header = title or f"column_{index + 1}"
        if _is_private_column(column, set(texts), directory):
            private_headers.append(header)
            continue
        if header in texts_by_header:
            header = make_unique_header(header, {*texts_by_header, *layout.titles})
        texts_by_header[header] = _normalize_numbers(texts, layout.delimiter)
    covariates = [
        {header: texts[index] for header, texts in texts_by_header.items()}
        for index in range(len(rows))
    ]
    return covariates, private_headers


def make_unique_header(header: str, used_headers: Collection[str]) -> str:
    """Return ``header``, with a suffix such as ``_2`` if it is among ``used_headers``."""
    candidates = (f"{header}_{number}" for number in range(2, len(used_headers) + 2))
    return next(name for name in (header, *candidates) if name not in used_headers)


def is_number(text: str) -> bool:
    """Return whether ``text`` is only a decimal number, which no spreadsheet runs as a formula."""
    return "," not in text and _NUMBER_PATTERN.fullmatch(text) is not None


def parse_column(texts: Sequence[str]) -> list[str | float | None]:
    """Return a covariate's ``texts`` as numbers if all are, or else as text. Empty is None."""
    if all(is_number(text) and not _CODE_PATTERN.fullmatch(text) for text in texts if text):
        return [_parse_number(text) if text else None for text in texts]
    return [text or None for text in texts]


def find_patient_headers(covariates: Mapping[str, str], name: str, patient_id: str) -> list[str]:
    """Return the headers of the ``covariates`` that repeat a DICOM ``name`` or ``patient_id``."""
    identifiers = []
    # One word of a name is no evidence, because anonymised names are such as "Control^01".
    name_words = [word for word in _split_words(name) if word.isalpha() and len(word) > 1][:2]
    if len(name_words) > 1:
        identifiers.append(set(name_words))
    if len(patient_id) >= MIN_PATIENT_ID_LENGTH and _split_words(patient_id):
        identifiers.append(set(_split_words(patient_id)))
    return [
        header
        for header, text in covariates.items()
        if any(words.issubset(_split_words(text)) for words in identifiers)
    ]


def _is_private_column(column: str, texts: Collection[str], directory: Path) -> bool:
    """Return whether the normalised header ``column`` or its ``texts`` may identify a patient."""
    if _IDENTIFIER_HEADER_PATTERN.fullmatch(column):
        return True
    values = [text for text in texts if not is_missing_value(text)]
    if re.fullmatch(_PERSON, column) and any(map(_FULL_NAME_PATTERN.fullmatch, values)):
        return True
    return any(_EMAIL_PATTERN.search(text) or _is_path(text, directory) for text in values)


def _split_words(text: str) -> list[str]:
    """Split ``text`` at punctuation, without the leading zeros that a spreadsheet would drop."""
    return [word.lstrip("0") for word in re.findall(r"[^\W_]+", text.casefold())]


def _parse_number(text: str) -> float:
    return int(text) if text.lstrip("+-").isdigit() else float(text)


def _is_path(text: str, directory: Path) -> bool:
    """Return whether ``text`` names an image file, or a path that is absolute or exists."""
    path = text.strip('"').replace("\\", "/")
    if is_image_file(Path(path)) or re.match(r"([A-Za-z]:|~)/|//?[^/\s]+/", path):
        return True
    # Path.exists raises for some invalid names.
    return "/" in path.strip("/") and os.path.exists(directory / path)  # noqa: PTH110


def _normalize_numbers(texts: list[str], delimiter: str) -> list[str]:
    """Return ``texts`` with decimal points if all are numbers, and otherwise unchanged."""
    numbers = [
        "" if is_missing_value(text) else re.sub("^[\u2212\u2013]", "-", text) for text in texts
    ]
    if not any(numbers) or not all(_NUMBER_PATTERN.fullmatch(text) for text in numbers if text):
        return texts
    with_comma = [text for text in numbers if "," in text]
    with_point = [text for text in numbers if "." in text]
    # Only spreadsheets that use a decimal comma save a table with semicolons.
    may_group_by_comma = delimiter != ";" or bool(with_point)
    if with_comma and any(
        group and all(map(_THOUSANDS_PATTERN.fullmatch, group))
        for group in (with_comma if may_group_by_comma else [], with_point)
    ):
        return texts
    return [text.replace(",", ".") for text in numbers]
