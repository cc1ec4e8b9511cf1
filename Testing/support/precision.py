"""Comparing inference in reduced precision with float32."""

from contextlib import ExitStack, contextmanager
from functools import partial
from unittest import mock

import numpy as np
import torch
from torch.nn import functional

from support.results import compute_dice
from UpperAirwaySegLib.core.options import InferenceOptions
from UpperAirwaySegLib.inference import device
from UpperAirwaySegLib.inference.static_predictor import StaticPredictor

MIN_DICE = 0.995


@contextmanager
def force_bfloat16():
    """Compute in bfloat16, even on a CPU without instructions for it."""
    with ExitStack() as stack:
        if device.get_native_precision("cpu") != torch.bfloat16:
            stack.enter_context(
                mock.patch.object(device, "get_native_precision", return_value=torch.bfloat16)
            )
            for name in ("conv2d", "conv3d"):
                emulated = partial(_convolve_in_bfloat16, getattr(functional, name))
                stack.enter_context(mock.patch.object(functional, name, emulated))
        yield


def _convolve_in_bfloat16(convolve, features, weight, bias, *options):
    """Round the operands and the result, and accumulate in float32, as the hardware does.

    This is much faster than torch's own emulation.
    """
    if not torch.is_autocast_enabled("cpu"):
        return convolve(features, weight, bias, *options)
    operands = [operand.bfloat16().float() for operand in (features, weight, bias)]
    with torch.autocast("cpu", enabled=False):
        return convolve(*operands, *options).bfloat16()


def predict_labels(scan, device_name="cpu", *, full_precision=False):
    """Return the undivided label image, after checking that no fallback to the CPU occurred."""
    options = InferenceOptions.create(device=device_name)
    predictor = StaticPredictor(scan, options, full_precision=full_precision)
    segmentation = predictor.predict().segmentation
    assert predictor.session.describe_run().device == device_name
    return segmentation.to_labels()


def assert_labels_agree(labels, expected_labels):
    for value in np.unique(expected_labels):
        assert compute_dice(labels == value, expected_labels == value) >= MIN_DICE, value
