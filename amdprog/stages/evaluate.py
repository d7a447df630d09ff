"""The `evaluate` stage: the metrics and the page of a study's out-of-fold predictions."""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from amdprog.errors import InputError
from amdprog.evaluation.evaluate import MismatchError, evaluate, summary
from amdprog.evaluation.events import EVENT_WORDS
from amdprog.files import write_json
from amdprog.params import Params
from amdprog.reporting.results.comparison import read_comparison
from amdprog.reporting.results.page import Training, write_evaluation
from amdprog.reporting.results.saliency import examples
from amdprog.reporting.wording import RIVALS
from amdprog.study import ORACLE, PREDICTIONS, PREPARED, REPORTS, SIMULATED, Study
from amdprog.tables import read_table

_CURVE_COLUMNS = ["measure", "series", "step", "value"]
_MAX_CURVE_POINTS = 100
_OVERALL_MEASURES = ("loss", "morph_ratio")


def run(study: Study) -> None:
    evaluate_study(study, study.root / REPORTS, {})


def evaluate_study(study: Study, out: Path, more_rivals: Mapping[str, pd.DataFrame]) -> None:
    folder = study.root / PREDICTIONS
    visits = read_table(study.made_by("preprocess", PREPARED / "visits.csv"))
    predictions = read_table(_trained(study, "model.csv"))
    training, outcome = _read_training(study, visits), study.params.outcome
    simulated = training.card["trained_on"] == "simulated" or study.params.table.simulated
    files = {name: folder / f"{name}.csv" for name in RIVALS}
    rivals = {name: read_table(path) for name, path in files.items() if path.exists()}
    variants = folder / "inputs.csv"
    try:
        results = evaluate(
            visits,
            predictions,
            rivals={**rivals, **more_rivals},
            oracle=_oracle(study),
            variants=read_table(variants) if variants.exists() else None,
            horizons=outcome.horizons_months,
            event=outcome.event,
            trial=study.params.evaluate.trial,
            split=training.params.split,
            trained_on=training.card["trained_on"],
            resamples=study.params.evaluate.resamples,
            seed=study.params.seed,
        )
    except MismatchError as error:
        raise InputError(f"{folder}: {error}. Run `amdprog train-ttc` again.") from error
    if "untrained" not in rivals:
        # dvc.yaml's ROC plot names this baseline, so its columns must exist.
        columns = [f"untrained_{months}m" for months in (0, *results.metrics["horizons_months"])]
        results.public_tables["roc"][columns] = np.nan
    inputs = training.card.get("inputs")
    write_evaluation(out, results, simulated=simulated, training=training, inputs=inputs)
    write_json(out / "summary.json", summary(results.metrics))


def _oracle(study: Study) -> pd.DataFrame | None:
    """A study may still hold the truth of an earlier simulation, of other eyes or another event."""
    if not (study.root / study.params.data.visits).is_relative_to(study.root / SIMULATED):
        return None
    truth = read_table(study.made_by("simulate", ORACLE))
    return truth if np.all(truth.get("event", "nAMD") == study.params.outcome.event) else None


def _trained(study: Study, name: str) -> Path:
    return study.made_by("train-ttc", PREDICTIONS / name)


def _read_training(study: Study, visits: pd.DataFrame) -> Training:
    reports = study.root / REPORTS
    card = json.loads(_trained(study, "card.json").read_text(encoding="utf-8"))
    pretraining = reports / "pretrain.json"
    with np.load(_trained(study, "saliency.npz")) as saliency:
        looked_at = examples(saliency, EVENT_WORDS[study.params.outcome.event].short)
    return Training(
        params=Params.model_validate(card["params"]),
        card=card,
        pretraining=json.loads(pretraining.read_bytes()) if pretraining.exists() else {},
        curves={
            "pretraining": _thinned(_pretraining_curves(reports / "pretrain/plots/metrics")),
            "head_training": _thinned(_head_curves(_trained(study, "curves.csv"))),
        },
        examples=looked_at,
        comparison=read_comparison(study),
        corrected=visits.loc[visits["status"] == "ok", "layers"].count()
        if "layers" in visits
        else 0,
    )


def _pretraining_curves(folder: Path) -> pd.DataFrame:
    """DVCLive's logs: a folder for each series, a file for each measure, the value last."""
    rows = []
    logs = sorted(folder.glob("*/*.tsv"))
    for path in sorted(logs, key=lambda path: path.stem not in _OVERALL_MEASURES):
        log = pd.read_csv(path, sep="\t")
        points = zip(log["step"], log.iloc[:, -1], strict=True)
        rows += [(path.stem, path.parent.name.capitalize(), *point) for point in points]
    return pd.DataFrame(rows, columns=_CURVE_COLUMNS)


def _head_curves(path: Path) -> pd.DataFrame:
    curves = read_table(path).melt(["fold", "step"], var_name="measure").dropna()
    return curves.assign(series="Fold " + curves["fold"].astype(str))[_CURVE_COLUMNS]


def _thinned(curves: pd.DataFrame) -> pd.DataFrame:
    """Evenly spaced points of each curve, ending on its last, to keep the tracked table small."""
    by_curve = curves.groupby(["measure", "series"])
    stride = -(-by_curve["step"].transform("size") // _MAX_CURVE_POINTS)
    return curves[by_curve.cumcount(ascending=False) % stride == 0]
