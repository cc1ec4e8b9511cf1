import numpy as np
import pytest
import torch

from UpperAirwaySegLib.core.image import Scan
from UpperAirwaySegLib.inference.bias_correction import BiasCorrectedImage
from UpperAirwaySegLib.inference.device import InferenceDevice
from UpperAirwaySegLib.inference.model import Model, ModelConfig, NetworkRole
from UpperAirwaySegLib.inference.probability_map import predict_probabilities
from UpperAirwaySegLib.networks.unet import Architecture, Network


class ThresholdNetwork(Network):
    """Labels dark voxels as nasal cavity, and all others as airway."""

    context_slices = 1

    def forward(self, images):
        is_dark = images[:, 1:-1] < 0.5
        return 50.0 * torch.stack([torch.zeros_like(is_dark), ~is_dark, is_dark], 1)


@pytest.mark.parametrize("nasal_slices", [slice(33, 37), slice(11, 58), slice(0, 70)])
def test_2d_network_follows_the_nasal_cavity_beyond_the_airway_range(nasal_slices):
    voxels = np.ones((70, 24, 24), np.float32)
    voxels[nasal_slices, 4:12, 4:12] = 0.1
    image = BiasCorrectedImage(Scan(voxels, np.eye(4)))
    config = ModelConfig(
        role=NetworkRole.UPPER_LUMEN,
        architecture=Architecture(output_count=3, channel_counts=(1,), context_slices=1),
        spacing_mm=1.0,
        labels=("airway", "nasal_cavity"),
    )
    bounds_ras = np.array([[0, 0, 0], [24, 24, 70]]) - 0.5
    arguments = image, Model(config, ThresholdNetwork(), ""), bounds_ras, InferenceDevice("cpu")
    expected = predict_probabilities(*arguments).probabilities
    airway, nasal_cavity = predict_probabilities(*arguments, airway_range_mm=(30, 40)).probabilities

    assert torch.allclose(nasal_cavity, expected[1])
    assert torch.allclose(airway[29:41], expected[0, 29:41])
    assert bool(airway[0].any()) == bool(airway[-1].any()) == (nasal_slices.start == 0)
