"""Converting a loaded network to the CPU's fastest float32 kernels."""

from copy import deepcopy

import torch
from torch import Tensor, nn

from ..networks.unet import Network


def fuse_cpu_kernels(network: Network) -> Network:
    """Return a copy of ``network`` whose convolutions call oneDNN, fused with a ReLU that follows.

    The copy is for float32 inference on the CPU, and requires ``torch.backends.mkldnn``.
    """
    # The memo makes the copy share the parameters.
    fused = deepcopy(network, {id(parameter): parameter for parameter in network.parameters()})
    for parent in list(fused.modules()):
        match parent, list(parent.children()):
            case nn.Sequential(), [nn.Conv2d() | nn.Conv3d() as layer, nn.Identity(), nn.ReLU()]:
                parent[0] = _OneDnnConvolution(layer, "relu")
                del parent[1:]
            case nn.ModuleList(), layers:
                for index, child in enumerate(layers):
                    if isinstance(child, nn.Conv2d | nn.Conv3d):
                        parent[index] = _OneDnnConvolution(child, "none")
    return fused


class _OneDnnConvolution(nn.Module):
    """A convolution and its ``activation``.

    For one volume with few channels or few slices, ``nn.Conv3d`` selects a kernel that is up to
    eight times slower, and whose output is not channels-last.
    """

    def __init__(self, layer: nn.Conv2d | nn.Conv3d, activation: str) -> None:
        super().__init__()
        self._layer = layer
        self._activation = activation

    def forward(self, features: Tensor) -> Tensor:
        layer = self._layer
        geometry = (layer.padding, layer.stride, layer.dilation, layer.groups)
        output: Tensor = torch.ops.mkldnn._convolution_pointwise(
            features, layer.weight, layer.bias, *geometry, self._activation, [], ""
        )
        return output
