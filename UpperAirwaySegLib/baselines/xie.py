"""The airway segmentation of Xie et al., Medical Physics 49(1), doi:10.1002/mp.15345."""

from types import MappingProxyType

import numpy as np
from torch import Tensor

from ..core.anatomy import STRUCTURES, Landmark
from ..core.geometry import Grid
from ..core.image import Scan
from ..core.levels import LandmarkPoints
from ..core.types import Array
from ..inference.baseline_method import IntensityMethod
from ..inference.device import InferenceDevice
from ..inference.model import Model, ModelsByRole, NetworkRole
from ..networks.unet import Architecture
from .networks import XieUNet
from .preprocessing import compute_intensity_landmarks, get_slice_heights_mm, normalize_min_max
from .slice_method import SliceMethod

#: The static networks extend this far beyond the outer landmarks, so that the levels can move.
MARGIN_ABOVE_GLOBES_MM = 10.0
MARGIN_BELOW_VOCAL_FOLDS_MM = 30.0
#: The floor of the nasal cavity may descend anteriorly with this slope.
NASAL_FLOOR_SLOPE = 0.2

_AIRWAY_VALUE = STRUCTURES["airway"].value
_NASAL_CAVITY_VALUE = STRUCTURES["nasal_cavity"].value


class XieMethod(SliceMethod):
    """Segments the lumen in a fixed ROI of each slice, after Nyul standardization."""

    default_roles = MappingProxyType(
        {
            NetworkRole.XIE_UPPER: NetworkRole.UPPER_LUMEN,
            NetworkRole.XIE_LOWER: NetworkRole.LOWER_LUMEN,
            NetworkRole.XIE_SAGITTAL: NetworkRole.SAGITTAL_LUMEN,
            NetworkRole.XIE_AXIAL: NetworkRole.AXIAL_LUMEN,
            NetworkRole.XIE_VOLUME: NetworkRole.VOLUME_LUMEN,
        }
    )
    intensity_method = IntensityMethod.NYUL

    def create_network(self, architecture: Architecture) -> XieUNet:
        return XieUNet(architecture)

    def standardize_intensities(self, values: Array, intensity_scale: tuple[float, ...]) -> Array:
        standardized = np.interp(values, compute_intensity_landmarks(values), intensity_scale)
        return np.asarray(standardized, np.float32)

    def normalize_crops(self, crops: Tensor) -> Tensor:
        """Scale each of ``crops`` (n, row, column) to the range 0 to 1."""
        return normalize_min_max(crops)

    def arrange_stack(self, scan: Scan, role: NetworkRole) -> Scan:
        """Return ``scan`` as sagittal slices for the 3D+time ``role``, and otherwise as axial."""
        stack = super().arrange_stack(scan, role)
        if role == NetworkRole.XIE_VOLUME:
            return stack.reorder((1, 2, 0), (False, False, False))
        return stack

    def refine_static_labels(
        self,
        labels: Array,
        scan: Scan,
        models: ModelsByRole,
        landmarks_ras: LandmarkPoints,
        device: InferenceDevice,
    ) -> None:
        if model := models.get(NetworkRole.XIE_LOWER):
            self._replace_lower_lumen(labels, scan, model, landmarks_ras, device)
        if model := models.get(NetworkRole.XIE_UPPER):
            self._replace_upper_lumen(labels, scan, model, landmarks_ras, device)

    def _replace_lower_lumen(
        self,
        labels: Array,
        scan: Scan,
        model: Model,
        landmarks_ras: LandmarkPoints,
        device: InferenceDevice,
    ) -> None:
        is_selected = select_static_slices(NetworkRole.XIE_LOWER, scan.grid, landmarks_ras)
        # A low inferior level extends the default lumen beyond the margin. That is replaced too.
        heights_mm = get_slice_heights_mm(scan.grid, landmarks_ras[Landmark.VOCAL_FOLDS])
        is_selected |= (labels == _AIRWAY_VALUE).any(axis=(1, 2)) & (heights_mm < 0)
        lumen = self.classify_slices(scan, model, device, is_selected) > 0
        labels[(labels == _AIRWAY_VALUE) & is_selected[:, None, None]] = 0
        labels[lumen] = _AIRWAY_VALUE

    def _replace_upper_lumen(
        self,
        labels: Array,
        scan: Scan,
        model: Model,
        landmarks_ras: LandmarkPoints,
        device: InferenceDevice,
    ) -> None:
        is_selected = select_static_slices(NetworkRole.XIE_UPPER, scan.grid, landmarks_ras)
        lumen = self.classify_slices(scan, model, device, is_selected) > 0
        labels[(labels == _AIRWAY_VALUE) & is_selected[:, None, None]] = 0
        labels[labels == _NASAL_CAVITY_VALUE] = 0
        labels[lumen] = _AIRWAY_VALUE
        labels[extract_nasal_cavity(lumen, scan.grid, landmarks_ras)] = _NASAL_CAVITY_VALUE


def select_static_slices(
    role: NetworkRole, grid: Grid, landmarks_ras: LandmarkPoints, overlap_mm: float = 0.0
) -> Array:
    """Select the axial slices of one of the two static networks, which meet at the hard palate.

    Parameters
    ----------
    role
        ``XIE_UPPER`` or ``XIE_LOWER``.
    grid, landmarks_ras
        The scan's geometry in RAS voxel order, and its landmarks.
    overlap_mm
        How far the slices extend beyond the hard palate.

    Returns
    -------
    Booleans (k,).
    """
    above_palate_mm = get_slice_heights_mm(grid, landmarks_ras[Landmark.HARD_PALATE])
    if role == NetworkRole.XIE_UPPER:
        above_globe_mm = get_slice_heights_mm(grid, landmarks_ras[Landmark.RIGHT_GLOBE])
        is_within_margin = above_globe_mm < MARGIN_ABOVE_GLOBES_MM
        return np.asarray((above_palate_mm >= -overlap_mm) & is_within_margin)
    above_vocal_folds_mm = get_slice_heights_mm(grid, landmarks_ras[Landmark.VOCAL_FOLDS])
    is_within_margin = above_vocal_folds_mm > -MARGIN_BELOW_VOCAL_FOLDS_MM
    return np.asarray((above_palate_mm < overlap_mm) & is_within_margin)


def extract_nasal_cavity(lumen: Array, grid: Grid, landmarks_ras: LandmarkPoints) -> Array:
    """Return the part of a ``lumen`` mask on ``grid`` that is in the nasal cavity.

    That part is above the hard palate and anterior to the posterior nasal spine, which is the
    hard palate's point in ``landmarks_ras``.
    """
    offsets_mm = grid.get_points_ras(lumen) - landmarks_ras[Landmark.HARD_PALATE]
    _, anterior_mm, superior_mm = offsets_mm.T
    nasal_cavity = lumen.copy()
    nasal_cavity[lumen] = (anterior_mm > 0) & (superior_mm > -NASAL_FLOOR_SLOPE * anterior_mm)
    return nasal_cavity
