"""What a model file says of itself: how to rebuild it, what it learnt from, and how good it is."""

from pydantic import Field

from amdprog import __version__
from amdprog.conversion.heads.head import HeadKind
from amdprog.conversion.heads.kinds import HEADS
from amdprog.conversion.inputs.contrast import Contrast
from amdprog.conversion.inputs.input import Covariate
from amdprog.conversion.inputs.kinds import from_table
from amdprog.conversion.provenance import Provenance
from amdprog.params import (
    MAX_MONTHS,
    InputName,
    OutcomeParams,
    Section,
    SplitBy,
    TrainedOn,
    TtcParams,
)
from amdprog.pretraining.pretrained import Architecture


class Performance(Section):
    """The out-of-fold 12-month forecast AUC with its 95% interval; None where not estimable."""

    auc_12m: float | None
    low: float | None
    high: float | None

    @property
    def beats_chance(self) -> bool:
        return self.low is not None and self.low > 0.5

    def describe(self, trained_on: TrainedOn, way: str = "") -> str:
        auc = "not estimable" if self.auc_12m is None else f"{self.auc_12m:.2f}"
        if self.low is not None:
            auc += f" (95% CI {self.low:.2f} to {self.high:.2f})"
        return f"The model's 12-month AUC on {trained_on} test eyes{way and f', {way}'}: {auc}."


class Detection(Section):
    """How well p(0) and its flag found converted eyes, out of fold; None where not estimable."""

    auc: float | None
    low: float | None
    high: float | None
    sensitivity: float
    specificity: float

    @property
    def may_be_chance(self) -> bool:
        return self.low is not None and self.low <= 0.5

    def describe(self) -> str:
        return (
            f"It flagged {self.sensitivity:.0%} of scans of converted eyes, "
            f"and {1 - self.specificity:.1%} of dry ones."
        )


class Card(Architecture):
    """The defaults describe a file of format 2.

    Attributes:
        longest_months: How far ahead the model answers.
        inputs: The size of each that its `Combination` has, or none if it has only its head.
        performance: From the scan alone.
        table_performance: With what a visits table adds, if the model uses any of that.
        has_baseline: Whether the file holds the baseline on measurements and age.
        has_untrained: The same for the baseline on an untrained encoder.
    """

    amdprog_version: str = __version__
    trained_on: TrainedOn
    ttc: TtcParams
    outcome: OutcomeParams = OutcomeParams()
    longest_months: int = MAX_MONTHS
    inputs: dict[InputName, int] = Field(default_factory=dict)
    covariates: tuple[Covariate, ...] = ()
    contrast: Contrast = Contrast()
    has_baseline: bool = False
    has_untrained: bool = False
    folds: int
    split_by: SplitBy = "patient"
    group_cuts: tuple[float, float]
    patients: int
    eyes: int
    scans: int
    performance: Performance
    table_performance: Performance | None = None
    detection_learnt: bool
    detection: Detection | None = None
    provenance: Provenance
    recalibrated_on_eyes: int | None = None

    @property
    def head(self) -> HeadKind:
        return HEADS[self.ttc.head]

    @property
    def horizons_months(self) -> list[int]:
        """Those of its study that it answers."""
        answered = [m for m in self.outcome.horizons_months if m <= self.longest_months]
        return answered or [self.longest_months]

    @property
    def covariate_names(self) -> list[str]:
        return [covariate.name for covariate in self.covariates]

    @property
    def uses_table(self) -> bool:
        return any(map(from_table, self.inputs))

    def performance_with(self, table: bool) -> Performance:
        return self.table_performance if table and self.table_performance else self.performance

    def describe_forecast(self, table: bool) -> str:
        way = ("with the visits table" if table else "from the scan alone") * self.uses_table
        return self.performance_with(table).describe(self.trained_on, way)

    def describe(self, table: bool = False) -> str:
        detection = f" {self.detection.describe()}" if self.detection else ""
        return self.describe_forecast(table) + detection
