"""The networks' kinds of 3D convolution, all with edge padding.

Each can run `direct`, as a `conv3d`, or give its weights `lowered` to the order in which the CPU's
kernels take them (see `fused.Branch`). Tensors are (batch, channel, B-scan, depth, A-scan), and
weights have `Conv3d`'s shape.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from amdprog.networks import fused
from amdprog.networks.cpu.layout import Triple
from amdprog.networks.fused import Geometry

# For each scale of linear upsampling: a pixel's three neighbours after it, as weights of the three
# nearest pixels before it. At scale 2, even and odd pixels differ.
_UPSAMPLED = {
    1: torch.eye(3)[None],
    2: torch.tensor([[[3, 1, 0], [1, 3, 0], [0, 3, 1]], [[1, 3, 0], [0, 3, 1], [0, 1, 3]]]) / 4,
}


class Convolution(nn.Module):
    """A dense kernel without a bias."""

    def __init__(self, inputs: int, outputs: int, geometry: Geometry) -> None:
        super().__init__()
        bound = 1 / math.sqrt(inputs * math.prod(geometry.kernel))
        shape = outputs, inputs, *geometry.kernel
        self.weight = nn.Parameter(torch.empty(shape).uniform_(-bound, bound))
        self.geometry = geometry

    def direct(self, x: Tensor) -> Tensor:
        # Not `F.pad`: with channels last, torch's compiler mistakes the strides of its gradient.
        for axis, size in enumerate(self.geometry.kernel, 2):
            if margin := size // 2:
                first, last = x.narrow(axis, 0, 1), x.narrow(axis, -1, 1)
                x = torch.cat([*[first] * margin, x, *[last] * margin], dim=axis)
        return _conv3d(x, self.weight, self.geometry.stride)

    def lowered(self) -> Tensor:
        return self.weight.view(1, *self.weight.shape[:3], -1).permute(0, 3, 1, 2, 4)


class Down(Convolution):
    """A strided 3×3×3 kernel for each channel, which halves depth and A-scans."""

    def __init__(self, channels: int, stride: Triple) -> None:
        super().__init__(1, channels, Geometry((3, 3, 3), stride=stride))

    def lowered(self) -> Tensor:
        """Within a B-scan, a 2×2 kernel on each of the four phases."""
        phases = F.pixel_unshuffle(F.pad(self.weight, (0, 1, 0, 1)), 2)
        return phases.view(-1, 3, 1, 4, 4)


class Up(Convolution):
    """Linear upsampling, then a 3×3×3 kernel for each four channels."""

    def __init__(self, channels: int, scale: Triple) -> None:
        super().__init__(4, channels // 4, Geometry((3, 3, 3), scale=scale))

    def direct(self, x: Tensor) -> Tensor:
        return super().direct(F.interpolate(x, scale_factor=self.geometry.scale, mode="trilinear"))

    def lowered(self) -> Tensor:
        """Both steps are linear, so they are one kernel on the small volume for each phase."""
        axes = [_UPSAMPLED[scale] for scale in self.geometry.scale]
        weights = torch.einsum("gibda,pbx,qdy,raz->gpxqriyz", self.weight, *axes)
        return weights.flatten(6).flatten(3, 4).flatten(1, 2)


class Pointwise(nn.Linear):
    """A 1×1×1 kernel, whose weight is (outputs, inputs)."""

    geometry = Geometry((1, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        if not fused.supports(x):
            return self.add_bias(self.direct(x))
        # The same product, with channels first in memory for the kernels that follow.
        y = self.weight.expand(len(x), -1, -1) @ x.flatten(2)
        return self.add_bias(y.view(len(x), -1, *x.shape[2:]))

    def direct(self, x: Tensor) -> Tensor:
        return _conv3d(x, self.weight[..., None, None, None])

    def lowered(self) -> Tensor:
        return self.weight.view(1, 1, *self.weight.shape, 1)

    def add_bias(self, x: Tensor) -> Tensor:
        return x if self.bias is None else x + self.bias[:, None, None, None]


def _conv3d(x: Tensor, weight: Tensor, stride: Triple = (1, 1, 1)) -> Tensor:
    """With channels last in memory, as a GPU's tensor cores take them."""
    x = x.contiguous(memory_format=torch.channels_last_3d)
    y = F.conv3d(x, weight, stride=stride, groups=x.shape[1] // weight.shape[1])
    # From a single channel, torch cannot tell which order is meant.
    return y.contiguous(memory_format=torch.channels_last_3d)
