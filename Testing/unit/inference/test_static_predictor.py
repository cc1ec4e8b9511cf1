"""These tests compare two runs of the networks, so none of them uses ``cached_inference``."""

import numpy as np
import pytest
import torch

from support.fake_cuda import simulate_cuda
from support.precision import assert_labels_agree, force_bfloat16, predict_labels


@pytest.fixture(scope="module")
def float32_labels(head_scan):
    return predict_labels(head_scan, full_precision=True)


def test_repeated_inference_gives_identical_labels(head_scan, float32_labels):
    assert np.array_equal(predict_labels(head_scan, full_precision=True), float32_labels)


def test_bfloat16_agrees_with_float32(head_scan, float32_labels):
    with force_bfloat16():
        labels = predict_labels(head_scan)
    assert not np.array_equal(labels, float32_labels), "bfloat16 was not used"
    assert_labels_agree(labels, float32_labels)


@pytest.mark.parametrize("device_name", ["cuda", "mps"])
def test_gpu_agrees_with_float32_on_the_cpu(head_scan, float32_labels, device_name):
    is_available = {"cuda": torch.cuda.is_available, "mps": torch.backends.mps.is_available}
    if not is_available[device_name]():
        pytest.skip(f"no {device_name} device")
    assert_labels_agree(predict_labels(head_scan, device_name), float32_labels)


def test_no_tensor_is_on_the_wrong_device(head_scan, float32_labels):
    with simulate_cuda():
        assert_labels_agree(predict_labels(head_scan, "cuda"), float32_labels)
