"""What a visits table adds to a scan: its covariates, and the eye's earlier visits."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from amdprog.params import DAYS_PER_MONTH, Section
from amdprog.tables import COVARIATE

FELLOW_EYE = "fellow_eye"
_FELLOW_EYE_STATES = ("dry", "ga", "namd")
CHANGE_MONTHS = 18
# What fewer patients share could point to one of them from the model file, and teaches nothing.
MIN_PATIENTS = 5
# One table may have yes and no where another has 1 and 0.
_AS_NUMBERS = {"yes": "1", "no": "0"}


@dataclass(frozen=True)
class TableData:
    """What a visits table adds to a scan. It holds nothing from after the scan's day.

    Attributes:
        earlier: The measurements of the eye's earlier scans, by how many months ago they were.
        clinical: The covariates and `fellow_eye`, as text, without those that are blank.
    """

    earlier: Mapping[float, Mapping[str, Any]] = field(default_factory=dict)
    clinical: Mapping[str, str] = field(default_factory=dict)

    @property
    def recent(self) -> dict[float, Mapping[str, Any]]:
        """The earlier visits that count for a trend."""
        return {ago: visit for ago, visit in self.earlier.items() if ago <= CHANGE_MONTHS}


def table_data_of(scans: Sequence[Mapping[str, Any]]) -> list[TableData]:
    """`scans` are the usable visits, each with its measurements."""
    return list(map(TableData, earlier_visits(scans), map(clinical_facts, scans)))


def clinical_facts(visit: Mapping[str, Any]) -> dict[str, str]:
    return {
        column.removeprefix(COVARIATE): _AS_NUMBERS.get(value, value)
        for column, value in visit.items()
        if value and (column.startswith(COVARIATE) or column == FELLOW_EYE)
    }


def earlier_visits(visits: Sequence[Mapping[str, Any]]) -> list[dict[float, Mapping[str, Any]]]:
    """For each visit, those of its eye on earlier days, by how many months ago they were."""
    by_eye = defaultdict(list)
    for visit in visits:
        by_eye[visit["patient"], visit["eye"]].append(visit)
    return [
        {
            (visit["date"] - other["date"]).days / DAYS_PER_MONTH: other
            for other in by_eye[visit["patient"], visit["eye"]]
            if other["date"] < visit["date"]
        }
        for visit in visits
    ]


class Range(Section):
    """Where a covariate's training values lay, in round numbers that describe no one patient."""

    low: float
    high: float
    sd: float

    @classmethod
    def of_patients(cls, values: Collection[Collection[float]]) -> Self:
        """From each patient's values. An end is a mean over several patients, never an extreme."""
        lowest = sorted(map(min, values))[:MIN_PATIENTS]
        highest = sorted(map(max, values))[-MIN_PATIENTS:]
        sd = np.std([value for own in values for value in own])
        return cls._rounded(float(np.mean(lowest)), float(np.mean(highest)), float(sd))

    @classmethod
    def of_moments(cls, mean: float, sd: float) -> Self:
        """For a model file that holds only a mean and a standard deviation."""
        share = mean % 1
        # Only two neighbouring whole numbers have this variance, as a yes or no has. A rare yes
        # lies many standard deviations from the mean.
        if math.isclose(sd**2, share * (1 - share), rel_tol=1e-3):
            return cls._rounded(math.floor(mean), math.ceil(mean), sd)
        return cls._rounded(mean - 2 * sd, mean + 2 * sd, sd)

    @classmethod
    def _rounded(cls, low: float, high: float, sd: float) -> Self:
        """Outwards, to the largest step of 1, 2 or 5 times a power of ten that is within `sd`."""
        power = math.floor(math.log10(sd))
        step = max(n for n in (1, 2, 5) if n == 1 or n * 10.0**power <= sd) * 10.0**power
        return cls(
            low=round(math.floor(low / step + 1e-9) * step, -power),
            high=round(math.ceil(high / step - 1e-9) * step, -power),
            sd=round(sd, 1 - power),
        )

    def is_far_from(self, value: float) -> bool:
        """Two standard deviations past either end, or under a tenth of a range that is above 0.

        The second catches another unit for a covariate whose spread is wide beside its values.
        """
        margin = 2 * self.sd
        too_small = self.low > 0 and value < self.low / 10
        return too_small or not self.low - margin < value < self.high + margin


class Covariate(Section):
    """A number with its `range`, or else one of `levels`."""

    name: str
    levels: tuple[str, ...] = ()
    range: Range | None = None

    @property
    def size(self) -> int:
        return len(self.levels) or 1

    def encode(self, clinical: Mapping[str, str]) -> NDArray[np.float64]:
        """The number, or a 0 or 1 for each level. All NaN for a blank or an unknown level."""
        value = clinical.get(self.name, "")
        if not self.levels:
            return np.array([_number(value)])
        levels = self.levels
        if value and self.name == FELLOW_EYE:
            # Format 3 has a column's own words for these states. A table has loaded pandas by now.
            from amdprog.cohort.covariates import fellow_eye_level

            value, levels = fellow_eye_level(value), (*map(fellow_eye_level, levels),)
        chosen = np.array([value == level for level in levels], float)
        return chosen if chosen.any() else chosen * np.nan

    def is_given(self, clinical: Mapping[str, str]) -> bool:
        return bool(np.isfinite(self.encode(clinical)).any())

    def why_outside(self, clinical: Mapping[str, str]) -> str | None:
        """In words, how this row's value is unlike those in training, if it is."""
        value = clinical.get(self.name)
        # amdprog itself names these states, so one that was rare in training is no mistake.
        if not value or (self.name == FELLOW_EYE and value.casefold() in _FELLOW_EYE_STATES):
            return None
        if not self.is_given(clinical):
            return f"its {self.name} is {value!r}, where training had {self.describe()}"
        if self.range and self.range.is_far_from(_number(value)):
            return f"its {self.name} is {value}, against {self.describe()} in training"
        return None

    def describe(self) -> str:
        if self.range:
            return f"about {self.range.low:g} to {self.range.high:g}"
        return " or ".join(self.levels) or "numbers"


@dataclass(frozen=True)
class CovariateCheck:
    """What is wrong with one row's covariates.

    Attributes:
        outside: In words, each value that is far outside its training range, or an unknown level.
            A row with such a value gets no risk.
        missing: The names of the covariates that the model has to do without.
    """

    outside: tuple[str, ...]
    missing: tuple[str, ...]

    @classmethod
    def of(cls, covariates: Sequence[Covariate], clinical: Mapping[str, str]) -> Self:
        reasons = {covariate.name: covariate.why_outside(clinical) for covariate in covariates}
        missing = (c.name for c in covariates if not (reasons[c.name] or c.is_given(clinical)))
        return cls(tuple(filter(None, reasons.values())), tuple(missing))


def learn_covariates(tables: Sequence[TableData], patients: Sequence[str]) -> list[Covariate]:
    """Those that differ between enough patients to be of use. Both have an item for each scan."""
    holders: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for table, patient in zip(tables, patients, strict=True):
        for name, value in table.clinical.items():
            holders[name][value].add(patient)
    learnt = (_learn(name, holders[name]) for name in sorted(holders))
    return [covariate for covariate in learnt if covariate]


def _learn(name: str, holders: Mapping[str, set[str]]) -> Covariate | None:
    """`holders` are the patients who have each value."""
    numbers = {value: _number(value) for value in holders}
    if not np.isfinite([*numbers.values()]).all():
        levels = sorted(value for value, who in holders.items() if len(who) >= MIN_PATIENTS)
        return Covariate(name=name, levels=tuple(levels)) if len(levels) > 1 else None
    by_patient = defaultdict(list)
    for value, who in holders.items():
        for patient in sorted(who):
            by_patient[patient].append(numbers[value])
    if len(by_patient) - max(map(len, holders.values())) < MIN_PATIENTS:
        return None
    return Covariate(name=name, range=Range.of_patients(by_patient.values()))


def covariate_words(name: str) -> str:
    """A user's own column keeps the name that they gave it."""
    return "the fellow eye's state" if name == FELLOW_EYE else name


def _number(text: str) -> float:
    if not text:
        return np.nan
    from pandas import to_numeric  # Only a visits table gives text, and has loaded it by now.

    return float(to_numeric(text, errors="coerce"))
