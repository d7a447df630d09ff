"""The blocks of Morph-SSL's figure 2, on (batch, channel, B-scan, depth, A-scan) tensors."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from amdprog.networks import fused
from amdprog.networks.convolutions import Convolution, Down, Pointwise, Up
from amdprog.networks.fused import Branch, Form

# The paper's text says 3 deep, but only 7 gives its parameter counts.
KERNEL_DEPTH = 7


class Activation(nn.Module):
    """Layer norm over the whole volume, with a scale and shift for each channel, then ELU."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))

    def forward(self, x: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        scale = self.weight[:, None, None, None] * (variance + fused.EPSILON).rsqrt()
        return F.elu(x * scale + (self.bias[:, None, None, None] - mean * scale), inplace=True)


def convolve(
    x: Tensor, activations: Iterable[Any], convolutions: Iterable[Any], skip: Tensor | None = None
) -> Tensor:
    """Each convolution of x after its own `Activation`, side by side, after `skip` if there is one.

    The norms share their statistics.
    """
    pairs = list(zip(activations, convolutions, strict=True))
    if fused.suits(x):
        branches = [Branch(c.form, a.weight, a.bias, c.lowered()) for a, c in pairs]
        return fused.convolve(x, branches, skip)
    variance, mean = torch.var_mean(at_least_float32(x), (1, 2, 3, 4), correction=0, keepdim=True)
    parts = [checkpoint(_direct, *pair, x, mean, variance, use_reentrant=False) for pair in pairs]
    return torch.cat(parts if skip is None else [skip, *parts], dim=1)


def _direct(activation: Activation, convolution: Convolution, *inputs: Tensor) -> Tensor:
    return convolution.direct(activation(*inputs))


def at_least_float32(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def project(x: Tensor, activation: nn.Module, pointwise: Any) -> Tensor:
    """An `Activation`, then a `Pointwise` kernel with its bias."""
    return Pointwise.add_bias(pointwise, convolve(x, [activation], [pointwise]))


class S3DConv(nn.Module):
    """Half the outputs from kernels within a B-scan, a quarter from each other plane."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.activations = nn.ModuleList(Activation(channels) for _ in range(3))
        self.convolutions = nn.ModuleList(
            [
                Convolution(channels, channels // 2, Form((1, KERNEL_DEPTH, 3))),
                Convolution(channels, channels // 4, Form((3, KERNEL_DEPTH, 1))),
                Convolution(channels, channels // 4, Form((3, 1, 3))),
            ]
        )

    def forward(self, x: Tensor, skip: Tensor | None = None) -> Tensor:
        """The branches' outputs side by side, after `skip` if there is one."""
        return convolve(x, self.activations, self.convolutions, skip)


class EncoderBlock(nn.Module):
    """Optional downsampling, then two S3DConvs beside a skip: the channels double."""

    def __init__(self, channels: int, stride: tuple[int, int, int] | None) -> None:
        super().__init__()
        self.down = nn.ModuleList([Activation(channels), Down(channels, stride)] if stride else [])
        self.body = nn.ModuleList([S3DConv(channels), S3DConv(channels)])

    def forward(self, x: Tensor) -> Tensor:
        if self.down:
            x = convolve(x, [self.down[0]], [self.down[1]])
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
        x = convolve(x, [self.activation], [self.narrow])
        return self.body(x, skip=x)  # type: ignore[no-any-return]
