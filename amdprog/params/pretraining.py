"""The encoder, and how it is pretrained."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
)

from amdprog.params.section import Schedule, Section, Share

MethodName = Literal[
    "morph_match", "morph", "genesis", "interval", "barlow", "vicreg", "i3d", "x3d", "hub"
]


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


class BandParams(Section):
    """The 2-D network of `morph_match`. Each layer has half of `channels` more than the last."""

    channels: PositiveInt = 16
    layers: Annotated[int, Field(ge=1, le=8)] = 5
    features: PositiveInt = 64


class NetworkParams(Section):
    """The encoder and decoders. Channels double with each block, starting from `channels`.

    `hub` is no setting: `pretrain` fills it in for the files that it writes.
    """

    channels: Annotated[int, Field(ge=4, multiple_of=4)] = 16
    blocks: Annotated[int, Field(ge=2, le=6)] = 5
    features: PositiveInt = 64
    scaling: Literal["rms", "l2"] = "rms"
    bands: BandParams = BandParams()
    resnet: ResNetParams = ResNetParams()
    hub: HubModel | None = Field(default=None, exclude_if=lambda hub: hub is None)

    @property
    def stride(self) -> tuple[int, int, int]:
        """How many voxels of a crop lie behind one feature, along each axis."""
        return 2, 2 ** (self.blocks - 1), 2 ** (self.blocks - 1)


class MorphLossParams(Section):
    """λ1 to λ6 of Morph-SSL's equations 1 and 3."""

    deformed: NonNegativeFloat = 10.0
    residual: NonNegativeFloat = 100.0
    perceptual: NonNegativeFloat = 10.0
    smooth: NonNegativeFloat = 0.1
    fold: NonNegativeFloat = 1e6
    sparse: NonNegativeFloat = 1e-5


class MatchingParams(Schedule):
    """The second task of `morph_match`. A batch is of pairs, with `bscans` from each visit."""

    epochs: PositiveInt = 1
    steps_per_epoch: PositiveInt = 3000
    batch_size: Annotated[int, Field(ge=2)] = 32
    min_rate: PositiveFloat = 1e-4
    max_rate: PositiveFloat = 4e-3
    weight_decay: NonNegativeFloat = 0.0
    bscans: PositiveInt = 6
    max_gap_months: PositiveFloat = 24.0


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
    method: MethodName = "morph_match"
    from_file: Path | None = Field(default=None, alias="from")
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
    matching: MatchingParams = MatchingParams()
    twins: TwinsParams = TwinsParams()
    kinetics: KineticsParams = KineticsParams()
    hub: HubParams = HubParams()
