"""Paired comparisons on the same scans and resamples: with baselines, with the model's variants
that have fewer inputs, and between the experiments of `amdprog compare`.

In metrics.json, `model_lead` is the model's AUC minus the other's.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from amdprog.cohort.outcomes import outcome_at
from amdprog.cohort.sheet import KEYS
from amdprog.evaluation.bootstrap import Estimate, Floats, Resamples, estimate, p_value
from amdprog.evaluation.discrimination import delong_p_value
from amdprog.evaluation.metrics import (
    Estimates,
    Metrics,
    Value,
    against_truth,
    brief_metrics,
    by_task,
    paper_auc_draws,
    paper_metrics,
)
from amdprog.evaluation.predictions import MismatchError, with_outcomes
from amdprog.evaluation.small_groups import Table
from amdprog.evaluation.tasks import Task, chance_columns, detects
from amdprog.params import HORIZONS_MONTHS

_EXPERIMENT_COLUMNS = {
    "auc": "auc",
    "auc:sd": "auc_sd",
    "balanced_accuracy": "balanced_accuracy",
    "balanced_accuracy:sd": "balanced_accuracy_sd",
    "model_lead": "difference",
    "model_lead_p": "p_by_patient",
    "per_scan_delong_p": "p_delong_by_scan",
}
_WITH_INTERVAL = ("auc", "model_lead")
# A fall of this size is rounding.
_ROUNDING = 1e-9


def auc_difference(task: Task, model: pd.DataFrame, other: pd.DataFrame) -> Estimates:
    """The model's AUC minus the other's, with the paired bootstrap test and DeLong's."""
    task, first, second = task.of_model(model, other), task.predicted(model), task.predicted(other)
    by_scan = None if task.reason else delong_p_value(task.outcome, first, second, task.fold)
    differences = task.auc_draws(first) - task.auc_draws(second)
    return _difference(differences, task.auc_reason()) | _delong(by_scan, task.reason)


def baseline_metrics(task: Task, model: pd.DataFrame, baseline: pd.DataFrame) -> Estimates:
    """The baseline's own metrics, and how far the model's AUCs are above its."""
    found = brief_metrics(task, baseline) | auc_difference(task, model, baseline)
    if task.site is not None:
        ours, theirs = (
            task.auc_draws(task.predicted(of), within_sites=True) for of in (model, baseline)
        )
        reason = task.of_model(model, baseline).auc_reason(within_sites=True)
        found |= _difference(ours - theirs, reason, "within_")
    return found


def _difference(differences: Floats, reason: str | None = None, prefix: str = "") -> Estimates:
    found = estimate(differences, reason)
    test = Value(p_value(differences), found.reason)
    return {f"{prefix}model_lead": found, f"{prefix}model_lead_p": test}


def _delong(p: float | None, reason: str | None = None) -> Estimates:
    unknown = reason or "too few scans differ in rank"
    return {"per_scan_delong_p": Value(p, unknown if p is None else None)}


def input_metrics(
    tasks: Sequence[Task],
    scans: pd.DataFrame,
    variants: Mapping[str, pd.DataFrame],
    untrained: pd.DataFrame | None,
) -> Metrics:
    """What each of a model's inputs predicts alone, and what it adds to the others.

    A variant is `only:<input>`, `without:<input>`, or `scan` for the model when it is given nothing
    but the scan. Each is compared with the whole model. In `pretraining`, the `untrained` encoder
    is compared with the encoder alone.
    """

    def compared_with(model: pd.DataFrame) -> partial[Estimates]:
        return partial(_variant_metrics, {task.months: _auc_draws(task, model) for task in tasks})

    found: Metrics = {"only": {}, "without": {}}
    with_model = compared_with(scans)
    for variant, table in variants.items():
        kind, _, name = variant.partition(":")
        section = by_task(tasks, partial(with_model, table))
        if name:
            found[kind][name] = section
        else:
            found[kind] = section
            calibration = by_task(tasks, partial(brief_metrics, scans=table, slope=True))
            section["forecast"] |= calibration["forecast"]
    if untrained is not None and "only:encoder" in variants:
        with_encoder = compared_with(variants["only:encoder"])
        found["pretraining"] = by_task(tasks, partial(with_encoder, untrained))
    return found


def _auc_draws(task: Task, scans: pd.DataFrame) -> dict[str, Floats]:
    """Of the AUC and of the AUC within sites, under the prefix of their keys."""
    predicted, prefixes = task.predicted(scans), [""] if task.site is None else ["", "within_"]
    return {prefix: task.auc_draws(predicted, within_sites=bool(prefix)) for prefix in prefixes}


def _variant_metrics(
    model_draws: Mapping[int, Mapping[str, Floats]], variant: pd.DataFrame, task: Task
) -> Estimates:
    task, found = task.of_model(variant), Estimates()
    for prefix, draws in _auc_draws(task, variant).items():
        reason = task.auc_reason(within_sites=bool(prefix))
        found[f"{prefix}auc"] = estimate(draws, reason)
        found |= _difference(model_draws[task.months][prefix] - draws, reason, prefix)
    return found | against_truth(task, task.predicted(variant))


def input_table(found: Metrics) -> Table | None:
    """A row for each variant and horizon, from the metrics. The variant `all` is the model."""
    if "inputs" not in found:
        return None
    prefixes = ["", "within_"] if found["scored"]["strata"] > 1 else [""]
    names = [prefix + name for prefix in prefixes for name in ("auc", "model_lead")]
    rows = []
    for variant, section in _sections(found):
        for months in found["horizons_months"]:
            row = {"variant": variant, "months": months}
            for name in names:
                low, high = section.get(f"{name}_{months}m_ci") or (None, None)
                row[name] = section.get(f"{name}_{months}m")
                row |= {f"{name}_ci_low": low, f"{name}_ci_high": high}
            if "oracle" in found:
                row["expected_auc"] = section[f"expected_auc_{months}m"]
            rows.append(row)
    table = pd.DataFrame(rows)
    table = table.astype(dict.fromkeys(table.columns[2:], np.float64))
    return Table(table, table)


def _sections(found: Metrics) -> Iterator[tuple[str, Metrics]]:
    yield "all", found["forecast"]
    inputs = found["inputs"]
    for kind in ("only", "without"):
        yield from ((f"{kind}:{name}", of["forecast"]) for name, of in inputs[kind].items())
    yield from ((k, inputs[k]["forecast"]) for k in ("scan", "pretraining") if k in inputs)


def compare_predictions(
    visits: pd.DataFrame,
    predictions: pd.DataFrame,
    reference: pd.DataFrame | None,
    *,
    resamples: int,
    seed: int,
) -> Iterator[dict[str, Any]]:
    """One experiment's metrics, and its tests against the reference experiment.

    There is a line for each horizon of the paper's protocol, then of the forecast. `falls` counts
    the scans whose p is lower than at the horizon before.
    """
    scans = with_outcomes(visits, predictions)
    other = None if reference is None else with_outcomes(visits, reference)
    if other is not None and not other[[*KEYS, "fold"]].equals(scans[[*KEYS, "fold"]]):
        raise MismatchError("two experiments did not score the same scans in the same folds")
    drawn = Resamples.draw(scans["patient"], resamples=resamples, seed=seed)
    falls = (scans[chance_columns(HORIZONS_MONTHS)].diff(axis=1) < -_ROUNDING).sum()
    for months in HORIZONS_MONTHS:
        found, p = paper_metrics(months, scans, drawn), f"p_{months}m"
        if other is not None:
            ours, theirs = (paper_auc_draws(months, of, drawn) for of in (scans, other))
            columns = outcome_at(scans, months), scans[p].values, other[p].values, scans["fold"]
            both = detects(scans) and detects(other)
            by_scan = delong_p_value(*columns, by_pairs=False) if both else None
            found |= _difference(ours - theirs) | _delong(by_scan)
        yield _line("paper", months, found) | {"scans": len(scans), "falls": falls[p]}
    for months in HORIZONS_MONTHS[1:]:
        task = Task.at(months, scans, drawn)
        found = {"auc": task.auc(task.predicted(scans))}
        if other is not None:
            found |= auc_difference(task, scans, other)
        yield _line("forecast", months, found) | {"scans": len(task.outcome)}


def _line(protocol: str, months: int, found: Estimates) -> dict[str, Any]:
    """Every line has every column, with NaN for what it lacks."""
    numbers = {}
    for name, column in _EXPERIMENT_COLUMNS.items():
        metric = found.get(name, Estimate(None))
        numbers[column] = metric.value
        if name in _WITH_INTERVAL and isinstance(metric, Estimate):
            numbers |= {f"{column}_ci_low": metric.low, f"{column}_ci_high": metric.high}
    return {"protocol": protocol, "months": months, **pd.Series(numbers, dtype=float)}
