"""External validation: a finished model on patients that it has never seen."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike, NDArray

from amdprog.cohort.checks import read_graded_patients
from amdprog.cohort.keys import look_alike_key, patient_key
from amdprog.cohort.problems import Problem, count, refuse
from amdprog.cohort.sheet import KEYS
from amdprog.conversion.baselines import baseline_vectors
from amdprog.conversion.covariates import TableData, clinical_facts
from amdprog.conversion.inputs.input import ScanData
from amdprog.conversion.likelihood import interval_months
from amdprog.conversion.model import Model
from amdprog.conversion.provenance import Provenance
from amdprog.conversion.recalibration import recalibrate, refits_detection, too_few
from amdprog.errors import InputError
from amdprog.evaluation.evaluate import evaluate
from amdprog.files import file_sha256, write_json
from amdprog.params import Params, TableParams
from amdprog.predict.assess import COVARIATE_REMEDY, EarlierVisits, covariate_doubt, unlike_training
from amdprog.preprocessing.named_scan import NamedScan
from amdprog.preprocessing.prepare import Failure, PreparedScan, prepare
from amdprog.preprocessing.study_data import cells_of, named_in, with_cells
from amdprog.progress import console, progress
from amdprog.reporting.results.report import Report, results_folder
from amdprog.runtime.parallel import ahead, in_parallel
from amdprog.study import PREPARED, enclosing_root
from amdprog.tables import Row, read_table, rows_of, write_table

FORMAT_VERSION = 1
_PREDICTIONS, _SCANS, _RECORD = "predictions.csv", "scans.csv", "validation.json"
_SCAN_COLUMNS = ["row", *KEYS, "scan", "hash", "status", "reason", "notes"]
_MOST_NAMED = 8


@dataclass(frozen=True)
class _Outputs:
    """A model's curves for one scan, at the months of its `scoring`.

    Attributes:
        alone: Without what the table adds.
        raw: Before any recalibration, at the bounds of the eye's own outcome.
        far: How the scan is unlike the training scans.
    """

    curve: NDArray[np.float64]
    alone: NDArray[np.float64]
    untrained: NDArray[np.float64] | None
    raw: NDArray[np.float64]
    far: str | None


def validate(
    model_file: Path,
    table: Path,
    out: Path,
    params: Params,
    recalibrated: Path | None = None,
    study: Path | None = None,
) -> None:
    """Of `params`, only the table's settings, the resamples and the seed are used."""
    folder = results_folder(out, inputs=[table, model_file], beside=[_PREDICTIONS, _SCANS, _RECORD])
    model = Model.for_scoring(model_file)
    card = model.card
    trained = _training_visits(model_file, card.provenance, study)
    visits = read_graded_patients(table, params.table, card.outcome.event, card.covariate_names)
    visits = _with_hashes(visits, params.table, card.provenance)
    _refuse_known_patients(table, visits, card.provenance, trained)
    visits = visits[visits["graded"]]
    _refuse_odd_covariates(table, visits[visits["scan"].notna()], model)
    if recalibrated:
        _refuse_unfit(table, visits[visits["scan"].notna()], model)

    visits, outputs = _score(model, visits, params.table)
    scans = visits[visits["status"] == "ok"]
    if scans.empty:
        with folder as scratch:
            write_table(scratch / _SCANS, visits[_SCAN_COLUMNS])
        raise InputError(
            f"{table}: no scan is usable. The first: {visits['reason'].dropna().iloc[0]} "
            f"See {out / _SCANS}."
        )
    predictions, baselines = _predictions(model, scans, outputs)
    statuses = Counter(visits["status"])
    record = {
        "version": FORMAT_VERSION,
        "model_sha256": file_sha256(model_file),
        "trained_on": card.trained_on,
        "scored": statuses["ok"],
        "failed": statuses["failed"],
        "far_from_training": int(predictions["far_from_training"].notna().sum()),
    }
    notes = _notes(model, visits, record, ids_checked=trained is not None)
    if recalibrated:
        notes.append("These metrics are of the model as it was given, before this recalibration.")
    results = evaluate(
        visits,
        predictions,
        baselines=baselines,
        horizons=card.horizons_months,
        event=card.outcome.event,
        trained_on=card.trained_on,
        resamples=params.evaluate.resamples,
        seed=params.seed,
    )
    simulated = card.trained_on == "simulated" or bool(scans["simulated"].any())
    report = Report(results, simulated, notes=notes)
    with folder as scratch:
        write_table(scratch / _SCANS, visits[_SCAN_COLUMNS])
        write_table(scratch / _PREDICTIONS, predictions)
        write_json(scratch / _RECORD, record)
        report.write(scratch)
    report.print_summary(out)

    if recalibrated:
        _refuse_unfit(table, scans, model)
        raw = torch.tensor(np.array([one.raw for one in outputs]))
        _save_recalibrated(recalibrated, recalibrate(model, scans, raw), scans)


def _training_visits(
    model_file: Path, provenance: Provenance, study: Path | None
) -> pd.DataFrame | None:
    """The visits that the model learnt from, if its study is named, or lies around it or us."""
    for root in [study] if study else [model_file.resolve().parent.parent, enclosing_root()]:
        if root and (table := root / PREPARED / "visits.csv").is_file():
            visits = read_table(table)
            if (known := visits["hash"].isin(provenance.scans)).any():
                return visits[known]
    if study:
        raise InputError(
            f"{study}: its {PREPARED} holds none of the model's training scans. "
            "Name the study that trained the model, after `dvc pull` or `dvc repro` there."
        )
    return None


def _with_hashes(visits: pd.DataFrame, table: TableParams, provenance: Provenance) -> pd.DataFrame:
    """Where a scan has several possible hashes, it gets the one that the model knows."""
    scanned, known = visits[visits["scan"].notna()], set(provenance.scans)
    possible = in_parallel(NamedScan.possible_hashes, _named(scanned, table), "Identifying scans")
    hashes = [
        min(some.values(), key=lambda one: one not in known, default=None) for some in possible
    ]
    return visits.assign(hash=pd.Series(hashes, scanned.index, dtype=object))


def _named(scanned: pd.DataFrame, table: TableParams) -> list[NamedScan]:
    return [named_in(visit, table, Path.cwd()) for visit in rows_of(scanned)]


def _refuse_known_patients(
    path: Path, visits: pd.DataFrame, provenance: Provenance, trained: pd.DataFrame | None
) -> None:
    """`trained` is as `_training_visits` gives it. Without it, only scans can be recognised."""
    by_scan = set(visits.loc[visits["hash"].isin(provenance.scans), "patient"])
    by_id = set() if trained is None else _known_ids(visits, trained) - by_scan
    if not by_scan and not by_id:
        return
    lines = [
        f"{path}: the model was trained or recalibrated on "
        f"{count(len(by_scan | by_id), 'patient')} of this table, so the results would be too good."
    ]
    if by_scan:
        lines.append(f"  It has seen a scan of {_some(by_scan)}. Remove all their rows.")
    if by_id and trained is not None:
        has_sites = trained["site"].notna().all()
        site = "a column `site` with this clinic's name, or " if has_sites else ""
        lines.append(
            f"  Its study has the ID of {_some(by_id)}. Remove all their rows. If they are other "
            f"people whose IDs are the same by chance, add {site}a prefix to each ID."
        )
    raise InputError("\n".join(lines))


def _known_ids(visits: pd.DataFrame, trained: pd.DataFrame) -> set[str]:
    """An ID counts as known unless both tables name a site, and the sites differ."""
    both = _identities(visits).merge(_identities(trained), on="id", suffixes=("", "_trained"))
    sites = both[["site", "site_trained"]]
    return set(both.loc[(sites == "").any(axis=1) | (sites.nunique(axis=1) == 1), "patient"])


def _identities(visits: pd.DataFrame) -> pd.DataFrame:
    site = [patient_key(name) if isinstance(name, str) else "" for name in visits["site"]]
    patients = visits[["patient"]]
    return patients.assign(id=patients["patient"].map(look_alike_key), site=site).drop_duplicates()


def _some(patients: Iterable[str]) -> str:
    names = sorted(patients)
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def _refuse_odd_covariates(path: Path, scanned: pd.DataFrame, model: Model) -> None:
    """`risk` gives such a row no number. Here, leaving rows out by their values would bias."""
    problems = [
        Problem(visit["row"], f"{doubt}. {COVARIATE_REMEDY}")
        for visit in rows_of(scanned)
        if (doubt := covariate_doubt(model.card, clinical_facts(visit)))
    ]
    refuse(path, problems)


def _refuse_unfit(table: Path, scans: pd.DataFrame, model: Model) -> None:
    """Called before the long work, and again when it is known which scans are usable."""
    reason = too_few(scans)
    if model.card.trained_on == "clinical" and "simulated" in scans and scans["simulated"].any():
        reason = "a clinically trained model cannot be recalibrated on simulated scans"
    if reason:
        raise InputError(f"{table}: {reason}. Use other eyes, or leave out --recalibrated.")


def _score(
    model: Model, visits: pd.DataFrame, table: TableParams
) -> tuple[pd.DataFrame, list[_Outputs]]:
    """The visits with their scans' cells, and the outputs for each that is usable."""
    scanned, history = visits[visits["scan"].notna()], EarlierVisits()
    scans = ahead(
        partial(prepare, crop=model.card.crop, signs=True),
        _named(scanned, table),
        "Preparing scans",
    )
    cells, outputs = [], []
    each = zip(rows_of(scanned), scans, strict=True)
    for visit, scan in progress(each, "Scoring scans", len(scanned)):
        if isinstance(scan, Failure):
            cells.append({"status": "failed", "reason": scan.reason})
            continue
        cells.append(cells_of(scan))
        earlier = history.add(visit["patient"], visit["eye"], visit["date"], scan)
        outputs.append(_outputs(model, visit, scan, TableData(earlier, clinical_facts(visit))))
    return with_cells(visits, pd.DataFrame(cells, scanned.index), table), outputs


def _outputs(model: Model, visit: Row, scan: PreparedScan, table: TableData) -> _Outputs:
    assert scan.crop
    crop, measurements = scan.crop, asdict(scan.retina.measurements)
    horizons = torch.tensor(model.scoring.months, dtype=torch.float64)
    bounds = torch.tensor([[visit["t_minus"]], [visit["t_plus"]]], dtype=torch.float64)
    features, data = model.encode(crop), ScanData(crop, measurements, table)
    untrained = model.untrained_baseline
    return _Outputs(
        curve=model.curves(data, features, horizons)[0].numpy(),
        alone=model.curves(ScanData(crop, measurements), features, horizons)[0].numpy(),
        untrained=untrained(model.card.input_of(crop), horizons).numpy() if untrained else None,
        raw=model.fold_curves(data, features, interval_months(*bounds)[0]).mean(dim=0).numpy(),
        far="; ".join(unlike_training(model.card, scan, visit["scanner"])) or None,
    )


def _predictions(
    model: Model, scans: pd.DataFrame, outputs: list[_Outputs]
) -> tuple[pd.DataFrame, dict[str, pd.DataFrame]]:
    """The model's table, and each baseline's."""
    card, scoring = model.card, model.scoring
    curves, alone = [one.curve for one in outputs], [one.alone for one in outputs]
    if not np.isfinite(curves).all():
        raise InputError("The model's output is not a number. Train the model again.")

    def table(p: ArrayLike) -> pd.DataFrame:
        return scans[KEYS].assign(trained_on=card.trained_on, **scoring.summarise(np.array(p)))

    predictions = table(curves).assign(far_from_training=[one.far for one in outputs])
    # One threshold for all horizons does not carry through a recalibration, which has two parts.
    if not card.recalibrated_on_eyes:
        predictions["threshold"] = np.mean([float(fold.threshold) for fold in model.answering])
    baselines = {} if np.array_equal(curves, alone) else {"scan": table(alone)}
    if card.has_baseline:
        horizons = torch.tensor(scoring.months, dtype=torch.float64)
        folds = [fold(baseline_vectors(scans), horizons).detach() for fold in model.baselines]
        baselines["measurements"] = table(np.mean(folds, axis=0)).drop(columns="may_have_converted")
    if untrained := [one.untrained for one in outputs if one.untrained is not None]:
        baselines["untrained"] = table(untrained).drop(columns="may_have_converted")
    return predictions, baselines


def _notes(model: Model, visits: pd.DataFrame, record: Row, *, ids_checked: bool) -> list[str]:
    notes = [
        "External validation on the table's graded eyes, whose scans are new to the model.",
        "Their IDs are not in the model's training study."
        if ids_checked
        else "Their IDs were not checked. For that, name the model's training study with --study.",
        f"{count(record['scored'], 'scan')} scored and {record['failed']:,} failed: see {_SCANS}.",
    ]
    scans = rows_of(visits[visits["status"] == "ok"])
    checks = (model.card.check_covariates(clinical_facts(scan)) for scan in scans)
    if blanks := Counter(name for check in checks for name in check.missing):
        counts = ", ".join(f"{name} for {count(n, 'scan')}" for name, n in blanks.items())
        notes.append(f"The table lacks covariates that the model would use: {counts}.")
    if far := record["far_from_training"]:
        notes.append(f"Far from the training scans, and scored all the same: {far}.")
    return notes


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
