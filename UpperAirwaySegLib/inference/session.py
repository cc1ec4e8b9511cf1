"""The models and the device that process one image."""

from collections.abc import Sequence

from ..core.options import InferenceOptions
from ..core.provenance import InferenceRun
from .baseline_method import BaselineRegistry
from .device import InferenceDevice
from .model import NetworkRole
from .model_io import load_inference_models


class InferenceSession:
    """Selects the device and loads the models.

    Parameters
    ----------
    roles
        The default roles that are needed.
    options
        The device and the model directory.
    baselines
        The methods whose models that directory may hold.
    full_precision
        Whether to compute in float32 even if the device has a faster type.

    Attributes
    ----------
    models
        The models of ``roles``, and the baseline models that accompany them.
    baseline_models
        The baseline models alone, by method. It is usually empty.

    Raises
    ------
    InputError
        If the device is not available, or a model is invalid.
    """

    def __init__(
        self,
        roles: Sequence[NetworkRole],
        options: InferenceOptions,
        baselines: BaselineRegistry,
        *,
        full_precision: bool = False,
    ) -> None:
        self.device = InferenceDevice(options.device, full_precision=full_precision)
        self.models = load_inference_models(roles, options.model_directory, baselines)
        self.baseline_models = baselines.group_models(self.models)

    def describe_run(self) -> InferenceRun:
        """Return the models' checksums and the current state of the device."""
        return InferenceRun(
            model_checksums={role.value: model.sha256 for role, model in self.models.items()},
            device=self.device.backend.value,
            precision=str(self.device.precision).removeprefix("torch."),
            device_fallback=self.device.fallback_reason,
        )
