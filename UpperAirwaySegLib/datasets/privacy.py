"""Keeping source paths and header text out of the files that users share."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from ..io.formats import get_image_stem
from ..io.readers import find_companion_files
from ..io.sidecars import Sidecar
from ..io.writers import write_csv
from .case_table import escape_cell

#: The one file of an output directory that maps cases to their sources.
PRIVATE_FILE = "private_sources.csv"
#: Replaces a path in a shared table.
HIDDEN_PATH_TEXT = "private"

_PRIVATE_NOTICE = "PRIVATE: this file identifies patients. Do not share it with the results."
#: Matches the ``repr`` of a string, which is how messages quote a file's content.
_QUOTED_TEXT_PATTERN = re.compile(r"""(?<!\w)('[^']*'|"[^"]*'[^"]*")(?!\w)""")
_SEQUENCE_TERM_PATTERN = re.compile(
    r"t[12](w|star)?|pdw?|[234]d|\d{1,2}|p\d|[fw]|(ax|tra|sag|cor)(ial|nsverse|ittal|onal)?|iso"
    r"|[tf]?se|gre|[tf]fe|epi|mpr(age)?|f?spgr|bravo|vibe|lava|space|cube|flash|flair|stir|fs"
    r"|m?dixon|fat|water|in|opp|cine|dyn(amic)?|pre|post|head|neck|airway|locali[sz]er|scout",
    re.IGNORECASE,
)


def write_private_table(path: Path, rows: Iterable[Iterable[object]]) -> None:
    """Write ``rows``, the header included, to ``path`` below a line that marks it as private."""
    write_csv(path, [[_PRIVATE_NOTICE], *(map(escape_cell, row) for row in rows)])


def mask_paths(message: str, paths: Mapping[Path, str]) -> str:
    """Replace each of ``paths`` in ``message`` with its role, as in ``<scan>``.

    A file is also replaced where only its name occurs, and so are its companion files, the files
    that differ from it only in their suffix, and any archive that contains it.

    Parameters
    ----------
    paths
        The role of each file or directory.
    """
    role_by_pattern = {}
    for path, role in paths.items():
        if not path.name:
            continue
        # A directory's bare name may be an ordinary word, and no reader's message quotes it.
        role_by_pattern[re.escape(str(path))] = role
        files = [] if path.is_dir() else [path, *find_companion_files(path)]
        for file in (*files, *filter(Path.is_file, path.parents)):
            name = rf"{re.escape(get_image_stem(file))}(\.\w+)+|{re.escape(file.name)}"
            role_by_pattern[rf"({re.escape(str(file.parent))}[/\\])?({name})"] = role
    # The longest match first, since one path may be a part of another.
    matches = {
        match.group(): role
        for pattern, role in role_by_pattern.items()
        for match in re.finditer(rf"(?<!\w)({pattern})(?!\w)", message)
    }
    for text in sorted(matches, key=len, reverse=True):
        message = re.sub(rf"(?<![\w<]){re.escape(text)}(?!\w)", f"<{matches[text]}>", message)
    return message


def mask_quoted_text(message: str) -> str:
    """Mask what ``message`` quotes from a file, such as the name of a segment."""
    return _QUOTED_TEXT_PATTERN.sub("'*'", message)


def mask_series_description(description: str, sidecar: Sidecar) -> str:
    """Mask the identifiers in a SeriesDescription, which are those that ``sidecar`` lists.

    Converters omit PatientName by default. Any word may then be a name, so only the terms that
    describe a sequence are kept.
    """
    if not description:
        return ""
    from ..io.dicom.index import mask_identifiers  # pydicom is slow to import

    def get_identifier(keyword: str) -> str:
        text = str(sidecar.get(keyword) or "")
        # dcm2niix writes dates with hyphens, and StudyDate as a part of AcquisitionDateTime.
        if keyword == "StudyDate":
            text = text or str(sidecar.get("AcquisitionDateTime") or "").partition("T")[0]
        return text.replace("-", "") if keyword.endswith("Date") else text

    def mask_word(match: re.Match[str]) -> str:
        return match.group() if _SEQUENCE_TERM_PATTERN.fullmatch(match.group()) else "*"

    masked = mask_identifiers(description, get_identifier)
    return masked if sidecar.get("PatientName") else re.sub(r"[^\W_]+", mask_word, masked)
