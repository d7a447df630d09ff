"""Morph-SSL's encoder (figure 2c)."""

import torch
from torch import Tensor, nn

from amdprog.networks.blocks import Activation, EncoderBlock, at_least_float32, project
from amdprog.networks.convolutions import Pointwise
from amdprog.params import NetworkParams


def strides(settings: NetworkParams) -> list[tuple[int, int, int]]:
    """B-scans lie far apart, so only the last downsampling halves their number."""
    return [(1, 2, 2)] * (settings.blocks - 2) + [(2, 2, 2)]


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
        x = self.trunk(volume)
        return torch.cat([output(x) for output in self.outputs], dim=1)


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
