"""A simulated eye, and the hazards from which its nAMD and its atrophy are drawn."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import expit

from amdprog.params import Event
from amdprog.scans.scan import Eye
from amdprog.simulation.anatomy import (
    Anatomy,
    Array,
    Atrophy,
    Drusen,
    Exudation,
    Foci,
    Hole,
    Membrane,
    Signs,
    Treatment,
)

MONTHS = np.arange(0.0, 161.0)
"""The grid on which the hazard is integrated."""
_SUBTLE_CONVERSIONS = 0.3
_ENDS: dict[Event, tuple[int, int]] = {"nAMD": (1, 0), "GA": (0, 1), "late": (1, 1)}


@dataclass(frozen=True)
class SimulatedEye:
    """`clinical_risk` is the log hazard ratio for nAMD that the patient brings."""

    anatomy: Anatomy
    drusen: Drusen
    foci: Foci
    exudation: Exudation
    photoreceptor_damage: float
    signs: Signs
    atrophy: Atrophy
    clinical_risk: float
    conversion_month: float = np.inf
    atrophy_month: float = np.inf
    treatment: Treatment | None = None
    hole: Hole | None = None
    membrane: Membrane | None = None

    def fluid_left(self, month: float) -> float:
        """The share of the conversion's fluid that treatment has not dried."""
        return self.treatment.fluid_left(month) if self.treatment else 1.0

    def cysts(self, month: float) -> list[tuple[Array, float]]:
        """Each one's centre, and its radius in µm."""
        cysts: list[tuple[Array, float]] = []
        if month >= self.conversion_month and (left := self.fluid_left(month)):
            lesion = self.exudation
            cysts += zip(lesion.cyst_centre.T, left * lesion.cyst_radius_um, strict=True)
        if self.hole and month >= self.hole.onset_month:
            cysts += [(centre, 80.0) for centre in self.hole.cyst_centre.T]
        return cysts

    def ellipsoid_zone_loss(self, month: float) -> float:
        """How far the photoreceptors' bright band has faded, from 0 to 1."""
        return float(expit(self.photoreceptor_damage + month / 40 - 0.8))

    def hazard_per_month(self, month: float, event: Event = "nAMD") -> float:
        return float(self._hazards(month) @ _ENDS[event])

    def cumulative_hazard(self, event: Event = "nAMD") -> Array:
        """At each of `MONTHS`, by the midpoint rule."""
        return np.cumsum([0.0, *self._monthly @ _ENDS[event]])

    @cached_property
    def _monthly(self) -> Array:
        return np.array([self._hazards(month + 0.5) for month in MONTHS[:-1]])

    def _hazards(self, month: float) -> Array:
        """Of nAMD and of GA. Each is log-linear, and neither event changes that of the other."""
        drusen = np.cbrt(self.drusen.central_load_mm3(month)) - 0.4
        foci = np.sqrt(self.foci.central_load_mm3(month) / 1e-3) - 1
        loss, signs = self.ellipsoid_zone_loss(month) - 0.4, self.signs
        measured = 4.0 * drusen + 0.45 * foci
        unmeasured = (
            1.8 * loss
            + 1.2 * signs.dark_cores
            + 0.9 * signs.deposits
            + 1.2 * signs.double_layer(month)
        )
        unseen = 0.5 * np.log(self.drusen.pace) + self.clinical_risk
        namd = 0.0017 * np.exp(measured + unmeasured + unseen)
        atrophy = 0.0016 * np.exp(3.0 * drusen + 0.9 * foci + 3.0 * loss + 0.9 * signs.deposits)
        return np.array([namd, atrophy])

    def grade(self, month: float) -> str:
        if month >= self.conversion_month:
            return "nAMD"
        return "GA" if month >= self.atrophy_month else "iAMD"


def draw_eye(
    rng: np.random.Generator,
    *,
    side: Eye = "OD",
    severity: float | None = None,
    clinical_risk: float = 0.0,
) -> SimulatedEye:
    """Draw an eye that has intermediate AMD at month 0. `severity` is a standard normal score."""
    severity = rng.normal() if severity is None else severity
    (course,) = rng.spawn(1)
    drusen = Drusen.draw(rng, severity, pace=course.lognormal(-0.25, 0.75))
    eye = SimulatedEye(
        anatomy=Anatomy.draw(rng, side),
        drusen=drusen,
        foci=Foci.draw(rng, drusen, activity=0.5 * severity + 0.8 * rng.normal()),
        exudation=Exudation.draw(rng, subtle=course.random() < _SUBTLE_CONVERSIONS),
        photoreceptor_damage=0.4 * severity + rng.normal(),
        signs=Signs.draw(course, severity),
        atrophy=Atrophy.draw(course),
        clinical_risk=clinical_risk,
    )
    return replace(
        eye,
        conversion_month=_draw_month(eye.cumulative_hazard("nAMD"), rng),
        atrophy_month=_draw_month(eye.cumulative_hazard("GA"), course),
    )


def _draw_month(cumulative_hazard: Array, rng: np.random.Generator) -> float:
    return float(np.interp(rng.exponential(), cumulative_hazard, MONTHS, right=np.inf))
