"""The choices of `pretrain.method`, and the file that each of them ends in."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import Field
from torch import Tensor, nn

from amdprog.errors import InputError
from amdprog.networks.encoder import Pooling, Shape
from amdprog.networks.weights import kind_of, load_weights, opened, save_weights
from amdprog.params import (
    AugmentParams,
    CropParams,
    MethodName,
    NetworkParams,
    Params,
    Section,
    TrainedOn,
)
from amdprog.pretraining.genesis import GENESIS
from amdprog.pretraining.hub import HUB
from amdprog.pretraining.interval import INTERVAL
from amdprog.pretraining.matching import MORPH_MATCH
from amdprog.pretraining.method import EncoderOnly, Method
from amdprog.pretraining.morph_ssl import MORPH, MorphNetwork
from amdprog.pretraining.twins import BARLOW, VICREG
from amdprog.pretraining.video import I3D, X3D
from amdprog.retina.crop import Crop
from amdprog.training.augmentation import Views, view_of
from amdprog.version import __version__

METHODS: dict[MethodName, Method] = {
    "morph_match": MORPH_MATCH,
    "morph": MORPH,
    "genesis": GENESIS,
    "interval": INTERVAL,
    "barlow": BARLOW,
    "vicreg": VICREG,
    "i3d": I3D,
    "x3d": X3D,
    "hub": HUB,
}
_KIND = "pretrained network"


class Origin(Section):
    """Where an encoder came from that a study took as it was, through `pretrain.from`.

    Attributes:
        scans: How many it learnt from. This and `training` are None if its file does not say.
        scans_elsewhere: How many of those are not in the study's cohort.
        used_on: What the study's own scans are.
    """

    sha256: str
    amdprog_version: str
    trained_on: TrainedOn
    scans: int | None
    scans_elsewhere: int
    training: str | None
    used_on: TrainedOn


class Architecture(Section):
    """All that an encoder's weights need in order to mean something."""

    method: MethodName = "morph"
    crop: CropParams
    network: NetworkParams
    origin: Origin | None = Field(default=None, exclude_if=lambda origin: origin is None)

    @classmethod
    def of(cls, params: Params, **others: object) -> Self:
        shared = {"method": params.pretrain.method, "crop": params.crop, "network": params.network}
        return cls.model_validate(shared | others)

    def fits(self, params: Params) -> bool:
        wanted = params.pretrain.method, params.crop, params.network
        return (self.method, self.crop, self.network.model_copy(update={"hub": None})) == wanted

    @property
    def features(self) -> Shape:
        return METHODS[self.method].features(self.crop, self.network)

    @property
    def pooling(self) -> Pooling | None:
        """None if the features also tell places within a B-scan apart."""
        return METHODS[self.method].pooling

    @property
    def band_features(self) -> int:
        return METHODS[self.method].band_features(self.network)

    def input_of(self, crop: Crop) -> Tensor:
        """A plain crop as the encoder takes it, in a batch of one."""
        return view_of(crop, self.crop, with_layers=self.band_features > 0).volume[None]

    def views(self, augment: AugmentParams) -> Views:
        """Stored crops as the encoder takes them."""
        return Views(self.crop, augment, with_layers=self.band_features > 0)

    def new_encoder(self) -> nn.Module:
        METHODS[self.method].require_libraries()
        return METHODS[self.method].encoder(self.network)


class PretrainedCard(Architecture):
    """`scans` are the content hashes of those that it learnt from, from format 3 on.

    `fold_scans` are the same for each fold's own encoder, which only `split.by` asks for.
    `training` is the method's `sentence` for the settings that it ran with, from format 4 on.
    """

    amdprog_version: str = __version__
    trained_on: TrainedOn
    scans: list[str] | None = None
    fold_scans: tuple[list[str], ...] = ()
    training: str | None = None

    @classmethod
    def read(cls, path: Path) -> Self:
        with opened(path, _KIND) as header:
            return cls.model_validate(header["card"])


@dataclass(frozen=True)
class Pretrained:
    """An encoder, and with Morph-SSL both decoders too."""

    card: PretrainedCard
    network: nn.Module

    @property
    def encoder(self) -> nn.Module:
        return self.network.get_submodule("encoder")

    @property
    def fold_encoders(self) -> list[nn.Module]:
        folds = range(len(self.card.fold_scans))
        return [self.network.get_submodule(f"fold_encoders.{fold}") for fold in folds]

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(*load_weights(path, _KIND, PretrainedCard, _untrained))

    def save(self, path: Path) -> None:
        save_weights(path, _KIND, self.card, self.network)


def is_pretrained(path: Path) -> bool:
    """False of any other file, whose own reader then says what is wrong with it."""
    return kind_of(path) == _KIND


def with_fold_encoders(network: nn.Module, encoders: list[nn.Module]) -> nn.Module:
    if encoders:
        network.add_module("fold_encoders", nn.ModuleList(encoders))
    return network


def load_morph(path: Path) -> tuple[PretrainedCard, MorphNetwork]:
    pretrained = Pretrained.load(path)
    if not isinstance(pretrained.network, MorphNetwork):
        raise InputError(
            f"{path}: pretrained by {pretrained.card.method}, which has no decoder to morph with. "
            "Name a file that was made with pretrain.method: morph_match or morph."
        )
    return pretrained.card, pretrained.network


def _untrained(card: PretrainedCard) -> nn.Module:
    whole = METHODS[card.method].network
    network = whole(card.network) if whole else EncoderOnly(card.new_encoder())
    return with_fold_encoders(network, [card.new_encoder() for _ in card.fold_scans])
