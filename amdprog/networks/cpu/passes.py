"""The forward and backward pass of scale and shift, ELU, edge padding and one convolution.

Volumes are (batch, channel, B-scan, pixel). A thread takes one B-scan at a time through every step,
so what lies between the steps stays in its cache and is never stored. Each number is summed by one
thread in a fixed order, so results do not depend on how many threads there are.
"""

from typing import NamedTuple

import numpy as np
from numba import prange

from amdprog.networks.cpu.compiling import compiled, kernel
from amdprog.networks.cpu.layout import Layout
from amdprog.networks.cpu.loops import (
    Floats,
    activate,
    activate_backward,
    clear,
    convolve,
    correlate,
    gather,
    norm_gradient_sums,
    scatter,
    scatter_add,
)


class Layer(NamedTuple):
    """What both passes are given.

    Attributes:
        affine: (batch, channel, 3): the scale, the shift and the mean of the sample.
        weights: Forward, (group, tap along B-scans, output row, `Layout.ahead`). Backward, (group,
            slice of its inputs, tap along B-scans, input row, `Layout.behind`).
        first: The channel of the output at which this convolution's begin.
    """

    x: Floats
    affine: Floats
    weights: Floats
    first: int


class Gradients(NamedTuple):
    """The backward pass reads `out`, sets `affine`, and adds to the other two.

    Attributes:
        affine: (batch, channel, B-scan, 2): the sums of `norm_gradient_sums`.
        weights: (batch, run of B-scans, group, slice, tap along B-scans, output row,
            `Layout.ahead`), so that each task has its own. Empty if the weights are frozen.
        x_is_unset: The pass then clears `x` first, each part while it is in the cache.
    """

    out: Floats
    x: Floats
    affine: Floats
    weights: Floats
    x_is_unset: bool


@kernel
def forward(threads: int, layout: Layout, layer: Layer, out: Floats) -> None:
    if threads == 1:
        _forward(np.intp(0), threads, layout, layer, out)
    else:
        for thread in prange(threads):
            _forward(np.intp(thread), threads, layout, layer, out)


@kernel
def backward(threads: int, layout: Layout, layer: Layer, grads: Gradients) -> None:
    if threads == 1:
        _backward(np.intp(0), threads, layout, layer, grads)
    else:
        for thread in prange(threads):
            _backward(np.intp(thread), threads, layout, layer, grads)


@compiled()
def _forward(thread: np.intp, threads: int, layout: Layout, layer: Layer, out: Floats) -> None:
    """A task is one output B-scan of one group."""
    x, affine, weights, first = layer
    groups, taps, rows, _ = weights.shape
    bscans, phases = len(layout.reads), len(layout.sources)
    inputs, outputs = x.shape[1] // groups, rows // layout.joined
    active = np.zeros(x.shape[3], np.float32)
    sums = np.zeros((rows, layout.pitch), np.float32)
    # Neighbouring tasks read the same B-scans, so the last few are held.
    images = np.zeros((taps, inputs * phases, layout.pitch), np.float32)
    held = np.zeros(taps, np.intp)

    tasks = len(x) * groups * bscans
    for task in range(tasks * thread // threads, tasks * (thread + 1) // threads):
        volume, bscan = divmod(task, bscans)
        n, group = divmod(volume, groups)
        for row in range(rows):
            clear(sums[row])
        for tap in range(taps):
            source = layout.reads[bscan, tap]
            if source < 0:
                continue
            slot, key = source % taps, 1 + volume * x.shape[2] + source
            if held[slot] != key:
                held[slot] = key
                for i in range(inputs):
                    c = group * inputs + i
                    activate(active, x[n, c, source], affine[n, c, 0], affine[n, c, 1])
                    for phase in range(phases):
                        image = images[slot, i * phases + phase]
                        gather(image, active, layout.sources[phase], layout.source_runs)
            taken = weights[group, tap]
            convolve(sums, layout.start, layout.ahead_spans, taken, images[slot], layout.ahead)
        for o in range(outputs):
            pixels = out[n, first + group * outputs + o, bscan]
            gather(pixels, sums[o * layout.joined], layout.places, layout.place_runs)


@compiled()
def _backward(
    thread: np.intp, threads: int, layout: Layout, layer: Layer, grads: Gradients
) -> None:
    """A task is one run of input B-scans of one slice of a group's channels."""
    x, affine, weights, first = layer
    batch, runs, groups, slices, taps, rows, trains = grads.weights.shape
    bscans, phases = x.shape[2], len(layout.sources)
    inputs, outputs = x.shape[1] // (groups * slices), rows // layout.joined
    grad_active = np.zeros(x.shape[3], np.float32)
    active = np.zeros((inputs, x.shape[3]), np.float32)
    images = np.zeros((inputs * phases, layout.pitch), np.float32)
    grad_images = np.zeros((inputs * phases, layout.pitch), np.float32)
    grad_sums, held = np.zeros((taps, rows, layout.pitch), np.float32), np.zeros(taps, np.intp)

    tasks = batch * groups * slices * runs
    for task in range(tasks * thread // threads, tasks * (thread + 1) // threads):
        volume, rest = divmod(task, slices * runs)
        (n, group), (part, run) = divmod(volume, groups), divmod(rest, runs)
        lowest = (group * slices + part) * inputs
        for bscan in range(bscans * run // runs, bscans * (run + 1) // runs):
            for i in range(inputs):
                c = lowest + i
                activate(active[i], x[n, c, bscan], affine[n, c, 0], affine[n, c, 1])
                for phase in range(phases):
                    clear(grad_images[i * phases + phase])
                    if trains:
                        image = images[i * phases + phase]
                        gather(image, active[i], layout.sources[phase], layout.source_runs)

            for link in range(layout.reads.size):
                target, tap = divmod(link, taps)
                if layout.reads[target, tap] != bscan:
                    continue
                slot, key = target % taps, 1 + volume * len(layout.reads) + target
                if held[slot] != key:
                    held[slot] = key
                    for o in range(outputs):
                        grad_out = grads.out[n, first + group * outputs + o, target]
                        grad_sum = grad_sums[slot, o * layout.joined]
                        scatter(grad_sum, grad_out, layout.places, layout.place_runs)
                taken, gradient = weights[group, part, tap], grad_sums[slot]
                convolve(
                    grad_images, np.intp(0), layout.behind_spans, taken, gradient, layout.behind
                )
                if trains:
                    grad_taken = grads.weights[n, run, group, part, tap]
                    correlate(
                        grad_taken, layout.start, layout.length, gradient, images, layout.ahead
                    )

            for i in range(inputs):
                c = lowest + i
                clear(grad_active)
                for phase in range(phases):
                    grad_image = grad_images[i * phases + phase]
                    scatter_add(grad_active, grad_image, layout.sources[phase], layout.source_runs)
                if grads.x_is_unset:
                    clear(grads.x[n, c, bscan])
                activate_backward(grads.x[n, c, bscan], grad_active, active[i], affine[n, c, 0])
                norm_gradient_sums(
                    grads.affine[n, c, bscan], grad_active, x[n, c, bscan], affine[n, c, 2]
                )
