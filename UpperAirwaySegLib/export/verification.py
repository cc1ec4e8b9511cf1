"""Evidence that UpperAirwaySeg wrote a result file that no ownership record lists.

Format 1 had no record, and a copied directory may have lost it. Each function returns False or
nothing for a file that is missing or unreadable.
"""

import csv
import math
from collections.abc import Iterable
from contextlib import suppress
from html.parser import HTMLParser
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..io.labels import STANDARD_LABEL_MAP, read_labels
from ..measurement.schema import STORED_DECIMALS, StaticMeasurements

MAX_HTML_HEAD_BYTES = 1 << 18


def has_html_generator(path: Path, generator: str) -> bool:
    """Return whether the head of the page at ``path`` names ``generator``, of any version."""
    parser = _GeneratorParser()
    # Python 3.12 raises AssertionError for a malformed "<![" section.
    with suppress(OSError, AssertionError), path.open("rb") as file:
        parser.feed(file.read(MAX_HTML_HEAD_BYTES).decode(errors="replace"))
    return any(name.startswith(generator) for name in parser.generators)


def has_prefix(path: Path, prefix: bytes) -> bool:
    """Return whether the file at ``path`` starts with ``prefix``."""
    with suppress(OSError), path.open("rb") as file:
        return file.read(len(prefix)) == prefix
    return False


def has_only_rows(path: Path, expected_rows: Iterable[Iterable[object]]) -> bool:
    """Return whether each row of the CSV file at ``path`` starts one of ``expected_rows``.

    Later formats append rows and columns, so an earlier format's table is accepted too.
    """
    try:
        with path.open(encoding="utf-8", newline="") as file:
            header, *rows = csv.reader(file)
    except (OSError, ValueError, csv.Error):
        return False
    expected_cells = {
        tuple("" if cell is None else str(cell) for cell in row)[: len(header)]
        for row in expected_rows
    }
    return expected_cells.issuperset(map(tuple, [header, *rows]))


def find_verified_structures(
    label_path: Path, segmentation_path: Path, measurements: StaticMeasurements
) -> list[str]:
    """Return the file stems of the structures in two label files, or none if either may be edited.

    A result's unedited files have the same voxels, and the volumes in ``measurements``.
    """
    try:
        labels = read_labels(label_path, STANDARD_LABEL_MAP).to_labels(include_custom=True)
        segmentation = read_labels(segmentation_path, STANDARD_LABEL_MAP)
    except InputError:
        return []
    segments = [(structure, mask) for structure, mask in segmentation.get_segments() if mask]
    volumes_ml = {
        structure.name: segmentation.compute_volume_ml(mask) for structure, mask in segments
    }
    entries = {**measurements["structures"], **measurements.get("custom_structures", {})}
    custom_names = {structure.name for structure, _ in segments if structure.is_custom}
    has_stored_volumes = custom_names <= entries.keys() and all(
        math.isclose(
            volumes_ml.get(name, 0.0), entry["volume_ml"] or 0.0, abs_tol=10**-STORED_DECIMALS
        )
        for name, entry in entries.items()
    )
    if has_stored_volumes and np.array_equal(segmentation.to_labels(include_custom=True), labels):
        return [structure.file_stem for structure, _ in segments]
    return []


class _GeneratorParser(HTMLParser):
    """Collects the content of each ``<meta name="generator">`` that precedes a page's body."""

    def __init__(self) -> None:
        super().__init__()
        self.generators: list[str] = []
        self._is_in_body = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = dict(attrs)
        if tag == "body":
            self._is_in_body = True
        elif tag == "meta" and attributes.get("name") == "generator" and not self._is_in_body:
            self.generators.append(attributes.get("content") or "")
