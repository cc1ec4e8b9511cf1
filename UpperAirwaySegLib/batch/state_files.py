"""The versioned JSON files that hold a cohort's state: ``cohort.json`` and ``case.json``."""

import json
from collections.abc import Mapping
from pathlib import Path

from ..errors import InputError
from ..io.atomic import write_atomically

STATE_FORMAT = 2


def write_state_file(path: Path, data: Mapping[str, object]) -> None:
    """Write ``data`` and the format number to ``path`` atomically."""
    with write_atomically(path) as staging_path:
        text = json.dumps({"format": STATE_FORMAT, **data}, indent=1)
        staging_path.write_text(text, encoding="utf-8")


def read_state_file(path: Path) -> Mapping[str, object] | None:
    """Read the data that ``write_state_file`` wrote to ``path``.

    Returns
    -------
    The data with its ``format``, or None if the file is absent or is not a state file.

    Raises
    ------
    InputError
        If the file has a newer format.
    """
    try:
        data = dict(json.loads(path.read_bytes()))
        file_format = data["format"]
        is_newer = file_format > STATE_FORMAT
    except (FileNotFoundError, NotADirectoryError, KeyError, TypeError, ValueError):
        return None
    if is_newer:
        raise InputError(
            f"{path} has format {file_format}, from a newer UpperAirwaySeg. Update UpperAirwaySeg."
        )
    return data
