"""Binary masks of named structures on a grid."""

import base64
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import TypedDict

import numpy as np

from .anatomy import (
    LUMEN,
    STRUCTURE_NAME_BY_VALUE,
    STRUCTURES,
    Structure,
    normalize_name,
    parse_structure_name,
)
from .custom_structures import check_custom_count, clean_title, create_custom_structures
from .geometry import Grid
from .head_pose import HeadPose
from .types import Array, Box

_WHOLE_GRID = (slice(0, None),) * 3


class MaskDict(TypedDict):
    """A stored ``Mask``: each axis's start and stop, and the base64 of its zlib-compressed bits."""

    box: list[list[int]]
    bits: str


@dataclass(frozen=True, eq=False)
class Mask:
    """A non-empty binary mask, stored only within its bounding box. None stands for an empty one.

    Attributes
    ----------
    box
        The bounding box in the grid.
    voxels
        The booleans (k, j, i) within ``box``.
    """

    box: Box
    voxels: Array

    @classmethod
    def from_array(cls, voxels: Array, box: Box = _WHOLE_GRID) -> "Mask | None":
        """Crop a boolean array (k, j, i) that covers ``box``. Return None if it is all False."""
        bounding_box = find_bounding_box(voxels)
        if bounding_box is None:
            return None
        offsets = [extent.start for extent in box]
        return cls(_shift_box(bounding_box, offsets), voxels[bounding_box].copy())

    @classmethod
    def from_dict(cls, data: MaskDict) -> "Mask":
        """Restore a mask from the output of ``to_dict``."""
        shape = [stop - start for start, stop in data["box"]]
        bits = np.frombuffer(zlib.decompress(base64.b64decode(data["bits"])), np.uint8)
        voxels = np.unpackbits(bits, count=int(np.prod(shape))).reshape(shape) > 0
        return cls(tuple(slice(start, stop) for start, stop in data["box"]), voxels)

    def to_dict(self) -> MaskDict:
        """Return the mask as JSON-compatible values."""
        return {
            "box": [[extent.start, extent.stop] for extent in self.box],
            "bits": base64.b64encode(zlib.compress(np.packbits(self.voxels).tobytes())).decode(),
        }

    def to_array(self, box: Box) -> Array:
        """Return the mask as a boolean array over ``box``, without its voxels outside that."""
        voxels = np.zeros([extent.stop - extent.start for extent in box], bool)
        common = _intersect_boxes(self.box, box)
        voxels[_shift_box(common, [-extent.start for extent in box])] = self._get_view(common)
        return voxels

    def select_voxels(self, is_selected: Array) -> "Mask | None":
        """Return a subset. ``is_selected`` has one boolean for each mask voxel, in array order."""
        if is_selected.all():
            return self
        voxels = self.voxels.copy()
        voxels[self.voxels] = is_selected
        return Mask.from_array(voxels, self.box)

    def touches_edge(self, grid: Grid) -> bool:
        """Return whether the mask has a voxel on a face of ``grid``."""
        return any(
            extent.start == 0 or extent.stop == size
            for extent, size in zip(self.box, grid.shape, strict=True)
        )

    def compute_centroid_ijk(self) -> Array:
        """Return the mean coordinates (3,) of the voxels, relative to the corner of ``box``."""
        counts_ji = self.voxels.sum(axis=0, dtype=np.uint32)
        counts_k = np.array([np.count_nonzero(plane) for plane in self.voxels])
        marginals = counts_ji.sum(axis=0), counts_ji.sum(axis=1), counts_k
        return np.array([counts @ np.arange(len(counts)) / counts.sum() for counts in marginals])

    def crop(self, box: Box) -> "Mask | None":
        """Return the part of the mask that lies in ``box``."""
        common = _intersect_boxes(self.box, box)
        return self if common == self.box else Mask.from_array(self._get_view(common), common)

    def _get_view(self, box: Box) -> Array:
        return self.voxels[_shift_box(box, [-extent.start for extent in self.box])]

    def overlaps(self, other: "Mask") -> bool:
        """Return whether ``other`` has a voxel in common with this mask."""
        box = _intersect_boxes(self.box, other.box)
        return bool((self._get_view(box) & other._get_view(box)).any())

    def equals(self, other: "Mask | None") -> bool:
        """Return whether ``other`` has exactly the same voxels."""
        return (
            other is not None
            and self.box == other.box
            and np.array_equal(self.voxels, other.voxels)
        )


#: The airway in each frame of a series; None where a frame has no lumen.
type FrameMasks = list[Mask | None]


def find_bounding_box(values: Array) -> Box | None:
    """Return the bounding box of the non-zero ``values`` (k, j, i), or None if there are none.

    This is much faster than ``scipy.ndimage.find_objects``.
    """
    if not values.any():
        return None
    projection = values.max(axis=0)
    rows = _find_nonzero_extent(projection.max(axis=1))
    columns = _find_nonzero_extent(projection.max(axis=0))
    return _find_nonzero_extent(values[:, rows, columns].max(axis=(1, 2))), rows, columns


def _find_nonzero_extent(values: Array) -> slice:
    indices = np.flatnonzero(values)
    return slice(int(indices[0]), int(indices[-1]) + 1)


def _shift_box(box: Box, offsets: list[int]) -> Box:
    return tuple(
        slice(extent.start + offset, extent.stop + offset)
        for extent, offset in zip(box, offsets, strict=True)
    )


def _intersect_boxes(box: Box, other: Box) -> Box:
    starts = [max(first.start, second.start) for first, second in zip(box, other, strict=True)]
    return tuple(
        slice(start, max(start, min(first.stop, second.stop)))
        for start, first, second in zip(starts, box, other, strict=True)
    )


def get_enclosing_box(masks: Iterable[Mask]) -> Box:
    """Return the bounding box of one or more ``masks``."""
    return tuple(
        slice(min(extent.start for extent in extents), max(extent.stop for extent in extents))
        for extents in zip(*(mask.box for mask in masks), strict=True)
    )


def merge_masks(masks: Iterable[Mask | None]) -> Mask | None:
    """Return the union of ``masks``, or None if all are None."""
    non_empty = [mask for mask in masks if mask]
    if not non_empty:
        return None
    if len(non_empty) == 1:
        return non_empty[0]
    box = get_enclosing_box(non_empty)
    voxels = np.zeros([extent.stop - extent.start for extent in box], bool)
    for mask in non_empty:
        voxels[_shift_box(mask.box, [-extent.start for extent in box])] |= mask.voxels
    return Mask(box, voxels)


@dataclass(frozen=True, eq=False)
class Segmentation:
    """Masks by structure name. An absent structure has no entry, and edited masks may overlap.

    Attributes
    ----------
    head_pose
        For a result's segmentation, and one read from its label files, the pose in which it was
        measured. Measuring it again then gives the same numbers without running the locator.
    custom_masks
        The structures that a user added, by title, with None for an empty segment. No level cuts
        them. Use ``add_custom_masks`` to build it.
    """

    grid: Grid
    masks: dict[str, Mask]
    head_pose: HeadPose | None = None
    custom_masks: dict[str, Mask | None] = field(default_factory=dict)

    @classmethod
    def from_labels(cls, labels: Array, grid: Grid, box: Box = _WHOLE_GRID) -> "Segmentation":
        """Convert a label image (k, j, i) with the standard values that covers ``box``."""
        bounding_box = find_bounding_box(labels)
        if bounding_box is None:
            return cls(grid, {})
        cropped = np.ascontiguousarray(labels[bounding_box])
        box = _shift_box(bounding_box, [extent.start for extent in box])
        named_masks = (
            (name, Mask.from_array(cropped == value, box))
            for value, name in STRUCTURE_NAME_BY_VALUE.items()
        )
        return cls.from_masks(named_masks, grid)

    @classmethod
    def from_masks(
        cls, named_masks: Iterable[tuple[str, Mask | None]], grid: Grid
    ) -> "Segmentation":
        """Build a segmentation from (structure name, mask) pairs, merging those of one name."""
        masks_by_name: dict[str, list[Mask | None]] = {name: [] for name in STRUCTURES}
        for name, mask in named_masks:
            masks_by_name[name].append(mask)
        merged = {name: merge_masks(masks) for name, masks in masks_by_name.items()}
        return cls(grid, {name: mask for name, mask in merged.items() if mask})

    @property
    def is_empty(self) -> bool:
        """Whether no structure, standard or custom, has a voxel."""
        return not (self.masks or any(self.custom_masks.values()))

    def add_custom_masks(self, titled_masks: Iterable[tuple[str, Mask | None]]) -> "Segmentation":
        """Return a copy that also has these (title, mask) pairs, merging those of one name.

        A title that names a standard structure is a ``ValueError``.

        Raises
        ------
        LabelsError
            If there would be more than ``MAX_CUSTOM_STRUCTURE_COUNT``.
        """
        groups: dict[str, tuple[str, list[Mask | None]]] = {}
        for text, mask in (*self.custom_masks.items(), *titled_masks):
            title = clean_title(text)
            if parse_structure_name(title):
                raise ValueError(f"The custom title {title!r} names a standard structure.")
            groups.setdefault(normalize_name(title), (title, []))[1].append(mask)
        check_custom_count(len(groups))
        merged = {title: merge_masks(masks) for title, masks in groups.values()}
        return replace(self, custom_masks=merged)

    def get_custom_segments(self) -> list[tuple[Structure, Mask | None]]:
        """Return each custom structure with its mask, by increasing label value."""
        return [
            (structure, self.custom_masks[structure.title])
            for structure in create_custom_structures(self.custom_masks)
        ]

    def get_segments(self) -> list[tuple[Structure, Mask | None]]:
        """Return each standard structure that is present with its mask, then the custom ones."""
        standard = [(STRUCTURES[name], mask) for name, mask in self.masks.items()]
        return [*standard, *self.get_custom_segments()]

    def to_labels(self, *, include_custom: bool = False) -> Array:
        """Return a uint8 label image (k, j, i) with the standard values.

        Where masks overlap, lumen takes precedence over tissue, and a part over ``airway``. With
        ``include_custom``, the custom structures take the voxels that remain.
        """
        labels = np.zeros(self.grid.shape, np.uint8)
        for structure, custom_mask in self.get_custom_segments() if include_custom else ():
            if custom_mask:
                labels[custom_mask.box][custom_mask.voxels] = structure.value
        for name in sorted(self.masks, key=lambda name: (name in LUMEN, name != "airway")):
            mask = self.masks[name]
            labels[mask.box][mask.voxels] = STRUCTURES[name].value
        return labels

    def find_differing_structures(self, other: "Segmentation") -> list[str]:
        """Return the names of the structures whose voxels differ in ``other``."""
        masks, other_masks = self.get_all_masks(), other.get_all_masks()
        equal = [name for name, mask in masks.items() if mask.equals(other_masks.get(name))]
        return [name for name in masks | other_masks if name not in equal]

    def get_all_masks(self) -> dict[str, Mask]:
        """Return the masks of the standard and the custom structures that have one, by name."""
        custom = {structure.name: mask for structure, mask in self.get_custom_segments() if mask}
        return self.masks | custom

    def replace_masks(self, named_masks: Iterable[tuple[str, Mask | None]]) -> "Segmentation":
        """Return ``from_masks`` of ``named_masks`` on this grid, with these custom structures."""
        standard = Segmentation.from_masks(named_masks, self.grid)
        return replace(standard, custom_masks=self.custom_masks)

    def merge(self, other: "Segmentation") -> "Segmentation":
        """Return each structure's union with its mask in ``other``, which has the same grid."""
        merged = self.replace_masks([*self.masks.items(), *other.masks.items()])
        return merged.add_custom_masks(other.custom_masks.items())

    def get_union(self, names: Iterable[str]) -> Mask | None:
        """Return the union of the structures in ``names``, or None if all are absent."""
        return merge_masks(self.masks.get(name) for name in names)

    def get_cropped_union(self, names: Iterable[str], box: Box) -> Mask | None:
        """Return the voxels of ``get_union(names)`` that lie in ``box``."""
        masks = (self.masks[name] for name in names if name in self.masks)
        return merge_masks(mask.crop(box) for mask in masks)

    def get_points_ras(self, mask: Mask) -> Array:
        """Return the centres (n, 3) of ``mask``'s voxels, in array order."""
        return self.grid.crop(mask.box).get_points_ras(mask.voxels)

    def compute_volume_ml(self, mask: Mask | None) -> float:
        """Return the volume of ``mask``, or zero for None."""
        if mask is None:
            return 0.0
        return int(np.count_nonzero(mask.voxels)) * self.grid.voxel_volume_ml

    def split_into_layers(self) -> list[list[str]]:
        """Group the names of ``get_all_masks`` so that no two in a group overlap."""
        masks = self.get_all_masks()
        layers: list[list[str]] = [[]]
        for name, mask in masks.items():
            for layer in layers:
                if not any(mask.overlaps(masks[other_name]) for other_name in layer):
                    layer.append(name)
                    break
            else:
                layers.append([name])
        return layers
