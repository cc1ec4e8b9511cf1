import pytest
import torch

from UpperAirwaySegLib.inference.kernels import fuse_cpu_kernels
from UpperAirwaySegLib.networks.unet import Architecture, UNet


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch lacks oneDNN")
@pytest.mark.parametrize("context_slices", [None, 1])
def test_fused_network_gives_the_same_logits_and_leaves_the_original_unchanged(context_slices):
    torch.manual_seed(0)
    architecture = Architecture(
        output_count=3, channel_counts=(4, 6, 8), context_slices=context_slices
    )
    network = UNet(architecture).fuse_batch_norm()
    description, images = repr(network), torch.rand(1, 8, 12, 16)
    fused = fuse_cpu_kernels(network)
    assert "ReLU" not in repr(fused)
    assert repr(network) == description
    with torch.no_grad():
        assert torch.allclose(fused(images), network(images), atol=1e-5)
