"""Pairing predicted and reference masks on the reference's voxels, which are never resampled."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..core.anatomy import LUMEN
from ..core.enums import CINE_MODES, Mode
from ..core.geometry import Grid, transform_points
from ..core.levels import Levels
from ..core.partitioning import CuttingPlanes, trim_to_levels
from ..core.segmentation import Mask, Segmentation, merge_masks
from ..errors import LabelsError
from ..io.label_resampling import resample_nearest
from .inputs import Annotation
from .metrics import ALL_AXES, MetricDomain, count_overlap, count_voxels, subtract_mask
from .options import EvaluationOptions
from .structures import find_comparable_structures

#: The centres of two images of one shape may be this many voxels apart along each axis.
MAX_CENTER_OFFSET_VOXELS = 1.0


@dataclass(frozen=True, kw_only=True)
class MaskPair:
    """One structure in one frame.

    Attributes
    ----------
    prediction, reference
        The masks on the lattice of ``domain``, without its ignored voxels.
    predicted_size, reference_size
        A cine's areas in square millimetres, or volumes in millilitres, each on its own grid.
    is_complete
        Whether neither mask extends into the ignore mask, so that the sizes are comparable.
    """

    frame_index: int
    structure: str
    prediction: Mask | None
    reference: Mask | None
    domain: MetricDomain
    predicted_size: float
    reference_size: float
    is_complete: bool


@dataclass(frozen=True, kw_only=True)
class MaskPairer:
    """Pairs the masks of any two annotations of one case.

    Attributes
    ----------
    frame_indices
        The frames that are scored.
    levels
        The airway of both annotations is trimmed to those that are set.
    ignore_masks
        The voxels that any of the readers left unannotated.
    """

    mode: Mode
    frame_indices: list[int]
    levels: Levels
    ignore_masks: list[Annotation]
    options: EvaluationOptions

    def iter_pairs(self, prediction: Annotation, reference: Annotation) -> Iterator[MaskPair]:
        """Yield each comparable structure in each frame, even if it is empty in both annotations.

        Raises
        ------
        LabelsError
            If ``prediction`` or an ignore mask cannot belong to the images of ``reference``.
        """
        for annotation in (prediction, *self.ignore_masks):
            _check_same_images(annotation, reference)
        for frame_index in self.frame_indices:
            predicted_frame = self.trim_frame(prediction, frame_index)
            reference_frame = self.trim_frame(reference, frame_index)
            domain = self._create_domain(frame_index, prediction.grid, reference.grid)
            aligned_frame = align_labels(predicted_frame, domain.grid, domain.surface_axes)
            for name, members in self._select_structures(predicted_frame, reference_frame).items():
                predicted_mask = aligned_frame.get_union(members)
                reference_mask = reference_frame.get_union(members)
                ignored_count = count_overlap(predicted_mask, domain.ignore_mask)
                ignored_count += count_overlap(reference_mask, domain.ignore_mask)
                yield MaskPair(
                    frame_index=frame_index,
                    structure=name,
                    prediction=subtract_mask(predicted_mask, domain.ignore_mask),
                    reference=subtract_mask(reference_mask, domain.ignore_mask),
                    domain=domain,
                    predicted_size=self._compute_size(predicted_frame, members),
                    reference_size=self._compute_size(reference_frame, members),
                    is_complete=ignored_count == 0,
                )

    def trim_frame(self, annotation: Annotation, frame_index: int) -> Segmentation:
        """Return the frame ``frame_index`` of ``annotation``, trimmed to the levels."""
        frame, planes = annotation.frames[frame_index], self.levels.get_planes()
        if not planes:
            return frame
        if self.mode == Mode.STATIC:
            return trim_to_levels(frame, CuttingPlanes.create(frame, planes, planes))[0]
        return trim_to_levels(frame, CuttingPlanes(planes, planes))[0]

    def _select_structures(
        self, prediction: Segmentation, reference: Segmentation
    ) -> dict[str, tuple[str, ...]]:
        options = self.options
        components: dict[str, tuple[str, ...]]
        if self.mode == Mode.AXIAL_CINE:
            # Only an axial slice can close completely, so an empty frame is annotated too.
            components = {"airway": LUMEN}
        else:
            components = find_comparable_structures(
                prediction, reference, options.airway_parts, has_whole_walls=options.has_whole_walls
            )
        return {name: members for name, members in components.items() if name in options.structures}

    def _get_surface_axes(self, grid: Grid) -> tuple[int, ...]:
        if self.mode in CINE_MODES:
            return tuple(axis for axis in ALL_AXES if axis != 2 - grid.slice_axis)
        return ALL_AXES

    def _get_voxel_size(self, grid: Grid) -> float:
        """Return a cine's pixel area in square millimetres, or a voxel's volume in millilitres."""
        if self.mode in CINE_MODES:
            return float(grid.spacing_mm[::-1][list(self._get_surface_axes(grid))].prod())
        return grid.voxel_volume_ml

    def _compute_size(self, frame: Segmentation, members: tuple[str, ...]) -> float:
        return count_voxels(frame.get_union(members)) * self._get_voxel_size(frame.grid)

    def _create_domain(
        self, frame_index: int, prediction_grid: Grid, reference_grid: Grid
    ) -> MetricDomain:
        axes = self._get_surface_axes(reference_grid)
        ignore_mask = merge_masks(
            align_labels(annotation.frames[frame_index], reference_grid, axes).get_union(LUMEN)
            for annotation in self.ignore_masks
        )
        # Either file may be cropped, so the larger one gives the field of view.
        field_of_view_size = max(
            float(np.prod(grid.shape)) * self._get_voxel_size(grid)
            for grid in (prediction_grid, reference_grid)
        )
        voxel_count = field_of_view_size / self._get_voxel_size(reference_grid)
        return MetricDomain(
            grid=reference_grid,
            voxel_count=voxel_count - count_voxels(ignore_mask),
            surface_axes=axes,
            ignore_mask=ignore_mask,
        )


def align_labels(
    labels: Segmentation, grid: Grid, unbounded_axes: tuple[int, ...] = ALL_AXES
) -> Segmentation:
    """Resample ``labels`` to the lattice of ``grid``, by nearest neighbour.

    Parameters
    ----------
    unbounded_axes
        The array axes (0 is k) along which a mask may extend beyond ``grid``, so that a false
        positive outside a cropped reference still counts.

    Returns
    -------
    The labels, whose boxes may have negative starts.
    """
    if labels.grid.matches(grid):
        return Segmentation(grid, labels.masks)
    named_masks = [
        (name, _align_mask(mask, labels.grid, grid, unbounded_axes))
        for name, mask in labels.masks.items()
    ]
    return Segmentation.from_masks(named_masks, grid)


def _align_mask(
    mask: Mask, source: Grid, target: Grid, unbounded_axes: tuple[int, ...]
) -> Mask | None:
    mask_grid = source.crop(mask.box)
    corners_kji = transform_points(target.ras_to_ijk, mask_grid.corners_ras)[:, ::-1]
    starts, stops = np.floor(corners_kji.min(axis=0)), np.ceil(corners_kji.max(axis=0)) + 1
    box = tuple(
        slice(int(starts[axis]), int(stops[axis])) if axis in unbounded_axes else slice(0, size)
        for axis, size in enumerate(target.shape)
    )
    voxels = resample_nearest(mask.voxels.view(np.uint8), mask_grid, target.crop(box))
    return Mask.from_array(voxels > 0, box)


def _check_same_images(annotation: Annotation, reference: Annotation) -> None:
    """Reject another frame count or position, as when an export has lost the origin."""
    file_names = f"{annotation.path.name} and {reference.path.name}"
    if len(annotation.frames) != len(reference.frames):
        raise LabelsError(
            f"{file_names} have {len(annotation.frames)} and {len(reference.frames)} frames. "
            "Provide labels for all frames of the series, and leave the unannotated ones empty."
        )
    # Grids that are both cropped to their labels need not overlap.
    if annotation.is_cropped and reference.is_cropped:
        return
    if not _has_same_position(annotation.grid, reference.grid):
        raise LabelsError(
            f"{file_names} have different positions in patient space. Check that they belong to "
            "one scan, and save them with its geometry."
        )


def _has_same_position(grid: Grid, reference_grid: Grid) -> bool:
    center_ras = grid.corners_ras.mean(axis=0)
    reference_center_ras = reference_grid.corners_ras.mean(axis=0)
    if grid.shape == reference_grid.shape:
        offset_ijk = reference_grid.ras_to_ijk[:3, :3] @ (center_ras - reference_center_ras)
        return bool(np.abs(offset_ijk).max() <= MAX_CENTER_OFFSET_VOXELS)
    return bool(grid.contains(reference_center_ras) or reference_grid.contains(center_ras))
