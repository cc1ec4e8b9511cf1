"""Simulating cines and 3D+time series, with their ground truth, from a labelled static scan."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from UpperAirwaySegLib.core.anatomy import PHARYNX_LUMEN, STRUCTURES, Landmark
from UpperAirwaySegLib.core.enums import Mode
from UpperAirwaySegLib.core.geometry import Grid, transform_points
from UpperAirwaySegLib.core.image import Scan, Series
from UpperAirwaySegLib.core.levels import LandmarkPoints
from UpperAirwaySegLib.core.types import Array
from UpperAirwaySegLib.inference.bias_correction import BiasCorrectedImage
from UpperAirwaySegLib.inference.frame_decoding import subdivide_grid
from UpperAirwaySegLib.inference.resampling import (
    compute_voxel_centers,
    dilate_mask,
    is_in_view,
    normalize_points,
    sample_nearest,
    sample_trilinear,
)

from .acquisition import AcquisitionModel, Contrast
from .annotation import CINE_TISSUES
from .motion import MotionState, PharynxModel
from .motion_events import MotionEvent, MotionOptions, sample_motion

#: The columns are the RAS directions of i, j and k.
SAGITTAL_DIRECTIONS = np.array([(0, -1, 0), (0, 0, -1), (1, 0, 0)]).T
AXIAL_DIRECTIONS = np.diag([-1, -1, 1])
#: As in the outlines of a cine, the epiglottis ends this far below the floor of the vallecula.
EPIGLOTTIS_STEM_MM = 3.0
#: A cine's slice is the mean of this many thin slices.
SUBSLICE_COUNT = 3
#: The 1 mm grid of the tissue maps: its RAS origin relative to the tip of the uvula, and its size.
ROI_OFFSET_MM = (-60, -50, -110)
ROI_SIZE_MM = (120, 150, 185)
#: The field of view of a 3D+time series along i, j and k, and the voxel sizes to choose from.
VOLUME_FIELD_OF_VIEW_MM = (150, 180, 69)
VOLUME_SPACINGS_MM = (1.5, 1.5, 1.8, 2.1)
#: With this probability, its sagittal slices are thicker than that, by one of these factors.
THICK_SLICE_PROBABILITY = 0.2
THICK_SLICE_FACTORS = (2, 3)
ORAL_AIR_PROBABILITY = 0.4
#: The stored intensity of muscle, and the limit that keeps intensities within int16.
MUSCLE_INTENSITY = 300
MAX_STORED_INTENSITY = 32000


@dataclass(frozen=True, kw_only=True)
class SimulatedSeries:
    """A simulated series and its ground truth.

    Attributes
    ----------
    truth_grid
        The series' grid, with its pixels subdivided to about 1 mm along A, and in a cine along both
        axes.
    air_fractions
        The fraction (t, k, j, i) of each voxel of ``truth_grid`` that is pharyngeal lumen.
    tissue_labels
        The standard value (t, k, j, i) of the soft palate or the epiglottis, where it is most of
        the voxel's tissue.
    ignore_mask
        Whether each voxel (t, k, j, i) of ``truth_grid`` extends outside the static scan.
    events
        The event in each frame, if any.
    landmarks_ras
        The landmarks, with the palate's tip at its mean position.
    """

    series: Series
    contrast: Contrast
    truth_grid: Grid
    air_fractions: Array
    tissue_labels: Array
    ignore_mask: Array
    events: list[MotionEvent | None]
    landmarks_ras: LandmarkPoints


class SeriesSimulator:
    """Deforms a static scan and renders it as a dynamic acquisition.

    Parameters
    ----------
    scan
        A static MRI.
    labels
        Its standard label values, on any grid. Their pharynx becomes the ground truth.
    landmarks_ras
        Its landmarks.
    """

    def __init__(self, scan: Scan, labels: Scan, landmarks_ras: LandmarkPoints) -> None:
        self.landmarks_ras = landmarks_ras
        image = BiasCorrectedImage(scan)
        self._scan_grid = image.scan.grid
        self._intensities = image.resample(self._scan_grid, 0.5)[None]
        roi_origin_ras = np.floor(landmarks_ras[Landmark.PALATE_TIP] + ROI_OFFSET_MM)
        self._roi_grid = Grid.create_axis_aligned(roi_origin_ras, ROI_SIZE_MM, 1.0)
        self._roi_labels = sample_nearest(
            torch.from_numpy(
                np.ascontiguousarray(remove_epiglottis_stem(labels, landmarks_ras).voxels)
            ),
            labels.grid,
            compute_voxel_centers(self._roi_grid),
        ).numpy()
        lumen = np.isin(self._roi_labels, [STRUCTURES[name].value for name in PHARYNX_LUMEN])
        palate, epiglottis = (
            _select_tissue(self._roi_labels, lumen, name) for name in CINE_TISSUES
        )
        base_index = round(landmarks_ras[Landmark.EPIGLOTTIS_BASE][2] - roi_origin_ras[2])
        free_epiglottis = epiglottis.copy()
        free_epiglottis[: base_index + 1] = False
        flap_masks = {
            name: mask
            for name, mask in zip(CINE_TISSUES, (palate, free_epiglottis), strict=True)
            if mask.any()
        }
        # The flaps are rendered over the air that they leave behind when they move.
        lumen |= free_epiglottis
        self._pharynx = PharynxModel(
            Scan(lumen, self._roi_grid.ijk_to_ras), landmarks_ras, flap_masks
        )
        mucosa = _create_mucosa_map(lumen, image.resample(self._roi_grid, 1.0).numpy())
        mandible = self._roi_labels == STRUCTURES["mandible"].value
        masks = (lumen, palate, epiglottis & ~free_epiglottis, mandible)
        self._tissue_maps = torch.stack([mucosa, *map(_smooth_mask, masks)])
        self._flap_maps = {
            name: torch.stack([mucosa, _smooth_mask(mask)]) for name, mask in flap_masks.items()
        }
        self._flap_bounds_ras = {}
        for name, mask in flap_masks.items():
            min_ras, max_ras = torch.from_numpy(self._roi_grid.get_points_ras(mask)).aminmax(dim=0)
            self._flap_bounds_ras[name] = (min_ras.float() - 2, max_ras.float() + 2)

    def simulate(
        self,
        mode: Mode,
        frame_count: int,
        options: MotionOptions,
        rng: np.random.Generator,
        view_fraction: float = 1.0,
    ) -> SimulatedSeries:
        """Simulate a series with random geometry, contrast and motion.

        Parameters
        ----------
        mode
            One of the dynamic modes.
        options
            The motion. An axial cine's slice is at its ``site_height_mm``.
        view_fraction
            Scales the in-plane field of view.

        Raises
        ------
        ValueError
            If ``mode`` is the axial cine and that height is None.
        """
        grid, factors_ijk = self._sample_grid(mode, options.site_height_mm, view_fraction, rng)
        fine_grid = subdivide_grid(grid, factors_ijk)
        points_ras = compute_voxel_centers(fine_grid)
        palate_tip_ras = self.landmarks_ras[Landmark.PALATE_TIP]
        offsets_mm = compute_voxel_centers(grid) - torch.tensor(palate_tip_ras).float()
        acquisition = AcquisitionModel(offsets_mm, float(grid.spacing_mm[0]), rng)
        tissue_maps = torch.cat([self._tissue_maps, self._sample_oral_air(rng)[None]])
        # Interpolation is the slowest step, so it is skipped where every map is zero.
        tissue_support = dilate_mask(tissue_maps.amax(0) > 0.01, 1)
        times_s = rng.uniform(0.15, 0.6) * np.arange(frame_count)
        motion = sample_motion(self._pharynx, times_s, options, rng)
        subslice_count = int(factors_ijk[2])

        frames, air_fractions, tissue_labels, ignore_masks = [], [], [], []
        for state, _ in motion:
            signal, fractions = self._render_frame(
                points_ras, state, tissue_maps, tissue_support, acquisition
            )
            pooled_signal = functional.avg_pool3d(signal[None], factors_ijk[::-1].tolist())[0]
            frames.append(acquisition.acquire_frame(pooled_signal))
            air, outside, *tissues = fractions.unflatten(1, (-1, subslice_count)).mean(2)
            labels = torch.zeros_like(air, dtype=torch.uint8)
            for name, fraction in zip(CINE_TISSUES, tissues, strict=True):
                labels[fraction > (0.5 * (1 - air)).clamp(min=0.05)] = STRUCTURES[name].value
            air_fractions.append(air.half())
            tissue_labels.append(labels)
            ignore_masks.append(outside > 0)
        voxels = (torch.stack(frames) * MUSCLE_INTENSITY).clamp(max=MAX_STORED_INTENSITY)
        tip_ras = palate_tip_ras + np.mean([state.palate_shift_mm for state, _ in motion], axis=0)
        return SimulatedSeries(
            series=Series(voxels.short().numpy(), grid.ijk_to_ras, times_s),
            contrast=acquisition.contrast,
            truth_grid=fine_grid.downsample(np.array([1, 1, subslice_count])),
            air_fractions=torch.stack(air_fractions).numpy(),
            tissue_labels=torch.stack(tissue_labels).numpy(),
            ignore_mask=torch.stack(ignore_masks).numpy(),
            events=[event for _, event in motion],
            landmarks_ras=self.landmarks_ras | {Landmark.PALATE_TIP: tip_ras},
        )

    def _render_frame(
        self,
        points_ras: Tensor,
        state: MotionState,
        tissue_maps: Tensor,
        tissue_support: Tensor,
        acquisition: AcquisitionModel,
    ) -> tuple[Tensor, Tensor]:
        """Render the frame of ``state`` at ``points_ras`` (k, j, i, 3).

        Returns
        -------
        The signal (k, j, i), and the fractions (4, k, j, i) that are lumen, outside the static
        scan, soft palate and epiglottis.
        """
        static_ras, flap_points_ras = self._pharynx.map_to_static(points_ras, state)
        scan_points = normalize_points(self._scan_grid, static_ras)
        is_inside = is_in_view(scan_points)
        intensities = sample_trilinear(self._intensities, scan_points)[0]
        is_mapped = sample_nearest(tissue_support, self._roi_grid, static_ras)
        roi_points = normalize_points(self._roi_grid, static_ras[is_mapped])
        fractions = torch.zeros(len(tissue_maps), *is_mapped.shape)
        fractions[:, is_mapped] = sample_trilinear(tissue_maps, roi_points)
        mucosa, air, static_palate, epiglottis_stem, bone, oral_air = fractions
        air, static_palate = _sharpen_edges(air), _sharpen_edges(static_palate)

        flaps = {name: torch.zeros_like(air) for name in CINE_TISSUES}
        for name, flap_ras in flap_points_ras.items():
            is_near = self._is_near_flap(name, flap_ras)
            near_ras = flap_ras[is_near]
            flap_mucosa, fraction = sample_trilinear(
                self._flap_maps[name], normalize_points(self._roi_grid, near_ras)
            )
            flaps[name][is_near] = _sharpen_edges(fraction)
            weight = (3 * _sharpen_edges(fraction)).clamp(max=1)
            flap_intensities = sample_trilinear(
                self._intensities, normalize_points(self._scan_grid, near_ras)
            )[0]
            intensities[is_near] = intensities[is_near].lerp(flap_intensities, weight)
            mucosa[is_near] = mucosa[is_near].lerp(flap_mucosa, weight)
        palate, epiglottis = flaps.values()
        air = (air - epiglottis - (palate - static_palate).clamp(min=0)).clamp(min=0)
        oral_air = ((oral_air + static_palate).clamp(max=1) - palate).clamp(min=0)
        all_air = (air + oral_air).clamp(max=1)
        signal = acquisition.compute_signal(intensities, all_air, mucosa, bone)
        epiglottis = epiglottis + _sharpen_edges(epiglottis_stem)
        return signal * is_inside, torch.stack([air, (~is_inside).float(), palate, epiglottis])

    def _is_near_flap(self, name: str, points_ras: Tensor) -> Tensor:
        min_ras, max_ras = self._flap_bounds_ras[name]
        return ((points_ras > min_ras) & (points_ras < max_ras)).all(-1)

    def _sample_oral_air(self, rng: np.random.Generator) -> Tensor:
        """Return a map of the air above a lowered tongue, which is not airway. It may be empty."""
        if rng.random() >= ORAL_AIR_PROBABILITY:
            return torch.zeros(self._roi_grid.shape)
        shift_voxels = (-rng.integers(2, 14), rng.integers(0, 6))
        labels_above = np.roll(self._roi_labels, shift_voxels, (0, 1))
        is_air = self._roi_labels == STRUCTURES["tongue"].value
        is_air &= np.isin(labels_above, (0, STRUCTURES["soft_palate"].value))
        min_height_mm = self.landmarks_ras[Landmark.PALATE_TIP][2] - rng.uniform(-3, 5)
        is_air[self._pharynx.heights_mm < min_height_mm] = False
        return torch.from_numpy(is_air).float()

    def _sample_grid(
        self, mode: Mode, height_mm: float | None, view_fraction: float, rng: np.random.Generator
    ) -> tuple[Grid, Array]:
        """Return the acquired grid, and the supersampling factor along each of i, j and k."""
        pixel_mm = np.exp(rng.uniform(np.log(0.95), np.log(3)))
        thickness_mm = rng.uniform(4, 8)
        rotation_degrees = rng.normal(0, (4, 1, 1.5))
        if mode == Mode.AXIAL_CINE:
            if height_mm is None:
                raise ValueError("height_mm is None, but an axial cine needs a slice position.")
            center_ras = self._pharynx.get_center_ras(height_mm)
            directions, offset_mm = AXIAL_DIRECTIONS, (0, -5, 0)
            field_of_view_mm = rng.uniform(150, 200, 2)
            rotation_degrees = rng.normal(0, (12, 3, 4))
        else:
            center_ras = self._get_lumen_center(Landmark.PALATE_TIP)
            directions, offset_mm = SAGITTAL_DIRECTIONS, (-20, 0, 0)
            field_of_view_mm = rng.uniform(165, 210, 2)
        if mode == Mode.SAGITTAL_CINE:
            # A radiographer aligns the slice with the airway.
            top_ras = self._get_lumen_center(Landmark.HARD_PALATE)
            bottom_ras = self._get_lumen_center(Landmark.EPIGLOTTIS_BASE)
            right_mm, _, superior_mm = top_ras - bottom_ras
            rotation_degrees[1] += np.degrees(np.arctan2(right_mm, superior_mm))
            center_ras[0] = (top_ras[0] + bottom_ras[0]) / 2 + rng.normal(0, 1.2)

        if mode == Mode.DYNAMIC_3D:
            slice_factor, scales = 1, np.array([view_fraction, np.sqrt(view_fraction), 1])
            if rng.random() < THICK_SLICE_PROBABILITY:
                slice_factor = rng.choice(THICK_SLICE_FACTORS)
            spacing_mm = rng.choice(VOLUME_SPACINGS_MM) * np.array([1, 1, slice_factor])
            size_ijk = (VOLUME_FIELD_OF_VIEW_MM * scales // spacing_mm).astype(int)
            factors_ijk = np.array([2, 1, slice_factor])
        else:
            spacing_mm = np.array([pixel_mm, pixel_mm, thickness_mm])
            size_ijk = np.array([*(view_fraction * field_of_view_mm // pixel_mm), 1], int)
            in_plane_factor = round(pixel_mm + 0.2)
            factors_ijk = np.array([in_plane_factor, in_plane_factor, SUBSLICE_COUNT])

        affine = np.eye(4)
        rotation = Rotation.from_rotvec(rotation_degrees, degrees=True).as_matrix()
        affine[:3, :3] = rotation @ directions * spacing_mm
        center_ijk = (size_ijk - 1) / 2 - offset_mm / spacing_mm
        affine[:3, 3] = center_ras - transform_points(affine, center_ijk)
        grid = Grid(tuple(size_ijk[::-1].tolist()), affine)
        if mode != Mode.AXIAL_CINE:
            grid = self._crop_rows_to_scan(grid)
        return grid, factors_ijk

    def _get_lumen_center(self, landmark: Landmark) -> Array:
        return self._pharynx.get_center_ras(self.landmarks_ras[landmark][2])

    def _crop_rows_to_scan(self, grid: Grid) -> Grid:
        """Remove the rows of a sagittal ``grid`` in which the airway is outside the static scan."""
        heights_mm = self.landmarks_ras[Landmark.PALATE_TIP][2] + np.arange(-150, 150)
        centers_ras = np.array([self._pharynx.get_center_ras(height) for height in heights_mm])
        centers_ras = centers_ras[self._scan_grid.contains(centers_ras)]
        row_positions = transform_points(grid.ras_to_ijk, centers_ras)[:, 1]
        slice_count, row_count, column_count = grid.shape
        start_row = max(int(row_positions.min()) + 1, 0)
        stop_row = min(int(row_positions.max()), row_count)
        return grid.crop(
            (slice(0, slice_count), slice(start_row, stop_row), slice(0, column_count))
        )


def remove_epiglottis_stem(labels: Scan, landmarks_ras: LandmarkPoints) -> Scan:
    """Return ``labels`` without the epiglottis that is below its base in ``landmarks_ras``."""
    values = labels.voxels.astype(np.uint8)
    is_epiglottis = values == STRUCTURES["epiglottis"].value
    min_height_mm = landmarks_ras[Landmark.EPIGLOTTIS_BASE][2] - EPIGLOTTIS_STEM_MM
    values[is_epiglottis] *= labels.grid.get_points_ras(is_epiglottis)[:, 2] >= min_height_mm
    return Scan(values, labels.ijk_to_ras)


def _select_tissue(labels: Array, lumen: Array, name: str) -> Array:
    """Return the mask of ``name``, with the unlabelled voxels between it and ``lumen``."""
    mask = labels == STRUCTURES[name].value
    is_between = ndimage.maximum_filter(mask, 3) & ndimage.maximum_filter(lumen, 3)
    return np.asarray(mask | (is_between & (labels == 0)))


def _smooth_mask(mask: Array) -> Tensor:
    return torch.from_numpy(ndimage.gaussian_filter(mask.astype(np.float32), 0.9))


def _sharpen_edges(fractions: Tensor) -> Tensor:
    """Undo the blur of ``_smooth_mask`` in ``fractions``, and keep their smooth shape."""
    return ((fractions - 0.5) * 3 + 0.5).clamp(0, 1)


def _create_mucosa_map(lumen: Array, intensities: Array) -> Tensor:
    """Return the weight (k, j, i) of the lining of ``lumen``, which is one within it too."""
    air = _smooth_mask(lumen).numpy()
    mucosa = (5 * ndimage.gaussian_filter(air, 1.2)).clip(0, 1)
    # Mucosa must not close the openings to the nose and the mouth.
    is_other_air = (intensities < 0.35) & (ndimage.gaussian_filter(air, 0.8) < 0.03)
    mucosa *= 1 - (6 * ndimage.gaussian_filter(is_other_air.astype(np.float32), 1.5)).clip(0, 1)
    return torch.from_numpy(mucosa)
