"""The encoder of a model file or a pretrained file by itself: for other code, and for a table."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn

from amdprog.conversion.card import Card
from amdprog.conversion.heads.survival import summarise
from amdprog.conversion.model import Model
from amdprog.networks.weights import opened
from amdprog.predict.results import Refusal
from amdprog.preprocessing.named_scan import NamedScan
from amdprog.preprocessing.prepare import Failure, PreparedScan, prepare, required
from amdprog.preprocessing.selection import ArgumentError, select_scans
from amdprog.pretraining.pretrained import Architecture, Pretrained, PretrainedCard, is_pretrained
from amdprog.progress import progress
from amdprog.runtime.parallel import ahead
from amdprog.scans.read import AnyPath, AnySpacing, as_path
from amdprog.tables import Row

_OF_A_SCAN = ("trained_on", "scan", "series", "patient", "eye", "date", "error")


def load_encoder(path: AnyPath) -> nn.Module:
    """The encoder of a model file or a pretrained file, on the CPU and in evaluation mode.

    It maps a batch of crops, as `to_crop` gives them, to (batch, features, B-scans, depth,
    A-scans), and can be trained further. Where each fold of a model has its own encoder, this is
    the first fold's.
    """
    return _load(as_path(path))[1]


def to_crop(
    scan: Any,
    path: AnyPath,
    *,
    spacing: AnySpacing | None = None,
    eye: str | None = None,
    series: str | None = None,
    layers: AnyPath | None = None,
    fovea: Sequence[float] | None = None,
) -> Tensor:
    """One scan as the encoder of a model file or a pretrained file takes it, in a batch of one.

    It is segmented, flattened and cropped as in training, without augmentation. The shape is
    (1, channels, B-scans, depth, A-scans). The first channel is the image, and any others place
    the layers. A scan that cannot be read, or fails the quality check, raises `InputError`.

    `scan` and the keywords are as for `amdprog.risk`.
    """
    architecture = _architecture(as_path(path))
    named = select_scans(
        [scan], spacing=spacing, eye=eye, series=series, layers=layers, fovea=fovea
    ).scans
    if len(named) != 1:
        raise ArgumentError(
            f"to_crop takes one scan, and was given {len(named)}. "
            "Name only one, with `series` if its file holds several."
        )
    crop = required(prepare(named[0], architecture.crop)).crop
    assert crop
    return architecture.input_of(crop)


def embed_all(file: Path, scans: Sequence[NamedScan]) -> tuple[pd.DataFrame, list[Refusal]]:
    """A row for each scan, with the features of the file's encoder."""
    card, encoder = _load(file)
    prepared = ahead(partial(prepare, crop=card.crop), scans, "Preparing scans")
    results = [
        Refusal.of(scan) if isinstance(scan, Failure) else _embed(card, encoder, scan)
        for scan in progress(prepared, "Encoding scans", len(scans))
    ]
    rows = [result.to_json() if isinstance(result, Refusal) else result for result in results]
    table = pd.DataFrame(rows, columns=_columns(card)).assign(trained_on=card.trained_on)
    return table, [result for result in results if isinstance(result, Refusal)]


def _load(file: Path) -> tuple[Card | PretrainedCard, nn.Module]:
    if is_pretrained(file):
        pretrained = Pretrained.load(file)
        return pretrained.card, pretrained.encoder
    model = Model.load(file, untrained_baseline=False)
    return model.card, model.encoders[0]


def _architecture(file: Path) -> Architecture:
    """Without reading the weights, since `to_crop` is called for every scan."""
    if is_pretrained(file):
        return PretrainedCard.read(file)
    with opened(file, "model") as header:
        card = header["card"]
        return Architecture.model_validate(
            {name: card[name] for name in Architecture.model_fields if name in card}
        )


@torch.no_grad()
def _embed(card: Architecture, encoder: nn.Module, prepared: PreparedScan) -> Row:
    assert prepared.crop
    named, scan = prepared.named, prepared.retina.scan
    values = summarise(encoder(card.input_of(prepared.crop)), card.band_features)[0].tolist()
    features = dict(zip(_columns(card)[len(_OF_A_SCAN) :], values, strict=True))
    cells = {"scan": named.path_text, "series": named.series, "patient": named.patient}
    return {**cells, "eye": scan.eye, "date": scan.date, **features}


def _columns(card: Architecture) -> list[str]:
    channels, _, rows, _ = card.features
    return [
        *_OF_A_SCAN,
        *(
            f"{statistic}_channel{channel}_row{row}"
            for statistic in ("mean", "sd")
            for channel in range(channels - card.band_features)
            for row in range(rows)
        ),
        *(f"band_feature{number}" for number in range(card.band_features)),
    ]
