"""Restoring B-scans from their neighbours: dim ones, and those that a blink took."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from amdprog.retina.fovea import Fovea
from amdprog.retina.image import ScaledImage
from amdprog.retina.layers import Layers
from amdprog.retina.maps import CENTRAL_WIDTH_UM
from amdprog.retina.resample import Floats, shift_columns
from amdprog.scans.scan import Flags, Scan, name_bscans, runs

# Within these limits, bridging moved a demo model's 12-month risk by under 0.03.
MAX_BRIDGE_UM = 280.0
MAX_FOVEAL_BRIDGE_UM = 200.0
MAX_LOST_UM = 200.0
_FOVEAL_UM = 300.0
# The fovea may have been in a gap that comes this near the middle of the scan.
_AIM_UM = 750.0
# A B-scan is lost if its signal is under this share of the whole scan's, or of its neighbours'.
MIN_SIGNAL = 0.62
MIN_SIGNAL_NEARBY = 0.72
# Or if a stretch of it, in µm, is under this share. Vessels and lesions cast weaker shadows.
_PARTIAL_LOSSES = {300.0: 0.35, 1100.0: 0.52}
# A B-scan is dim under the first share of the usual brightness, a run of five under the second,
# and a neighbour of either under the third. Dimming by 7% moved a demo risk by up to 0.05.
_DIM, _DIM_RUN, _DIM_NEIGHBOUR = 0.89, 0.925, 0.955
# A B-scan is only dim if no more gain than this restores it, and no stretch of it has over this
# many times the signal of its usual stretch.
_MAX_GAIN = 4.2
_MAX_UNEVENNESS = 1.45
# Its grey levels must then lie as its neighbours' do, within this many SD. Clipped layers are gone.
_MAX_GREY_MISMATCH = 0.22
# And its noise must be within this many times theirs.
_MAX_NOISE_GAIN = 3.0


def find_lost(scan: Scan, image: ScaledImage, fovea: Fovea) -> Flags:
    """The B-scans that are blank or dim, wholly or in the A-scans within 1.5 mm of the fovea's."""
    cells, shares = _signal_shares(image)
    whole = np.median(shares, axis=1)
    nearby = ndimage.grey_closing(whole, _window(1000, scan.spacing.bscan_um or 1000))
    lost: Flags = whole < np.maximum(MIN_SIGNAL, MIN_SIGNAL_NEARBY * np.minimum(nearby, 1))

    along_um = (cells.ascans - fovea.ascan) * scan.spacing.lateral_um
    central = shares[:, np.abs(along_um) <= (CENTRAL_WIDTH_UM + cells.lateral_um) / 2]
    for length_um, limit in _PARTIAL_LOSSES.items():
        stretches = ndimage.median_filter(central, (1, _window(length_um, cells.lateral_um)))
        lost |= (stretches < limit).any(axis=1)
    # With nothing to compare them with, none is lost: the whole scan is poor.
    return lost & ~lost.all()


def _signal_shares(image: ScaledImage) -> tuple[ScaledImage, Floats]:
    """A coarse image, and each of its A-scans' signal over that in the other B-scans."""
    cells = image.reduced(axial_um=30, lateral_um=100)
    # Noise, black and white all lack a band that is brighter than the rest of the A-scan.
    darkest, dark, brightest = np.percentile(cells.values, [0, 25, 100], axis=1)
    # A swollen retina can fill its A-scan, and leave only a little of the background in view.
    background = np.median(dark)
    in_view = darkest < background + 0.15 * np.median(brightest - dark)
    signal = brightest - np.where(in_view, np.minimum(dark, background), dark)
    return cells, _over_usual(signal)


def _over_usual(values: Floats) -> Floats:
    return np.asarray((values + 1) / (np.percentile(values, 70, axis=0) + 1))


def find_brightening(scan: Scan, image: ScaledImage) -> Floats | None:
    """A gain and an offset, (2, B-scans), that restore the B-scans that are only dim.

    They give each the mean and the contrast of its intact neighbours. None if none is only dim.
    """
    if not scan.is_raster:
        return None
    cells, shares = _signal_shares(image)
    brightness = _brightness(cells)
    if not (dim := _find_dim(brightness)).any():
        return None
    middle = Fovea((len(dim) - 1) / 2, float(image.ascans.mean()), found=False)
    lost = find_lost(scan, image, middle)
    bscans, intact = np.arange(len(lost)), np.flatnonzero(~dim & ~lost)
    if not intact.size:
        return None

    mean, sd, noise, *greys = statistics = np.transpose([_statistics(one) for one in scan.pixels])
    usual_mean, usual_sd, usual_noise, *usual_greys = (
        np.interp(bscans, intact, values[intact]) for values in statistics
    )
    gain = usual_sd / np.maximum(sd, 1)
    offset = usual_mean - gain * mean
    alike = np.abs(greys * gain + offset - usual_greys).mean(0) <= _MAX_GREY_MISMATCH * usual_sd
    stretches = ndimage.median_filter(shares, (1, _window(1100, cells.lateral_um)))
    even = stretches.max(axis=1) <= _MAX_UNEVENNESS * np.median(stretches, axis=1)
    plain = gain * noise <= _MAX_NOISE_GAIN * np.maximum(usual_noise, 1)
    # Again, because what a blink took makes its neighbours no dimmer.
    restorable = even & alike & plain & (gain > 0.9) & (gain <= _MAX_GAIN)
    dim = _find_dim(np.where(restorable, brightness, 1))
    if (dim & lost).any():  # Noise gains contrast too, but no retina.
        tried = brighten(scan, np.where(dim, [gain, offset], [[1], [0]]))
        dim &= ~find_lost(tried, ScaledImage.of(tried), middle)
    return np.where(dim, [gain, offset], [[1], [0]]) if dim.any() else None


def _statistics(bscan: NDArray[np.uint8]) -> list[float]:
    """The mean, the SD, the noise and 20 percentiles of its grey levels."""
    greys = bscan[::2, ::4].astype(np.float32)
    noise = np.abs(greys - np.roll(greys, 1, axis=0)).mean()
    ranked, places = np.sort(greys, axis=None), (np.arange(0.025, 1, 0.05) * greys.size).astype(int)
    return [greys.mean(), greys.std(), noise, *ranked[places]]


def _brightness(cells: ScaledImage) -> Floats:
    """Each B-scan's, as a share of the usual: of its brightest band or of its whole retina.

    It is the higher, because disease can darken either one.
    """
    retina = np.sort(cells.values, axis=1)[:, -max(round(240 / cells.axial_um), 1) :]
    both = np.percentile([_over_usual(retina[:, -1]), _over_usual(retina.mean(axis=1))], 60, axis=2)
    return np.asarray((both / np.percentile(both, 75, axis=1, keepdims=True)).max(axis=0))


def _find_dim(brightness: Floats) -> Flags:
    in_run = ndimage.median_filter(brightness, 5, mode="mirror") < _DIM_RUN
    faint = brightness < _DIM_NEIGHBOUR
    return np.asarray(ndimage.binary_propagation((brightness < _DIM) | in_run & faint, mask=faint))


def brighten(scan: Scan, brightening: Floats) -> Scan:
    pixels, (gain, offset) = scan.pixels.copy(), brightening
    for bscan in np.flatnonzero(gain != 1):
        pixels[bscan] = np.rint(pixels[bscan] * gain[bscan] + offset[bscan]).clip(0, 255)
    note = f"brightened the dim {name_bscans(scan, gain != 1)}"
    return replace(scan, pixels=pixels, notes=(*scan.notes, note))


def _window(length_um: float, step_um: float) -> int:
    return 2 * int(length_um / 2 / step_um) + 1


def gap_fault(
    scan: Scan, lost: Flags, fovea: Fovea, width_um: float = CENTRAL_WIDTH_UM
) -> str | None:
    """Why the bridged B-scans cannot be trusted within `width_um`; None if they can."""
    step_um, bscans = scan.spacing.bscan_um or 0.0, np.arange(len(lost))
    from_fovea_um = np.abs(bscans - fovea.bscan) * step_um
    central = (from_fovea_um < width_um / 2) | (np.abs(bscans - bscans.mean()) * step_um < _AIM_UM)
    limits_um = np.where(from_fovea_um < _FOVEAL_UM, MAX_FOVEAL_BRIDGE_UM, MAX_BRIDGE_UM)
    gaps = [gap for gap in runs(lost) if central[gap].any()]
    short = all((len(gap) + 1) * step_um <= limits_um[gap].min() for gap in gaps)
    if short and (lost & central).sum() * step_um <= MAX_LOST_UM:
        return None
    named = name_bscans(scan, np.isin(bscans, np.concatenate(gaps)))
    return f"a blink or a shadow hides {named}, and too much is missing to interpolate safely"


def bridge(scan: Scan, layers: Layers, lost: Flags) -> tuple[Scan, Layers]:
    """Interpolate each lost B-scan between the nearest intact ones, aligned on their BM."""
    intact, rows = np.flatnonzero(~lost), scan.pixels.shape[1]
    pixels, surfaces = scan.pixels.copy(), np.array([layers.ilm, layers.rpe, layers.bm])
    for bscan in np.flatnonzero(lost):
        place = np.interp(bscan, intact, np.arange(len(intact)))
        sides = intact[[int(place), int(np.ceil(place))]]
        weights = np.array([1 - place % 1, place % 1], np.float32)
        surfaces[:, bscan] = weights @ surfaces[:, sides]
        shifts = layers.bm[sides] - surfaces[2, bscan]
        aligned = shift_columns(pixels[sides].transpose(0, 2, 1), shifts, rows, 0)
        pixels[bscan] = np.rint(aligned.T @ weights)
    return replace(scan, pixels=pixels), Layers(*surfaces)
