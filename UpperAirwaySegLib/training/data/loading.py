"""Reading a case's image, and its label values with ``IGNORE_LABEL`` where it is unannotated."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from ...baselines.registry import BASELINES
from ...core.anatomy import IGNORE_LABEL
from ...core.enums import CINE_MODES, Mode
from ...core.geometry import Grid, transform_points
from ...core.image import Scan, Series
from ...core.mode_detection import resolve_mode
from ...core.types import Array
from ...errors import InputError, LabelsError, Parameter
from ...export.label_files import stack_frame_labels
from ...inference.bias_correction import BiasCorrectedImage
from ...inference.cine import Cine, SlicePlane
from ...io.label_resampling import has_same_voxel_lattice, resample_labels, resample_nearest
from ...io.labels import LabelMap, read_label_frames, read_labels, read_series_labels
from ...io.readers import read_scan, read_volume
from .cases import TrainingCase

#: At most this many annotated frames of a 3D+time series are used, evenly spaced.
MAX_VOLUMES_PER_SERIES = 24
#: An annotation is sparse if its median run of labelled slices along an axis is at most this.
MAX_SPARSE_RUN_SLICES = 2


@dataclass(frozen=True, kw_only=True)
class AnnotatedCine:
    """A single-slice cine with its labels.

    Attributes
    ----------
    label_plane
        The plane of the labels, whose pixels may be finer than the cine's.
    label_frames
        The label values (t, k, j, i).
    """

    cine: Cine
    label_plane: SlicePlane
    label_frames: Array

    def stack_images(self, step_mm: float) -> BiasCorrectedImage:
        """Return all frames as a stack in which they are ``step_mm`` apart."""
        return self.cine.stack_frames(range(len(self.cine)), step_mm)

    def stack_labels(self, step_mm: float) -> Scan:
        """Return the labels of all frames as a stack in which they are ``step_mm`` apart."""
        pixels = [self.label_plane.extract_pixels(frame) for frame in self.label_frames]
        return self.label_plane.stack_pixels(pixels, step_mm)


def read_case_image(case: TrainingCase) -> tuple[Mode, Scan | Series]:
    """Return the resolved mode and the image of ``case``.

    A case that was made for a cine network has that network's mode. Any other 3D image that was
    made for a network is a volume, and a single volume can stand for a 3D+time series.
    """
    role_modes = {BASELINES.get_cine_mode(role) for role in case.roles}
    cine_mode = next((mode for mode in CINE_MODES if mode in role_modes), None)
    image = case.scan.read_image(cine_mode or case.mode)
    if cine_mode is None and isinstance(image, Scan):
        if case.mode == Mode.DYNAMIC_3D:
            return Mode.DYNAMIC_3D, image
        if case.roles:
            return Mode.STATIC, image
    return resolve_mode(image, cine_mode or case.mode)


def iter_annotated_volumes(
    case: TrainingCase, image: Scan | Series, label_map: LabelMap
) -> Iterator[tuple[int, Scan, Scan]]:
    """Yield a static ``image`` of ``case``, or the annotated frames of a series.

    Each item is the frame's index, the volume and its labels. The labels are read with
    ``label_map``, and are in RAS voxel order.

    Raises
    ------
    InputError
        If the labels or the ignore mask cannot be read, or do not fit ``image``.
    """
    if isinstance(image, Scan):
        yield 0, image, _read_volume_labels(case, image.grid, label_map).to_ras_order()
        return
    label_frames = _read_frame_labels(case, image, label_map, can_close=False)
    annotated_indices = np.flatnonzero((label_frames != IGNORE_LABEL).any(axis=(1, 2, 3)))
    selection = np.linspace(0, len(annotated_indices) - 1, MAX_VOLUMES_PER_SERIES).astype(int)
    for index in np.unique(annotated_indices[selection]).tolist():
        labels = Scan(label_frames[index], image.ijk_to_ras)
        yield index, Scan(image.frames[index], image.ijk_to_ras), labels.to_ras_order()


def read_annotated_cine(
    case: TrainingCase, image: Scan | Series, mode: Mode, label_map: LabelMap
) -> AnnotatedCine:
    """Read the labels of ``case`` with ``label_map``, for its ``image``, a cine of ``mode``.

    Raises
    ------
    InputError
        If the cine has several slices, or the labels cannot be read or do not fit it.
    """
    series = _require_single_slice_series(image)
    label_series = series
    if case.allow_any_grid:
        _, label_image = resolve_mode(read_scan(case.label_path, mode=mode), mode)
        label_series = _require_single_slice_series(label_image)
    if len(label_series) != len(series):
        raise LabelsError(
            f"{case.label_path.name} has {len(label_series)} frames, but the cine has "
            f"{len(series)}. Provide labels with every frame, empty where none are drawn."
        )
    label_frames = _read_frame_labels(
        case, label_series, label_map, can_close=mode == Mode.AXIAL_CINE
    )
    plane = SlicePlane(series.grid, mode)
    frames = [plane.extract_pixels(series.frames[index]) for index in range(len(series))]
    return AnnotatedCine(
        cine=Cine(plane, frames),
        label_plane=SlicePlane(label_series.grid, mode),
        label_frames=label_frames,
    )


def _require_single_slice_series(image: Scan | Series) -> Series:
    if not isinstance(image, Series) or 1 not in image.grid.shape:
        raise InputError(
            f"The cine has several slices (shape {image.grid.shape}). "
            "Provide each slice as a separate case."
        )
    return image


def _read_frame_labels(
    case: TrainingCase, series: Series, label_map: LabelMap, *, can_close: bool
) -> Array:
    """Return the label values (t, k, j, i).

    An empty frame is unannotated, unless the airway ``can_close`` and most frames show it.
    """
    masks = read_series_labels(case.label_path, series, label_map, allow_empty=bool(case.roles))
    values = stack_frame_labels(masks, replace(series, stack_grid=None))
    is_empty = np.array([mask is None for mask in masks])
    has_closures = can_close and is_empty.mean() < 0.5
    if case.ignore_mask_path is not None:
        mask_frames = read_label_frames(case.ignore_mask_path, series).frames
        values[np.array([mask_frames[index] for index in range(len(series))]) > 0] = IGNORE_LABEL
    elif case.only_drawn_slices or not (case.is_complete or has_closures):
        values[is_empty] = IGNORE_LABEL
    if (values == IGNORE_LABEL).all() and not case.roles:
        raise LabelsError("The unlabelled mask covers every voxel. Mark only unannotated voxels.")
    return values


def _read_volume_labels(case: TrainingCase, scan_grid: Grid, label_map: LabelMap) -> Scan:
    segmentation = read_labels(case.label_path, label_map)
    if not case.roles:
        if not case.allow_any_grid:
            _check_label_grid(case, segmentation.grid, scan_grid)
        # On any grid, this rejects labels that lie outside the scan.
        resampled, _ = resample_labels(segmentation, scan_grid, is_cropped=True)
        if not case.allow_any_grid:
            segmentation = resampled
    values = segmentation.to_labels()
    grid = segmentation.grid
    if case.ignore_mask_path is not None:
        mask = read_volume(case.ignore_mask_path)
        ignore_mask = resample_nearest((mask.voxels > 0).view(np.uint8), mask.grid, grid)
        values[ignore_mask > 0] = IGNORE_LABEL
    elif case.only_drawn_slices or not case.is_complete:
        _ignore_empty_slices(values, grid, even_if_dense=case.only_drawn_slices)
    return Scan(values, grid.ijk_to_ras)


def _check_label_grid(case: TrainingCase, label_grid: Grid, scan_grid: Grid) -> None:
    # Only Slicer crops labels. A label image of another size has lost its geometry.
    can_be_cropped = case.label_path.name.lower().endswith(".seg.nrrd")
    first_and_last_ijk = np.outer((0, 1), label_grid.size_ijk - 1)
    is_inside = scan_grid.contains(transform_points(label_grid.ijk_to_ras, first_and_last_ijk))
    has_same_extent = sorted(label_grid.shape) == sorted(scan_grid.shape) and is_inside.all()
    if not (has_same_voxel_lattice(label_grid, scan_grid) and (can_be_cropped or has_same_extent)):
        raise LabelsError(
            f"The grid of {case.label_path.name} ({_describe_grid(label_grid)}) does not match "
            f"the scan's ({_describe_grid(scan_grid)}) in size or position.",
            parameter=Parameter.ANY_GRID,
            remedy="Save the labels with the scan's geometry, or set {parameter} if they are "
            "correctly positioned on their own grid.",
        )


def _describe_grid(grid: Grid) -> str:
    spacing = " x ".join(f"{size_mm:.3g}" for size_mm in grid.spacing_mm)
    return f"{' x '.join(map(str, grid.size_ijk))} voxels of {spacing} mm"


def _ignore_empty_slices(values: Array, grid: Grid, *, even_if_dense: bool) -> None:
    """Set the empty slices of a sparse annotation to ``IGNORE_LABEL``, in place.

    The slices are those along the axis with the shortest runs of labelled slices. If the
    annotation is not sparse, they are the axial slices, and are ignored only if ``even_if_dense``.
    """
    is_labeled_by_axis = [values.any(axis=tuple({0, 1, 2} - {axis})) for axis in range(3)]
    run_lengths = [_get_median_run_length(is_labeled) for is_labeled in is_labeled_by_axis]
    if min(run_lengths) <= MAX_SPARSE_RUN_SLICES:
        axis = int(np.argmin(run_lengths))
    elif even_if_dense:
        axis = 2 - grid.ras_axes[2]
    else:
        return
    np.moveaxis(values, axis, 0)[~is_labeled_by_axis[axis]] = IGNORE_LABEL


def _get_median_run_length(is_labeled: Array) -> float:
    run_indices, _ = ndimage.label(is_labeled)
    return float(np.median(np.bincount(run_indices[is_labeled])[1:]))
