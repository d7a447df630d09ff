"""Whether the B-scans sweep once and steadily across one eye: none frozen or out of order, no
second volume, and no saccade.

Motion is read from the retina's thickness, which a move in depth leaves alone. Such a move does no
harm, since every B-scan is traced and flattened by itself.

In a sparse raster, a large druse can end where another begins, which looks like a jump. So the
retina between the lesions must show a fault too.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import ndimage

from amdprog.retina.fovea import Fovea, pit_evidence
from amdprog.retina.maps import CENTRAL_WIDTH_UM, Maps
from amdprog.retina.resample import Floats
from amdprog.scans.scan import Flags, Scan, Surface, name_bscans, runs

# Each limit lies well past the largest value of the intact scans in docs/evidence.md.
MAX_TEXT_GAIN = 1.08
MAX_STEP_SHARE = 0.8
MAX_BREAK, MAX_THREE_SEAMS = 3.3, 2.4
MAX_SLIDE_GAIN = 1.7
MAX_JUMP = 2.0
MIN_SECOND_PIT = 1.7
MAX_FROZEN_UM = 150.0

# Steps are judged as in a raster at least this sparse, or a dense one's microsaccades would show.
_SPARSE_UM = 240.0
# Nor are steps compared with ones smaller than these, in the image and in thickness.
_LEAST_STEP, _LEAST_STEP_UM = 0.25, 3.0
# Taller than the usual field of 6 mm.
_TALL_UM = 7000.0
_OUT_OF_ORDER = "the B-scans are out of order"
_MIN_BSCANS = 6
# A narrower scan shows too little to judge, and is refused for its coverage.
_MIN_WIDTH_UM = 2200.0

MAX_SEARCH_UM = 700.0
# B-scans that lie nearer than this cut a large druse several times.
_DENSE_UM = 170.0
# More than the pit makes a B-scan differ from both its neighbours.
_ODD_UM = 20.0


@dataclass(frozen=True)
class _Distances:
    """How unlike each two of these `bscans` are, as square matrices.

    All but `image` are computed only for a scan that it makes suspect.
    """

    maps: Maps
    bscans: NDArray[np.intp]

    @cached_property
    def image(self) -> Floats:
        """Flattened on BM."""
        return _image_distances(_standardised(self.maps, self.maps.bm_um)[self.bscans])

    @cached_property
    def inner_image(self) -> Floats:
        """Flattened on the ILM, so that a misplaced BM does not show."""
        return _image_distances(_standardised(self.maps, self.maps.ilm_um + 350)[self.bscans])

    @cached_property
    def thickness_um(self) -> Floats:
        """From the ILM to the RPE: the mean, the median, and the mean between the lesions."""
        thickness = (self.maps.rpe_um - self.maps.ilm_um)[self.bscans]
        flat = _flat_rpe(self.maps)[self.bscans]
        rows = []
        for own, own_flat in zip(thickness, flat, strict=True):
            apart = np.abs(thickness - own)
            between = np.average(apart, axis=1, weights=flat * own_flat)
            rows.append([apart.mean(axis=1), np.median(apart, axis=1), between])
        return np.swapaxes(rows, 0, 1)


def sequence_fault(
    scan: Scan, maps: Maps, fovea: Fovea, lost: Flags, *, jumped: bool
) -> str | None:
    """Why a raster's B-scans are not one sweep; None if they are.

    `lost` ones are passed over. `jumped` says that the eye is known to have moved sideways.
    """
    intact = np.flatnonzero(~lost)
    if len(intact) < _MIN_BSCANS or maps.visible.shape[1] * maps.image.lateral_um < _MIN_WIDTH_UM:
        return None

    distances = _Distances(maps, intact)
    if _step_share(distances) > MAX_STEP_SHARE:
        return f"{_OUT_OF_ORDER}: export the scan again"
    if not lost.any() and _text_gain(distances) > MAX_TEXT_GAIN:
        return f"{_OUT_OF_ORDER}: they seem to run 1, 10, 11, 2. Export the scan again"
    # After the order, because a shuffle can put two like B-scans side by side.
    if (frozen := _frozen(maps, fovea, lost)).any():
        return f"{name_bscans(scan, frozen)} repeat one picture: the scan froze, or they are copies"

    detour, jump = _odd_steps(distances.image, _LEAST_STEP, maps.bscan_um) * (np.diff(intact) == 1)
    between = intact[:-1] + 0.5
    breaks = between[_breaks(distances, detour)]

    copies = distances.image[intact - intact[:, None] == len(lost) // 2]
    twice = copies.size and copies.mean() < distances.image.diagonal(1).mean() / 2
    # Swapped blocks can cut one pit in two, but do not make the field taller.
    divisible = len(breaks) < 2 or len(lost) * maps.bscan_um > _TALL_UM
    if twice or (divisible and _two_volumes(maps, fovea, between[jump > MAX_JUMP])):
        return "it holds more than one volume, such as both eyes: save each volume by itself"
    # One break is harmless far from the fovea, and a sideways jump has a check of its own.
    central = np.abs(breaks - fovea.bscan) * maps.bscan_um < CENTRAL_WIDTH_UM / 2
    if len(breaks) > 1 or (central.any() and not jumped):
        beside = np.isin(np.arange(len(lost)), [breaks - 0.5, breaks + 0.5])
        return f"{_OUT_OF_ORDER}, or the eye jumped, at {name_bscans(scan, beside)}"
    return None


def _text_gain(distances: _Distances) -> float:
    """How many times more alike neighbours get when an alphabetical sort is undone."""
    count = len(distances.bscans)
    orders = [
        np.argsort(sorted(range(first, first + count), key=str)[::direction])
        for first, direction in product((0, 1), (1, -1))
    ]

    def gain(matrix: Floats) -> float:
        undone = min(matrix[order[:-1], order[1:]].mean() for order in orders)
        return float(matrix.diagonal(1).mean() / max(undone, 1e-6))

    in_image = gain(distances.image)
    if distances.image.diagonal(1).mean() * (in_image - 1) < 0.005:
        return 0.0
    _, median, between = map(gain, distances.thickness_um)
    return float(in_image * gain(distances.inner_image) * np.sqrt(median * between))


def _step_share(distances: _Distances) -> float:
    """How unlike neighbours are, as a share of any two B-scans. It is about 1 after a shuffle."""

    def share(matrix: Floats) -> float:
        any_two = matrix[np.triu_indices_from(matrix, 1)].mean()
        return float(matrix.diagonal(1).mean() / max(any_two, 1e-6))

    image = distances.image
    if image.diagonal(1).mean() < _LEAST_STEP or share(image) < MAX_STEP_SHARE:
        return 0.0
    return (share(image) + share(distances.thickness_um[2])) / 2


def _breaks(distances: _Distances, detour: Floats) -> Flags:
    """The steps at which the sweep breaks: each clear one, or the three of two swapped blocks."""
    alone, seam = _break_scores(distances, detour)
    third, *_ = worst = np.sort(seam)[-3:]
    swapped = np.cbrt(worst.prod()) > MAX_THREE_SEAMS
    return np.asarray((alone > MAX_BREAK) | (swapped & (seam >= third) & (seam > 1)))


def _break_scores(distances: _Distances, detour: Floats) -> Floats:
    """(2, steps): products of each step's detours, which are 1 in a smooth sweep.

    The first asks more of a step, since it must stand alone.
    """
    if detour.max() < 1.15:
        return np.ones((2, len(detour)))
    bscan_um = distances.maps.bscan_um
    mean_um, *robust_um = distances.thickness_um
    inner = _odd_steps(distances.inner_image, _LEAST_STEP, bscan_um)[0]
    # The mean shows a wrong order in sparse B-scans too, but follows every segmentation error.
    mean = _odd_steps(mean_um, _LEAST_STEP_UM, bscan_um).min(axis=0)
    median, between = (_odd_steps(each, _LEAST_STEP_UM / 2, bscan_um)[0] for each in robust_um)
    plain = detour * np.maximum(mean / 1.55, 1)
    alone = (plain > 1.5) * plain * inner * np.sqrt(np.minimum(median, between))
    seam = detour * mean * (median * between) ** 0.25
    return np.where(detour > 1.05, np.maximum([alone, seam], 1), 1)


def _flat_rpe(maps: Maps) -> Surface:
    """From 1 where the RPE lies on BM to 0 over a druse or a detachment."""
    lift_um = maps.bm_um - maps.rpe_um
    return np.asarray(1 / (1 + ((lift_um - np.percentile(lift_um, 30)) / 6) ** 2) ** 2)


def _frozen(maps: Maps, fovea: Fovea, lost: Flags) -> Flags:
    """The B-scans of each run near the fovea that shows one picture for too long."""
    lag = int(MAX_FROZEN_UM // maps.bscan_um) + 1
    from_fovea_um = np.abs(np.arange(len(lost)) - fovea.bscan) * maps.bscan_um
    depths_um = maps.bm_um.mean(axis=1, keepdims=True)
    still = np.abs(np.median(np.diff(maps.bm_um, axis=0), axis=1)) < 2
    frozen = np.zeros_like(lost)
    # The picture may also move in depth. But away from the pit, so may a featureless retina.
    for level_um, allowed, reach_um in (
        (np.median(depths_um), still, CENTRAL_WIDTH_UM / 2),
        (depths_um, True, 500 * fovea.found),
    ):
        cells = _standardised(maps, np.broadcast_to(level_um, maps.bm_um.shape))
        for links in runs(_same(cells[:-1], cells[1:]) & allowed & ~lost[:-1] & ~lost[1:]):
            run = np.arange(links.start, links.stop + 1)
            near = from_fovea_um[run] < reach_um
            # Of a pair that lies on the edge, the copy may be the one outside.
            if len(run) > lag and (near.any() if len(run) > 2 else near.all()):
                # In a dense raster, neighbours may differ by little more than noise.
                frozen[run] |= _same(cells[run[lag:]], cells[run[:-lag]]).mean() > 0.5
    return frozen


def _same(first: Floats, second: Floats) -> Flags:
    """Where B-scans differ by noise alone, the difference in a cell says nothing of the next."""
    change = first - second
    shared = (change[..., 1:] * change[..., :-1]).mean(axis=(1, 2))
    return np.asarray(shared < 0.08 * np.square(change).mean(axis=(1, 2)) + 0.02**2)


def _standardised(maps: Maps, surface_um: Surface) -> Floats:
    """The retina about a surface, in cells of 20 × 45 µm, less each B-scan's gain and offset."""
    cells = maps.image.band(surface_um, -400, 150).reduced(axial_um=20, lateral_um=45).values
    cells -= cells.mean(axis=(1, 2), keepdims=True)
    return np.asarray(cells / np.maximum(cells.std(axis=(1, 2), keepdims=True), 1e-6))


def _image_distances(cells: Floats) -> Floats:
    # Each cell is multiplied by the next one, not by itself, so that noise adds no distance.
    left, right = (part.reshape(len(cells), -1) for part in (cells[..., :-1], cells[..., 1:]))
    products = left @ right.T / left.shape[1]
    squares = products.diagonal() + products.diagonal()[:, None] - products - products.T
    return np.asarray(np.sqrt(np.maximum(squares, 0)))


def _odd_steps(distances: Floats, least: float, bscan_um: float) -> Floats:
    """(2, B-scans − 1): each step to the next B-scan, as a multiple of two others.

    The first is the longest step of the best detour through other B-scans. It is shorter only if
    the true neighbours are elsewhere: a lesion or a poor B-scan is unlike all the rest.
    The second is the longer of the steps before and after.
    """
    # Imported late, so that `risk` leaves that to the core that prepares its scan.
    from scipy.cluster.hierarchy import cophenet, linkage
    from scipy.spatial.distance import squareform

    rank = int(np.clip(round(2 * _SPARSE_UM / bscan_um) - 1, 1, len(distances) - 1))
    usual = max(float(np.median(np.sort(distances, axis=1)[:, rank])), least)
    steps = distances.diagonal(1)
    tree = linkage(squareform(distances, checks=False), "single")
    detours = squareform(cophenet(tree)).diagonal(1)
    padded = np.pad(steps, 1, "reflect")
    return np.asarray(steps / np.maximum([detours, np.maximum(padded[:-2], padded[2:])], usual))


def _two_volumes(maps: Maps, fovea: Fovea, jumps: Floats) -> bool:
    """Two volumes put their foveas a quarter of the way from each end, and none in the middle."""
    across_um, along_um = maps.offsets_um(*maps.centre)
    height_um, width_um = np.ptp(across_um), np.ptp(along_um)
    place = across_um[:, 0] / height_um
    # Even a vertical raster is at most 1.5 times as tall as it is wide.
    aspect = height_um / width_um if height_um > _TALL_UM else 1.0
    middle, quarters = np.abs(place) <= 1 / 8, (np.abs(place) > 1 / 8) & (np.abs(place) < 0.42)

    pits = (pit_evidence(maps) * maps.visible * (np.abs(along_um) < 1000)).max(axis=1)
    weaker = min(pits[quarters & side].max(initial=0) for side in (place < 0, place > 0))
    if weaker > MIN_SECOND_PIT and (aspect > 1.8 or weaker > 2 * pits[middle].max()):
        return True
    # Disease can hide a pit.
    seams = jumps[np.minimum(jumps, len(place) - 1 - jumps) * maps.bscan_um > _TALL_UM / 2]
    if quarters[round(fovea.bscan)]:
        return bool(aspect > 1.4 or seams.size)
    central = np.abs(seams - fovea.bscan) * maps.bscan_um < CENTRAL_WIDTH_UM / 2
    return bool(central.any() or (aspect > 1.8 and not fovea.found))


def roughness_um(maps: Maps, weights: NDArray[np.float64]) -> float:
    """By how much, on average, a B-scan's thickness lies outside that of its two neighbours."""
    trusted = weights * ndimage.minimum_filter1d(maps.visible, 3, axis=0)
    trusted[_odd_one_out(maps, weights)] = 0
    return float(np.average(_outside_um(maps), weights=trusted)) if trusted.any() else 0.0


def sideways_jump(maps: Maps, weights: NDArray[np.float64]) -> tuple[float, Flags]:
    """The largest slide along the B-scans that clearly makes two neighbours match again, in µm,
    and those two."""
    reach = round(MAX_SEARCH_UM / maps.image.lateral_um)
    usable = weights.any(axis=1) & (maps.visible.mean(axis=1) > 0.8) & ~_odd_one_out(maps, weights)
    if usable.sum() < 2 or weights.shape[1] <= 3 * reach:
        return 0.0, np.zeros_like(usable)
    slides, gains = _best_slides(maps, usable, reach)
    slides_um = np.abs(slides) * maps.image.lateral_um * (gains > MAX_SLIDE_GAIN)
    pair = np.flatnonzero(usable)[slides_um.argmax() :][:2]
    return float(slides_um.max()), np.isin(np.arange(len(usable)), pair)


def _best_slides(maps: Maps, usable: Flags, reach: int) -> tuple[NDArray[np.intp], Floats]:
    """For each two neighbours, the slide in columns, and how many times better they then match."""
    # (B-scans, slides, columns)
    thickness, flat = (
        sliding_window_view(values[usable], values.shape[1] - 2 * reach, axis=1)
        for values in (maps.thickness_um, _flat_rpe(maps))
    )
    changes_um = thickness[1:] - thickness[:-1, reach, None]
    pairs, best = np.arange(len(changes_um)), changes_um.std(axis=2).argmin(axis=1)
    # From here on, (no slide or the best; pairs of B-scans; columns).
    both = np.stack([np.full_like(best, reach), best])
    changes_um, between = changes_um[pairs, both], flat[pairs + 1, both] * flat[:-1, reach]
    # A flat stretch matches at any slide, and a lesion that runs aslant matches a little better
    # at some slide, the more so the further apart the B-scans are.
    before, after = changes_um.std(axis=2)
    gains = before / (after + max(1.5, maps.bscan_um**2 / 8000))
    if maps.bscan_um > _DENSE_UM:
        changes_um -= np.average(changes_um, axis=2, weights=between, keepdims=True)
        before, after = np.average(np.abs(changes_um), axis=2, weights=between)
        gains = np.minimum(gains, 1.2 * before / (after + 2))
    return best - reach, gains


def _outside_um(maps: Maps) -> Surface:
    thickness = maps.thickness_um
    return np.asarray(np.abs(thickness - ndimage.median_filter(thickness, (3, 1), mode="nearest")))


def _odd_one_out(maps: Maps, weights: NDArray[np.float64]) -> NDArray[np.bool_]:
    """At most one B-scan, which is unlike both neighbours. That is a poor B-scan, not motion."""
    outside_um = (_outside_um(maps) * weights).sum(axis=1) / np.maximum(weights.sum(axis=1), 1e-9)
    return np.asarray((np.arange(len(outside_um)) == outside_um.argmax()) & (outside_um > _ODD_UM))
