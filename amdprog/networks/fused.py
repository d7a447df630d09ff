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
from amdprog.networks.cpu.compiling import configure_threads, run
from amdprog.networks.cpu.layout import Triple, layout, output_size
from amdprog.networks.cpu.loops import Floats
from amdprog.networks.cpu.passes import Gradients, Layer
from amdprog.runtime.machine import wants_plain

EPSILON = 1e-5
# The backward pass cuts a sample into about this many tasks, of at most so many channels.
_TASKS, _SLICE = 16, 32
# The most numbers that are summed in float32 for the norm.
_ROW = 1024


class Geometry(NamedTuple):
    """A convolution's shape, each along B-scan, depth and A-scan. It upsamples by `scale`."""

    kernel: Triple
    stride: Triple = (1, 1, 1)
    scale: Triple = (1, 1, 1)


class Branch(NamedTuple):
    """A norm's weight and bias, and then a convolution.

    `weights` are (group, phase and tap along B-scans, output and its phase, input and its phase,
    tap within a B-scan), with the phases of `layout`.
    """

    geometry: Geometry
    gain: Tensor
    bias: Tensor
    weights: Tensor


def supports(x: Tensor) -> bool:
    """All else runs torch's own operations, and leaves the fusing to `torch.compile`."""
    if torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu") or wants_plain():
        return False
    return x.is_cpu and x.dtype == torch.float32


def convolve(x: Tensor, branches: Sequence[Branch], skip: Tensor | None = None) -> Tensor:
    """The branches' outputs side by side, after `skip` if there is one."""
    for branch in branches:  # The kernels check no index.
        groups, _, _, rows, _ = branch.weights.shape
        channels = groups * rows // math.prod(branch.geometry.stride[1:])
        if x.ndim != 5 or x.shape[1] != channels or not x.numel():
            raise ValueError(f"Expected volumes of {channels} channels, not {tuple(x.shape)}.")
    configure_threads()
    geometries = [branch.geometry for branch in branches]
    tensors = [tensor for branch in branches for tensor in branch[1:]]
    return _Convolve.apply(geometries, x.contiguous(), skip, *tensors)  # type: ignore[no-any-return, no-untyped-call]


class _Convolve(Function):
    """Small arrays are left to NumPy, whose calls cost a fraction of torch's.

    Like torch's own operations, it passes on infinities and NaN without a warning.
    """

    @staticmethod
    @np.errstate(all="ignore")
    def forward(
        ctx: Any, geometries: list[Geometry], x: Tensor, skip: Tensor | None, *tensors: Tensor
    ) -> Tensor:
        ctx.save_for_backward(x, *tensors)
        gains, biases, weights = _arrays(tensors)
        ctx.firsts, ctx.layouts = [0 if skip is None else skip.shape[1]], []
        size = x.shape[2], x.shape[3], x.shape[4]
        for geometry, branch in zip(geometries, weights, strict=True):
            groups, _, outputs, inputs, _ = branch.shape
            ctx.layouts.append(layout(size, *geometry, inputs, outputs))
            ctx.firsts.append(ctx.firsts[-1] + groups * outputs // ctx.layouts[-1].joined)
        shape = x.shape[0], ctx.firsts[-1], *output_size(size, *geometries[0][1:])
        # NumPy asks Linux for huge pages, which spares a first pass most of its page faults.
        out = torch.from_numpy(np.empty(shape, np.float32))
        if skip is not None:
            out[:, : ctx.firsts[0]] = skip

        ctx.moments = mean, precision = _moments(x)
        scale = gains[:, None] * precision
        ctx.affine = np.empty((*scale.shape, 3), np.float32)
        ctx.affine[..., 0], ctx.affine[..., 2] = scale, mean
        ctx.affine[..., 1] = biases[:, None] - mean * scale
        flat, flat_out = _flat(x), _flat(out)
        for n, branch in enumerate(weights):
            ordered = np.ascontiguousarray(branch).reshape(*branch.shape[:3], -1)
            layer = Layer(flat, ctx.affine[n], ordered, ctx.firsts[n])
            run(passes.forward, ctx.layouts[n], layer, flat_out)
        return out

    @staticmethod
    @once_differentiable
    @np.errstate(all="ignore")
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        x, *tensors = ctx.saved_tensors
        gains, _, weights = _arrays(tensors)
        grad_x = torch.empty_like(x)
        flat, flat_grad_out, flat_grad_x = _flat(x), _flat(grad_out.contiguous()), _flat(grad_x)
        grad_affine = np.empty((len(weights), *flat.shape[:3], 2), np.float32)
        grad_weights = []
        for n, branch in enumerate(weights):
            trains = ctx.needs_input_grad[5 + 3 * n]
            turned, grad_tasks = _for_tasks(flat, branch, trains)
            layer = Layer(flat, ctx.affine[n], turned, ctx.firsts[n])
            grads = Gradients(
                flat_grad_out, flat_grad_x, grad_affine[n], grad_tasks, x_is_unset=n == 0
            )
            run(passes.backward, ctx.layouts[n], layer, grads)
            total = grad_tasks.sum(axis=(0, 1)).transpose(0, 2, 3, 1, 4)
            grad_weights.append(torch.from_numpy(total.reshape(branch.shape)) if trains else None)

        # (gain or bias, branch, batch, channel)
        mean, precision = ctx.moments
        grad_norm = grad_affine.sum(axis=3, dtype=np.float64).transpose(3, 0, 1, 2)
        grad_norm[0] *= precision
        grad_gains, grad_biases = grad_norm.sum(axis=2).astype(np.float32, order="C")
        grad_tensors: list[Tensor | None] = []
        for grad_gain, grad_bias, grad_weight in zip(
            grad_gains, grad_biases, grad_weights, strict=True
        ):
            grad_tensors += torch.from_numpy(grad_gain), torch.from_numpy(grad_bias), grad_weight

        # The kernels took the mean and the variance as constants. Their share is linear in x.
        grad_moments = np.einsum("mjnc,jc->mn", grad_norm, gains)[..., None]
        along, level = -grad_moments * precision / flat[0].size
        line = np.array([along * precision, level - along * precision * mean], np.float32)
        slope, offset = map(torch.from_numpy, line)
        grad_x.flatten(1).addcmul_(x.flatten(1), slope).add_(offset)
        return None, grad_x, grad_out[:, : ctx.firsts[0]] if ctx.firsts[0] else None, *grad_tensors


def _for_tasks(x: Floats, weights: Floats, trains: bool) -> tuple[Floats, Floats]:
    """The backward pass's `Layer.weights`, and zeros for its `Gradients.weights`."""
    groups, taps, outputs, inputs, width = weights.shape
    channels = x.shape[1] // groups
    slices = channels // math.gcd(channels, _SLICE)
    runs = min(math.ceil(_TASKS / (groups * slices)), x.shape[2])
    turned = weights.reshape(groups, taps, outputs, slices, -1, width).transpose(0, 3, 1, 4, 5, 2)
    columns = inputs // slices * width if trains else 0
    zeros = np.zeros((len(x), runs, groups, slices, taps, outputs, columns), np.float32)
    return np.ascontiguousarray(turned).reshape(*turned.shape[:4], -1), zeros


def _moments(x: Tensor) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each sample's mean and 1 / standard deviation, as (batch, 1)."""
    count = math.prod(x.shape[1:])
    rows = x.view(x.shape[0], -1, math.gcd(count, _ROW))
    # Several times quicker than `var_mean`.
    sums, norms = rows.sum(dim=2).numpy(), torch.linalg.vector_norm(rows, dim=2).numpy()
    mean = sums.sum(axis=1, keepdims=True, dtype=np.float64) / count
    square = np.square(norms, dtype=np.float64).sum(axis=1, keepdims=True) / count
    return mean, (np.maximum(square - mean**2, 0) + EPSILON) ** -0.5


def _arrays(tensors: Sequence[Tensor]) -> tuple[Floats, Floats, list[Floats]]:
    """The branches' gains and biases, each (branch, channel), and their weights."""
    arrays = [tensor.numpy(force=True) for tensor in tensors]
    return np.array(arrays[0::3]), np.array(arrays[1::3]), arrays[2::3]


def _flat(x: Tensor) -> Floats:
    """The same memory, with each B-scan's pixels along one axis."""
    return x.numpy(force=True).reshape(*x.shape[:3], -1)
