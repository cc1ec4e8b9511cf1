"""Fusing the tissue network and the two lumen networks into one label image."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..core.anatomy import STRUCTURES, Landmark
from ..core.geometry import Grid
from ..core.levels import LandmarkPoints
from ..core.types import Array
from .model import NetworkRole
from .probability_map import ProbabilityMap
from .resampling import compute_voxel_centers, dilate_mask, get_downsampling_factors, sample_nearest

#: The two lumen networks are blended within this distance of the hard palate.
BLEND_DISTANCE_MM = 6.0
#: The lumen networks' weight in the pharynx below the hard palate. The 3D tissue network decides
#: where they are uncertain, but cannot overrule them where they are confident of a narrow lumen.
LOWER_LUMEN_WEIGHT = 0.65
#: Above the hard palate it can, because in 2D the dark bone of the septum resembles the pharynx.
UPPER_LUMEN_WEIGHT = 0.4
#: Labels are computed only in blocks of about this size that are this close to likely foreground.
CANDIDATE_BLOCK_MM = 2.0
#: The total foreground probability above which a voxel is likely foreground.
CANDIDATE_THRESHOLD = 0.3


class PharynxProbabilities(NamedTuple):
    """The pharynx (point,) of the tissue network and of the lumen networks, and their fusion."""

    coarse: Tensor
    fine: Tensor
    fused: Tensor


@dataclass(frozen=True, kw_only=True)
class FusedProbabilities:
    """Probabilities (point,) at a set of points.

    Attributes
    ----------
    tissues
        The tissue network's, by label. Its ``airway`` is a coarse pharynx.
    pharynx
        The weighted mean of the coarse pharynx and that of the two lumen networks.
    nasal_cavity
        The upper lumen network's, outside the tongue and the mandible.
    """

    tissues: dict[str, Tensor]
    pharynx: Tensor
    nasal_cavity: Tensor


@dataclass(frozen=True)
class StaticProbabilities:
    """The outputs of a static scan's segmentation networks. All positions are in its ``HeadFrame``.

    Attributes
    ----------
    maps
        The map of the tissue network, and those of the lumen networks that are in view.
    landmarks_mm
        The landmarks that positioned their ROIs.
    """

    maps: dict[NetworkRole, ProbabilityMap]
    landmarks_mm: LandmarkPoints

    def fuse_pharynx(self, points_ras: Tensor) -> PharynxProbabilities:
        """Like ``fuse_at_points``, for the pharynx alone."""
        airways = {
            role: probability_map.select_label("airway").sample_points(points_ras)[0]
            for role, probability_map in self.maps.items()
        }
        return self._blend_airways(airways, points_ras)

    def fuse_at_points(self, points_ras: Tensor) -> FusedProbabilities:
        """Interpolate the maps at ``points_ras`` (point, 3), and fuse them."""
        samples = {
            role: dict(zip(output.labels, output.sample_points(points_ras), strict=True))
            for role, output in self.maps.items()
        }
        tissues = samples[NetworkRole.TISSUES]
        airways = {role: channels["airway"] for role, channels in samples.items()}
        pharynx = self._blend_airways(airways, points_ras)
        nasal_cavity = torch.zeros_like(pharynx.fused)
        if NetworkRole.UPPER_LUMEN in samples:
            nasal_cavity = samples[NetworkRole.UPPER_LUMEN]["nasal_cavity"]
        return FusedProbabilities(
            tissues=tissues,
            pharynx=pharynx.fused,
            # In 2D, a dark tongue or the gap above it can resemble the nasal cavity.
            nasal_cavity=nasal_cavity * (tissues["tongue"] + tissues["mandible"] < 0.05),
        )

    def compute_labels(self, grid: Grid) -> Array:
        """Return an undivided uint8 label image (k, j, i) on ``grid``.

        The whole pharynx is ``airway``, and all lateral walls are ``retropalatal_walls``.
        """
        ijk = _find_candidate_voxels(list(self.maps.values()), grid)
        ijk_to_ras = torch.tensor(grid.ijk_to_ras[:3], dtype=torch.float32, device=ijk.device)
        fused = self.fuse_at_points(ijk.float() @ ijk_to_ras[:, :3].T + ijk_to_ras[:, 3])
        lumen_values = torch.where(
            fused.nasal_cavity > fused.pharynx,
            STRUCTURES["nasal_cavity"].value,
            STRUCTURES["airway"].value,
        )
        is_lumen = fused.pharynx + fused.nasal_cavity > 0.5
        values = lumen_values.where(is_lumen, _classify_tissues(fused.tissues)).byte()
        flat_indices = (ijk[:, 2] * grid.shape[1] + ijk[:, 1]) * grid.shape[2] + ijk[:, 0]
        labels = np.zeros(grid.shape, np.uint8)
        labels.put(flat_indices.cpu().numpy(), values.cpu().numpy())
        return labels

    def _blend_airways(
        self, airways: dict[NetworkRole, Tensor], points_ras: Tensor
    ) -> PharynxProbabilities:
        coarse = airways[NetworkRole.TISSUES]
        hard_palate_mm = float(self.landmarks_mm[Landmark.HARD_PALATE][2])
        heights_mm = points_ras[:, 2].to(coarse.device) - hard_palate_mm
        upper_fraction = (heights_mm / (2 * BLEND_DISTANCE_MM) + 0.5).clamp(0, 1)
        upper = upper_fraction * airways.get(NetworkRole.UPPER_LUMEN, 0)
        fine = upper + (1 - upper_fraction) * airways.get(NetworkRole.LOWER_LUMEN, 0)
        weight = LOWER_LUMEN_WEIGHT + (UPPER_LUMEN_WEIGHT - LOWER_LUMEN_WEIGHT) * upper_fraction
        return PharynxProbabilities(coarse, fine, weight * fine + (1 - weight) * coarse)


def get_airway_range_mm(
    role: NetworkRole, tissues: ProbabilityMap | None, landmarks_mm: LandmarkPoints
) -> tuple[float, float] | None:
    """Return the S coordinates between which a lumen network's ``airway`` affects the labels.

    It is None for the tissue network, or without its map ``tissues``.
    """
    if tissues is None:
        return None
    hard_palate_mm = float(landmarks_mm[Landmark.HARD_PALATE][2])
    if role == NetworkRole.LOWER_LUMEN:
        return -np.inf, hard_palate_mm + BLEND_DISTANCE_MM
    # With its small weight, the upper network finds no pharynx without the tissue network.
    return hard_palate_mm - BLEND_DISTANCE_MM, float(tissues.grid.corners_ras[:, 2].max())


def _find_candidate_voxels(maps: list[ProbabilityMap], grid: Grid) -> Tensor:
    """Return the (i, j, k) indices (n, 3) of the voxels of ``grid`` that can be foreground."""
    device = maps[0].probabilities.device
    corners_ras = np.concatenate([probability_map.grid.corners_ras for probability_map in maps])
    box = grid.get_covering_box(corners_ras)
    factors = get_downsampling_factors(grid, CANDIDATE_BLOCK_MM)
    block_grid = grid.crop(box).downsample(factors)
    is_candidate = torch.zeros(block_grid.shape, dtype=torch.bool, device=device)
    for probability_map in maps:
        map_grid = probability_map.grid
        is_likely = probability_map.probabilities.sum(0) > CANDIDATE_THRESHOLD
        is_near = dilate_mask(is_likely, int(np.ceil(CANDIDATE_BLOCK_MM / map_grid.spacing_mm[0])))
        map_box = block_grid.get_covering_box(map_grid.corners_ras)
        block_centers_ras = compute_voxel_centers(block_grid.crop(map_box), device)
        is_candidate[map_box] |= sample_nearest(is_near, map_grid, block_centers_ras)

    box_start = [extent.start for extent in box[::-1]]
    start_ijk, block_size_ijk, size_ijk = torch.tensor(
        np.array([box_start, factors, grid.size_ijk]), device=device
    )
    block_starts_ijk = start_ijk + is_candidate.nonzero().flip(1) * block_size_ijk
    offsets_ijk = torch.ones(*factors[::-1], device=device).nonzero().flip(1)
    return torch.minimum(block_starts_ijk[:, None] + offsets_ijk, size_ijk - 1).flatten(0, 1)


def _classify_tissues(tissues: dict[str, Tensor]) -> Tensor:
    """Return the label value of the most probable tissue at each point, or zero."""
    # Only a tenth of the coarse pharynx counts as background. Where the fused lumen is narrower
    # than the coarse one, the adjacent tissue therefore fills the gap.
    max_probability = 1 - sum(tissues.values()) + 0.1 * tissues["airway"]
    values = torch.zeros_like(max_probability, dtype=torch.uint8)
    for label, probability in tissues.items():
        if label != "airway":
            values.masked_fill_(probability > max_probability, STRUCTURES[label].value)
            max_probability = max_probability.maximum(probability)
    return values
