"""What a simulated eye holds: its layers, and the lesions of AMD.

Positions are in mm from the fovea: x along a B-scan, y across the B-scans.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from amdprog.scans.scan import Eye

Array = NDArray[np.float64]


@dataclass(frozen=True)
class Waves:
    """A smooth random field of unit variance, as a sum of plane waves."""

    frequency: Array
    phase: Array

    @classmethod
    def draw(cls, rng: np.random.Generator, wavelength_mm: float) -> "Waves":
        return cls(rng.normal(0, 4.4 / wavelength_mm, (2, 10)), rng.uniform(0, 2 * np.pi, 10))

    def __call__(self, x: Array, y: Array, offset: float = 0.0) -> Array:
        angle = np.stack([x, y], axis=-1) @ self.frequency + self.phase + offset
        return np.asarray(np.cos(angle).sum(axis=-1) * np.sqrt(2 / len(self.phase)))


@dataclass(frozen=True)
class Vessels:
    """Branches that wind towards the fovea, and taper to an end short of it."""

    angle: Array
    twist_per_mm: Array
    wiggle_phase: Array
    end_mm: Array
    width_mm: Array

    @classmethod
    def draw(cls, rng: np.random.Generator, count: int = 18) -> "Vessels":
        return cls(
            angle=(np.arange(count) + rng.uniform(0, 1, count)) * 2 * np.pi / count,
            twist_per_mm=rng.normal(0, 0.3, count),
            wiggle_phase=rng.uniform(0, 2 * np.pi, count),
            end_mm=rng.uniform(0.4, 1.3, count),
            width_mm=rng.uniform(0.025, 0.055, count),
        )

    def cover(self, x: Array, y: Array) -> Array:
        """From 0 in the open to 1 under the middle of a large vessel."""
        radius, angle = np.hypot(x, y)[..., None], np.arctan2(y, x)[..., None]
        course = (
            self.angle + self.twist_per_mm * radius + 0.06 * np.sin(4 * radius + self.wiggle_phase)
        )
        distance = radius * ((angle - course + np.pi) % (2 * np.pi) - np.pi)
        calibre = np.clip(radius - self.end_mm, 0, 1) ** 0.5
        return np.asarray((calibre * np.exp(-((distance / self.width_mm) ** 2))).max(axis=-1))


@dataclass(frozen=True)
class Anatomy:
    side: Eye
    inner_um: float
    outer_nuclear_um: float
    choroid_um: float
    pit_radius_mm: float
    curvature_um_per_mm2: float
    relief: Waves
    choroid_vessels: Waves
    vessels: Vessels

    @classmethod
    def draw(cls, rng: np.random.Generator, side: Eye) -> "Anatomy":
        return cls(
            side=side,
            inner_um=rng.normal(165, 10),
            outer_nuclear_um=rng.normal(68, 5),
            choroid_um=rng.uniform(150, 280),
            pit_radius_mm=rng.uniform(0.45, 0.62),
            curvature_um_per_mm2=rng.uniform(2, 12),
            relief=Waves.draw(rng, wavelength_mm=3.0),
            choroid_vessels=Waves.draw(rng, wavelength_mm=0.45),
            vessels=Vessels.draw(rng),
        )

    def thickness_um(self, x: Array, y: Array) -> tuple[Array, Array, Array]:
        """The nerve fibre layer, the other inner layers together, and the outer nuclear layer."""
        radius = np.hypot(x, y)
        pit = np.exp(-((radius / self.pit_radius_mm) ** 2))
        nasal = x if self.side == "OD" else -x
        fibres = 4 + (1 - pit) * (12 + 3 * radius + 2.5 * np.maximum(nasal, 0) ** 2 + 1.5 * y**2)
        rim = 0.68 + 0.36 * np.exp(-(((radius - 1.1) / 1.2) ** 2))
        inner = self.inner_um * (1 - 0.93 * pit) * rim * (1 + 0.025 * self.relief(x, y))
        return fibres, inner, self.outer_nuclear_um * (1 + 0.55 * pit)


CENTRAL_HALF_WIDTH_MM = 1.5


def dome(x: Array, y: Array, centre: Array, radius_mm: Array | float) -> Array:
    """Mounds of height 1 and volume 0.4 π r², as (..., mounds); `centre` is (2, mounds)."""
    reach = ((x[..., None] - centre[0]) ** 2 + (y[..., None] - centre[1]) ** 2) / radius_mm**2
    inside = np.maximum(1 - reach, 0)
    return np.asarray(inside * np.sqrt(inside))


def _central(centre: Array) -> Array:
    return np.asarray(np.abs(centre).max(axis=0) < CENTRAL_HALF_WIDTH_MM, dtype=float)


@dataclass(frozen=True)
class Drusen:
    """Each druse grows along a logistic curve, and some collapse later.

    `pace` is how fast time passes for this eye's drusen. The first scan cannot show it.
    """

    centre: Array
    radius_mm: Array
    height_um: Array
    half_grown_month: Array
    collapse_month: Array
    pace: float

    @classmethod
    def draw(cls, rng: np.random.Generator, severity: float, pace: float) -> "Drusen":
        count = 4 + rng.poisson(22 * np.exp(0.4 * severity))
        radius_mm = np.clip(rng.lognormal(np.log(0.25) + 0.15 * severity, 0.35, count), 0.08, 0.6)
        half_grown = rng.normal(-4, 20, count)
        return cls(
            centre=rng.normal(0, 0.9, (2, count)),
            radius_mm=radius_mm,
            height_um=radius_mm * rng.uniform(160, 300, count),
            half_grown_month=half_grown,
            collapse_month=half_grown + 18 + rng.exponential(70, count),
            pace=pace,
        )

    def size(self, month: float) -> tuple[Array, Array]:
        """Each druse's radius in mm and height in µm."""
        grown = expit((self.pace * month - self.half_grown_month) / 8)
        standing = expit((self.collapse_month - self.pace * month) / 2)
        return self.radius_mm * (0.6 + 0.4 * grown), self.height_um * grown * standing

    def elevation_um(self, x: Array, y: Array, month: float) -> Array:
        radius_mm, height_um = self.size(month)
        # Confluent drusen level off rather than pile up.
        return np.asarray(220 * np.tanh(dome(x, y, self.centre, radius_mm) @ height_um / 220))

    def central_load_mm3(self, month: float) -> float:
        radius_mm, height_um = self.size(month)
        return float(_central(self.centre) @ (0.4 * np.pi * radius_mm**2 * height_um / 1000))


@dataclass(frozen=True)
class Foci:
    """Bright ellipsoids that appear over large drusen, drift inwards and fade."""

    centre: Array
    radius_um: Array
    onset_month: Array
    lifetime_months: Array

    FLATTENING = 0.6

    @classmethod
    def draw(cls, rng: np.random.Generator, drusen: Drusen, activity: float) -> "Foci":
        count = rng.poisson(min(14 * np.exp(activity), 150))
        weight = drusen.radius_mm**2
        host = rng.choice(len(weight), count, p=weight / weight.sum())
        return cls(
            centre=drusen.centre[:, host] + rng.normal(0, 0.15, (2, count)),
            radius_um=rng.uniform(25, 55, count),
            onset_month=rng.uniform(-30, 54, count),
            lifetime_months=rng.uniform(24, 72, count),
        )

    def size_um(self, month: float) -> Array:
        """Each focus's en-face radius; 0 before it appears and after it has gone."""
        age = month - self.onset_month
        return self.radius_um * np.clip(np.minimum(age, self.lifetime_months - age) / 3, 0, 1)

    def lift_um(self, month: float) -> Array:
        """Each focus's height over the photoreceptors' ellipsoid zone."""
        return 40 + 1.0 * np.clip(month - self.onset_month, 0, 40)

    def central_load_mm3(self, month: float) -> float:
        volume = 4 / 3 * np.pi * self.FLATTENING * (self.size_um(month) / 1000) ** 3
        return float(_central(self.centre) @ volume)


@dataclass(frozen=True)
class Exudation:
    """The lesion of nAMD: a detachment of the RPE, fluid under the retina, and cysts in it."""

    centre: Array
    radius_mm: float
    detachment_um: float
    fluid_um: float
    cyst_centre: Array
    cyst_radius_um: Array

    @classmethod
    def draw(cls, rng: np.random.Generator, subtle: bool) -> "Exudation":
        """A `subtle` one is a small, thin film of fluid, without cysts."""
        centre = np.clip(rng.normal(0, 0.5, (2, 1)), -1.1, 1.1)
        cysts = rng.integers(0, 9)
        width, height, shown = (0.6, 0.3, 0) if subtle else (1, 1, cysts)
        return cls(
            centre=centre,
            radius_mm=width * rng.uniform(0.6, 1.2),
            detachment_um=height * rng.uniform(15, 80),
            fluid_um=height * rng.uniform(35, 130),
            cyst_centre=centre + rng.normal(0, 0.35, (2, cysts))[:, :shown],
            cyst_radius_um=rng.uniform(50, 130, cysts)[:shown],
        )

    def thickness_um(
        self, x: Array, y: Array, months_active: float, fluid_left: float = 1.0
    ) -> tuple[Array, Array, Array]:
        """The detachment, the subretinal fluid, and the swelling of the retina over them."""
        extent = 0.0 if months_active < 0 else 1 - 0.4 * np.exp(-months_active / 2)
        core = extent * dome(x, y, self.centre, 0.7 * self.radius_mm)[..., 0]
        pool = fluid_left * extent * dome(x, y, self.centre, 1.2 * self.radius_mm)[..., 0]
        return self.detachment_um * core, self.fluid_um * pool, 6 * len(self.cyst_radius_um) * pool


@dataclass(frozen=True)
class Treatment:
    """Injections from `start_month` on. Each relapse brings back part of the fluid for a while."""

    start_month: float
    relapse_month: Array
    relapse_share: Array

    @classmethod
    def draw(cls, rng: np.random.Generator, start_month: float) -> "Treatment":
        return cls(
            start_month, start_month + rng.uniform(5, 14, 8).cumsum(), rng.uniform(0.4, 1, 8)
        )

    def fluid_left(self, month: float) -> float:
        """From 0 to 1."""
        drying = np.clip(1 - (month - self.start_month) / 3, 0, 1)
        relapses = self.relapse_share * np.clip(2 - np.abs(month - self.relapse_month), 0, 1)
        return float(max(drying, relapses.max()))


@dataclass(frozen=True)
class Hole:
    """A full-thickness macular hole, whose rim is swollen with cysts."""

    onset_month: float
    radius_mm: float

    @classmethod
    def draw(cls, rng: np.random.Generator) -> "Hole":
        return cls(rng.uniform(-24, 24), rng.uniform(0.12, 0.3))

    def stretch(self, x: Array, y: Array) -> Array:
        """The factor by which the retina over the RPE is thicker."""
        beyond_mm = np.hypot(x, y) - self.radius_mm
        return np.asarray(
            np.clip(beyond_mm / 0.12, 0, 1) * (1 + np.exp(-((beyond_mm / 0.35) ** 2)))
        )

    @property
    def cyst_centre(self) -> Array:
        angle = np.arange(8) * np.pi / 4
        return np.asarray((self.radius_mm + 0.2) * np.array([np.cos(angle), np.sin(angle)]))


@dataclass(frozen=True)
class Membrane:
    """An epiretinal membrane. As it contracts, the retina thickens and its pit fills."""

    half_grown_month: float
    thickening_um: float
    folds: Waves

    @classmethod
    def draw(cls, rng: np.random.Generator) -> "Membrane":
        return cls(rng.uniform(-24, 24), rng.uniform(50, 150), Waves.draw(rng, wavelength_mm=0.7))

    def thickness_um(self, x: Array, y: Array, month: float) -> tuple[Array, Array, Array]:
        """The retina's swelling, the clefts under the membrane, and the membrane itself."""
        grown, radius_mm = expit((month - self.half_grown_month) / 9), np.hypot(x, y)
        sheet = np.clip(2.2 - radius_mm, 0, 1)
        swelling = grown * self.thickening_um * np.exp(-(radius_mm**2))
        return swelling, 25 * grown * sheet * np.clip(self.folds(x, y), 0, 1), 8 * sheet


@dataclass(frozen=True)
class Atrophy:
    """Geographic atrophy: a growing patch without RPE, photoreceptors or drusen."""

    centre: Array
    growth_mm_per_month: float

    @classmethod
    def draw(cls, rng: np.random.Generator) -> "Atrophy":
        angle = rng.uniform(0, 2 * np.pi)
        centre = rng.uniform(0.5, 1.2) * np.array([[np.cos(angle)], [np.sin(angle)]])
        return cls(centre, rng.uniform(0.004, 0.012))

    def cover(self, x: Array, y: Array, months_active: float) -> tuple[Array, Array]:
        """From 0 to 1: the patch, and the wider hollow into which the retina sinks."""
        if months_active < 0:
            return np.zeros_like(x), np.zeros_like(x)
        radius_mm = 0.25 + self.growth_mm_per_month * months_active
        patch, hollow = (dome(x, y, self.centre, r)[..., 0] for r in (radius_mm, radius_mm + 0.4))
        return np.minimum(4 * patch, 1), hollow


@dataclass(frozen=True)
class Signs:
    """Signs of risk from the AMD literature that amdprog's measurements do not see.

    Attributes:
        dark_cores: From 0 to 1. How much darker the inside of tall drusen is.
        deposits: From 0 to 1. The density of subretinal drusenoid deposits.
        layer_month: When the double-layer sign appears: new vessels that do not leak yet, in a
            shallow sheet between the RPE and Bruch's membrane.
    """

    dark_cores: float
    deposits: float
    deposit_pattern: Waves
    layer_month: float
    layer_centre: Array
    layer_radius_mm: float

    @classmethod
    def draw(cls, rng: np.random.Generator, severity: float) -> "Signs":
        cores, deposits = expit(2 * (0.25 * severity + rng.normal(-0.5, 1, 2)))
        return cls(
            dark_cores=cores,
            deposits=deposits,
            deposit_pattern=Waves.draw(rng, wavelength_mm=0.3),
            layer_month=rng.normal(55 - 8 * severity, 40),
            layer_centre=np.clip(rng.normal(0, 0.45, (2, 1)), -0.9, 0.9),
            layer_radius_mm=rng.uniform(0.7, 1.2),
        )

    def deposit_cover(self, x: Array, y: Array) -> Array:
        """From 0 to 1. The deposits spare the fovea."""
        spared = np.exp(-((np.hypot(x, y) / 0.6) ** 2))
        return np.asarray(self.deposits * (1 - spared) * np.clip(self.deposit_pattern(x, y), 0, 1))

    def double_layer(self, month: float) -> float:
        """How far it has grown, from 0 to 1."""
        return float(expit((month - self.layer_month) / 3))

    def double_layer_um(self, x: Array, y: Array, month: float) -> Array:
        plateau = np.minimum(3 * dome(x, y, self.layer_centre, self.layer_radius_mm)[..., 0], 1)
        return np.asarray(17 * self.double_layer(month) * plateau)
