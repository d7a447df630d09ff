"""`params.yaml`, typed and validated. The defaults here are the `full` profile."""

from typing import Self

from pydantic import NonNegativeInt, PositiveFloat, model_validator

from amdprog.params.cohort import (
    DAYS_PER_MONTH,
    HORIZONS_MONTHS,
    MAX_MONTHS,
    DataParams,
    Event,
    OutcomeParams,
    SimulateParams,
    SplitBy,
    SplitParams,
    TableParams,
    TrainedOn,
)
from amdprog.params.conversion import (
    GROUPS,
    SCAN_INPUTS,
    EndToEndParams,
    EvaluateParams,
    GroupParams,
    HeadName,
    InputName,
    TrialParams,
    TtcParams,
)
from amdprog.params.forecast import CvaeParams, NextVisitParams, RegressorParams
from amdprog.params.images import AugmentParams, CropParams, PreprocessParams
from amdprog.params.pretraining import (
    BandParams,
    HubModel,
    HubParams,
    KineticsParams,
    MethodName,
    MorphLossParams,
    NetworkParams,
    PretrainParams,
    ResNetParams,
    TwinsParams,
)
from amdprog.params.section import Schedule, Section, Share
from amdprog.version import __version__

__all__ = [
    "DAYS_PER_MONTH",
    "GROUPS",
    "HORIZONS_MONTHS",
    "MAX_MONTHS",
    "SCAN_INPUTS",
    "AugmentParams",
    "BandParams",
    "CropParams",
    "CvaeParams",
    "DataParams",
    "EndToEndParams",
    "EvaluateParams",
    "Event",
    "GroupParams",
    "HeadName",
    "HubModel",
    "HubParams",
    "InputName",
    "KineticsParams",
    "MethodName",
    "MorphLossParams",
    "NetworkParams",
    "NextVisitParams",
    "OutcomeParams",
    "Params",
    "PreprocessParams",
    "PretrainParams",
    "RegressorParams",
    "ResNetParams",
    "Schedule",
    "Section",
    "Share",
    "SimulateParams",
    "SplitBy",
    "SplitParams",
    "TableParams",
    "TrainedOn",
    "TrialParams",
    "TtcParams",
    "TwinsParams",
]


class Params(Section):
    amdprog_version: str = __version__
    seed: NonNegativeInt = 0
    max_cpu_hours: PositiveFloat = 24.0
    simulate: SimulateParams = SimulateParams()
    data: DataParams = DataParams()
    table: TableParams = TableParams()
    outcome: OutcomeParams = OutcomeParams()
    split: SplitParams = SplitParams()
    crop: CropParams = CropParams()
    preprocess: PreprocessParams = PreprocessParams()
    network: NetworkParams = NetworkParams()
    augment: AugmentParams = AugmentParams()
    pretrain: PretrainParams = PretrainParams()
    ttc: TtcParams = TtcParams()
    groups: GroupParams = GroupParams()
    forecast: NextVisitParams = NextVisitParams()
    evaluate: EvaluateParams = EvaluateParams()

    @model_validator(mode="after")
    def _trial_ends_at_a_horizon(self) -> Self:
        if (months := self.evaluate.trial.months) not in self.outcome.months:
            raise ValueError(
                f"evaluate.trial.months is {months}. Add it to outcome.horizons_months."
            )
        return self

    @model_validator(mode="after")
    def _crop_fits_network(self) -> Self:
        axes = zip(("bscans", "rows", "ascans"), self.crop.shape, self.network.stride, strict=True)
        for name, size, stride in axes:
            if size % stride:
                raise ValueError(
                    f"crop.{name} is {size}, but with network.blocks at {self.network.blocks} "
                    f"it must be a multiple of {stride}."
                )
        if self.pretrain.method == "genesis" and self.network.blocks < 3:
            raise ValueError("the U-Net of genesis needs network.blocks of at least 3.")
        return self
