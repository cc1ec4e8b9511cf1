from copy import deepcopy

import numpy as np
import pytest
import torch

from support.fake_cuda import WrongDeviceError, simulate_cuda
from support.results import get_flags
from UpperAirwaySegLib import segment
from UpperAirwaySegLib.errors import InputError, Parameter
from UpperAirwaySegLib.inference import bias_correction
from UpperAirwaySegLib.inference import device as device_module
from UpperAirwaySegLib.inference.device import InferenceDevice
from UpperAirwaySegLib.networks.unet import Architecture, UNet


def test_unavailable_device_is_rejected(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError, match="no cuda") as caught:
        InferenceDevice("cuda")
    assert caught.value.parameter == Parameter.DEVICE


def test_failed_cpu_allocation_propagates():
    device = InferenceDevice("cpu")
    with pytest.raises(RuntimeError, match="DefaultCPUAllocator"):
        device.run_with_cpu_fallback(torch.empty, 2**58)
    assert device.fallback_reason is None


@pytest.fixture(scope="module")
def cpu_labels(head_scan, head_result):
    if head_result.measurements["provenance"]["device"] == "cpu":
        return head_result.labels
    return segment(head_scan, device="cpu").labels


@pytest.mark.parametrize(("has_cuda", "expected"), [(True, "cuda"), (False, "cpu")])
def test_auto_never_selects_mps(monkeypatch, has_cuda, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert InferenceDevice("auto").backend == expected
    assert InferenceDevice("mps").backend == "mps"


@pytest.mark.parametrize(("logit_error", "expected_backend"), [(0, "mps"), (0.5, "cpu")])
def test_mps_is_used_only_if_it_agrees_with_the_cpu(monkeypatch, logit_error, expected_backend):
    def copy_with_error(network):
        copied = deepcopy(network)
        copied.head.bias.data += logit_error
        copied.to = lambda name: copied
        return copied

    network = UNet(Architecture(output_count=2, channel_counts=(2, 2))).fuse_batch_norm()
    images, transfer = torch.rand(1, 4, 4, 4), torch.Tensor.to
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(device_module, "deepcopy", copy_with_error)
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, name: transfer(tensor, "cpu"))
    device = InferenceDevice("mps", full_precision=True)
    logits = device.run_with_cpu_fallback(device.run_network, network, images)
    assert device.backend == expected_backend
    assert torch.allclose(logits, network(images), atol=1e-5)


def test_failed_gpu_falls_back_to_the_cpu(head_scan, cpu_labels, monkeypatch):
    error_type = torch.cuda.OutOfMemoryError
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    run_network, stack_on_device = InferenceDevice.run_network, bias_correction.stack_on_device

    def run_only_on_cpu(device, *args, **options):
        if device.backend != "cpu":
            raise error_type("GPU error")
        return run_network(device, *args, **options)

    def stack_only_on_cpu(arrays, device):
        if device != "cpu":
            raise error_type("GPU error")
        return stack_on_device(arrays, device)

    monkeypatch.setattr(InferenceDevice, "run_network", run_only_on_cpu)
    monkeypatch.setattr(bias_correction, "stack_on_device", stack_only_on_cpu)
    result = segment(head_scan)
    assert np.array_equal(result.labels, cpu_labels)
    assert result.measurements["provenance"]["device"] == "cpu"
    assert result.measurements["provenance"]["device_fallback"] == "cuda failed: GPU error"
    assert ("device_fallback", None) in get_flags(result)


@pytest.mark.parametrize(
    "misuse_tensor",
    [
        lambda tensor: tensor + torch.ones(2),
        lambda tensor: tensor.cpu() * tensor,
        lambda tensor: tensor[None].T.exp().numpy(),
        lambda tensor: tensor.new_zeros(2).numpy(),
        lambda tensor: torch.ones(2)[tensor > 0],
        lambda tensor: torch.nn.Linear(2, 2)(tensor),
        lambda tensor: torch.nn.Linear(2, 2).to("cuda")(tensor.cpu()),
    ],
)
def test_simulated_cuda_detects_a_tensor_on_the_wrong_device(misuse_tensor):
    with simulate_cuda():
        tensor = torch.ones(2, device="cuda")
        assert tensor.device.type == "cuda"
        with pytest.raises(WrongDeviceError):
            misuse_tensor(tensor)
