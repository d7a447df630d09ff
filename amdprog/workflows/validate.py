"""External validation: a finished model on patients that it has never seen."""

from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from amdprog.cohort.problems import count
from amdprog.cohort.sheet import KEYS
from amdprog.conversion.baseline import baseline_vectors
from amdprog.conversion.inputs.input import Known
from amdprog.conversion.inputs.records import FELLOW_EYE, records_of
from amdprog.conversion.likelihood import interval_months
from amdprog.conversion.model import Model
from amdprog.conversion.recalibration import recalibrate, refits_detection, too_few
from amdprog.errors import InputError
from amdprog.files import file_sha256, write_json
from amdprog.params import Params
from amdprog.progress import console, progress
from amdprog.retina.crop import Crop
from amdprog.tables import COVARIATE, refuse_replacing, rows_of, write_table
from amdprog.workflows.familiar import refuse_familiar, training_visits
from amdprog.workflows.outside_predictions import check_results_folder, score_tables
from amdprog.workflows.outside_scans import prepare_scans, read_graded_patients

FORMAT_VERSION = 1
_PREDICTIONS, _SCANS = "predictions.csv", "scans.csv"
_SCAN_COLUMNS = ["row", *KEYS, "scan", "hash", "status", "reason", "notes"]
_PREDICTION_COLUMNS = [
    *(*KEYS, "trained_on", "risk_score", "risk_group"),
    *("may_have_converted", "far_from_training", "threshold"),
]


def validate(
    model_file: Path,
    table: Path,
    out: Path,
    params: Params,
    recalibrated: Path | None = None,
    study: Path | None = None,
) -> None:
    """Of `params`, only the table's settings, the resamples and the seed are used."""
    check_results_folder(out, inputs=[table], written=[_PREDICTIONS, _SCANS])
    refuse_replacing(out / _PREDICTIONS, _PREDICTION_COLUMNS)
    refuse_replacing(out / _SCANS, _SCAN_COLUMNS)
    model = Model.for_scoring(model_file)
    trained = training_visits(model_file, model.card.provenance, study)
    card, covariates = model.card, model.card.covariate_names
    visits = read_graded_patients(table, params.table, card.outcome.event, covariates)
    refuse_familiar(table, visits, model.card.provenance, trained)
    visits = visits[visits["graded"]]
    if recalibrated:
        _refuse_unfit(table, visits[visits["scan"].notna()], model)

    out.mkdir(parents=True, exist_ok=True)
    # Not the system's folder, which may be small or shared: the crops are patients' data.
    with TemporaryDirectory(prefix=".crops-", dir=out) as scratch:
        visits = prepare_scans(visits, params.table, model.card.crop, Path(scratch))
        write_table(out / _SCANS, visits[_SCAN_COLUMNS])
        scans = visits[visits["status"] == "ok"]
        if scans.empty:
            raise InputError(
                f"{table}: no scan is usable. The first: {visits['reason'].dropna().iloc[0]} "
                f"See {out / _SCANS}."
            )
        predictions, baselines, raw = _predict(model, scans)
    write_table(out / _PREDICTIONS, predictions)

    statuses = Counter(visits["status"])
    record = {
        "version": FORMAT_VERSION,
        "model_sha256": file_sha256(model_file),
        "trained_on": model.card.trained_on,
        "scored": statuses["ok"],
        "failed": statuses["failed"],
        "far_from_training": int(predictions["far_from_training"].notna().sum()),
    }
    write_json(out / "validation.json", record)
    notes = [
        "External validation on the table's graded eyes, whose scans are new to the model.",
        "Their IDs are not in the model's training study."
        if trained is not None
        else "Their IDs were not checked. For that, name the model's training study with --study.",
        f"{count(statuses['ok'], 'scan')} scored and {statuses['failed']:,} failed: see {_SCANS}.",
    ]
    if lacking := [n for n in covariates if n != FELLOW_EYE and COVARIATE + n not in visits]:
        notes.append(f"The table lacks the covariates {', '.join(lacking)}, which count as blank.")
    if far := record["far_from_training"]:
        notes.append(f"Far from the training scans, and scored all the same: {far}.")
    if recalibrated:
        notes.append("These metrics are of the model as it was given, before this recalibration.")
    score_tables(
        visits,
        predictions,
        out,
        simulated=model.card.trained_on == "simulated" or bool(scans["simulated"].any()),
        threshold=None,
        resamples=params.evaluate.resamples,
        seed=params.seed,
        trained_on=model.card.trained_on,
        notes=notes,
        horizons=card.horizons_months,
        event=card.outcome.event,
        rivals=baselines,
    )
    if recalibrated:
        _refuse_unfit(table, scans, model)
        _save_recalibrated(recalibrated, recalibrate(model, scans, raw), scans)


def _refuse_unfit(table: Path, scans: pd.DataFrame, model: Model) -> None:
    """Called before the long work, and again when it is known which scans are usable."""
    reason = too_few(scans)
    if model.card.trained_on == "clinical" and "simulated" in scans and scans["simulated"].any():
        reason = "a clinically trained model cannot be recalibrated on simulated scans"
    if reason:
        raise InputError(f"{table}: {reason}. Use other eyes, or leave out --recalibrated.")


def _predict(
    model: Model, scans: pd.DataFrame
) -> tuple[pd.DataFrame, dict[str, pd.DataFrame], Tensor]:
    """The predictions, the baselines', and what `recalibrate` needs. Each scan is encoded once."""
    card, scoring, rows = model.card, model.scoring, rows_of(scans)
    horizons = torch.tensor(scoring.months, dtype=torch.float64)
    bounds = interval_months(*torch.tensor(scans[["t_minus", "t_plus"]].to_numpy(float)).T)
    curves, alone, untrained, raw, far = [], [], [], [], []
    each = zip(rows, records_of(rows), bounds, strict=True)
    for scan, record, months in progress(each, "Scoring scans", len(scans)):
        crop = Crop.load(scan["crop"])
        features, known = model.encode(crop), Known(crop, scan, record)
        curves.append(model.curves(known, features, horizons)[0].numpy())
        alone.append(model.curves(Known(crop, scan), features, horizons)[0].numpy())
        if model.untrained_baseline:
            untrained.append(model.untrained_baseline(crop, horizons).numpy())
        raw.append(model.fold_curves(known, features, months).mean(dim=0).numpy())
        far.append("; ".join(card.provenance.far_outside(scan, crop, card.crop)) or None)
    if not np.isfinite(curves).all():
        raise InputError("The model's output is not a number. Train the model again.")

    def table(p: ArrayLike) -> pd.DataFrame:
        return scans[KEYS].assign(trained_on=card.trained_on, **scoring.summarise(np.array(p)))

    predictions = table(curves).assign(far_from_training=far)
    # One threshold for all horizons does not carry through a recalibration, which has two parts.
    if not card.recalibrated_on_eyes:
        predictions["threshold"] = np.mean([float(fold.threshold) for fold in model.answering])
    baselines = {} if np.array_equal(curves, alone) else {"scan": table(alone)}
    if card.has_baseline:
        folds = [fold(baseline_vectors(scans), horizons).detach() for fold in model.baselines]
        baselines["measurements"] = table(np.mean(folds, axis=0)).drop(columns="may_have_converted")
    if untrained:
        baselines["untrained"] = table(untrained).drop(columns="may_have_converted")
    return predictions, baselines, torch.tensor(np.array(raw))


def _save_recalibrated(path: Path, model: Model, scans: pd.DataFrame) -> None:
    model.save(path)
    shift, slope = model.recalibration.shift.tolist(), model.recalibration.log_slope.exp().tolist()
    detection, forecast = (f"{a:+.2f} + {b:.2f} × logit" for a, b in zip(shift, slope, strict=True))
    if not refits_detection(model, scans):
        detection = "as it was, since too few scans here or in training show a converted eye"
    console.print(
        f"Wrote {path}, recalibrated on {model.card.recalibrated_on_eyes:,} eyes. "
        f"Forecast: {forecast}. Detection: {detection}. Validate it on yet other patients."
    )
