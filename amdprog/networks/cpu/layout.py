"""All the geometry of a convolution, as tables. The kernels only follow them.

A 3D convolution is a sum of 2D ones, one for each tap along the B-scans. Each runs on flat, padded
images. A stride of 2 splits an image into four phases, which count as channels, and upsampling by 2
joins four channels into one image. So the kernels know no stride, scale or edge.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from amdprog.networks.cpu.loops import Indices
from amdprog.networks.cpu.strips import STRIP

Triple = tuple[int, int, int]
_CACHE_LINE = 16


class Layout(NamedTuple):
    """A buffer has a row of `pitch` floats for each phase of each channel.

    Attributes:
        reads: (output B-scans, taps): the B-scan that each tap reads, or −1 for none.
        sources: (phases, padded pixels): the input pixel that each place of a padded image holds.
        places: (output pixels,): where each lies in its channel's rows.
        source_runs, place_runs: (runs, 3): each is three bounds in that table. Between the first
            two the places are scattered. Between the last two they are consecutive, and fill whole
            strips, so they can be moved as vectors.
        ahead: The offsets from an output pixel to its inputs, by input row and tap.
        behind: The offsets from a padded pixel to the outputs it serves, by tap and output row.
        ahead_spans, behind_spans: (strips, 2): the range of those that each strip needs.
        joined: How many rows make one output channel.
        start: Where output rows begin. The zeros before it let `behind` reach back.
        length: How far outputs run from there, counting those that straddle two image rows.
    """

    reads: NDArray[np.int64]
    sources: Indices
    places: Indices
    source_runs: Indices
    place_runs: Indices
    ahead: Indices
    behind: Indices
    ahead_spans: Indices
    behind_spans: Indices
    joined: int
    start: int
    length: int
    pitch: int


def output_size(size: Triple, stride: Triple, scale: Triple) -> Triple:
    bscans, rows, ascans = (-(-n // s) * u for n, s, u in zip(size, stride, scale, strict=True))
    return bscans, rows, ascans


@lru_cache(maxsize=256)
def layout(
    size: Triple, kernel: Triple, stride: Triple, scale: Triple, inputs: int, outputs: int
) -> Layout:
    """`inputs` and `outputs` are the rows of one group, phases included."""
    rows, ascans = (_padded(size[n], kernel[n], stride[n]) for n in (1, 2))
    sources = rows[:, None, :, None] * size[2] + ascans[:, None]
    height, width = sources.shape[2:]
    taps = _flat(-(-kernel[1] // stride[1]), -(-kernel[2] // stride[2]), width)
    start = -(-taps[-1] // _CACHE_LINE) * _CACHE_LINE
    # An odd number of cache lines, or the rows would compete for the same few.
    pitch = ((start + height * width + STRIP) // _CACHE_LINE + 1 | 1) * _CACHE_LINE

    bscan, row, ascan = map(np.arange, output_size(size, stride, scale))
    pixels = (row // scale[1])[:, None] * width + ascan // scale[2]
    phases = (row % scale[1])[:, None] * scale[2] + ascan % scale[2]
    phase, tap = np.divmod(np.arange(scale[0] * kernel[0]), kernel[0])
    reads = (bscan[:, None] // scale[0] * stride[0] + tap - kernel[0] // 2).clip(0, size[0] - 1)
    length = pixels[-1, -1] + 1
    # From the margins, most taps reach no output. On a small image that is half the work.
    strips = np.arange(0, height * width, STRIP)
    reaching = np.searchsorted(taps, np.column_stack([strips - length + 1, strips + STRIP]))
    sources = sources.reshape(-1, height * width)
    places = (phases * pitch + start + pixels).ravel()
    return Layout(
        reads=np.where(bscan[:, None] % scale[0] == phase, reads, -1),
        sources=_indices(sources),
        places=_indices(places),
        source_runs=_runs(sources),
        place_runs=_runs(places[None]),
        ahead=_indices(np.add.outer(np.arange(inputs) * pitch, taps)).ravel(),
        behind=_indices(np.add.outer(start - taps, np.arange(outputs) * pitch)).ravel(),
        ahead_spans=_indices(np.tile([0, inputs * len(taps)], (-(-length // STRIP), 1))),
        behind_spans=_indices(reaching * outputs),
        joined=scale[1] * scale[2],
        start=int(start),
        length=int(length),
        pitch=int(pitch),
    )


def _indices(numbers: NDArray[np.int64]) -> Indices:
    """Unsigned, so that compiled code need not look for negative indices."""
    return np.ascontiguousarray(numbers, np.uint32)


def _runs(places: NDArray[np.int64]) -> Indices:
    """As in `Layout`. They hold for every row of `places`."""
    count = places.shape[1]
    edges = np.r_[0, np.flatnonzero((np.diff(places) != 1).any(axis=0)) + 1, count]
    lengths = np.diff(edges) // STRIP * STRIP
    firsts, lengths = np.r_[edges[:-1][lengths > 0], count], np.r_[lengths[lengths > 0], 0]
    return _indices(np.column_stack([np.r_[0, (firsts + lengths)[:-1]], firsts, firsts + lengths]))


def _padded(size: int, kernel: int, stride: int) -> NDArray[np.int64]:
    """(phases, places): the input that each place along one axis holds."""
    count = -(-size // stride) + (kernel - 1) // stride
    return (np.arange(count * stride) - kernel // 2).clip(0, size - 1).reshape(count, stride).T


def _flat(rows: int, columns: int, width: int) -> NDArray[np.int64]:
    return np.add.outer(np.arange(rows) * width, np.arange(columns)).ravel()
