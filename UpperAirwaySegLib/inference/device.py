"""Selecting the device and the precision, and falling back to the CPU."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from functools import cached_property
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from ..core.enums import Device, parse_choice
from ..errors import InputError, Parameter
from ..networks.unet import Network
from .kernels import fuse_cpu_kernels

#: The voxel limit of one forward pass. The CPU's keeps the activations within its cache.
MAX_BATCH_VOXELS = {Device.CPU: 150_000, Device.MPS: 800_000, Device.CUDA: 16_000_000}
#: The free CUDA memory that is required for each voxel of a batch: several times the actual use.
CUDA_BYTES_PER_VOXEL = 1000
#: A network on MPS is compared with the CPU on a cube of this size, within this logit difference.
MPS_CHECK_SIZE = 64
MPS_TOLERANCE = 0.01

# The original networks stay on the CPU, because weights cannot be read back from a failed GPU.
_NETWORK_COPIES: WeakKeyDictionary[Network, dict[Device, Network]] = WeakKeyDictionary()


def select_device(name: str) -> Device:
    """Return the device called ``name`` or, for ``"auto"``, CUDA if it is available, else the CPU.

    MPS must be requested, because torch has computed 3D convolutions incorrectly on it.

    Raises
    ------
    InputError
        If that device is unknown or not available.
    """
    device = parse_choice(Device, name, Parameter.DEVICE)
    availability = {
        Device.CUDA: torch.cuda.is_available(),
        Device.CPU: True,
        Device.MPS: torch.backends.mps.is_available(),
    }
    available_devices = [candidate for candidate in availability if availability[candidate]]
    if device == Device.AUTO:
        return available_devices[0]
    if device not in available_devices:
        raise InputError(
            f"This computer has no {device} device.",
            parameter=Parameter.DEVICE,
            remedy=f"Set {{parameter}} to auto or {' or '.join(available_devices)}.",
        )
    return device


def get_native_precision(device: str) -> torch.dtype:
    """Return the narrowest floating-point type that ``device`` computes without emulation."""
    if device == Device.CUDA:
        return torch.float16
    # Emulated bfloat16 is slower than float32. Older versions of torch lack this query.
    has_bfloat16: Callable[[], bool] = getattr(torch.cpu, "_is_avx512_bf16_supported", bool)
    if device == Device.CPU and has_bfloat16() and torch.ops.mkldnn._is_mkldnn_bf16_supported():
        return torch.bfloat16
    return torch.float32


def use_precision(device: str, precision: torch.dtype) -> AbstractContextManager[object]:
    """Return a context in which networks on ``device`` compute in ``precision``."""
    if precision != torch.float32:
        return torch.autocast(str(device), precision)
    if device == Device.CUDA:
        # By default, cuDNN rounds float32 inputs to a 10-bit mantissa.
        return torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
    return nullcontext()


class InferenceDevice:
    """Runs networks on one device, and on the CPU after that device has failed.

    Parameters
    ----------
    name
        A ``Device`` value.
    full_precision
        Whether to compute in float32 even if the device has a faster type.

    Attributes
    ----------
    backend
        The device in use; never ``AUTO``.
    fallback_reason
        The error that caused the move to the CPU, or None.

    Raises
    ------
    InputError
        If the device is not available.
    """

    def __init__(self, name: str = Device.AUTO, *, full_precision: bool = False) -> None:
        self.backend = select_device(name)
        self.fallback_reason: str | None = None
        self._full_precision = full_precision

    @property
    def precision(self) -> torch.dtype:
        """The type in which networks compute."""
        return torch.float32 if self._full_precision else get_native_precision(self.backend)

    @property
    def array_device(self) -> str:
        """The torch device for resampling and postprocessing, whose operations MPS lacks."""
        return "cuda" if self.backend == Device.CUDA else "cpu"

    def get_batch_size(self, sample_voxel_count: int) -> int:
        """Return how many slices or volumes of ``sample_voxel_count`` voxels fit in one batch."""
        if self.backend == Device.CUDA:
            max_voxel_count = self._max_cuda_batch_voxels
        else:
            max_voxel_count = MAX_BATCH_VOXELS[self.backend]
        return max(max_voxel_count // sample_voxel_count, 1)

    def run_with_cpu_fallback[**Parameters, Result](
        self,
        function: Callable[Parameters, Result],
        *args: Parameters.args,
        **kwargs: Parameters.kwargs,
    ) -> Result:
        """Call ``function``. If a GPU fails, switch to the CPU for good and call it again.

        ``function`` must read ``array_device`` when it runs, and not receive it as an argument.
        """
        try:
            return function(*args, **kwargs)
        except (RuntimeError, TypeError) as error:  # MPS raises both
            if self.backend == Device.CPU:
                raise
            cause = str(error).strip().partition("\n")[0]
            self.fallback_reason = f"{self.backend} failed: {cause}"
            self.backend = Device.CPU
        return function(*args, **kwargs)

    @torch.no_grad()
    def run_network(
        self, network: Network, images: Tensor, *, full_precision: bool = False
    ) -> Tensor:
        """Run a forward pass, in batches of slices if the network is 2D.

        Parameters
        ----------
        network
            A network on the CPU.
        images
            Intensities (batch, S, A, R) on any device.
        full_precision
            Whether to compute this pass in float32.

        Returns
        -------
        Logits (batch, output, S, A, R) on ``array_device``.

        Raises
        ------
        RuntimeError
            If the logits are not finite, as after a float16 overflow.
        """
        precision = torch.float32 if full_precision else self.precision
        network = self._convert_network(network, precision, images)
        images = images.to(self.backend.value)
        slabs = [images]
        if network.context_slices is not None:
            step = self.get_batch_size(images[:, 0].numel())
            overlap = 2 * network.context_slices
            starts = range(0, images.shape[1] - overlap, step)
            slabs = [images[:, start : start + step + overlap] for start in starts]
        with use_precision(self.backend, precision):
            outputs: list[Tensor] = [network(slab) for slab in slabs]
        logits = (torch.cat(outputs, 2) if len(outputs) > 1 else outputs[0]).to(self.array_device)
        if not logits.sum().isfinite():
            raise RuntimeError("the network's output is not finite")
        return logits

    @cached_property
    def _max_cuda_batch_voxels(self) -> int:
        cached_bytes = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
        free_bytes = int(torch.cuda.mem_get_info()[0] + cached_bytes)
        return min(free_bytes // CUDA_BYTES_PER_VOXEL, MAX_BATCH_VOXELS[Device.CUDA])

    def _convert_network(self, network: Network, precision: torch.dtype, images: Tensor) -> Network:
        """Return ``network`` on the backend, with its fastest kernels for ``precision``."""
        can_fuse = precision == torch.float32 and torch.backends.mkldnn.is_available()
        if self.backend == Device.CPU and not can_fuse:
            return network
        copies = _NETWORK_COPIES.setdefault(network, {})
        if self.backend not in copies:
            if self.backend == Device.CPU:
                converted = fuse_cpu_kernels(network)
            else:
                converted = deepcopy(network).to(self.backend.value)
            if self.backend == Device.MPS:
                _check_mps_network(converted, network, images)
            copies[self.backend] = converted
        return copies[self.backend]


def _check_mps_network(mps_network: Network, cpu_network: Network, images: Tensor) -> None:
    """Raise ``RuntimeError`` if the two networks disagree on a corner of ``images``."""
    sample = images[:1, :MPS_CHECK_SIZE, :MPS_CHECK_SIZE, :MPS_CHECK_SIZE]
    logits = mps_network(sample.to(Device.MPS.value)).cpu()
    difference = float((logits - cpu_network(sample.cpu())).abs().max())
    if not difference <= MPS_TOLERANCE:
        raise RuntimeError(f"its logits differ from the CPU's by up to {difference:.3g}")
