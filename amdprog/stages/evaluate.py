"""The `evaluate` stage, and the same evaluation of predictions from anywhere else."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from amdprog.cohort.problems import count
from amdprog.errors import InputError
from amdprog.evaluation.predictions import read_predictions
from amdprog.evaluation.results import MismatchError, evaluate, summary
from amdprog.files import write_json
from amdprog.params import Params, TableParams
from amdprog.progress import console
from amdprog.reporting.comparison import read_comparison
from amdprog.reporting.forecast_section import ForecastSection
from amdprog.reporting.results import Training, write_results
from amdprog.reporting.saliency_examples import examples
from amdprog.reporting.wording import RIVALS
from amdprog.study import ORACLE, PARAMS, PREDICTIONS, PREPARED, REPORTS, SIMULATED, Study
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
    training = _read_training(study)
    simulated = training.card["trained_on"] == "simulated"
    files = {name: folder / f"{name}.csv" for name in RIVALS}
    rivals = {name: read_table(path) for name, path in files.items() if path.exists()}
    # A study that went on to a clinic's table may still hold the truth of an earlier simulation.
    has_truth = (study.root / study.params.data.visits).is_relative_to(study.root / SIMULATED)
    try:
        results = evaluate(
            visits,
            predictions,
            rivals={**rivals, **more_rivals},
            oracle=read_table(study.made_by("simulate", ORACLE)) if has_truth else None,
            trained_on=training.card["trained_on"],
            resamples=study.params.evaluate.resamples,
            seed=study.params.seed,
        )
    except MismatchError as error:
        raise InputError(f"{folder}: {error}. Run `amdprog train-ttc` again.") from error
    write_results(out, results, simulated=simulated, training=training)
    write_json(out / "summary.json", summary(results.metrics))


def score_predictions(
    visits: Path,
    predictions: Path,
    out: Path,
    *,
    table: TableParams,
    threshold: float | None,
    resamples: int,
    seed: int,
) -> None:
    """Score a file of anyone's predictions into the folder `out`. No scan is opened."""
    cohort, given, too_late = read_predictions(visits, predictions, table)
    if too_late:
        console.print(
            f"{predictions}: left out {count(too_late, 'row')}, "
            "as after the eye's first nAMD visit or injection."
        )
    simulated = "trained_on" in given and bool((given["trained_on"] == "simulated").any())
    score_tables(
        cohort, given, out, simulated=simulated, threshold=threshold, resamples=resamples, seed=seed
    )


def score_tables(
    visits: pd.DataFrame,
    predictions: pd.DataFrame,
    out: Path,
    *,
    simulated: bool,
    threshold: float | None,
    resamples: int,
    seed: int,
    trained_on: str | None = None,
    notes: Sequence[str] = (),
) -> None:
    """Write metrics.json, tables/ and index.html into `out`, and leave its other files alone.

    Args:
        visits: As `read_visits` gives them.
        predictions: patient, eye, date and p_0m to p_18m, for some of the visits. The columns
            `fold`, `risk_group` and `threshold` are used if present.
        simulated: Whether the model or the scans are, which the page then says first.
        threshold: On p, for every scan; it overrides the column.
        notes: What the page and the terminal should say of these figures.
    """
    if threshold is not None:
        if not 0 <= threshold <= 1:
            raise InputError(f"The threshold {threshold} is no probability. Give one from 0 to 1.")
        predictions = predictions.assign(threshold=threshold)
    check_results_folder(out)
    results = evaluate(visits, predictions, trained_on=trained_on, resamples=resamples, seed=seed)
    write_results(out, results, simulated=simulated, notes=notes)


def check_results_folder(
    out: Path, *, inputs: Sequence[Path] = (), written: Sequence[str] = ()
) -> None:
    """Refuse a folder in which the results, and the files `written` beside them, would do harm."""
    if blocking := [path for path in (out / "tables", out, *out.parents) if path.is_file()]:
        raise InputError(f"{blocking[0]}: is a file. Name a folder for the results.")
    if out.resolve().name == REPORTS.name and (out.resolve().parent / PARAMS).is_file():
        raise InputError(f"{out}: holds the study's own results. Name another folder.")
    page = out / "index.html"
    ours = page.is_file() and b"Made by amdprog" in page.read_bytes()
    if not ours and (others := [path for path in (page, out / "metrics.json") if path.exists()]):
        raise InputError(
            f"{others[0]}: it exists, and amdprog did not write it. Name another folder."
        )
    for path in inputs:
        if path.resolve() in [(out / name).resolve() for name in written]:
            raise InputError(f"{out}: the results would replace {path}. Name another folder.")


def _trained(study: Study, name: str) -> Path:
    return study.made_by("train-ttc", PREDICTIONS / name)


def _read_training(study: Study) -> Training:
    reports = study.root / REPORTS
    card = json.loads(_trained(study, "card.json").read_text(encoding="utf-8"))
    pretraining = reports / "pretrain.json"
    with np.load(_trained(study, "saliency.npz")) as saliency:
        looked_at = examples(saliency)
    return Training(
        params=Params.model_validate(card["params"]),
        card=card,
        pretraining=json.loads(pretraining.read_bytes()) if pretraining.exists() else {},
        curves={
            "pretraining": _thinned(_pretraining_curves(reports / "pretrain/plots/metrics")),
            "head_training": _thinned(_head_curves(_trained(study, "curves.csv"))),
        },
        examples=looked_at,
        forecast=ForecastSection.read(study.root),
        comparison=read_comparison(study),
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
