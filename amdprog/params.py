"""`params.yaml`, typed and validated. The defaults here are the `full` profile."""

from datetime import date
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from amdprog import __version__

Share = Annotated[float, Field(ge=0, le=1)]
TrainedOn = Literal["simulated", "clinical"]
HeadName = Literal["survival", "paper", "multilabel"]
MethodName = Literal["morph", "genesis", "interval", "barlow", "vicreg", "i3d", "x3d", "hub"]
InputName = Literal[
    "encoder", "profile", "rpe_profile", "biomarkers", "signs", "measurements", "change", "clinical"
]
SplitBy = Literal["patient", "site", "scanner"]
Event = Literal["nAMD", "GA", "late"]
# The inputs that need no visits table.
SCAN_INPUTS = tuple(name for name in get_args(InputName) if name not in ("change", "clinical"))
GROUPS = ("low", "moderate", "high")
# The paper's horizons. Every model gives these, whatever else its study asks for.
HORIZONS_MONTHS = (0, 6, 12, 18)
MAX_MONTHS = HORIZONS_MONTHS[-1]
DAYS_PER_MONTH = 365.25 / 12


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _name_the_misspelt_key(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                close = get_close_matches(str(key).lower(), cls.model_fields, n=1)
                hint = f"did you mean '{close[0]}'?" if close else "remove it."
                raise ValueError(f"unknown parameter '{key}'; {hint}")
        return given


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

    columns: dict[str, str] = {}
    diagnoses: Annotated[dict[str, str | None], BeforeValidator(_codes_as_text)] = {}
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


class CropParams(Section):
    """The flattened block of retina that the networks see, and its size in voxels."""

    bscans: PositiveInt = 32
    rows: PositiveInt = 192
    ascans: PositiveInt = 192
    width_mm: PositiveFloat = 3.0
    depth_um: PositiveFloat = 672.0
    above_ilm_um: NonNegativeFloat = 26.0
    below_bm_um: NonNegativeFloat = 169.0
    margin: Share = 0.165

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.bscans, self.rows, self.ascans

    def voxel_um(self, shape: tuple[int, ...] | None = None) -> tuple[float, ...]:
        """Along each axis, of the crop's own grid or of another that covers the crop."""
        sides_um = self.width_mm * 1000, self.depth_um, self.width_mm * 1000
        return tuple(um / count for um, count in zip(sides_um, shape or self.shape, strict=True))

    @property
    def stored_shape(self) -> tuple[int, int, int]:
        """The crop plus the margin that random translations draw on."""
        bscans, rows, ascans = (round(size * (1 + self.margin)) for size in self.shape)
        return bscans, rows, ascans

    @property
    def centre(self) -> tuple[slice, ...]:
        """Where the crop itself lies in a stored volume."""
        sizes = zip(self.shape, self.stored_shape, strict=True)
        return tuple(slice((big - size) // 2, (big - size) // 2 + size) for size, big in sizes)


class PreprocessParams(Section):
    max_failed: Share = 0.2


class ResNetParams(Section):
    """The encoder of Barlow Twins and VICReg."""

    depth: Literal[18, 34, 50] = 50
    channels: PositiveInt = 64

    @property
    def features(self) -> int:
        return self.channels * (32 if self.depth == 50 else 8)


class HubModel(Section):
    """An encoder of the `transformers` library, with all that rebuilds it without a download.

    Attributes:
        config: The library's description of it, as JSON.
        pixels: The side of the square that each B-scan is resized to.
        features: Channels, rows and columns for each B-scan.
    """

    name: str
    revision: str
    config: str
    mean: tuple[float, ...]
    sd: tuple[float, ...]
    pixels: PositiveInt
    features: tuple[int, int, int]


class NetworkParams(Section):
    """The encoder and decoders. Channels double with each block, starting from `channels`.

    `hub` is no setting: `pretrain` fills it in for the files that it writes.
    """

    channels: Annotated[int, Field(ge=4, multiple_of=4)] = 16
    blocks: Annotated[int, Field(ge=2, le=6)] = 5
    features: PositiveInt = 64
    scaling: Literal["rms", "l2"] = "rms"
    resnet: ResNetParams = ResNetParams()
    hub: HubModel | None = Field(default=None, exclude_if=lambda hub: hub is None)

    @property
    def stride(self) -> tuple[int, int, int]:
        """How many voxels of a crop lie behind one feature, along each axis."""
        return 2, 2 ** (self.blocks - 1), 2 ** (self.blocks - 1)


class AugmentParams(Section):
    """Translations are drawn from the crop's margin. `blur_voxels` is the largest σ.

    The paper has neither `flip_bscans` nor `contrast`, the largest log of a gain and of a gamma.
    """

    flip: Share = 0.5
    flip_bscans: Share = 0.5
    contrast: Share = 0.15
    blur_voxels: NonNegativeFloat = 0.9
    noise: NonNegativeFloat = 0.001


class Schedule(Section):
    """Adam, with a rate that rises from `min_rate` to `max_rate` and falls back in each epoch."""

    epochs: PositiveInt
    steps_per_epoch: PositiveInt
    batch_size: PositiveInt
    min_rate: PositiveFloat
    max_rate: PositiveFloat
    weight_decay: NonNegativeFloat

    @model_validator(mode="after")
    def _rates_rise(self) -> Self:
        if self.min_rate > self.max_rate:
            raise ValueError(f"min_rate {self.min_rate} is above max_rate {self.max_rate}.")
        return self

    @property
    def steps(self) -> int:
        return self.epochs * self.steps_per_epoch

    def describe(self) -> str:
        return (
            f"{self.steps:,} steps of Adam with batches of "
            f"{self.batch_size}, a cyclic learning rate from {self.min_rate:.3g} to "
            f"{self.max_rate:.3g} and weight decay {self.weight_decay:.3g}"
        )


class MorphLossParams(Section):
    """λ1 to λ6 of Morph-SSL's equations 1 and 3."""

    deformed: NonNegativeFloat = 10.0
    residual: NonNegativeFloat = 100.0
    perceptual: NonNegativeFloat = 10.0
    smooth: NonNegativeFloat = 0.1
    fold: NonNegativeFloat = 1e6
    sparse: NonNegativeFloat = 1e-5


class TwinsParams(Section):
    """What Barlow Twins and VICReg have in place of `pretrain`'s own. A batch is of B-scans."""

    batch_size: Annotated[int, Field(ge=4)] = 128
    max_gap_months: PositiveFloat = 18.0
    projector: PositiveInt = 4096


class KineticsParams(Section):
    file: Path | None = None
    sha256: str | None = None


class HubParams(Section):
    """`name` is a model's on Hugging Face, or a folder. `revision` is a branch, tag or commit."""

    name: str | None = None
    revision: str | None = None


class PretrainParams(Schedule):
    method: MethodName = "morph"
    epochs: PositiveInt = 160
    steps_per_epoch: PositiveInt = 2000
    batch_size: PositiveInt = 1
    min_rate: PositiveFloat = 1e-6
    max_rate: PositiveFloat = 1e-4
    weight_decay: NonNegativeFloat = 1e-5
    max_gap_months: PositiveFloat = 24.0
    validation_pairs: PositiveInt = 640
    comparator_decay: Share = 0.99
    loss: MorphLossParams = MorphLossParams()
    twins: TwinsParams = TwinsParams()
    kinetics: KineticsParams = KineticsParams()
    hub: HubParams = HubParams()


class EndToEndParams(Schedule):
    """The schedule for training the encoder together with the head."""

    epochs: PositiveInt = 400
    steps_per_epoch: PositiveInt = 500
    batch_size: PositiveInt = 6
    min_rate: PositiveFloat = 1e-5
    max_rate: PositiveFloat = 1e-4
    weight_decay: NonNegativeFloat = 1e-2


class TtcParams(Schedule):
    """The time-to-conversion head.

    `views` is how many versions of each scan, the first of them plain, a frozen encoder sees.
    `inputs` and the two priors belong to the `survival` head, which on a frozen encoder is
    fitted to convergence. The schedule and everything from `hidden` to the penalties, γ1 and γ2 of
    equation 6, belong to the paper's head.
    """

    head: HeadName = "survival"
    encoder: Literal["frozen", "finetune", "scratch"] = "frozen"
    inputs: tuple[InputName, ...] = get_args(InputName)
    train_share: Annotated[float, Field(gt=0, le=1)] = 1.0
    untrained_rival: bool = True
    views: PositiveInt = 8
    detection_prior: PositiveFloat = 16.0
    forecast_prior: PositiveFloat = 2.0
    hidden: PositiveInt = 1024
    centre: bool = True
    slope: Literal["entropy", "separate"] = "entropy"
    epochs: PositiveInt = 400
    steps_per_epoch: PositiveInt = 500
    batch_size: PositiveInt = 16
    min_rate: PositiveFloat = 1e-5
    max_rate: PositiveFloat = 1e-4
    weight_decay: NonNegativeFloat = 1e-2
    slope_penalty: NonNegativeFloat = 0.1
    outside_penalty: NonNegativeFloat = 0.1
    end_to_end: EndToEndParams = EndToEndParams()

    @model_validator(mode="after")
    def _reads_the_scan(self) -> Self:
        if not {*SCAN_INPUTS} & {*self.inputs}:
            raise ValueError("inputs must include one that reads the scan, such as encoder.")
        return self


class GroupParams(Section):
    """The lower bounds of the moderate and high risk groups, for each head's score."""

    survival: tuple[Share, Share] = (0.10, 0.25)
    paper: tuple[Share, Share] = (0.33, 0.67)

    @model_validator(mode="after")
    def _cuts_rise(self) -> Self:
        if any(low >= high for low, high in (self.survival, self.paper)):
            raise ValueError("the first cut must lie below the second.")
        return self


class CvaeParams(Section):
    """Channels double with each level. z has `latent` channels on the coarsest level's grid."""

    channels: Annotated[int, Field(ge=2)] = 32
    levels: Annotated[int, Field(ge=1, le=6)] = 4
    latent: PositiveInt = 4


class RegressorParams(Schedule):
    """The self-normalising MLP that predicts the next visit's measurements."""

    hidden: PositiveInt = 64
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.05
    epochs: PositiveInt = 30
    steps_per_epoch: PositiveInt = 50
    batch_size: PositiveInt = 32
    min_rate: PositiveFloat = 1e-4
    max_rate: PositiveFloat = 3e-3
    weight_decay: NonNegativeFloat = 1e-2


class NextVisitParams(Schedule):
    """The CVAE that draws the next visit. Up to `graded_patients` join its held-out patients."""

    sequences: Literal["overlapping", "disjoint"] = "overlapping"
    max_gap_months: PositiveFloat = 18.0
    min_sequences: PositiveInt = 20
    patch: Annotated[int, Field(ge=8)] = 170
    network: CvaeParams = CvaeParams()
    kl_weight: PositiveFloat = 0.025
    epochs: PositiveInt = 40
    steps_per_epoch: PositiveInt = 500
    batch_size: PositiveInt = 16
    min_rate: PositiveFloat = 1e-5
    max_rate: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 0.0
    validation_patches: PositiveInt = 1024
    regressor: RegressorParams = RegressorParams()
    graded_patients: NonNegativeInt = 100


class TrialParams(Section):
    """The prevention trial that the enrichment table sizes. `hazard_ratio` is its effect."""

    hazard_ratio: Annotated[float, Field(gt=0, lt=1)] = 0.7
    power: Annotated[float, Field(ge=0.5, lt=1)] = 0.8
    months: PositiveInt = 12


class EvaluateParams(Section):
    resamples: Annotated[int, Field(ge=20)] = 2000
    trial: TrialParams = TrialParams()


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
