"""The simulated clinic: who comes, when, for how long, and what is written down."""

import datetime
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from amdprog.params import DAYS_PER_MONTH, SimulateParams
from amdprog.scans.scan import Eye
from amdprog.simulation.imaging import DEEP, SHARP, Scanner

Visit = tuple[datetime.date, float]
"""Its date, and the months since the first."""

MEAN_GAP_MONTHS = 4.2
_DROP_OUT_PER_VISIT = 0.04
_BOTH_EYES = 0.2
_SMOKERS = 0.2
_DEATHS_PER_MONTH_AT_76 = 0.003
# A smaller cohort has a higher hazard, or it would have too few conversions to train on.
_ENOUGH_EYES = 120
_OPENING_DAY = datetime.date(2018, 1, 1)
_RECRUITING_DAYS = 730
# Deaths are looked up in a registry, this long after the last patient's follow-up has ended.
_REGISTRY_DELAY_MONTHS = 12


@dataclass(frozen=True)
class Patient:
    """`days` are those of the visits, and count from `first_day`.

    `fellow_treated` says that the eye which is not followed has nAMD from the start.
    `death_date` is from a registry, so it is known however long after the last visit it came.
    """

    name: str
    age: float
    sex: str
    smokes: bool
    fellow_treated: bool
    site: str
    scanner: Scanner
    first_day: datetime.date
    days: tuple[int, ...]
    death_date: datetime.date | None

    @property
    def risk(self) -> float:
        """The log hazard ratio for nAMD."""
        return 0.04 * (self.age - 76) + 0.6 * self.smokes + 0.8 * self.fellow_treated

    def visits(self, conversion_month: float = np.inf) -> list[Visit]:
        """Up to the visit that finds nAMD: treatment starts there."""
        visits = []
        for day in self.days:
            visits.append((self.first_day + datetime.timedelta(day), day / DAYS_PER_MONTH))
            if day / DAYS_PER_MONTH >= conversion_month:
                break
        return visits


@dataclass(frozen=True)
class Enrolment:
    """One eye's place in the cohort. Fellow eyes share much of their severity.

    `risk` is the log hazard ratio for nAMD.
    """

    patient: Patient
    side: Eye
    graded: bool
    severity: float
    risk: float


def enrol(settings: SimulateParams, rng: np.random.Generator) -> list[Enrolment]:
    eyes: list[Enrolment] = []
    patients = 0
    for graded, wanted in ((True, settings.graded_eyes), (False, settings.ungraded_eyes)):
        total = len(eyes) + wanted
        while len(eyes) < total:
            patients += 1
            eyes += _draw_patient(f"SIM{patients:04d}", graded, settings, rng)[: total - len(eyes)]
    return eyes


def _draw_patient(
    name: str, graded: bool, settings: SimulateParams, rng: np.random.Generator
) -> list[Enrolment]:
    sides: list[Eye] = ["OD", "OS"] if rng.random() < 0.5 else ["OS", "OD"]
    both_eyes, severity, site = rng.random() < _BOTH_EYES, rng.normal(), rng.choice(["A", "B"])
    age = float(np.clip(rng.normal(76 + 2 * severity, 6), 55, 95))
    first_day = _OPENING_DAY + datetime.timedelta(int(rng.integers(_RECRUITING_DAYS)))
    days = _draw_visit_days(settings.follow_up_months, rng)
    # Like drop-out, death waits for the third visit.
    lives_months = rng.exponential(np.exp(-0.1 * (age - 76)) / _DEATHS_PER_MONTH_AT_76)
    death_day = days[2] + 1 + int(lives_months * DAYS_PER_MONTH)
    death_date = first_day + datetime.timedelta(death_day)
    looked_up = _OPENING_DAY + datetime.timedelta(
        _RECRUITING_DAYS + (settings.follow_up_months + _REGISTRY_DELAY_MONTHS) * DAYS_PER_MONTH
    )
    patient = Patient(
        name,
        age,
        sex="F" if rng.random() < 0.6 else "M",
        smokes=rng.random() < _SMOKERS,
        fellow_treated=graded and not both_eyes and rng.random() < expit(0.4 * severity - 0.7),
        site=str(site),
        scanner=SHARP if rng.random() < (0.8 if site == "A" else 0.2) else DEEP,
        first_day=first_day,
        days=tuple(day for day in days if day < death_day),
        death_date=death_date if death_date <= looked_up else None,
    )
    enriched = graded * np.log(np.clip(_ENOUGH_EYES / settings.graded_eyes, 1, 5))
    return [
        Enrolment(
            patient, side, graded, 0.8 * severity + 0.6 * rng.normal(), patient.risk + enriched
        )
        for side in sides[: 1 + both_eyes]
    ]


def _draw_visit_days(follow_up_months: float, rng: np.random.Generator) -> tuple[int, ...]:
    """Irregular gaps of at least a month. Nobody drops out before the third visit."""
    months = [0.0]
    while len(months) < 3 or rng.random() > _DROP_OUT_PER_VISIT:
        month = months[-1] + 1 + rng.gamma(3, (MEAN_GAP_MONTHS - 1) / 3)
        if month > follow_up_months and len(months) >= 3:
            break
        months.append(month)
    return tuple(round(month * DAYS_PER_MONTH) for month in months)
