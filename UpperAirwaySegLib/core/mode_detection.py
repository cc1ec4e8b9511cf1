"""Deciding whether an image is a static scan or one of Xie's three types of series."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from ..errors import AmbiguousModeError, Parameter, ScanError
from .enums import Mode
from .image import Scan, Series
from .intensity import IntensityRange
from .types import Array

#: A series with more slices than this is 3D+time, unless their spacing exceeds the next limit.
MAX_CINE_SLICE_COUNT = 9
MAX_DYNAMIC_3D_SLICE_SPACING_MM = 6.5
MIN_DYNAMIC_3D_SLICE_COUNT = 5
#: The slices of a volume decorrelate with distance. Frames keep more than this similarity.
MIN_FRAME_SIMILARITY = 0.62
#: Even noisy adjacent frames of speech have about this correlation.
MIN_ADJACENT_CORRELATION = 0.4
#: The RAS axis that is normal to each type of cine.
CINE_NORMAL_AXIS = {Mode.SAGITTAL_CINE: 0, Mode.AXIAL_CINE: 2}

_PLANE_NAMES = ("sagittal", "coronal", "axial")
_CINE_MODE_BY_NORMAL_AXIS = {axis: mode for mode, axis in CINE_NORMAL_AXIS.items()}


def resolve_mode(image: Scan | Series, mode: Mode = Mode.AUTO) -> tuple[Mode, Scan | Series]:
    """Detect the mode of ``image``, or check that it fits the requested ``mode``.

    Returns
    -------
    A mode other than ``AUTO``, and the image: a ``Scan`` if it is static, otherwise a ``Series``.

    Raises
    ------
    AmbiguousModeError
        If ``mode`` is ``AUTO`` and a 3D image looks like stacked frames.
    ScanError
        If the image cannot have the requested mode, or is a coronal cine.
    """
    if isinstance(image, Scan):
        image = _convert_stack_to_series(image, mode)
    if isinstance(image, Scan):
        return Mode.STATIC, image
    return _resolve_series_mode(image, mode), image


def _convert_stack_to_series(scan: Scan, mode: Mode) -> Scan | Series:
    """Return ``scan`` unchanged if it is a static volume, otherwise its frames."""
    if 1 in scan.voxels.shape:
        series = Series.from_stack(scan.voxels, scan.ijk_to_ras, scan.grid.slice_axis)
    elif mode == Mode.STATIC:
        return scan
    elif mode == Mode.DYNAMIC_3D:
        series = Series(scan.voxels[None], scan.ijk_to_ras, stack_grid=scan.grid)
    else:
        time_axis = _find_time_axis(scan)
        if mode == Mode.AUTO:
            if time_axis is None:
                return scan
            raise AmbiguousModeError(
                "All slices show the same anatomy, so this looks like a cine saved as a 3D stack.",
                parameter=Parameter.MODE,
                remedy="Set {parameter} to sagittal-cine or axial-cine, or to static for a volume.",
            )
        if time_axis is None:
            time_axis = scan.grid.ras_axes[CINE_NORMAL_AXIS[mode]]
        series = Series.from_stack(scan.voxels, scan.ijk_to_ras, time_axis)
    return replace(series, flags=scan.flags, nifti_forms=scan.nifti_forms)


def _resolve_series_mode(series: Series, mode: Mode) -> Mode:
    grid = series.grid
    slice_count = grid.size_ijk[grid.slice_axis]
    if mode == Mode.STATIC:
        reason = f"has {len(series)} frames" if len(series) > 1 else "is a single slice"
        raise ScanError(
            f"The image {reason}, so it is not a static volume.",
            parameter=Parameter.MODE,
            remedy="Set {parameter} to auto.",
        )
    if mode == Mode.DYNAMIC_3D:
        if slice_count < MIN_DYNAMIC_3D_SLICE_COUNT:
            raise ScanError(
                f"The series has too few slices for 3D+time ({slice_count}; the minimum is "
                f"{MIN_DYNAMIC_3D_SLICE_COUNT}).",
                parameter=Parameter.MODE,
                remedy="Set {parameter} to auto.",
            )
        return mode
    if (
        mode == Mode.AUTO
        and slice_count > MAX_CINE_SLICE_COUNT
        and grid.spacing_mm[grid.slice_axis] <= MAX_DYNAMIC_3D_SLICE_SPACING_MM
    ):
        return Mode.DYNAMIC_3D
    normal_axis = grid.ras_axes.index(grid.slice_axis)
    header_mode = _CINE_MODE_BY_NORMAL_AXIS.get(normal_axis)
    if header_mode is None:
        raise ScanError("The slices are coronal. Provide a sagittal or an axial cine.")
    if mode not in (Mode.AUTO, header_mode):
        raise ScanError(
            f"The header says that the slices are {_PLANE_NAMES[normal_axis]}, "
            f"but the mode is {mode}.",
            parameter=Parameter.MODE,
            remedy="Correct {parameter}, or the orientation in the header.",
        )
    return header_mode


def _find_time_axis(scan: Scan) -> int | None:
    """Return the voxel axis (0 is i) along which the same anatomy repeats, or None."""
    similarities = [
        _compute_slice_similarity(np.moveaxis(scan.voxels, 2 - axis, 0)) for axis in range(3)
    ]
    if max(similarities) > MIN_FRAME_SIMILARITY:
        return int(np.argmax(similarities))
    return None


def _compute_slice_similarity(slices: Array) -> float:
    """Return the correlation of fine detail in distant ``slices``, relative to nearby ones."""
    indices = np.unique(np.linspace(0, len(slices) - 1, 7).round().astype(int))
    step = max(min(slices.shape[1:]) // 64, 1)
    images = slices[indices, ::step, ::step]
    images = IntensityRange.estimate(images).normalize(images)
    coarse = ndimage.gaussian_filter(images, (0, 2.5, 2.5))
    fine = ndimage.gaussian_filter(images, (0, 0.8, 0.8))
    is_foreground = coarse > coarse.mean()
    # Only signs are used, so that neither an outlier nor the bright scalp dominates.
    signs = np.sign(fine - coarse)
    mean_sign = signs[is_foreground].sum() / max(is_foreground.sum(), 1)
    detail = ((signs - mean_sign) * is_foreground).reshape(len(indices), -1)
    detail /= np.maximum(np.linalg.norm(detail, axis=1, keepdims=True), 1)

    def compute_correlation(lag: int) -> float:
        return float(np.median((detail[lag:] * detail[:-lag]).sum(axis=1)))

    distant_lag = max(2 * (len(indices) - 1) // 3, 1)
    return compute_correlation(distant_lag) / max(compute_correlation(1), MIN_ADJACENT_CORRELATION)
