"""From scans to their encoder's features."""

from collections.abc import Sequence
from functools import partial

import pandas as pd

from amdprog.conversion.heads.survival import summarise
from amdprog.conversion.model import Model
from amdprog.predict.results import Refusal
from amdprog.preprocessing.named_scan import NamedScan
from amdprog.preprocessing.prepare import Failure, PreparedScan, prepare
from amdprog.progress import progress
from amdprog.runtime.parallel import ahead
from amdprog.tables import Row

_OF_A_SCAN = ("trained_on", "scan", "series", "patient", "eye", "date", "error")


def embed_all(model: Model, scans: Sequence[NamedScan]) -> tuple[pd.DataFrame, list[Refusal]]:
    """A row for each scan. Where each fold has its own encoder, the first fold's is used."""
    prepared = ahead(partial(prepare, crop=model.card.crop), scans, "Preparing scans")
    results = [
        Refusal.of(scan) if isinstance(scan, Failure) else _embed(model, scan)
        for scan in progress(prepared, "Encoding scans", len(scans))
    ]
    rows = [result.to_json() if isinstance(result, Refusal) else result for result in results]
    table = pd.DataFrame(rows, columns=_columns(model)).assign(trained_on=model.card.trained_on)
    return table, [result for result in results if isinstance(result, Refusal)]


def _embed(model: Model, prepared: PreparedScan) -> Row:
    assert prepared.crop
    named, scan = prepared.named, prepared.retina.scan
    values = summarise(model.encode(prepared.crop)[0], model.card.band_features)[0].tolist()
    features = dict(zip(_columns(model)[len(_OF_A_SCAN) :], values, strict=True))
    cells = {"scan": named.path_text, "series": named.series, "patient": named.patient}
    return {**cells, "eye": scan.eye, "date": scan.date, **features}


def _columns(model: Model) -> list[str]:
    channels, _, rows, _ = model.card.features
    return [
        *_OF_A_SCAN,
        *(
            f"{statistic}_channel{channel}_row{row}"
            for statistic in ("mean", "sd")
            for channel in range(channels - model.card.band_features)
            for row in range(rows)
        ),
        *(f"band_feature{number}" for number in range(model.card.band_features)),
    ]
