"""What an ungraded archive holds beside eyes like the graded ones."""

import datetime
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from amdprog.scans.scan import Scan
from amdprog.simulation.anatomy import Hole, Membrane, Treatment
from amdprog.simulation.clinic import Patient, Visit
from amdprog.simulation.eye import SimulatedEye

# Of the eyes that convert and are otherwise usual.
_FOLLOWED_UNDER_TREATMENT = 0.3
_DAMAGED_SCANS = 0.3


@dataclass(frozen=True)
class History:
    """An eye and its visits. The scans of the `damaged` dates are unfit to use."""

    kind: str
    eye: SimulatedEye
    visits: list[Visit]
    damaged: frozenset[datetime.date] = frozenset()

    @property
    def last_clear(self) -> datetime.date | None:
        return max((day for day, at in self.visits if at < self.eye.conversion_month), default=None)

    @property
    def first_converted(self) -> datetime.date | None:
        return next((day for day, at in self.visits if at >= self.eye.conversion_month), None)


def _wet_at_first(eye: SimulatedEye, rng: np.random.Generator) -> SimulatedEye:
    return replace(eye, conversion_month=-rng.uniform(0, 4))


def _without_amd(eye: SimulatedEye, _: np.random.Generator) -> SimulatedEye:
    return replace(
        eye,
        drusen=replace(eye.drusen, height_um=0 * eye.drusen.height_um),
        foci=replace(eye.foci, radius_um=0 * eye.foci.radius_um),
        signs=replace(eye.signs, deposits=0.0, layer_month=np.inf),
        photoreceptor_damage=-np.inf,
        clinical_risk=-np.inf,
        conversion_month=np.inf,
        atrophy_month=np.inf,
    )


Change = Callable[[SimulatedEye, np.random.Generator], SimulatedEye]
_KINDS: dict[str, tuple[float, Change | None]] = {
    "usual": (0.79, None),
    "wet at first": (0.04, _wet_at_first),
    "atrophy": (0.03, lambda eye, rng: replace(eye, atrophy_month=-rng.uniform(6, 90))),
    "hole": (0.015, lambda eye, rng: replace(eye, hole=Hole.draw(rng))),
    "membrane": (0.025, lambda eye, rng: replace(eye, membrane=Membrane.draw(rng))),
    "no AMD": (0.03, _without_amd),
    "refused scans": (0.04, None),
    "gap": (0.03, None),
}
"""Each kind's share of the eyes, and how it changes the eye itself."""


def draw_history(eye: SimulatedEye, patient: Patient, rng: np.random.Generator) -> History:
    """An ungraded eye's history. Most stay as they are, and end where nAMD is found."""
    kind = str(rng.choice(list(_KINDS), p=[share for share, _ in _KINDS.values()]))
    if change := _KINDS[kind][1]:
        eye = change(eye, rng)
    if kind == "gap":
        patient = _with_gap(patient, rng)
    visits, booked = patient.visits(eye.conversion_month), patient.visits()
    if kind == "usual" and visits != booked and rng.random() < _FOLLOWED_UNDER_TREATMENT:
        kind = "treated"
    if kind in ("treated", "wet at first"):
        eye, visits = replace(eye, treatment=Treatment.draw(rng, visits[-1][1])), booked
    count = max(1, rng.binomial(len(visits), _DAMAGED_SCANS)) if kind == "refused scans" else 0
    damaged = frozenset(visits[visit][0] for visit in rng.permutation(len(visits))[:count])
    return History(kind, eye, visits, damaged)


def _with_gap(patient: Patient, rng: np.random.Generator) -> Patient:
    """The later visits come two to four years late, if the patient lives to see them."""
    days = np.array(patient.days)
    days[rng.integers(2, len(days)) :] += rng.integers(2 * 365, 4 * 365)
    if patient.death_date:
        days = days[days < (patient.death_date - patient.first_day).days]
    return replace(patient, days=tuple(days.tolist()))


def damage(scan: Scan, rng: np.random.Generator) -> Scan:
    """A weak signal, a retina that leaves the top of the picture, or a long blink."""
    pixels = scan.pixels.astype(np.float32)
    bscans, rows, _ = pixels.shape
    noise = rng.normal(np.median(pixels[:, 0]), 6, pixels.shape)
    match rng.integers(3):
        case 0:
            pixels = 0.9 * noise + 0.1 * pixels
        case 1:
            shift = round(0.55 * rows)
            pixels = np.concatenate([pixels[:, shift:], noise[:, :shift]], axis=1)
        case _:
            blink = slice(bscans // 3, -(bscans // 3))
            pixels[blink] = noise[blink]
    return replace(scan, pixels=pixels.clip(0, 255).astype(np.uint8))
