"""The cohort: where it is, how its table is read, what is predicted, and how it is split."""

from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveInt,
    model_validator,
)

from amdprog.params.section import Section

TrainedOn = Literal["simulated", "clinical"]
Event = Literal["nAMD", "GA", "late"]
SplitBy = Literal["patient", "site", "scanner"]
# The paper's horizons. Every model gives these, whatever else its study asks for.
HORIZONS_MONTHS = (0, 6, 12, 18)
MAX_MONTHS = HORIZONS_MONTHS[-1]
DAYS_PER_MONTH = 365.25 / 12


class SimulateParams(Section):
    graded_eyes: PositiveInt = 200
    ungraded_eyes: NonNegativeInt = 50
    follow_up_months: Annotated[float, Field(ge=6, le=96)] = 36.0
    protocol: Literal["coarse", "clinical"] = "coarse"


class DataParams(Section):
    """Where the cohort is. `scans` is a folder that holds every scan."""

    visits: Path = Path("data/simulated/visits.csv")
    scans: Path = Path("data/simulated/scans")
    covariates: tuple[str, ...] = ()


def _codes_as_text(given: Any) -> Any:
    if not isinstance(given, dict):
        return given
    # DVC sorts the keys, and fails on numbers among words.
    if len({isinstance(code, str) for code in given}) > 1:
        raise ValueError("put the codes that are numbers in quotation marks, as in {'4': GA}.")
    return {str(code): grade for code, grade in given.items()}


class TableParams(Section):
    """How to read the visits table.

    `columns` maps our column names to the sheet's, and `diagnoses` the sheet's codes to our grades.
    """

    columns: dict[str, str] = Field(default={})
    diagnoses: Annotated[dict[str, str | None], BeforeValidator(_codes_as_text)] = Field(default={})
    sheet: str | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    injection_without_namd: Literal["converted", "censored"] | None = None
    shifted_dates: bool = False
    conversion_window_days: Annotated[int, Field(ge=0, le=60)] = 7
    overrule_spacing: bool = False
    simulated: bool = False


class OutcomeParams(Section):
    """What is predicted, and how far ahead. The event `late` is the first of nAMD and GA."""

    event: Event = "nAMD"
    horizons_months: Annotated[
        tuple[Annotated[int, Field(ge=1, le=60)], ...],
        Field(min_length=1),
        AfterValidator(lambda months: tuple(sorted(set(months)))),
    ] = HORIZONS_MONTHS[1:]

    @property
    def months(self) -> tuple[int, ...]:
        """Those of a table of predictions: the study's horizons and the paper's."""
        return tuple(sorted({*HORIZONS_MONTHS, *self.horizons_months}))


class SplitParams(Section):
    """Up to `set_aside` of the graded patients top pretraining up to `min_pretrain_patients`."""

    folds: Annotated[int, Field(ge=2)] = 5
    validation: Annotated[float, Field(gt=0, lt=1)] = 0.15
    min_pretrain_patients: Annotated[int, Field(ge=3)] = 100
    set_aside: Annotated[float, Field(gt=0, lt=1)] = 0.25
    pretrain_validation: Annotated[float, Field(gt=0, lt=0.5)] = 0.0625
    pretrain_test: Annotated[float, Field(gt=0, lt=0.5)] = 0.0625
    by: SplitBy = "patient"
    test_from: date | None = None

    @model_validator(mode="after")
    def _one_question(self) -> Self:
        if self.by != "patient" and self.test_from:
            raise ValueError(f"by: {self.by} and test_from cannot be combined. Set one of them.")
        return self
