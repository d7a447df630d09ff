"""Layer norm, ELU, edge padding and convolutions as one operation of autograd.

Tensors are (batch, channel, B-scan, depth, A-scan). The backward pass computes the activations
again, so a training step holds one tensor for each layer.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.autograd import Function
from torch.autograd.function import once_differentiable

from amdprog.networks.cpu import passes
from amdprog.networks.cpu.compiling import run
from amdprog.networks.cpu.layout import Layout, Triple, layout, output_size
from amdprog.networks.cpu.passes import Gradients, Layer
from amdprog.networks.cpu.products import Floats

EPSILON = 1e-5
# The backward pass cuts a sample into about this many tasks, of at most so many channels.
_TASKS, _SLICE = 16, 32
# The most numbers that are summed in float32 for the norm.
_ROW = 1024
# Each sample's mean and 1 / standard deviation, as (batch, 1).
_Moments = tuple[NDArray[np.float64], NDArray[np.float64]]


class Form(NamedTuple):
    """A convolution's shape, each along B-scan, depth and A-scan. It upsamples by `scale`."""

    kernel: Triple
    stride: Triple = (1, 1, 1)
    scale: Triple = (1, 1, 1)


class Branch(NamedTuple):
    """A norm's weight and bias, and then a convolution.

    `weights` are (group, phase and tap along B-scans, output and its phase, input and its phase,
    tap within a B-scan), with the phases of `layout`.
    """

    form: Form
    gain: Tensor
    bias: Tensor
    weights: Tensor


def suits(x: Tensor) -> bool:
    """All else runs torch's own operations, and leaves the fusing to `torch.compile`."""
    plain = not (torch.is_autocast_enabled("cpu") or torch.compiler.is_compiling())
    return plain and x.is_cpu and x.dtype == torch.float32


def convolve(x: Tensor, branches: Sequence[Branch], skip: Tensor | None = None) -> Tensor:
    """The branches' outputs side by side, after `skip` if there is one."""
    for branch in branches:  # The kernels check no index.
        groups, _, _, rows, _ = branch.weights.shape
        channels = groups * rows // math.prod(branch.form.stride[1:])
        if x.ndim != 5 or x.shape[1] != channels or not x.numel():
            raise ValueError(f"Expected volumes of {channels} channels, not {tuple(x.shape)}.")
    forms = [branch.form for branch in branches]
    tensors = [tensor.contiguous() for branch in branches for tensor in branch[1:]]
    return _Convolve.apply(forms, x.contiguous(), skip, *tensors)  # type: ignore[no-any-return, no-untyped-call]


class _Convolve(Function):
    """Like torch's own operations, it passes on infinities and NaN without a warning."""

    @staticmethod
    @np.errstate(all="ignore")
    def forward(
        ctx: Any, forms: list[Form], x: Tensor, skip: Tensor | None, *tensors: Tensor
    ) -> Tensor:
        ctx.save_for_backward(x, *tensors)
        ctx.forms, ctx.moments = forms, _moments(x)
        branches = _branches(forms, tensors)
        ctx.firsts = [0 if skip is None else skip.shape[1]]
        for branch in branches:
            groups, _, rows = branch.weights.shape[:3]
            ctx.firsts.append(ctx.firsts[-1] + groups * rows // math.prod(branch.form.scale[1:]))
        out = x.new_empty(len(x), ctx.firsts[-1], *output_size(_size(x), *forms[0][1:]))
        if skip is not None:
            out[:, : ctx.firsts[0]] = skip
        for branch, first in zip(branches, ctx.firsts, strict=False):
            layer = Layer(_flat(x), _affine(branch, ctx.moments), _flat(branch.weights), first)
            run(passes.forward, _layout(x, branch), layer, _flat(out))
        return out

    @staticmethod
    @once_differentiable
    @np.errstate(all="ignore")
    def backward(ctx: Any, by_out: Tensor) -> tuple[Tensor | None, ...]:
        x, *tensors = ctx.saved_tensors
        by_out, by_x = by_out.contiguous(), torch.zeros_like(x)
        mean, precision = ctx.moments
        by_moments = np.zeros((len(x), 2))
        by_tensors: list[Tensor | None] = []
        for n, branch in enumerate(_branches(ctx.forms, tensors)):
            trains = ctx.needs_input_grad[5 + 3 * n]
            turned, by_weights = _for_tasks(x, branch.weights, trains)
            by_affine = np.empty((*x.shape[:3], 2), np.float32)
            layer = Layer(_flat(x), _affine(branch, ctx.moments), turned.numpy(), ctx.firsts[n])
            by = Gradients(_flat(by_out), _flat(by_x), by_affine, by_weights.numpy())
            run(passes.backward, _layout(x, branch), layer, by)

            by_norm = by_affine.sum(axis=2, dtype=np.float64)
            by_norm[..., 0] *= precision
            by_moments -= np.einsum("c,ncm->nm", branch.gain.detach().numpy(), by_norm)
            by_tensors += torch.from_numpy(by_norm.sum(axis=0).T.astype(np.float32, order="C"))
            total = by_weights.sum(dim=(0, 1)).movedim(1, 3)
            by_tensors.append(total.reshape(branch.weights.shape) if trains else None)

        # The kernels took the mean and the variance as constants. Their share is linear in x.
        along, level = by_moments.T[..., None] * precision / math.prod(x.shape[1:])
        line = along * precision, level - along * precision * mean
        slope, offset = (torch.from_numpy(part).float() for part in line)
        by_x.flatten(1).addcmul_(x.flatten(1), slope).add_(offset)
        return None, by_x, by_out[:, : ctx.firsts[0]] if ctx.firsts[0] else None, *by_tensors


def _for_tasks(x: Tensor, weights: Tensor, trains: bool) -> tuple[Tensor, Tensor]:
    """The backward pass's `Layer.weights`, and zeros for its `Gradients.weights`."""
    groups, taps, outputs, inputs, width = weights.shape
    channels = x.shape[1] // groups
    slices = channels // math.gcd(channels, _SLICE)
    runs = min(math.ceil(_TASKS / (groups * slices)), x.shape[2])
    turned = weights.view(groups, taps, outputs, slices, -1, width).permute(0, 3, 1, 4, 5, 2)
    columns = inputs // slices * width if trains else 0
    zeros = x.new_zeros(len(x), runs, groups, slices, taps, outputs, columns)
    return turned.contiguous().flatten(4), zeros


def _moments(x: Tensor) -> _Moments:
    # Several times quicker than `var_mean`.
    count = math.prod(x.shape[1:])
    rows = x.view(len(x), -1, math.gcd(count, _ROW))
    totals = rows.sum(dim=2), torch.linalg.vector_norm(rows, dim=2)
    sums, norms = (total.numpy().astype(np.float64) for total in totals)
    mean, square = (a.sum(axis=1, keepdims=True) / count for a in (sums, norms**2))
    return mean, ((square - mean**2).clip(min=0) + EPSILON) ** -0.5


def _affine(branch: Branch, moments: _Moments) -> Floats:
    mean, precision = moments
    scale = branch.gain.detach().numpy() * precision
    affine = np.empty((*scale.shape, 3), np.float32)
    affine[..., 0], affine[..., 2] = scale, mean
    affine[..., 1] = branch.bias.detach().numpy() - mean * scale
    return affine


def _branches(forms: list[Form], tensors: Sequence[Tensor]) -> list[Branch]:
    return [Branch(form, *tensors[3 * n : 3 * n + 3]) for n, form in enumerate(forms)]


def _layout(x: Tensor, branch: Branch) -> Layout:
    return layout(_size(x), *branch.form, branch.weights.shape[3], branch.weights.shape[2])


def _size(x: Tensor) -> Triple:
    return x.shape[2], x.shape[3], x.shape[4]


def _flat(x: Tensor) -> Floats:
    """The same memory, with the last two axes as one."""
    return x.detach().numpy().reshape(*x.shape[:3], -1)
