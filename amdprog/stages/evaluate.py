"""`amdprog evaluate`: the results of a study's out-of-fold predictions, or anyone's."""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from amdprog.cohort.problems import count
from amdprog.errors import InputError
from amdprog.evaluation.cohort_tables import sizes
from amdprog.evaluation.evaluate import evaluate
from amdprog.evaluation.predictions import MismatchError, read_predictions, trained_on
from amdprog.evaluation.risks import EVENT_WORDS
from amdprog.files import remove
from amdprog.params import Event, Params
from amdprog.progress import console
from amdprog.reporting.results.charts import examples
from amdprog.reporting.results.comparison import read_comparison
from amdprog.reporting.results.report import FILES, Report, Training, results_folder
from amdprog.reporting.results.verdicts import BASELINES, reversed_predictions
from amdprog.study import ORACLE, PREDICTIONS, PREPARED, REPORTS, SIMULATED, Study
from amdprog.tables import read_table

_CURVE_COLUMNS = ["measure", "series", "step", "value"]
_MAX_CURVE_POINTS = 100
_OVERALL_MEASURES = ("loss", "morph_ratio")


def run(study: Study) -> None:
    report, reports = study_report(study), study.root / REPORTS
    for name in FILES:
        remove(reports / name)
    report.write(reports, in_study=True)
    report.print_summary(reports)


def score_predictions(
    visits: Path,
    predictions: Path,
    out: Path,
    params: Params,
    *,
    event: Event | None = None,
    threshold: float | None = None,
) -> None:
    """Score a file of anyone's predictions into the folder `out`. No scan is opened.

    `event` overrides that of `params`, and `threshold` the file's column.
    """
    if threshold is not None and not 0 <= threshold <= 1:
        raise InputError(f"The threshold {threshold} is no probability. Give one from 0 to 1.")
    folder, event = results_folder(out, inputs=[visits, predictions]), event or params.outcome.event
    cohort, given, too_late = read_predictions(visits, predictions, params.table, event)
    if too_late:
        console.print(
            f"{predictions}: left out {count(too_late, 'row')}, "
            "as before the eye had intermediate AMD, or after its conversion or first injection."
        )
    results = evaluate(
        cohort,
        given if threshold is None else given.assign(threshold=threshold),
        event=event,
        trial=params.evaluate.trial,
        trained_on=trained_on(given),
        resamples=params.evaluate.resamples,
        seed=params.seed,
    )
    simulated = params.table.simulated or trained_on(given) == "simulated"
    report = Report(results, simulated, warnings=reversed_predictions(results.metrics))
    with folder as scratch:
        report.write(scratch)
    report.print_summary(out)


def study_report(study: Study, more_baselines: Mapping[str, pd.DataFrame] | None = None) -> Report:
    folder = study.root / PREDICTIONS
    visits = read_table(study.made_by("preprocess", PREPARED / "visits.csv"))
    predictions = read_table(_trained(study, "model.csv"))
    training, outcome = _read_training(study, visits), study.params.outcome
    simulated = training.card["trained_on"] == "simulated" or study.params.table.simulated
    files = {name: folder / f"{name}.csv" for name in BASELINES}
    baselines = {name: read_table(path) for name, path in files.items() if path.exists()}
    variants = folder / "inputs.csv"
    try:
        results = evaluate(
            _with_model_labelled(visits, folder / "dated.csv"),
            predictions,
            baselines={**baselines, **(more_baselines or {})},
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
    if "untrained" not in baselines:
        # dvc.yaml's ROC plot names this baseline, so its columns must exist.
        columns = [f"untrained_{months}m" for months in (0, *results.metrics["horizons_months"])]
        results.public_tables["roc"][columns] = np.nan
    return Report(results, simulated, training)


def _with_model_labelled(visits: pd.DataFrame, dated: Path) -> pd.DataFrame:
    if not dated.exists():
        return visits
    eyes = read_table(dated).query("trains").set_index(["patient", "eye"]).index
    return visits.assign(model_labelled=visits.set_index(["patient", "eye"]).index.isin(eyes))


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
    pretraining, usable = reports / "pretrain.json", visits[visits["status"] == "ok"]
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
        corrected=usable["layers"].count() if "layers" in usable else 0,
        kept=usable["kept"].eq(True).sum() if "kept" in usable else 0,
        pretraining_sizes=sizes(usable[usable["patient"].isin(_pretraining_patients(study))]),
    )


def _pretraining_patients(study: Study) -> pd.Series:
    splits = read_table(_trained(study, "splits.csv"))
    return splits.loc[splits["role"] != "ttc", "patient"]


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
