"""Reading label files. Values are never assumed to be the standard ones without evidence."""

import difflib
import json
import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..core.anatomy import (
    LUMEN,
    STRUCTURE_NAME_BY_VALUE,
    STRUCTURES,
    normalize_name,
    parse_structure_name,
)
from ..core.custom_structures import READY_CUSTOM_STRUCTURES, clean_title
from ..core.geometry import Grid
from ..core.head_pose import HeadPose
from ..core.image import Scan, Series
from ..core.limits import SERIES_SPACING_LIMITS_MM
from ..core.segmentation import FrameMasks, Mask, Segmentation
from ..core.types import Array
from ..errors import LabelsError, Parameter, ScanError
from .custom_labels import CustomLabel, CustomLabels, check_same_grid
from .dicom.detection import is_dicom_file
from .formats import NIFTI_SUFFIXES, has_suffix, is_image_file
from .label_plausibility import describe_implausibility
from .nifti import DESCRIPTION_KEY, read_nifti_description
from .ownership import OutputDirectory
from .readers import read_image, read_stored_image
from .stored_image import make_unreadable_file_error

#: The NIfTI description of a label image that UpperAirwaySeg wrote, with the standard values.
STANDARD_LABELS_DESCRIPTION = "UpperAirwaySeg labels, format 1"
#: The label map that stands for the standard values.
STANDARD_LABEL_MAP = "standard"
MAX_LABEL_COUNT = 255
#: Labels that were saved as scaled floats differ from integers by less than this.
MAX_LABEL_ROUNDING_ERROR = 0.1
#: A label map's name with this ``difflib`` ratio to a standard one is taken for a misspelling.
MIN_MISSPELLING_RATIO = 0.8

#: ``"standard"``, a JSON file, or a mapping from label values or segment names to structure names.
type LabelMap = str | Path | Mapping[str, str | None] | Mapping[int, str | None] | None
#: A validated ``LabelMap``: by label value (as text) or segment name, a standard structure's name
#: or a custom structure's title. None ignores a label.
type LabelMapping = dict[str, str | None]

#: The key that marks a file as a Slicer segmentation.
_FIRST_SEGMENT_KEY = "Segment0_Name"
_BACKGROUND_KEY = "0"
_AIRWAY_VALUE = STRUCTURES["airway"].value
_LUMEN_PART_VALUES = [STRUCTURES[name].value for name in LUMEN if name != "airway"]


class _JsonObject(list[tuple[object, object]]):
    """The (key, value) pairs of a JSON object, in which a key may repeat."""


@dataclass(frozen=True, eq=False)
class _LabelImage:
    """A static label file: its ``layers`` (k, j, i), their ``grid`` and the header's text."""

    layers: list[Array]
    grid: Grid
    metadata: Mapping[str, str]


class _Segment(NamedTuple):
    """The voxels of one layer that have one value, and their structure's name or custom title."""

    structure_name: str
    layer_index: int
    value: int


@dataclass(frozen=True)
class _SegmentNaming:
    """The user's ``mapping`` of segments, and whether any other name is a custom structure's."""

    mapping: LabelMapping
    allow_unknown_names: bool

    def resolve_name(
        self, title: str, number: int | None, *, is_empty: bool, segment_id: str = ""
    ) -> str | None:
        """Return a segment's standard name or custom title, or None to ignore the segment.

        As in a Slicer scene, a standard structure that was renamed is known by its ``segment_id``.
        """
        if (key := normalize_label_key(title)) in self.mapping:
            return self.mapping[key]
        if number is not None and str(number) in self.mapping:
            return self.mapping[str(number)]
        title = clean_title(title)
        if name := parse_structure_name(title) or parse_structure_name(segment_id):
            return name
        if self.allow_unknown_names or normalize_name(title) in READY_CUSTOM_STRUCTURES:
            return title
        if is_empty:
            return None
        raise LabelsError(
            f"The segment {title!r} is not named after a structure.",
            parameter=Parameter.LABEL_MAP,
            remedy="Rename it, or set {parameter} to a file that maps it to a structure "
            "(null ignores it).",
        )


def read_label_map(label_map: LabelMap) -> LabelMapping | None:
    """Load and validate ``label_map``. Return None if it is None. Any name for 0 is ignored.

    Raises
    ------
    LabelsError
        If its file is not a JSON object, or it repeats a key or misspells a structure.
    """
    if label_map is None:
        return None
    if label_map == STANDARD_LABEL_MAP:
        return _get_standard_mapping()
    entries = _read_label_map_file(label_map) if isinstance(label_map, str | Path) else label_map
    if isinstance(entries, Mapping):
        entries = _JsonObject(entries.items())
    if not isinstance(entries, _JsonObject):
        raise LabelsError(
            f"The label map is of type {type(entries).__name__}. "
            'It must map each value to a structure, as in {"1": "tongue"}.'
        )
    mapping: LabelMapping = {}
    for raw_key, text in entries:
        key = normalize_label_key(raw_key)
        if key in mapping:
            raise LabelsError(
                f"The label map repeats the key {key!r}. Give each value or segment name once."
            )
        is_ignored = text is None or key == _BACKGROUND_KEY
        mapping[key] = None if is_ignored else _parse_mapped_name(key, text)
    return mapping


def _parse_mapped_name(key: str, text: object) -> str:
    """Return the standard name or the custom title ``text``, to which a label map maps ``key``."""
    if isinstance(text, str) and text.strip():
        if name := parse_structure_name(text):
            return name
        name = normalize_name(text)
        candidates = [other for other in STRUCTURES if abs(len(other) - len(name)) <= 1]
        if not difflib.get_close_matches(name, candidates, cutoff=MIN_MISSPELLING_RATIO):
            return clean_title(text)
    raise LabelsError(
        f"The label map maps {key!r} to {text!r}, which is not a structure. Map each label to "
        "null, which ignores it, to a clearly different name for a structure of your own, or to "
        f"one of: {', '.join(STRUCTURES)}."
    )


def normalize_label_key(key: object) -> str:
    """Return a label value or segment name as a ``LabelMapping`` key: "01" and 1.0 give "1"."""
    text = unicodedata.normalize("NFC", str(key)).strip()
    match = re.fullmatch(r"\+?0*([0-9]+)(\.0*)?", text)
    return match[1] if match else text


def read_labels(
    path: str | Path,
    label_map: LabelMap = None,
    *,
    allow_empty: bool = False,
    allow_unknown_names: bool = False,
    original: Segmentation | None = None,
    reference_grid: Grid | None = None,
    frame_of_reference_uid: str = "",
) -> Segmentation:
    """Read static labels on their own grid.

    Parameters
    ----------
    path
        A Slicer ``.seg.nrrd``, a DICOM SEG or RTSTRUCT, or a label image in a format that
        ``read_scan`` reads.
    label_map
        The meaning of its values. UpperAirwaySeg's own label images need none, nor do segments
        that are named after structures.
    allow_empty
        Return an empty segmentation for an image that is all zeros, instead of raising.
    allow_unknown_names
        Read any other name of a segment or in ``label_map`` as a custom structure, instead of
        raising. That is always done in UpperAirwaySeg's own files, and for the
        ``READY_CUSTOM_STRUCTURES``.
    original
        The segmentation from which the file was written, before an editor changed it. It gives the
        custom structures' titles if the editor dropped them from a label image's header.
    reference_grid, frame_of_reference_uid
        The scan's grid, which an RTSTRUCT requires, and its FrameOfReferenceUID if known. DICOM
        labels that do not fit them are rejected.

    Raises
    ------
    LabelsError
        If the file is unreadable or holds no structure, or a label has no known meaning.
    """
    path = Path(path)
    if not allow_unknown_names:
        _check_mapped_names(read_label_map(label_map) or {}, READY_CUSTOM_STRUCTURES)
    if _is_dicom_label_file(path):
        naming = _SegmentNaming(_read_segment_mapping(label_map), allow_unknown_names)
        segmentation = _read_dicom_segments(path, naming, reference_grid, frame_of_reference_uid)
        if not (allow_empty or _has_structure(segmentation, counts_custom=allow_unknown_names)):
            raise _make_no_structure_error(path)
        return segmentation
    try:
        image = _read_label_image(path)
    except ScanError as error:
        raise LabelsError.from_error(error) from error
    if allow_empty and not any(layer.any() for layer in image.layers):
        return Segmentation(image.grid, {})

    layers = image.layers
    description = image.metadata.get(DESCRIPTION_KEY, "")
    is_standard = description.startswith(STANDARD_LABELS_DESCRIPTION)
    is_mapping_inferred = False
    named_masks: list[tuple[str, Mask | None]] = []
    if _FIRST_SEGMENT_KEY in image.metadata:
        accepts_unknown = allow_unknown_names or is_standard
        naming = _SegmentNaming(_read_segment_mapping(label_map), accepts_unknown)
        segments = list(_iter_named_segments(image, naming))
    else:
        if len(layers) > 1:
            raise _make_not_labels_error(path)
        layers = [_round_label_values(path, layers[0])]
        mapping = read_label_map(label_map)
        # A binary mask derived from a standard label image often keeps its header.
        if mapping is None and is_standard and layers[0].max() > 1:
            mapping, is_mapping_inferred = _get_standard_mapping(), True
        if mapping == _get_standard_mapping():
            for title, value, covered_mask in _read_custom_labels(path, image.grid, original):
                mapping[str(value)] = title
                named_masks.append((title, _select_labelled_voxels(covered_mask, layers[0])))
        segments = _find_numbered_segments(path, layers[0], mapping)

    named_masks += [
        (segment.structure_name, Mask.from_array(layers[segment.layer_index] == segment.value))
        for segment in segments
    ]
    segmentation = _create_segmentation(named_masks, image.grid)
    if not _has_structure(segmentation, counts_custom=allow_unknown_names or is_standard):
        raise _make_no_structure_error(path)
    if is_mapping_inferred:
        _check_standard_values(path, segmentation)
    return replace(segmentation, head_pose=HeadPose.from_text(description))


def read_label_frames(path: Path, series: Series) -> Series:
    """Read the values of the label file at ``path`` as frames on the grid of ``series``.

    The file may be 4D or a 3D stack of frames, and may have another voxel order.

    Raises
    ------
    LabelsError
        If the file is unreadable, or does not have the series' grid and frame count.
    """
    try:
        labels = read_image(path, allow_time_spacing=True)
    except ScanError as error:
        raise LabelsError.from_error(error) from error
    if isinstance(labels, Scan):
        differing_axes = np.flatnonzero(labels.grid.size_ijk != series.grid.size_ijk).tolist()
        if differing_axes:
            labels = Series.from_stack(labels.voxels, labels.ijk_to_ras, differing_axes[0])
        else:
            labels = Series(labels.voxels[None], labels.ijk_to_ras)
    if len(labels) == len(series) and not labels.grid.matches(series.grid):
        with suppress(ValueError):  # Raised if one grid is not a permutation of the other.
            scans = [
                Scan(labels.frames[index], labels.ijk_to_ras).reorder_like(series.grid)
                for index in range(len(labels))
            ]
            labels = Series([scan.voxels for scan in scans], scans[0].ijk_to_ras)
    if len(labels) != len(series) or not labels.grid.matches(series.grid):
        raise LabelsError(
            f"{path.name} does not have the series' grid and its {len(series)} frames. "
            "Check that the labels belong to this series, and save them with its geometry."
        )
    return labels


def read_series_labels(
    path: str | Path, series: Series, label_map: LabelMap = None, *, allow_empty: bool = False
) -> FrameMasks:
    """Read each frame's airway: the union of its lumen labels. Tissue labels are ignored.

    Parameters
    ----------
    path, series
        As for ``read_label_frames``.
    label_map
        The meaning of the file's values. UpperAirwaySeg's own label images need none.
    allow_empty
        Accept a file in which no frame has an airway.

    Raises
    ------
    LabelsError
        If the file does not fit ``series`` or holds no airway, or a value is no standard structure.
    """
    path = Path(path)
    labels = read_label_frames(path, series)
    mapping = read_label_map(label_map)
    is_standard = (
        has_suffix(path, NIFTI_SUFFIXES)
        and read_nifti_description(path) == STANDARD_LABELS_DESCRIPTION
    )
    masks = []
    for index in range(len(labels)):
        values = _round_label_values(path, labels.frames[index])
        # Other labels that were drawn over a standard label image often keep its header. A series'
        # standard lumen is undivided, so a frame that has only parts of it uses other values.
        has_other_values = np.isin(values, _LUMEN_PART_VALUES).any() and _AIRWAY_VALUE not in values
        default_mapping = _get_standard_mapping() if is_standard and not has_other_values else None
        segments = _find_numbered_segments(path, values, mapping or default_mapping)
        # A batch shares its label map with static scans, so only the values in use are checked.
        _check_mapped_names({str(segment.value): segment.structure_name for segment in segments})
        lumen_values = [segment.value for segment in segments if segment.structure_name in LUMEN]
        masks.append(Mask.from_array(np.isin(values, lumen_values)))
    if not (allow_empty or any(masks)):
        raise LabelsError(f"{path.name} has no labelled airway. Check the file and the label map.")
    return masks


def _check_mapped_names(mapping: LabelMapping, custom_names: Collection[str] = ()) -> None:
    """Raise ``LabelsError`` if ``mapping`` has a custom title that is not in ``custom_names``.

    The caller would ignore that label, which may be a standard structure under another name.
    """
    for key, title in mapping.items():
        if title and title not in STRUCTURES and normalize_name(title) not in custom_names:
            raise LabelsError(
                f"The label map maps {key!r} to {title!r}, which is not a standard structure. "
                "Custom ones are only measured, in static scans. Map it to null, which ignores it, "
                f"or to one of: {', '.join(STRUCTURES)}."
            )


def _create_segmentation(named_masks: list[tuple[str, Mask | None]], grid: Grid) -> Segmentation:
    """Build a segmentation from masks that have a standard name or a custom title."""
    standard, custom = [], []
    for text, mask in named_masks:
        if name := parse_structure_name(clean_title(text)):
            standard.append((name, mask))
        else:
            custom.append((text, mask))
    return Segmentation.from_masks(standard, grid).add_custom_masks(custom)


def _has_structure(segmentation: Segmentation, *, counts_custom: bool) -> bool:
    return not segmentation.is_empty if counts_custom else bool(segmentation.masks)


def _read_custom_labels(path: Path, grid: Grid, original: Segmentation | None) -> list[CustomLabel]:
    """Return the custom labels in the header of the file at ``path``, or those of ``original``."""
    if stored := CustomLabels.read(path, grid):
        return stored.labels
    if original is None or not original.custom_masks:
        return []
    values = original.to_labels(include_custom=True)
    labels = CustomLabels.from_segmentation(original, values).labels
    if any(label.covered_mask for label in labels):
        check_same_grid(path, original.grid, grid)
    return labels


def _select_labelled_voxels(mask: Mask | None, labels: Array) -> Mask | None:
    """Return ``mask`` without the voxels that an edit has erased from ``labels`` (k, j, i)."""
    return mask.select_voxels(labels[mask.box][mask.voxels] != 0) if mask else None


def _read_label_map_file(path: str | Path) -> object:
    try:
        return json.loads(Path(path).read_bytes(), object_pairs_hook=_JsonObject)
    except (OSError, ValueError, RecursionError) as error:
        raise LabelsError(
            f"The label map {path} cannot be read as UTF-8 JSON: {error}.",
            parameter=Parameter.LABEL_MAP,
            remedy='Set {parameter} to a file such as {"1": "tongue", "2": "mandible"}, '
            'or to "standard".',
        ) from error


def _check_standard_values(path: Path, segmentation: Segmentation) -> None:
    """Raise ``LabelsError`` if an edited file with the standard header has other label values."""
    cause = describe_implausibility(segmentation)
    if cause and OutputDirectory(path.parent).find_unowned_files([path.name]):
        raise LabelsError(
            f"{path.name} has UpperAirwaySeg's header, but its label values seem to mean other "
            f"structures: {cause}.",
            parameter=Parameter.LABEL_MAP,
            remedy="Set {parameter} to a JSON file, or to standard if the values are right.",
        )


def _get_standard_mapping() -> LabelMapping:
    return {str(value): name for value, name in STRUCTURE_NAME_BY_VALUE.items()}


def _read_segment_mapping(label_map: LabelMap) -> LabelMapping:
    # Editors number their segments arbitrarily, so the standard values do not apply to segments.
    return {} if label_map == STANDARD_LABEL_MAP else read_label_map(label_map) or {}


def _is_dicom_label_file(path: Path) -> bool:
    with suppress(OSError):  # The reader of other formats reports it.
        return not is_image_file(path) and is_dicom_file(path)
    return False


def _read_dicom_segments(
    path: Path, naming: _SegmentNaming, reference_grid: Grid | None, frame_of_reference_uid: str
) -> Segmentation:
    from .dicom.labels import read_dicom_labels  # pydicom is slow to import

    grid, segments = read_dicom_labels(path, reference_grid, frame_of_reference_uid)
    named_masks = [
        (name, mask)
        for number, title, mask in segments
        if number or mask  # A label-map SEG describes its background as segment 0.
        if (name := naming.resolve_name(title, number, is_empty=mask is None))
    ]
    return _create_segmentation(named_masks, grid)


def _read_label_image(path: Path) -> _LabelImage:
    if not path.is_file():
        raise LabelsError(f"There is no file {path}. Check the path.")
    if not is_image_file(path):
        raise make_unreadable_file_error(path)
    stored = read_stored_image(path, allow_layers=True)
    if len(stored.frames) > 1 and _FIRST_SEGMENT_KEY not in stored.metadata:
        raise _make_not_3d_error(path)
    layers = [stored.frames[index] for index in range(len(stored.frames))]
    image = _LabelImage(layers, Grid(layers[0].shape, stored.ijk_to_ras), stored.metadata)
    image.grid.validate(SERIES_SPACING_LIMITS_MM)
    return image


def _make_no_structure_error(path: Path) -> LabelsError:
    return LabelsError(f"{path.name} has no labelled structure. Check the file and the label map.")


def _make_not_3d_error(path: Path) -> LabelsError:
    return LabelsError(f"{path.name} is not one 3D label image. Provide a single volume.")


def _make_not_labels_error(path: Path) -> LabelsError:
    return LabelsError(
        f"{path.name} does not look like labels, which are at most {MAX_LABEL_COUNT} distinct "
        "integers. Give the scan first and the labels second, and never interpolate labels."
    )


def _round_label_values(path: Path, values: Array) -> Array:
    """Round scaled floats to integers. Raise ``LabelsError`` if ``values`` look like an image."""
    if values.dtype.kind == "c":
        raise _make_not_labels_error(path)
    rounded = values
    if values.dtype.kind == "f":
        rounded = values.round()
        if not np.abs(values - rounded).max() < MAX_LABEL_ROUNDING_ERROR:
            raise _make_not_labels_error(path)
    if len(np.unique(rounded[rounded != 0])) > MAX_LABEL_COUNT:
        raise _make_not_labels_error(path)
    return rounded


def _find_numbered_segments(
    path: Path, labels: Array, mapping: LabelMapping | None
) -> list[_Segment]:
    """Return a segment for each value in ``labels`` that ``mapping`` does not ignore."""
    if mapping is None:
        raise LabelsError(
            f"{path.name} does not say what its label values mean.",
            parameter=Parameter.LABEL_MAP,
            remedy="Set {parameter} to a JSON file, or to standard for UpperAirwaySeg's values.",
        )
    values = [int(value) for value in np.unique(labels[labels != 0])]
    unmapped_values = [str(value) for value in values if str(value) not in mapping]
    if unmapped_values:
        raise LabelsError(
            f"{path.name} holds values that the label map lacks: {', '.join(unmapped_values)}. "
            "Add them to it (null ignores a value)."
        )
    return [_Segment(name, 0, value) for value in values if (name := mapping[str(value)])]


def _iter_named_segments(image: _LabelImage, naming: _SegmentNaming) -> Iterator[_Segment]:
    """Yield the segments of a Slicer segmentation that ``naming`` does not ignore."""
    fields_by_index: dict[int, dict[str, str]] = {}
    for key, text in image.metadata.items():
        if match := re.fullmatch(r"Segment(\d+)_(\w+)", key):
            fields_by_index.setdefault(int(match[1]), {})[match[2]] = text
    # Slicer before 4.11 wrote neither field: each segment had its own layer, with the value 1.
    is_legacy = not any("LabelValue" in fields for fields in fields_by_index.values())

    for index, fields in sorted(fields_by_index.items()):
        title = fields.get("Name", "")
        layer_text = fields.get("Layer", str(index) if is_legacy else "0")
        value_text = fields.get("LabelValue", "1" if is_legacy else "")
        layer_index = int(layer_text) if layer_text.isdecimal() else -1
        value = int(value_text) if value_text.isdecimal() else -1
        if not 0 <= layer_index < len(image.layers) or value < 1:
            raise LabelsError(
                f"The segment {title!r} has an invalid layer ({layer_text!r}) or label value "
                f"({value_text!r}). Save the file again."
            )
        # Label values repeat across layers, so they identify a segment only in a single layer.
        number = value if len(image.layers) == 1 else None
        is_empty = not (image.layers[layer_index] == value).any()
        segment_id = fields.get("ID", "")
        if name := naming.resolve_name(title, number, is_empty=is_empty, segment_id=segment_id):
            yield _Segment(name, layer_index, value)
