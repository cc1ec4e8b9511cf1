"""Joining the series into which an exporter has split one acquisition.

Only series of one patient, study, frame of reference and protocol are joined, and only if they lie
in one directory, or each in its own subdirectory of one.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from dataclasses import replace

from .series import DicomSeries, compute_digest

#: Two single images with one SeriesNumber are more often unrelated than a volume or a cine.
MIN_JOINED_IMAGE_SERIES = 3
#: Siemens XA numbers the time points of series n from n times this, plus one.
XA_SERIES_NUMBER_FACTOR = 1000


def join_split_series(all_series: list[DicomSeries]) -> list[DicomSeries]:
    """Return ``all_series``, with the parts of each split acquisition replaced by one series."""
    for get_group_key, is_one_acquisition in (
        (_get_image_group_key, _is_one_image_series),
        (_get_time_point_group_key, _is_one_time_series),
    ):
        joined_by_part_id: dict[int, DicomSeries] = {}
        for parts in _group_series(all_series, get_group_key):
            if is_one_acquisition(parts):
                joined_by_part_id |= dict.fromkeys(map(id, parts), _join_parts(parts))
        replaced = [joined_by_part_id.get(id(series), series) for series in all_series]
        all_series = list({id(series): series for series in replaced}.values())
    return all_series


def _group_series(
    all_series: list[DicomSeries], get_group_key: Callable[[DicomSeries], Hashable | None]
) -> list[list[DicomSeries]]:
    candidates = [
        (series, (series.protocol_key, group_key), series.directory)
        for series in all_series
        if series.protocol_key and (group_key := get_group_key(series)) is not None
    ]
    series_counts = Counter((key, directory) for _, key, directory in candidates)
    groups = defaultdict(list)
    for series, key, directory in candidates:
        has_own_directory = series_counts[key, directory] == 1
        scope = directory.parent if has_own_directory else directory
        groups[key, has_own_directory, scope].append(series)
    return list(groups.values())


def _get_image_group_key(series: DicomSeries) -> Hashable | None:
    """Return a key if ``series`` is one image, or its echoes, as with one UID for each slice."""
    signatures = series.signatures
    is_one_slice = len({signature.position_lps for signature in signatures}) == 1
    contrast_count = len({signature.contrast_attributes for signature in signatures})
    if is_one_slice and contrast_count == len(signatures):
        return series.number, series.start_time
    return None


def _is_one_image_series(parts: list[DicomSeries]) -> bool:
    """Return whether ``parts`` can be one series. A repeated acquisition repeats its instances."""
    instances = [
        (signature.position_lps, signature.contrast_attributes, signature.instance_number)
        for series in parts
        for signature in series.signatures
    ]
    return len(parts) >= MIN_JOINED_IMAGE_SERIES and len(set(instances)) == len(instances)


def _get_time_point_group_key(series: DicomSeries) -> Hashable | None:
    """Return a key if ``series`` is static and numbered like a time point of Siemens XA.

    Philips uses such numbers too, but for different reconstructions of one acquisition.
    """
    if not (series.is_siemens and series.number.isdecimal()):
        return None
    base_number, time_point = divmod(int(series.number), XA_SERIES_NUMBER_FACTOR)
    signatures = series.signatures
    images = {(signature.position_lps, signature.contrast_attributes) for signature in signatures}
    if base_number and time_point and len(images) == len(signatures):
        return base_number, frozenset(contrast for _, contrast in images)
    return None


def _is_one_time_series(parts: list[DicomSeries]) -> bool:
    """Return whether ``parts`` are different acquisitions of the same slices.

    A part that lacks slices is joined too, so that reading reports it.
    """
    positions = [{signature.position_lps for signature in series.signatures} for series in parts]
    acquisitions = {
        frozenset((entry.acquisition_number, entry.time_key) for entry in series.signatures)
        for series in parts
    }
    numbers = {series.number for series in parts}
    return len(parts) == len(acquisitions) == len(numbers) > 1 and len(
        set().union(*positions)
    ) == max(map(len, positions))


def _join_parts(parts: list[DicomSeries]) -> DicomSeries:
    parts = sorted(parts, key=lambda series: (series.number.zfill(12), series.key))
    first_part, last_part = parts[0], parts[-1]
    number = first_part.number
    if last_part.number != number:
        number += f"-{last_part.number}"
    return replace(
        first_part,
        key=compute_digest(first_part.key, "joined"),
        number=number,
        parts=parts,
        # A corrupt file can be in several parts.
        paths=list(dict.fromkeys(path for series in parts for path in series.paths)),
        signatures_by_path={
            path: signatures
            for series in parts
            for path, signatures in series.signatures_by_path.items()
        },
        frames_by_path={
            path: frames for series in parts for path, frames in series.frames_by_path.items()
        },
    )
