"""The interface of comparison methods, whose networks replace a part of the default result.

The ``baselines`` package implements it. Callers pass its registry to the model loader and to the
predictors, which know no particular method.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from ..core.enums import Mode
from ..core.image import Scan
from ..core.levels import LandmarkPoints
from ..core.types import Array
from ..networks.unet import Architecture, Network, UNet
from .device import InferenceDevice
from .model import CINE_ROLES, Model, ModelConfig, ModelsByRole, NetworkRole


class IntensityMethod(StrEnum):
    """How a network's input intensities are normalized. The value is stored in ``model.json``."""

    #: Division by the bias field, as in ``BiasCorrectedImage``. All default networks use it.
    LOCAL_TISSUE_MEAN = "local_tissue_mean"
    #: Piecewise linear standardization of the histogram, by Nyul and Udupa.
    NYUL = "nyul"
    #: Division by a constant.
    UNPROCESSED = "unprocessed"


class BaselineMethod(ABC):
    """A published segmentation method. Its models have a ``SliceRoi``.

    Attributes
    ----------
    default_roles
        For each of the method's roles, the default role that it accompanies. A model of the
        method is loaded whenever that default role is needed.
    intensity_method
        How the method normalizes intensities. It receives images without bias-field correction.
    """

    default_roles: Mapping[NetworkRole, NetworkRole]
    intensity_method: IntensityMethod

    @abstractmethod
    def create_network(self, architecture: Architecture) -> Network:
        """Return the method's network for ``architecture``, with random weights."""

    @abstractmethod
    def refine_static_labels(
        self,
        labels: Array,
        scan: Scan,
        models: ModelsByRole,
        landmarks_ras: LandmarkPoints,
        device: InferenceDevice,
    ) -> None:
        """Replace the structures that the method segments, and keep the others.

        Parameters
        ----------
        labels
            The default networks' undivided label image (k, j, i). It is modified in place.
        scan
            The scan in RAS voxel order, on the grid of ``labels``.
        models
            The method's loaded models; at least one.
        landmarks_ras
            The locator's landmarks.
        device
            Where the networks run.
        """

    @abstractmethod
    def segment_cine_frames(self, frames: Scan, model: Model, device: InferenceDevice) -> Scan:
        """Return the boolean airway of a slice's ``frames`` (t, j, i), by ``model`` on ``device``.

        The result may have any voxel order.
        """

    @abstractmethod
    def segment_volume(self, volume: Scan, model: Model, device: InferenceDevice) -> Scan:
        """Return the boolean airway of one 3D+time ``volume``, by ``model`` on ``device``.

        The result may have any voxel order.
        """


@dataclass(frozen=True)
class BaselineRegistry:
    """The available baseline ``methods``, in the order in which they refine static labels.

    Each query also answers for a default role, so callers need not distinguish the two.
    """

    methods: tuple[BaselineMethod, ...] = ()

    def get_method(self, role: NetworkRole) -> BaselineMethod | None:
        """Return the method that ``role`` belongs to, or None for a default role."""
        return next((method for method in self.methods if role in method.default_roles), None)

    def get_default_role(self, role: NetworkRole) -> NetworkRole:
        """Return the default role that ``role`` accompanies, or ``role`` if it is one."""
        method = self.get_method(role)
        return role if method is None else method.default_roles[role]

    def get_cine_mode(self, role: NetworkRole) -> Mode | None:
        """Return the cine mode that ``role`` serves, or None if its input is a volume."""
        default_role = self.get_default_role(role)
        return next((mode for mode, roles in CINE_ROLES.items() if default_role in roles), None)

    def get_intensity_method(self, role: NetworkRole) -> IntensityMethod:
        """Return how the input of the network of ``role`` is normalized."""
        method = self.get_method(role)
        return IntensityMethod.LOCAL_TISSUE_MEAN if method is None else method.intensity_method

    def create_network(self, config: ModelConfig) -> Network:
        """Return the network that ``config`` describes, with random weights."""
        method = self.get_method(config.role)
        if method is None:
            return UNet(config.architecture)
        return method.create_network(config.architecture)

    def group_models(self, models: ModelsByRole) -> dict[BaselineMethod, ModelsByRole]:
        """Return the baseline models among ``models``, by method in registry order."""
        groups: dict[BaselineMethod, ModelsByRole] = {}
        for method in self.methods:
            method_models = {role: models[role] for role in method.default_roles if role in models}
            if method_models:
                groups[method] = method_models
        return groups


#: The registry with which only default models can be loaded.
NO_BASELINES = BaselineRegistry()
