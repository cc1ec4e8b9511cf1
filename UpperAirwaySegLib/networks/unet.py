"""A U-Net in 3D, or in 2D with adjacent slices as its input channels.

The names and positions of submodules are the keys of ``weights.npz``, so they must not change.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NotRequired, Self, TypedDict

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval


class ArchitectureDict(TypedDict):
    """A stored ``Architecture``, with its attributes in the same order."""

    outputs: int
    widths: list[int]
    context_slices: NotRequired[int]
    output_level: NotRequired[int]


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """The hyperparameters of an encoder-decoder network.

    Attributes
    ----------
    output_count
        The number of output channels.
    channel_counts
        The number of feature channels at each resolution, finest first.
    context_slices
        None for a 3D network. A 2D network predicts a slice from itself and this many neighbours
        on either side, so its output has twice this number fewer slices than its input.
    output_level
        The number of downsampling levels by which the output is coarser than the input.
    """

    output_count: int
    channel_counts: Sequence[int]
    context_slices: int | None = None
    output_level: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "channel_counts", tuple(self.channel_counts))

    @classmethod
    def from_dict(cls, data: ArchitectureDict) -> "Architecture":
        """Restore the output of ``to_dict``. Raise ``ValueError`` for an unknown key."""
        if unknown_keys := set(data) - set(ArchitectureDict.__annotations__):
            raise ValueError(f"architecture has the unknown keys {sorted(unknown_keys)}")
        return cls(
            output_count=data["outputs"],
            channel_counts=data["widths"],
            context_slices=data.get("context_slices"),
            output_level=data.get("output_level", 0),
        )

    def to_dict(self) -> ArchitectureDict:
        """Return the architecture as JSON-compatible values."""
        data = ArchitectureDict(outputs=self.output_count, widths=list(self.channel_counts))
        if self.context_slices is not None:
            data["context_slices"] = self.context_slices
        if self.output_level:
            data["output_level"] = self.output_level
        return data

    @property
    def output_stride(self) -> int:
        """The number of input voxels for each output cell, along a downsampled axis."""
        return 1 << self.output_level

    @property
    def size_multiples_ras(self) -> tuple[int, int, int]:
        """The numbers that must divide the input's voxel counts along R, A and S."""
        multiple = 1 << (len(self.channel_counts) - 1)
        return multiple, multiple, multiple if self.context_slices is None else 1


class _ConvolutionBlock(nn.Sequential):
    def __init__(self, is_2d: bool, in_channels: int, out_channels: int, stride: int = 1) -> None:
        convolution_type = nn.Conv2d if is_2d else nn.Conv3d
        norm_type = nn.BatchNorm2d if is_2d else nn.BatchNorm3d
        super().__init__(
            convolution_type(in_channels, out_channels, 3, stride, padding=1, bias=False),
            norm_type(out_channels),
            nn.ReLU(inplace=True),
        )


class Network(nn.Module):
    """The base class of all stored networks, whose ``forward`` is like that of ``UNet``.

    Attributes
    ----------
    context_slices
        As in ``Architecture``.
    """

    context_slices: int | None = None

    def fuse_batch_norm(self) -> Self:
        """Fuse batch normalization into the convolutions, in place, for inference only."""
        for block in self.eval().modules():
            if isinstance(block, _ConvolutionBlock):
                block[0] = fuse_conv_bn_eval(block[0], block[1])  # type: ignore[type-var,arg-type]
                block[1] = nn.Identity()
        return self


def stack_context_slices(images: Tensor, context_slices: int, slice_step: int) -> Tensor:
    """Convert volumes to a batch of 2D inputs, with adjacent slices as channels.

    Parameters
    ----------
    images
        Intensities (batch, S, A, R).
    context_slices
        The number of neighbours on either side of a slice.
    slice_step
        The distance between the slices that are predicted.

    Returns
    -------
    A tensor (batch * predicted slices, 2 * context_slices + 1, A, R).
    """
    return images.unfold(1, 2 * context_slices + 1, slice_step).flatten(0, 1).movedim(-1, 1)


def apply_head(head: nn.Linear, features: Tensor) -> Tensor:
    """Map ``features`` (batch, channel, ...) to logits (batch, ..., output) with ``head``.

    The logits are interpolated later, so this layer computes in float32 even under autocast.
    """
    with torch.autocast("cuda" if features.is_cuda else "cpu", enabled=False):
        logits: Tensor = head(features.movedim(1, -1).float())
    return logits


class UNet(Network):
    """The default network, with strided downsampling and additive skip connections."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.context_slices = architecture.context_slices
        is_2d = self.context_slices is not None
        self.memory_format = torch.channels_last if is_2d else torch.channels_last_3d

        input_count = 2 * (self.context_slices or 0) + 1
        encoder_channels = pairwise([input_count, *architecture.channel_counts])
        self.encoder = nn.ModuleList(
            nn.Sequential(
                _ConvolutionBlock(is_2d, in_channels, out_channels, stride=2 if level else 1),
                _ConvolutionBlock(is_2d, out_channels, out_channels),
            )
            for level, (in_channels, out_channels) in enumerate(encoder_channels)
        )
        decoded_counts = architecture.channel_counts[architecture.output_level :]
        decoder_channels = list(pairwise(decoded_counts[::-1]))
        convolution_type = nn.Conv2d if is_2d else nn.Conv3d
        # Pointwise convolutions that reduce the channel count before upsampling.
        self.narrow = nn.ModuleList(
            convolution_type(in_channels, out_channels, 1)
            for in_channels, out_channels in decoder_channels
        )
        self.decoder = nn.ModuleList(
            _ConvolutionBlock(is_2d, channels, channels) for _, channels in decoder_channels
        )
        self.head = nn.Linear(decoded_counts[0], architecture.output_count)
        for parameter in self.parameters():  # Module.to would first import torch's fake tensors
            if parameter.ndim > 2:
                parameter.data = parameter.data.to(memory_format=self.memory_format)

    def forward(self, images: Tensor, slice_step: int = 1) -> Tensor:
        """Map ``images`` (batch, S, A, R) to float32 logits (batch, output, S, A, R).

        A 2D network predicts only every ``slice_step``-th slice.
        """
        if self.context_slices is None:
            features = images[:, None]
        else:
            features = stack_context_slices(images, self.context_slices, slice_step)
        features = features.contiguous(memory_format=self.memory_format)

        skips = []
        for block in self.encoder:
            features = block(features)
            skips.append(features)
        for narrow, block, skip in zip(self.narrow, self.decoder, skips[-2::-1], strict=False):
            features = block(skip + functional.interpolate(narrow(features), scale_factor=2))

        logits = apply_head(self.head, features)
        if self.context_slices is not None:
            logits = logits.unflatten(0, (len(images), -1))
        return logits.movedim(-1, 1)
