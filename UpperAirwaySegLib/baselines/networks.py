"""The 2D networks of Xie et al. and of Bommineni et al.

The names and positions of submodules are the keys of ``weights.npz``, so they must not change.
"""

from abc import ABC, abstractmethod
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..networks.unet import Architecture, Network, apply_head, stack_context_slices

XIE_DROPOUT_RATE = 0.6
#: Bommineni's dropout rates, in the finer and in the coarser half of the resolution levels.
SHALLOW_DROPOUT_RATE = 0.25
DEEP_DROPOUT_RATE = 0.5
INCEPTION_BRANCH_COUNT = 4


class _SliceNetwork(Network, ABC):
    """A network with the inputs and outputs of a 2D ``UNet``."""

    context_slices: int
    head: nn.Linear

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.context_slices = architecture.context_slices or 0

    def forward(self, images: Tensor, slice_step: int = 1) -> Tensor:
        """Map ``images`` (batch, S, A, R) to logits (batch, output, S, A, R), as ``UNet`` does."""
        slices = stack_context_slices(images, self.context_slices, slice_step)
        features = self._compute_features(slices.contiguous(memory_format=torch.channels_last))
        logits: Tensor = apply_head(self.head, features).unflatten(0, (len(images), -1))
        return logits.movedim(-1, 1)

    @abstractmethod
    def _compute_features(self, slices: Tensor) -> Tensor:
        """Map ``slices`` (batch, channel, A, R) to the input of ``head``."""


class XieUNet(_SliceNetwork):
    """Xie's section 2.3.5: an encoder level has two convolutions, a batch norm and a dropout."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        channel_counts = architecture.channel_counts
        self.encoder = nn.ModuleList(
            _create_double_convolution(in_channels, out_channels, has_norm=True)
            for in_channels, out_channels in pairwise(
                [2 * self.context_slices + 1, *channel_counts]
            )
        )
        decoder_channels = list(pairwise(channel_counts[::-1]))
        self.up = nn.ModuleList(
            nn.ConvTranspose2d(in_channels, out_channels, 3, stride=2, padding=1, output_padding=1)
            for in_channels, out_channels in decoder_channels
        )
        self.decoder = nn.ModuleList(
            _create_double_convolution(2 * channels, channels, has_norm=False)
            for _, channels in decoder_channels
        )
        self.dropout = nn.Dropout(XIE_DROPOUT_RATE)
        self.head = nn.Linear(channel_counts[0], architecture.output_count)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def _compute_features(self, slices: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for block in self.encoder:
            inputs = self.dropout(functional.max_pool2d(skips[-1], 2)) if skips else slices
            skips.append(block(inputs))
        features: Tensor = self.dropout(skips.pop())
        for up, block in zip(self.up, self.decoder, strict=True):
            features = block(torch.cat([skips.pop(), up(features)], 1))
        return features


class InceptionUNet(_SliceNetwork):
    """Bommineni's network: residual units at full resolution, and Inception blocks below it."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        channel_counts = architecture.channel_counts

        def create_inception_stage(channels: int, level: int) -> nn.Sequential:
            is_shallow = level <= len(channel_counts) // 2
            return nn.Sequential(
                _InceptionResidualBlock(channels),
                _InceptionResidualBlock(channels),
                nn.Dropout(SHALLOW_DROPOUT_RATE if is_shallow else DEEP_DROPOUT_RATE),
            )

        stem = nn.Sequential(
            _create_convolution_layer(2 * self.context_slices + 1, channel_counts[0], 1),
            _ResidualUnit(channel_counts[0]),
            _ResidualUnit(channel_counts[0]),
        )
        self.encoder = nn.ModuleList([stem])
        for level, (in_channels, out_channels) in enumerate(pairwise(channel_counts), start=1):
            down = _add_norm_and_activation(nn.Conv2d(in_channels, out_channels, 2, 2, bias=False))
            self.encoder.append(nn.Sequential(down, create_inception_stage(out_channels, level)))

        self.up = nn.ModuleList()
        self.decoder = nn.ModuleList()
        channels = channel_counts[-1]
        for level in reversed(range(len(channel_counts) - 1)):
            skip_channels = channel_counts[level]
            up_channels = skip_channels if level > 0 else 2 * skip_channels
            up = nn.ConvTranspose2d(channels, up_channels, 2, 2, bias=False)
            self.up.append(_add_norm_and_activation(up))
            channels = up_channels + skip_channels
            if level > 0:
                self.decoder.append(create_inception_stage(channels, level))
            else:
                self.decoder.append(nn.Sequential(_ResidualUnit(channels), _ResidualUnit(channels)))
        self.head = nn.Linear(channels, architecture.output_count)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def _compute_features(self, slices: Tensor) -> Tensor:
        skips = [slices]
        for block in self.encoder:
            skips.append(block(skips[-1]))
        features = skips.pop()
        for up, block in zip(self.up, self.decoder, strict=True):
            features = block(torch.cat([skips.pop(), up(features)], 1))
        return features


class _ResidualUnit(nn.Module):
    """Two 3 x 3 convolutions, added to the input."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.path = nn.Sequential(
            _create_convolution_layer(channels, channels, 3),
            _create_convolution_layer(channels, channels, 3, has_activation=False),
        )

    def forward(self, features: Tensor) -> Tensor:
        return functional.leaky_relu(features + self.path(features))


class _InceptionResidualBlock(nn.Module):
    """Four narrow branches, of zero to three 3 x 3 convolutions, added to the input."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        branch_channels = channels // INCEPTION_BRANCH_COUNT
        self.branches = nn.ModuleList()
        for depth in range(INCEPTION_BRANCH_COUNT):
            branch = nn.Sequential(_create_convolution_layer(channels, branch_channels, 1))
            for _ in range(depth):
                branch.append(_create_convolution_layer(branch_channels, branch_channels, 3))
            self.branches.append(branch)
        self.project = _create_convolution_layer(channels, channels, 1, has_activation=False)

    def forward(self, features: Tensor) -> Tensor:
        concatenated = torch.cat([branch(features) for branch in self.branches], 1)
        return functional.leaky_relu(features + self.project(concatenated))


def _create_double_convolution(
    in_channels: int, out_channels: int, *, has_norm: bool
) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, 3, padding=1),
        nn.ReLU(inplace=True),
        nn.Conv2d(out_channels, out_channels, 3, padding=1),
        nn.BatchNorm2d(out_channels) if has_norm else nn.Identity(),
        nn.ReLU(inplace=True),
    )


def _create_convolution_layer(
    in_channels: int, out_channels: int, kernel_size: int, *, has_activation: bool = True
) -> nn.Sequential:
    convolution = nn.Conv2d(
        in_channels, out_channels, kernel_size, padding=kernel_size // 2, bias=False
    )
    if has_activation:
        return _add_norm_and_activation(convolution)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels))


def _add_norm_and_activation(convolution: nn.Conv2d | nn.ConvTranspose2d) -> nn.Sequential:
    norm = nn.BatchNorm2d(convolution.out_channels)
    return nn.Sequential(convolution, norm, nn.LeakyReLU(inplace=True))
