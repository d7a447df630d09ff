"""Whether the B-scans sweep once and steadily across one eye: none frozen or out of order, no
second volume, and no saccade.

Motion is read from the retina's thickness, which a move in depth leaves alone. Such a move does no
harm, since every B-scan is traced and flattened by itself.
"""

from itertools import product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import ndimage

from amdprog.retina.fovea import Fovea, pit_evidence
from amdprog.retina.maps import CENTRAL_WIDTH_UM, Maps
from amdprog.retina.resample import Floats
from amdprog.scans.scan import Flags, Scan, Surface, name_bscans, runs

# Each limit lies past the largest value of the intact scans in docs/evidence.md.
MAX_DETOUR = 1.6
MAX_JOINT_DETOUR = 2.5
MAX_STEP_SHARE = 0.9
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
# More than the pit makes a B-scan differ from both its neighbours.
_ODD_UM = 20.0


def sequence_fault(
    scan: Scan, maps: Maps, fovea: Fovea, lost: Flags, *, jumped: bool
) -> str | None:
    """Why a raster's B-scans are not one sweep; None if they are.

    `lost` ones are passed over. `jumped` says that the eye is known to have moved sideways.
    """
    # Imported late, so that `risk` leaves that to the core that prepares its scan.
    from scipy.spatial.distance import pdist, squareform

    intact = np.flatnonzero(~lost)
    if len(intact) < _MIN_BSCANS or maps.visible.shape[1] * maps.image.lateral_um < _MIN_WIDTH_UM:
        return None

    every_image = _image_distances(maps, maps.bm_um)
    # Large drusen make neighbours unlike about BM, so the inner retina must say the same.
    as_text = not lost.any() and _sorted_as_text(every_image)
    if as_text and _sorted_as_text(_image_distances(maps, maps.ilm_um + 350)):
        return f"{_OUT_OF_ORDER}: they were sorted as text (1, 10, 11, 2), so sort them by number"
    images = every_image[np.ix_(intact, intact)]
    step = images.diagonal(1).mean()
    if step > max(MAX_STEP_SHARE * squareform(images, checks=False).mean(), _LEAST_STEP):
        return f"{_OUT_OF_ORDER}: check how their files are numbered"
    # After the order, because a shuffle can put two like B-scans side by side.
    if (frozen := _frozen(maps, fovea, lost)).any():
        return f"{name_bscans(scan, frozen)} repeat one picture: the scan froze, or they are copies"

    thickness_um = (maps.rpe_um - maps.ilm_um)[intact]
    profiles_um = squareform(pdist(thickness_um, "cityblock")) / thickness_um.shape[1]
    detour, jump = _odd_steps(images, _LEAST_STEP, maps.bscan_um) * (np.diff(intact) == 1)
    # The thickness shows a wrong order in sparse B-scans too, but follows every segmentation error.
    joint = detour * _odd_steps(profiles_um, _LEAST_STEP_UM, maps.bscan_um).min(axis=0)
    between = intact[:-1] + 0.5
    broken = (detour > MAX_DETOUR) | (joint > MAX_JOINT_DETOUR)
    if broken.any():  # A misplaced BM breaks the sequence too, but not that of the inner retina.
        inner = _image_distances(maps, maps.ilm_um + 350)[np.ix_(intact, intact)]
        broken &= _odd_steps(inner, 1e-6, maps.bscan_um)[0] > 1.1
    breaks = between[broken]

    twice = every_image.diagonal(len(lost) // 2).mean() < step / 2
    # Swapped blocks can cut one pit in two, but do not make the field taller.
    divisible = len(breaks) < 2 or len(lost) * maps.bscan_um > _TALL_UM
    if twice or (divisible and _two_volumes(maps, fovea, between[jump > MAX_JUMP])):
        return (
            "it holds more than one volume, such as both eyes: "
            "put each volume's B-scans in a folder of their own"
        )
    # One break is harmless far from the fovea, and a sideways jump has a check of its own.
    central = np.abs(breaks - fovea.bscan) * maps.bscan_um < CENTRAL_WIDTH_UM / 2
    if len(breaks) > 1 or (central.any() and not jumped):
        beside = np.isin(np.arange(len(lost)), [breaks - 0.5, breaks + 0.5])
        return (
            f"{_OUT_OF_ORDER}, or the eye jumped, at {name_bscans(scan, beside)}: "
            "check how their files are numbered"
        )
    return None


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


def _sorted_as_text(distances: Floats) -> bool:
    """Whether undoing an alphabetical sort of the files makes neighbours more alike."""
    for first, direction in product((0, 1), (1, -1)):
        numbers = sorted(range(first, first + len(distances)), key=str)[::direction]
        order = np.argsort(numbers)
        if distances[order[:-1], order[1:]].mean() < distances.diagonal(1).mean() - 0.005:
            return True
    return False


def _standardised(maps: Maps, surface_um: Surface) -> Floats:
    """The retina about a surface, in cells of 20 × 45 µm, less each B-scan's gain and offset."""
    cells = maps.image.band(surface_um, -400, 150).reduced(axial_um=20, lateral_um=45).values
    cells -= cells.mean(axis=(1, 2), keepdims=True)
    return np.asarray(cells / np.maximum(cells.std(axis=(1, 2), keepdims=True), 1e-6))


def _image_distances(maps: Maps, surface_um: Surface) -> Floats:
    """(B-scans, B-scans): how unlike each two are, once flattened on a surface."""
    cells = _standardised(maps, surface_um)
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
    thickness = maps.thickness_um[usable]
    if len(thickness) < 2 or thickness.shape[1] <= 3 * reach:
        return 0.0, np.zeros_like(usable)
    # (pairs of B-scans, slides, columns)
    slid = sliding_window_view(thickness, thickness.shape[1] - 2 * reach, axis=1)
    mismatch_um = (slid[1:] - slid[:-1, reach, None]).std(axis=2)
    # A flat stretch matches at any slide, and a lesion that runs aslant matches a little better
    # at some slide, the more so the further apart the B-scans are.
    clear = mismatch_um[:, reach] > 2 * mismatch_um.min(axis=1) + max(3, maps.bscan_um**2 / 4000)
    slides = np.abs(mismatch_um.argmin(axis=1) - reach) * clear
    pair = np.flatnonzero(usable)[slides.argmax() :][:2]
    return float(slides.max() * maps.image.lateral_um), np.isin(np.arange(len(usable)), pair)


def _outside_um(maps: Maps) -> Surface:
    thickness = maps.thickness_um
    return np.asarray(np.abs(thickness - ndimage.median_filter(thickness, (3, 1), mode="nearest")))


def _odd_one_out(maps: Maps, weights: NDArray[np.float64]) -> NDArray[np.bool_]:
    """At most one B-scan, which is unlike both neighbours. That is a poor B-scan, not motion."""
    outside_um = (_outside_um(maps) * weights).sum(axis=1) / np.maximum(weights.sum(axis=1), 1e-9)
    return np.asarray((np.arange(len(outside_um)) == outside_um.argmax()) & (outside_um > _ODD_UM))
