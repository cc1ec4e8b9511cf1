"""A CUDA device that is emulated on the CPU, to find tensors that are on the wrong device.

All memory is really host memory. Each allocation that CUDA would own is marked on its storage, so
views, in-place results and module parameters inherit their location. Every torch call is then
checked against CUDA's placement rules. Arithmetic stays float32, because autocast for CUDA does
not affect host tensors.
"""

from contextlib import ExitStack, contextmanager
from unittest import mock
from weakref import WeakKeyDictionary

import torch
from torch.overrides import TorchFunctionMode

CUDA = torch.device("cuda")
CPU = torch.device("cpu")
FREE_MEMORY_BYTES = 4 * 2**30
#: The calls that accept tensors on two devices. ``Module.to`` uses the last two.
CROSS_DEVICE_CALLS = ("copy_", "_has_compatible_shallow_copy_type", "__set__")


class WrongDeviceError(AssertionError):
    """CUDA would reject a call. The CPU fallback would catch torch's own exception types."""


@contextmanager
def simulate_cuda():
    """Make ``"cuda"`` available within the context, and raise ``WrongDeviceError`` on misuse."""
    return_values = {
        "is_available": True,
        "mem_get_info": (FREE_MEMORY_BYTES, FREE_MEMORY_BYTES),
        "is_bf16_supported": True,
        "memory_reserved": 0,
        "memory_allocated": 0,
    }
    with ExitStack() as stack:
        for name, value in return_values.items():
            stack.enter_context(mock.patch.object(torch.cuda, name, return_value=value))
        stream = mock.Mock(**{"is_capturing.return_value": False})  # optimizers query it
        stack.enter_context(mock.patch("torch.accelerator.current_stream", return_value=stream))
        # Emulated copies of the networks must not reach a later test on a real GPU.
        copies_name = "UpperAirwaySegLib.inference.device._NETWORK_COPIES"
        stack.enter_context(mock.patch(copies_name, WeakKeyDictionary()))
        stack.enter_context(_PlacementChecker())
        yield


class _PlacementChecker(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = function.__name__
        if name == "__get__":
            return _read_attribute(function, args[0])
        if name in ("to", "cpu", "cuda"):
            return _transfer_tensor(name, args, kwargs)
        if name in CROSS_DEVICE_CALLS:
            return function(*args, **kwargs)

        inputs = list(_iter_tensors([args, list(kwargs.values())]))
        _check_placement(name, args, inputs)
        is_output_on_cuda = any(map(_is_on_cuda, inputs))
        if kwargs.get("device") is not None:
            is_output_on_cuda = torch.device(kwargs["device"]).type == "cuda"
            kwargs["device"] = CPU
        kwargs.pop("pin_memory", None)
        output = function(*args, **kwargs)
        if is_output_on_cuda:
            for tensor in _iter_tensors(output):
                _set_location(tensor, CUDA)
        return output


def _iter_tensors(value):
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _iter_tensors(item)


def _is_on_cuda(tensor):
    return getattr(tensor.untyped_storage(), "emulated_device", CPU) == CUDA


def _set_location(tensor, device):
    tensor.untyped_storage().emulated_device = device


def _read_attribute(getter, tensor):
    if getter == torch.Tensor.device.__get__ and _is_on_cuda(tensor):
        return CUDA
    if getter == torch.Tensor.is_cuda.__get__:
        return _is_on_cuda(tensor)
    value = getter(tensor)
    # The backward pass bypasses this mode, and puts each gradient on its parameter's device.
    if getter == torch.Tensor.grad.__get__ and value is not None and _is_on_cuda(tensor):
        _set_location(value, CUDA)
    return value


def _transfer_tensor(name, args, kwargs):
    tensor, *arguments = args
    source = CUDA if _is_on_cuda(tensor) else CPU
    target, dtype = source if name == "to" else torch.device(name), tensor.dtype
    for argument in [*arguments, *kwargs.values()]:
        if isinstance(argument, torch.dtype):
            dtype = argument
        elif isinstance(argument, str | torch.device):
            target = torch.device(torch.device(argument).type)
        elif isinstance(argument, torch.Tensor):
            target, dtype = CUDA if _is_on_cuda(argument) else CPU, argument.dtype
    memory_format = kwargs.get("memory_format", torch.preserve_format)
    output = tensor.to(dtype, copy=target != source, memory_format=memory_format)
    _set_location(output, target)
    return output


def _check_placement(name, args, inputs):
    if not any(map(_is_on_cuda, inputs)):
        return
    if name in ("numpy", "__array__"):
        raise WrongDeviceError("A CUDA tensor was converted to NumPy without .cpu().")
    if name in ("__getitem__", "__setitem__") and _is_on_cuda(args[0]):
        return  # the indices of a CUDA tensor may be on the host
    # A zero-dimensional host tensor is treated as a scalar.
    host_shapes = [
        tuple(tensor.shape) for tensor in inputs if tensor.ndim and not _is_on_cuda(tensor)
    ]
    if host_shapes:
        raise WrongDeviceError(f"{name} got CUDA tensors, and CPU tensors of shape {host_shapes}.")
