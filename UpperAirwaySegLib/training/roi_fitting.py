"""Fitting a network's region of interest (ROI) to the labels, by Xie's procedure."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from ..baselines.preprocessing import SIZE_MULTIPLE_PIXELS, get_crop_start
from ..core.types import Array
from ..errors import LabelsError
from ..inference.model import ModelConfig
from ..inference.roi import SliceRoi, VolumeRoi
from .data.prepared import PreparedCase, create_class_table

#: Added on each side, for the locator's error and for larger or more tilted heads.
VOLUME_ROI_MARGIN_MM = 10.0
VOLUME_ROI_SIZE_MULTIPLE_VOXELS = 16
#: An outlier lies this many interquartile ranges above the upper quartile. Xie chose them by eye.
VOLUME_OUTLIER_IQR_FACTOR = 1.5
SLICE_OUTLIER_IQR_FACTOR = 3.0


def fit_volume_roi(config: ModelConfig, cases: Iterable[PreparedCase]) -> ModelConfig:
    """Centre the ``VolumeRoi`` of ``config`` on the labels of ``cases``, and size it to hold them.

    Outliers are excluded from the size.

    Raises
    ------
    LabelsError
        If no case has a label of the network's outputs between the ROI's top and bottom.
    """
    roi = config.get_roi(VolumeRoi)
    case_bounds_mm = []
    for case in cases:
        points_ras = case.labels.grid.get_points_ras(_get_foreground(case, config))
        bottom_mm, top_mm = roi.get_bounds_ras(case.landmarks)[:, 2]
        points_ra = points_ras[(points_ras[:, 2] >= bottom_mm) & (points_ras[:, 2] <= top_mm), :2]
        if len(points_ra):
            corners_ra = np.array([points_ra.min(axis=0), points_ra.max(axis=0)])
            case_bounds_mm.append(corners_ra - roi.get_anchor_ra(case.landmarks))
    if not case_bounds_mm:
        raise LabelsError(f"No case has labels of {', '.join(config.labels)}. Provide some.")

    bounds_mm = np.array(case_bounds_mm)  # (case, minimum or maximum, R or A)
    center_mm = np.array([0.0, bounds_mm[..., 1].mean()])  # augmentation mirrors left and right
    half_sizes_mm = np.abs(bounds_mm - center_mm).max(axis=1)
    lower_mm, upper_mm = np.percentile(half_sizes_mm, [25, 75], axis=0)
    is_inlier = half_sizes_mm <= upper_mm + VOLUME_OUTLIER_IQR_FACTOR * (upper_mm - lower_mm)
    half_size_mm = np.where(is_inlier, half_sizes_mm, 0).max(axis=0) + VOLUME_ROI_MARGIN_MM
    multiple_mm = VOLUME_ROI_SIZE_MULTIPLE_VOXELS * config.spacing_mm
    width_mm, depth_mm = np.ceil(2 * half_size_mm / multiple_mm) * multiple_mm
    roi = replace(
        roi,
        center_mm=(0.0, round(float(center_mm[1]), 1)),
        size_mm=(float(width_mm), float(depth_mm)),
    )
    return replace(config, roi=roi)


def fit_slice_roi(
    config: ModelConfig, cases: Iterable[PreparedCase], *, whole_slices: bool
) -> ModelConfig:
    """Fit the ``SliceRoi`` of ``config`` to ``cases``, as in Xie's section 2.3.3.

    With ``whole_slices``, the ROI instead gets no centre and the median size of a slice.

    Raises
    ------
    LabelsError
        If no case has a label of the network's outputs.
    """
    case_shapes = []
    slice_bounds = []
    slice_shapes = []
    for case in cases:
        case_shapes.append(case.labels.voxels.shape[1:])
        for mask in _get_foreground(case, config):
            if mask.any():
                rows = np.flatnonzero(mask.any(axis=1))
                columns = np.flatnonzero(mask.any(axis=0))
                slice_bounds.append([(rows[0], columns[0]), (rows[-1] + 1, columns[-1] + 1)])
                slice_shapes.append(mask.shape)
    if not slice_bounds:
        raise LabelsError(f"No case has labels in the slices of {config.role}. Provide some.")

    if whole_slices:
        center_fractions = None
        size = np.median(case_shapes, axis=0)
    else:
        fractions = (np.mean(slice_bounds, axis=1) / slice_shapes).mean(axis=0).round(4)
        half_sizes = np.abs(slice_bounds - (fractions * slice_shapes)[:, None]).max(axis=1)
        lower, upper = np.percentile(half_sizes, [25, 75], axis=0)
        max_half_size = upper + SLICE_OUTLIER_IQR_FACTOR * np.maximum(upper - lower, 1)
        center_fractions = tuple(fractions.tolist())
        size = 2 * half_sizes[(half_sizes <= max_half_size).all(axis=1)].max(axis=0)
    size_pixels = np.ceil(size / SIZE_MULTIPLE_PIXELS).clip(2).astype(int) * SIZE_MULTIPLE_PIXELS
    roi = replace(
        config.get_roi(SliceRoi),
        center_fractions=center_fractions,
        size_pixels=tuple(size_pixels.tolist()),
    )
    return replace(config, roi=roi)


def compute_roi_false_negative_rate(
    config: ModelConfig, cases: Iterable[PreparedCase]
) -> float | None:
    """Return the fraction of the foreground of ``cases`` outside the ``SliceRoi`` of ``config``.

    The result is None if the ROI is the whole slice, or there is no foreground.
    """
    roi = config.get_roi(SliceRoi)
    if roi.center_fractions is None:
        return None
    inside_count = total_count = 0
    for case in cases:
        foreground = _get_foreground(case, config)
        start = get_crop_start(roi.center_fractions, roi.size_pixels, foreground.shape[1:])
        top, left = start.clip(0)
        bottom, right = (start + roi.size_pixels).clip(0)
        inside_count += foreground[:, top:bottom, left:right].sum()
        total_count += foreground.sum()
    return round(float(1 - inside_count / total_count), 5) if total_count else None


def _get_foreground(case: PreparedCase, config: ModelConfig) -> Array:
    class_table = create_class_table(config.labels)
    is_foreground = (class_table > 0) & (class_table <= len(config.labels))
    return np.asarray(is_foreground[case.labels.voxels])
