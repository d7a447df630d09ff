"""Morph-SSL's encoder and the blocks of its figure 2, with what an encoder takes and gives.

Tensors are (batch, channel, B-scan, depth, A-scan).
"""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from amdprog.networks import fused
from amdprog.networks.convolutions import Convolution, Down, Pointwise, Up
from amdprog.networks.fused import Branch, Geometry
from amdprog.params import CropParams, NetworkParams
from amdprog.retina.crop import Crop

# The paper's text says 3 deep, but only 7 gives its parameter counts.
KERNEL_DEPTH = 7
Shape = tuple[int, int, int, int]
"""Of one scan's features: channels, B-scans, depth, A-scans."""
Pooling = Literal["learnt", "mean"]
"""How the paper pools the features of an encoder that gives one vector for each B-scan."""


class View(NamedTuple):
    """A crop as the networks take it: a volume in [−1, 1] and its retina mask.

    Each has a channel axis, and perhaps a batch axis.
    """

    volume: Tensor
    mask: Tensor

    @classmethod
    def of(cls, grey: NDArray[np.uint8], mask: NDArray[np.bool_]) -> "View":
        return cls(torch.tensor(grey)[None] / 127.5 - 1, torch.tensor(mask)[None].float())

    @classmethod
    def with_layers(cls, crop: Crop, settings: CropParams) -> "View":
        """The volume has two more channels: how many rows lie between each voxel and the RPE, and
        Bruch's membrane. They are negative above these, and stay true when the crop is moved."""
        volume, mask = cls.of(crop.volume, crop.mask)
        rows = torch.arange(height := volume.shape[2])[:, None]
        bm = (height - settings.rows) // 2 + settings.bm_row
        below = rows - torch.tensor(crop.rpe_rows())[:, None], (rows - bm).expand_as(volume[0])
        return cls(torch.stack([volume[0], *below]), mask)

    def retina(self) -> Tensor:
        return self.volume * self.mask


class Encoder(nn.Module):
    """From a crop to its features: those for the deformation, then those for added intensity."""

    def __init__(self, settings: NetworkParams) -> None:
        super().__init__()
        self.trunk = nn.Sequential(Pointwise(1, settings.channels, bias=False))
        for level, stride in enumerate([None, *strides(settings)]):
            self.trunk.append(EncoderBlock(settings.channels * 2**level, stride))
        width = settings.channels * 2**settings.blocks
        self.outputs = nn.ModuleList(_Output(width, settings.features) for _ in range(2))

    def forward(self, volume: Tensor) -> Tensor:
        return self.for_morphing(volume)

    def for_morphing(self, volume: Tensor) -> Tensor:
        x = self.trunk(volume)
        return torch.cat([output(x) for output in self.outputs], dim=1)


def strides(settings: NetworkParams) -> list[tuple[int, int, int]]:
    """B-scans lie far apart, so only the last downsampling halves their number."""
    return [(1, 2, 2)] * (settings.blocks - 2) + [(2, 2, 2)]


def feature_shape(crop: CropParams, network: NetworkParams) -> Shape:
    """Of Morph-SSL's encoder."""
    bscans, rows, ascans = (n // step for n, step in zip(crop.shape, network.stride, strict=True))
    return 2 * network.features, bscans, rows, ascans


class _Output(nn.ModuleList):
    def __init__(self, width: int, features: int) -> None:
        super().__init__()
        for outputs in (width, features):
            self.extend([Activation(width), Pointwise(width, outputs)])

    def forward(self, x: Tensor) -> Tensor:
        x = project(x, self[0], self[1])
        # Two visits' features differ by little, and bfloat16 would round much of that away.
        with torch.autocast(x.device.type, enabled=False):
            return project(at_least_float32(x), self[2], self[3])


class EncoderBlock(nn.Module):
    """Optional downsampling, then two S3DConvs beside a skip: the channels double."""

    def __init__(self, channels: int, stride: tuple[int, int, int] | None) -> None:
        super().__init__()
        self.down = nn.ModuleList([Activation(channels), Down(channels, stride)] if stride else [])
        self.body = nn.ModuleList([S3DConv(channels), S3DConv(channels)])

    def forward(self, x: Tensor) -> Tensor:
        if self.down:
            x = activate_and_convolve(x, [self.down[0]], [self.down[1]])
        first, second = self.body
        return second(first(x), skip=x)  # type: ignore[no-any-return]


class DecoderBlock(nn.Module):
    """Upsampling to a quarter of the channels, then an S3DConv beside a skip: they halve."""

    def __init__(self, channels: int, scale: tuple[int, int, int]) -> None:
        super().__init__()
        self.activation = Activation(channels)
        self.narrow = Up(channels, scale)
        self.body = S3DConv(channels // 4)

    def forward(self, x: Tensor) -> Tensor:
        x = activate_and_convolve(x, [self.activation], [self.narrow])
        return self.body(x, skip=x)  # type: ignore[no-any-return]


class S3DConv(nn.Module):
    """Half the outputs from kernels within a B-scan, a quarter from each other plane."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.activations = nn.ModuleList(Activation(channels) for _ in range(3))
        self.convolutions = nn.ModuleList(
            [
                Convolution(channels, channels // 2, Geometry((1, KERNEL_DEPTH, 3))),
                Convolution(channels, channels // 4, Geometry((3, KERNEL_DEPTH, 1))),
                Convolution(channels, channels // 4, Geometry((3, 1, 3))),
            ]
        )

    def forward(self, x: Tensor, skip: Tensor | None = None) -> Tensor:
        """The branches' outputs side by side, after `skip` if there is one."""
        return activate_and_convolve(x, self.activations, self.convolutions, skip)


class Activation(nn.Module):
    """Layer norm over the whole volume, with a scale and shift for each channel, then ELU."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))

    def forward(self, x: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        scale = self.weight[:, None, None, None] * (variance + fused.EPSILON).rsqrt()
        return F.elu(x * scale + (self.bias[:, None, None, None] - mean * scale), inplace=True)


def project(x: Tensor, activation: nn.Module, pointwise: Any) -> Tensor:
    """An `Activation`, then a `Pointwise` kernel with its bias."""
    return Pointwise.add_bias(pointwise, activate_and_convolve(x, [activation], [pointwise]))


def activate_and_convolve(
    x: Tensor, activations: Iterable[Any], convolutions: Iterable[Any], skip: Tensor | None = None
) -> Tensor:
    """Each convolution of x after its own `Activation`, side by side, after `skip` if there is one.

    The norms share their statistics.
    """
    pairs = list(zip(activations, convolutions, strict=True))
    if fused.supports(x):
        branches = [Branch(c.geometry, a.weight, a.bias, c.lowered()) for a, c in pairs]
        return fused.convolve(x, branches, skip)
    variance, mean = torch.var_mean(at_least_float32(x), (1, 2, 3, 4), correction=0, keepdim=True)
    parts = [checkpoint(_direct, *pair, x, mean, variance, use_reentrant=False) for pair in pairs]
    return torch.cat(parts if skip is None else [skip, *parts], dim=1)


def _direct(activation: Activation, convolution: Convolution, *inputs: Tensor) -> Tensor:
    return convolution.direct(activation(*inputs))


def at_least_float32(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))
