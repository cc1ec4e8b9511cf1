import pytest
import torch

from UpperAirwaySegLib.baselines.networks import InceptionUNet, XieUNet
from UpperAirwaySegLib.networks.unet import Architecture


@pytest.mark.parametrize(
    ("network_type", "context_slices", "expected_parameter_count"),
    [(XieUNet, 1, 2_159_714), (InceptionUNet, 0, 2_362_898)],
)
def test_network_keeps_the_size_of_stored_models(
    network_type, context_slices, expected_parameter_count
):
    architecture = Architecture(
        output_count=2, channel_counts=(16, 32, 64, 128, 256), context_slices=context_slices
    )
    network = network_type(architecture)
    assert sum(parameter.numel() for parameter in network.parameters()) == expected_parameter_count
    assert network(torch.zeros(2, 3, 32, 16)).shape == (2, 2, 3 - 2 * context_slices, 32, 16)
