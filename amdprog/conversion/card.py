"""What a model file says of itself: how to rebuild it, what it learnt from, and how good it is."""

from collections.abc import Collection, Iterable, Mapping

from pydantic import Field

from amdprog.conversion.covariates import Covariate, CovariateCheck, covariate_words
from amdprog.conversion.heads import HEADS
from amdprog.conversion.heads.head import HeadKind
from amdprog.conversion.inputs.contrast import Contrast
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
from amdprog.version import __version__


class Performance(Section):
    """The out-of-fold 12-month forecast AUC with its 95% interval; None where not estimable."""

    auc_12m: float | None
    low: float | None
    high: float | None

    @property
    def beats_chance(self) -> bool:
        return self.low is not None and self.low > 0.5

    def describe(self) -> str:
        auc = "not estimable" if self.auc_12m is None else f"{self.auc_12m:.2f}"
        return auc if self.low is None else f"{auc} (95% CI {self.low:.2f} to {self.high:.2f})"


class PartialPerformance(Section):
    """The performance with only some of what a visits table adds: `change`, and covariates."""

    given: tuple[str, ...]
    performance: Performance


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


class ModelLabelled(Section):
    """The ungraded eyes that also trained the forecast, with dates that the folds gave them.

    Attributes:
        weight: Their share of the forecast's weights, as a mean over folds and inputs.
        performance, performance_without: On graded test eyes, with them and without them.
        tested, agreed: Graded test eyes that were dated in the same way, and those of them that got
            the graded visit, or rightly none. The last two count only the eyes that converted.
    """

    eyes: int
    conversions: int
    weight: float
    performance: Performance
    performance_without: Performance
    tested: int
    agreed: int
    tested_conversions: int
    agreed_conversions: int

    def describe(self) -> str:
        return (
            f"{self.eyes:,} ungraded eyes were model-labelled, {self.conversions:,} of them as "
            f"converting, and gave {self.weight:.0%} of the forecast's weights. The 12-month AUC "
            f"on graded test eyes was {self.performance.describe()} with them, and "
            f"{self.performance_without.describe()} without. The dating agreed with the grades in "
            f"{self.agreed:,} of {self.tested:,} test eyes, and found the graded visit in "
            f"{self.agreed_conversions:,} of the {self.tested_conversions:,} that converted."
        )


class Card(Architecture):
    """The defaults describe a file of format 2.

    Attributes:
        longest_months: How far ahead the model answers.
        inputs: The size of each that its `Stack` has, or none if it has only its head.
        performance: From the scan alone.
        table_performance: With what a visits table adds, if the model uses any of that.
        partial_performance: With parts of that, the rest being blank for every test scan.
        average_forecast: For 12 months, of the average dry test scan. From format 4 on.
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
    partial_performance: tuple[PartialPerformance, ...] = ()
    average_forecast: float | None = None
    detection_learnt: bool
    detection: Detection | None = None
    model_labelled: ModelLabelled | None = None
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
    def table_inputs(self) -> list[str]:
        """The names of all that the model reads from a visits table."""
        change = ["change"] if "change" in self.inputs else []
        return change + self.covariate_names

    def check_covariates(self, clinical: Mapping[str, str]) -> CovariateCheck:
        """`clinical` is a row's `TableData.clinical`."""
        return CovariateCheck.of(self.covariates, clinical)

    def missing_covariates(self, inputs: Collection[str]) -> list[str]:
        return [name for name in self.covariate_names if name not in inputs]

    def performance_for(self, inputs: Collection[str]) -> Performance:
        """The AUC that holds for a scan with these inputs, as `Model.inputs_in` names them."""
        return self._measured_for(inputs).performance

    def describe_for(self, scans: Iterable[Collection[str]]) -> str:
        """The AUCs that hold for scans with these inputs, and how well the flag did."""
        tested_on = self.origin.used_on if self.origin else self.trained_on
        aucs = "; ".join(dict.fromkeys(map(self._auc_words, scans)))
        flag = f" {self.detection.describe()}" if self.detection else ""
        return f"The model's 12-month AUC on {tested_on} test eyes was {aucs}.{flag}"

    def _auc_words(self, inputs: Collection[str]) -> str:
        measured = self._measured_for(inputs)
        auc = measured.performance.describe()
        if not self.table_inputs:
            return auc
        if not measured.given:
            return f"{auc} from the scan alone"
        lacking = " or ".join(
            "earlier visits" if name == "change" else covariate_words(name)
            for name in self.table_inputs
            if name not in measured.given
        )
        return f"{auc} with the visits table{lacking and f' but without {lacking}'}"

    def _measured_for(self, inputs: Collection[str]) -> PartialPerformance:
        """The measurement with most of these inputs and no others. Of several, the lowest."""
        given = {name for name in self.table_inputs if name in inputs}
        # Format 3 has one AUC for the table, which was measured on first visits too.
        if given and not self.partial_performance and not self.missing_covariates(inputs):
            given = {*self.table_inputs}
        measured = [PartialPerformance(given=(), performance=self.performance)]
        measured += self.partial_performance
        if whole := self.table_performance:
            measured.append(PartialPerformance(given=(*self.table_inputs,), performance=whole))
        return min(
            (one for one in measured if given.issuperset(one.given)),
            key=lambda one: (-len(one.given), one.performance.auc_12m or 0),
        )
