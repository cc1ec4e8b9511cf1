import pytest
import torch

from UpperAirwaySegLib.networks.unet import Architecture, UNet


@pytest.mark.parametrize(
    ("options", "expected_shape"),
    [({}, (8, 8, 12)), ({"output_level": 1}, (4, 4, 6)), ({"context_slices": 2}, (4, 8, 12))],
)
@torch.no_grad()
def test_output_has_the_declared_shape_and_survives_batch_norm_fusion(options, expected_shape):
    torch.manual_seed(0)
    network = UNet(Architecture(output_count=3, channel_counts=(4, 6, 8), **options))
    images = torch.rand(2, 8, 8, 12)
    network(images)  # updates the running statistics
    logits = network.eval()(images)
    assert logits.shape == (2, 3, *expected_shape)
    assert torch.allclose(network.fuse_batch_norm()(images), logits, atol=1e-5)
