"""From a simulated eye to its scan: how its tissue reflects, and what a scanner makes of that."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d

from amdprog.retina.lesions import INTRARETINAL, SUBRETINAL
from amdprog.scans.scan import Scan, Spacing, Surface
from amdprog.simulation.anatomy import CENTRAL_HALF_WIDTH_MM, Array, Foci
from amdprog.simulation.eye import SimulatedEye

_BRUCH_UM = 5.0
_RPE_UM = 22.0


@dataclass(frozen=True)
class Tissue:
    """Heights are in µm over Bruch's membrane. `bands` has each one's top and brightness, from
    the ILM down. `pool_um` is the bottom and the top of the subretinal fluid."""

    bands: list[tuple[Array, Array | float]]
    ilm_um: Array
    ellipsoid_um: Array
    rpe_um: Array
    drusen_um: Array
    pool_um: tuple[Array, Array]
    atrophy: NDArray[np.bool_]
    lesions: NDArray[np.bool_]


def tissue_at(eye: SimulatedEye, month: float, x: Array, y: Array) -> Tissue:
    fibres, inner, outer_nuclear = eye.anatomy.thickness_um(x, y)
    lost, sunk = eye.atrophy.cover(x, y, month - eye.atrophy_month)
    drusen = eye.drusen.elevation_um(x, y, month) * np.maximum(1 - 2 * sunk, 0)
    sheet = eye.signs.double_layer_um(x, y, month) * (1 - lost)
    deposits = eye.signs.deposit_cover(x, y)
    core = eye.signs.dark_cores * np.clip(drusen / 30 - 0.5, 0, 1)
    detachment, fluid, swelling = eye.exudation.thickness_um(
        x, y, month - eye.conversion_month, eye.fluid_left(month)
    )
    loss = eye.ellipsoid_zone_loss(month) * np.exp(-((np.hypot(x, y) / 2.5) ** 2))
    loss = np.maximum(loss, np.minimum(drusen / 160, 0.8))
    # The retina over a druse thins, so its surface rises less than the RPE.
    outer_nuclear = outer_nuclear * (1 - 0.2 * loss) * np.exp(-drusen / 170 - 2 * sunk)
    outer_nuclear += swelling / 2 + 50 * lost
    inner = inner * np.exp(-drusen / 700) + swelling / 2
    rpe = _RPE_UM * (1 - 0.7 * lost)
    epiretinal: list[tuple[Array, float]] = []
    if eye.membrane:
        pulled, clefts, membrane = eye.membrane.thickness_um(x, y, month)
        inner, epiretinal = inner + pulled, [(clefts, 0.04), (membrane, 0.8)]

    upwards: list[tuple[Array | float, Array | float]] = [
        (_BRUCH_UM, 0.68),
        (sheet, 0.36),
        (drusen + detachment, 0.38 - 0.2 * core),
        (rpe, 0.82 - 0.3 * lost),
        (fluid, 0.04),
    ]
    retina: list[tuple[Array, Array | float]] = [
        (22.0 * (1 - lost), 0.42 + 0.36 * deposits),  # outer segments
        (14.0 * (1 - lost), (0.76 - 0.45 * loss) * (1 - 0.3 * deposits)),  # ellipsoid zone
        (16.0 * (1 - lost), 0.22 + 0.3 * deposits),
        (5.0 * (1 - lost), 0.40),  # external limiting membrane
        (outer_nuclear, 0.15),
        (0.20 * inner, 0.41),  # outer plexiform
        (0.24 * inner, 0.22),  # inner nuclear
        (0.26 * inner, 0.44),  # inner plexiform
        (0.30 * inner, 0.32),  # ganglion cells
        (fibres, 0.68),
        *epiretinal,
    ]
    stretch = eye.hole.stretch(x, y) if eye.hole and month >= eye.hole.onset_month else 1.0
    upwards += [(stretch * thickness, brightness) for thickness, brightness in retina]
    # More light reaches the choroid where the RPE is lost.
    top, lit = np.zeros_like(x), 1 + 0.5 * lost
    bands: list[tuple[Array, Array | float]] = [
        (top - eye.anatomy.choroid_um, 0.3 * lit),
        (top, 0.46 * lit),
    ]
    for thickness, brightness in upwards:
        top = top + thickness
        bands.append((top, brightness))
    rpe_base = _BRUCH_UM + sheet + drusen + detachment
    return Tissue(
        bands=bands[::-1],
        ilm_um=top,
        ellipsoid_um=rpe_base + rpe + fluid + 36 * (1 - lost),
        rpe_um=rpe_base + rpe / 2,
        drusen_um=drusen,
        pool_um=(rpe_base + rpe, rpe_base + rpe + fluid),
        atrophy=lost > 0.5,
        lesions=(drusen > 30) | (fluid > 10),
    )


Volume = NDArray[np.float32]


@dataclass(frozen=True)
class Scanner:
    """A simulated make of scanner. Each shows the same eye differently.

    Attributes:
        vitreous: The grey level without signal, from 0 to 1.
        gamma: The display's curve. Under 1, dim layers look brighter.
        reach_um: The depth under Bruch's membrane at which the signal has fallen to 1/e.
        speckle: A multiple of the protocol's.
    """

    name: str
    vitreous: float
    gamma: float
    axial_blur_um: float
    reach_um: float
    speckle: float


SHARP = Scanner("Simulated sharp", 0.07, gamma=1.0, axial_blur_um=3.5, reach_um=260, speckle=1.0)
DEEP = Scanner("Simulated deep", 0.13, gamma=0.75, axial_blur_um=6.5, reach_um=520, speckle=1.25)
SCANNERS = SHARP, DEEP


@dataclass(frozen=True)
class Protocol:
    """`shape` is (B-scans, depth, A-scans). `speckle` is the noise's relative size."""

    shape: tuple[int, int, int]
    spacing: Spacing
    speckle: float


# A coarse pixel stands for several of a clinical scan, so its speckle is weaker.
COARSE = Protocol((17, 112, 96), Spacing(10.0, 44.0, 250.0), speckle=0.06)
CLINICAL = Protocol((49, 496, 512), Spacing(3.87, 11.5, 122.0), speckle=0.15)


@dataclass(frozen=True)
class Acquisition:
    """A scan and the truth behind it.

    Attributes:
        layers: `ilm`, `rpe` (the middle of the band) and `bm`, in rows.
        pose: (2, 3). Takes (x, y, 1) in mm from the scan's centre to mm from the fovea.
        measurements: Thickness, drusen volume and foci volume over the central 3 × 3 mm.
        lesions: (B-scans, A-scans). Where drusen over 30 µm or fluid lie.
        fluid, atrophy: As in `Lesions`. A hole is open to the vitreous, and is not fluid.
    """

    scan: Scan
    layers: dict[str, Surface]
    pose: Array
    measurements: dict[str, float]
    lesions: NDArray[np.bool_]
    fluid: NDArray[np.uint8]
    atrophy: NDArray[np.bool_]


def acquire(
    eye: SimulatedEye,
    month: float,
    protocol: Protocol,
    rng: np.random.Generator,
    scanner: Scanner = SHARP,
) -> Acquisition:
    bscans, rows, ascans = protocol.shape
    spacing = protocol.spacing
    assert spacing.bscan_um is not None
    u, v = np.meshgrid(
        _centred_mm(ascans, spacing.lateral_um), _centred_mm(bscans, spacing.bscan_um)
    )
    pose = _draw_pose(rng)
    x, y = np.tensordot(pose, [u, v, np.ones_like(u)], axes=1)
    tissue = tissue_at(eye, month, x, y)

    tilt_x, tilt_y = rng.uniform(-22, 22, 2)
    bm_um = (
        0.7 * rows * spacing.axial_um
        + rng.uniform(-30, 30)
        + tilt_x * u
        + tilt_y * v
        - eye.anatomy.curvature_um_per_mm2 * (x**2 + y**2)
        + rng.normal(0, 3, (bscans, 1))
    )
    height_um = (bm_um[:, None] - spacing.axial_um * np.arange(rows)[:, None]).astype(np.float32)

    signal = _paint_bands(tissue, bm_um, rows, spacing.axial_um)
    choroid = np.s_[:, max(int(bm_um.min() / spacing.axial_um), 0) :]
    signal[choroid] *= _choroid_texture(eye, x, y, height_um[choroid], scanner.reach_um)
    bottom, top = (level[:, None] for level in tissue.pool_um)
    fluid = ((bottom < height_um) & (height_um <= top)) * np.uint8(SUBRETINAL)
    _paint_spots(signal, fluid, eye, month, tissue, x, y, height_um)
    shadow = (0.45 * eye.anatomy.vessels.cover(x, y)).astype(np.float32)[:, None]
    signal *= 1 - shadow * (height_um < tissue.ilm_um[:, None] - 45)
    signal = gaussian_filter1d(signal, scanner.axial_blur_um / spacing.axial_um, axis=1)

    pixels = _detect(signal, scanner, protocol.speckle, rng)
    scan = Scan(pixels, spacing, eye=eye.anatomy.side, simulated=True)
    heights = {"ilm": tissue.ilm_um, "rpe": tissue.rpe_um, "bm": 0.0}
    layers = {
        name: ((bm_um - height) / spacing.axial_um).astype(np.float32)
        for name, height in heights.items()
    }
    measurements = _true_measurements(eye, month)
    return Acquisition(scan, layers, pose, measurements, tissue.lesions, fluid, tissue.atrophy)


def _centred_mm(count: int, step_um: float) -> Array:
    return (np.arange(count) - (count - 1) / 2) * step_um / 1000


def _draw_pose(rng: np.random.Generator) -> Array:
    angle, scale = np.radians(rng.normal(0, 1.5)), rng.normal(1, 0.008)
    shift_x, shift_y = np.clip(rng.normal(0, 0.12, 2), -0.3, 0.3)
    cos, sin = scale * np.cos(angle), scale * np.sin(angle)
    return np.array([[cos, -sin, shift_x], [sin, cos, shift_y]])


def _paint_bands(tissue: Tissue, bm_um: Array, rows: int, axial_um: float) -> Volume:
    """Put each boundary's step in brightness at its fractional row, then sum down the A-scan."""
    steps = np.zeros((bm_um.shape[0], rows + 2, bm_um.shape[1]), np.float32)
    bscan, ascan = np.indices(bm_um.shape)
    above: Array | float = 0.0
    for top_um, brightness in tissue.bands:
        edge = np.clip((bm_um - top_um) / axial_um + 0.5, 0, rows)
        row = edge.astype(int)
        steps[bscan, row, ascan] += (brightness - above) * (1 - (edge - row))
        steps[bscan, row + 1, ascan] += (brightness - above) * (edge - row)
        above = brightness
    return steps[:, :rows].cumsum(axis=1)


def _choroid_texture(
    eye: SimulatedEye, x: Array, y: Array, height_um: Volume, reach_um: float
) -> Volume:
    """Dark vessel lumens, and a signal that dies away under Bruch's membrane."""
    below_um = np.maximum(-height_um, 0)
    phase = below_um / np.float32(22)
    first, second = (
        eye.anatomy.choroid_vessels(x, y, offset).astype(np.float32)[:, None]
        for offset in (0.0, 1.5)
    )
    lumen = np.clip(first * np.cos(phase) + second * np.sin(phase), 0, 1)
    lumen *= np.clip(below_um / 40 - 0.5, 0, 1)
    return np.asarray((1 - 0.45 * lumen) * np.exp(below_um / -reach_um), dtype=np.float32)


def _paint_spots(
    signal: Volume,
    fluid: NDArray[np.uint8],
    eye: SimulatedEye,
    month: float,
    tissue: Tissue,
    x: Array,
    y: Array,
    height_um: Volume,
) -> None:
    def paint(
        centre: Array, radius_um: float, level_um: Array, brightness: float, label: int
    ) -> None:
        reach = 1e6 * ((x - centre[0]) ** 2 + (y - centre[1]) ** 2) / radius_um**2
        b, a = np.nonzero(reach < 1.3)
        rise = (height_um[b, :, a] - level_um[b, a, None]) / (Foci.FLATTENING * radius_um)
        share = np.clip((1.3 - reach[b, a, None] - rise**2) / 0.6, 0, 1)
        share *= height_um[b, :, a] < tissue.ilm_um[b, a, None] - 15
        signal[b, :, a] += share * (brightness - signal[b, :, a])
        fluid[b, :, a] = np.where(share > 0.5, label, fluid[b, :, a])

    for centre, radius_um in eye.cysts(month):
        paint(centre, radius_um, (tissue.ilm_um + tissue.ellipsoid_um) / 2 + 20, 0.04, INTRARETINAL)
    foci = zip(eye.foci.centre.T, eye.foci.size_um(month), eye.foci.lift_um(month), strict=True)
    for centre, radius_um, lift_um in foci:
        if radius_um > 0:
            paint(centre, radius_um, tissue.ellipsoid_um + lift_um, 0.8, 0)


def _detect(
    signal: Volume, scanner: Scanner, speckle: float, rng: np.random.Generator
) -> NDArray[np.uint8]:
    """Apply the visit's gain, banding between B-scans, speckle and 8-bit rounding."""
    gain = rng.uniform(0.82, 1.05) * rng.normal(1, 0.02, (len(signal), 1, 1))
    level = scanner.vitreous + np.maximum(signal, 0) ** scanner.gamma * gain.astype(np.float32)
    spread = scanner.speckle * speckle * (0.15 + 0.7 * level)
    level += spread * rng.standard_normal(level.shape, dtype=np.float32)
    return np.asarray(np.clip(level * 255 + 0.5, 0, 255), dtype=np.uint8)


def _true_measurements(eye: SimulatedEye, month: float) -> dict[str, float]:
    width_mm = 2 * CENTRAL_HALF_WIDTH_MM
    axis = _centred_mm(30, 1000 * width_mm / 30)
    x, y = np.meshgrid(axis, axis)
    tissue = tissue_at(eye, month, x, y)
    return {
        "retinal_thickness_um": float(tissue.ilm_um.mean()),
        "drusen_volume_mm3": float(tissue.drusen_um.mean() * width_mm**2 / 1e3),
        "hrf_volume_mm3": eye.foci.central_load_mm3(month),
    }
