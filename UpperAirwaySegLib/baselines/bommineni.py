"""The method of Bommineni et al., Academic Radiology 30(3), doi:10.1016/j.acra.2022.04.023."""

from collections.abc import Collection
from types import MappingProxyType

import numpy as np

from ..core.anatomy import LATERAL_WALLS, LUMEN, PHARYNX_PARTS, STRUCTURES, Landmark
from ..core.geometry import Grid
from ..core.image import Scan
from ..core.levels import LandmarkPoints
from ..core.types import Array
from ..inference.baseline_method import IntensityMethod
from ..inference.device import InferenceDevice
from ..inference.model import ModelsByRole, NetworkRole
from ..networks.unet import Architecture
from .networks import InceptionUNet
from .preprocessing import get_slice_heights_mm
from .slice_method import SliceMethod

#: Within this distance of either end of the network's airway, a slice in which it finds no lumen
#: keeps the default lumen, so that the two stay connected.
MAX_JUNCTION_GAP_MM = 6.0

_AIRWAY_VALUE = STRUCTURES["airway"].value
_LUMEN_VALUES = [STRUCTURES[name].value for name in LUMEN]


class BommineniMethod(SliceMethod):
    """Segments up to ten structures in whole axial slices of a static scan."""

    default_roles = MappingProxyType({NetworkRole.BOMMINENI: NetworkRole.TISSUES})
    intensity_method = IntensityMethod.UNPROCESSED

    def create_network(self, architecture: Architecture) -> InceptionUNet:
        return InceptionUNet(architecture)

    def standardize_intensities(self, values: Array, intensity_scale: tuple[float, ...]) -> Array:
        return values / np.float32(intensity_scale[0])

    def refine_static_labels(
        self,
        labels: Array,
        scan: Scan,
        models: ModelsByRole,
        landmarks_ras: LandmarkPoints,
        device: InferenceDevice,
    ) -> None:
        model = models[NetworkRole.BOMMINENI]
        class_values = np.array([0, *map(_get_undivided_value, model.config.labels)], np.uint8)
        predicted = class_values[self.classify_slices(scan, model, device)]
        labels[np.isin(labels, class_values[class_values != _AIRWAY_VALUE])] = 0
        if _AIRWAY_VALUE in class_values:
            depths_mm = _get_airway_depths_mm(scan.grid, model.config.labels, landmarks_ras)
            has_lumen = (predicted == _AIRWAY_VALUE).any(axis=(1, 2))
            is_replaced = (depths_mm > MAX_JUNCTION_GAP_MM) | ((depths_mm >= 0) & has_lumen)
            labels[(labels == _AIRWAY_VALUE) & is_replaced[:, None, None]] = 0
            predicted[(predicted == _AIRWAY_VALUE) & ~is_replaced[:, None, None]] = 0
        # The remaining default lumen takes precedence over the network's tissues.
        is_copied = (predicted > 0) & ~np.isin(labels, _LUMEN_VALUES)
        labels[is_copied] = predicted[is_copied]


def _get_undivided_value(name: str) -> int:
    """Return the value that the structure ``name`` has before the airway is divided."""
    if name in PHARYNX_PARTS:
        return _AIRWAY_VALUE
    if name in LATERAL_WALLS:
        return STRUCTURES["retropalatal_walls"].value
    return STRUCTURES[name].value


def _get_airway_depths_mm(
    grid: Grid, structures: Collection[str], landmarks_ras: LandmarkPoints
) -> Array:
    """Return how far each slice is inside the airway parts among ``structures``; < 0 outside."""
    top = Landmark.HARD_PALATE if "retropalatal_airway" in structures else Landmark.PALATE_TIP
    bottom = (
        Landmark.EPIGLOTTIS_BASE if "retroglossal_airway" in structures else Landmark.PALATE_TIP
    )
    below_top_mm = -get_slice_heights_mm(grid, landmarks_ras[top])
    return np.asarray(np.minimum(below_top_mm, get_slice_heights_mm(grid, landmarks_ras[bottom])))
