"""One model's metrics, and how they are laid out in metrics.json.

Each function gives the metrics of one horizon, under their keys without the suffix `_<n>m`.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from amdprog.cohort.outcomes import outcome_at
from amdprog.evaluation.bootstrap import (
    Estimate,
    Flags,
    Floats,
    Resamples,
    Weights,
    all_or_none,
    estimate,
    ratio,
    weighted_mean,
)
from amdprog.evaluation.calibration import brier_score, calibration_slope
from amdprog.evaluation.discrimination import (
    average_precision,
    concordance,
    expected_auc,
    sensitivity_at,
    sensitivity_specificity,
    weighted_auc,
)
from amdprog.evaluation.risks import NO_DETECTION
from amdprog.evaluation.tasks import Task, answers, detects, missing_class, no_answer, strata
from amdprog.params import HORIZONS_MONTHS

_SPECIFICITIES = {"sensitivity_at_55": 0.55, "sensitivity_at_90": 0.90}
_RANKING = ("auc", "pr_auc", "weighted_auc", "concordance", *_SPECIFICITIES)
_REASONS = {
    "calibration_slope": "the predictions are all alike, or separate the outcomes completely",
    "observed_expected": "every prediction is 0",
    "observed_expected_diagnosed": "every prediction is 0",
}


@dataclass(frozen=True)
class Value:
    """A metric that has no interval, such as a count or a p-value."""

    value: float | None
    reason: str | None = None


Estimates = dict[str, Estimate | Value]
Metrics = dict[str, Any]
"""metrics.json, or a section of it."""


def model_metrics(task: Task, scans: pd.DataFrame) -> Estimates:
    """Everything that is reported of the model. `scans` may have a `threshold` on p."""
    predicted, events = task.predicted(scans), task.to_conversion.events(task.months)
    outcome, fold = task.outcome, task.fold

    def statistics(weights: Weights) -> dict[str, Floats]:
        adjusted = task.to_conversion.censoring_weights(task.months, weights)
        sensitivities = sensitivity_at(
            [*_SPECIFICITIES.values()], outcome, predicted, weights, fold
        )
        found = {
            "auc": weighted_auc(outcome, predicted, weights, fold),
            "pr_auc": average_precision(events, predicted, adjusted, fold),
            **_calibration(events, predicted, weights, adjusted),
            "calibration_slope": calibration_slope(events, predicted, adjusted),
            **dict(zip(_SPECIFICITIES, sensitivities, strict=True)),
        }
        if task.months:
            seen = task.to_diagnosis
            diagnosed = seen.event_rate(task.months, weights)
            found["observed_expected_diagnosed"] = ratio(diagnosed, found["expected"])
            found["weighted_auc"] = weighted_auc(events, predicted, adjusted, fold)
            found["concordance"] = concordance(seen, task.months, predicted, weights, fold)
        if "threshold" in scans:
            positive = _positive(scans, task.months)[task.rows]
            rates = sensitivity_specificity(outcome, positive, weights)
            found["sensitivity"], found["specificity"] = rates
            found["balanced_accuracy"] = rates.mean(axis=0)
        return found

    return {
        "converted": Value(int(np.sum(outcome == 1))),
        "unconverted": Value(int(np.sum(outcome == 0))),
        "unknown": Value(int(np.isnan(outcome).sum())),
        **_bootstrap(task, statistics),
        **_other_aucs(task, predicted),
    }


def brief_metrics(task: Task, scans: pd.DataFrame, *, slope: bool = False) -> Estimates:
    """The AUCs, the Brier score and observed/expected: enough for a model to compare with."""
    task, predicted = task.of_model(scans), task.predicted(scans)
    events = task.to_conversion.events(task.months)

    def statistics(weights: Weights) -> dict[str, Floats]:
        adjusted = task.to_conversion.censoring_weights(task.months, weights)
        calibration = _calibration(events, predicted, weights, adjusted)
        found = {
            "auc": weighted_auc(task.outcome, predicted, weights, task.fold),
            **{name: calibration[name] for name in ("brier", "observed_expected")},
        }
        if slope:
            found["calibration_slope"] = calibration_slope(events, predicted, adjusted)
        return found

    return {**_bootstrap(task, statistics), **_other_aucs(task, predicted)}


def auc_and_calibration(task: Task, predicted: Floats) -> tuple[Estimate, Estimate]:
    """The AUC and observed/expected: enough for a subgroup."""

    def statistics(weights: Weights) -> dict[str, Floats]:
        observed = task.to_conversion.event_rate(task.months, weights)
        return {
            "auc": weighted_auc(task.outcome, predicted, weights, task.fold),
            "observed_expected": ratio(observed, weighted_mean(predicted, weights)),
        }

    found = _bootstrap(task, statistics)
    return found["auc"], found["observed_expected"]


def against_truth(task: Task, predicted: Floats) -> Estimates:
    """The expected AUC, where the true chances are known."""
    if task.truth is None:
        return {}
    if np.isfinite(value := expected_auc(task.truth, predicted, task.fold)):
        return {"expected_auc": Value(value)}
    return {"expected_auc": Value(None, task.reason or "the true chances do not reach this far")}


def _other_aucs(task: Task, predicted: Floats) -> Estimates:
    """The AUCs that need several sites or scanners, or a known truth."""
    if task.site is None:
        return against_truth(task, predicted)
    return {"within_auc": task.auc(predicted, within_sites=True), **against_truth(task, predicted)}


def _calibration(
    events: Floats, predicted: Floats, weights: Weights, adjusted: Weights
) -> dict[str, Floats]:
    observed, expected = weighted_mean(events, adjusted), weighted_mean(predicted, weights)
    brier, no_predictor = brier_score(events, predicted, adjusted), observed * (1 - observed)
    return {
        "brier": brier,
        "brier_no_predictor": no_predictor,
        "brier_skill": 1 - ratio(brier, no_predictor),
        "observed": observed,
        "expected": expected,
        "observed_expected": ratio(observed, expected),
    }


def _bootstrap(
    task: Task, statistics: Callable[[Weights], dict[str, Floats]]
) -> dict[str, Estimate]:
    """Every statistic on every resample, or the task's reason against each name."""
    names = list(statistics(Weights.equal(len(task.outcome))))
    if task.reason:
        return dict.fromkeys(names, Estimate(None, reason=task.reason))
    reasons = _REASONS | dict.fromkeys(_RANKING, task.auc_reason())
    draws = task.resamples.apply(lambda weights: np.array(list(statistics(weights).values())))
    return {name: estimate(row, reasons.get(name)) for name, row in zip(names, draws, strict=True)}


def flag_metrics(detection: Task, flags: pd.Series) -> Estimates:
    """How well a flag on each scan tells converted eyes from the others."""
    outcome, flagged = detection.outcome, flags.to_numpy(bool)[detection.rows]
    draws = detection.resamples.apply(lambda w: sensitivity_specificity(outcome, flagged, w))
    found: Estimates = {}
    sides = (
        ("sensitivity", "true_positives", "converted"),
        ("specificity", "true_negatives", "unconverted"),
    )
    for (name, right, total), side, rates in zip(sides, (1, 0), draws, strict=True):
        rate, these = estimate(rates, missing_class(outcome, 0)), outcome == side
        if rate.value in (0, 1):
            rate = all_or_none(rate.value, len(set(detection.resamples.patient[these])))
        found[name] = rate
        found[right] = Value(int(np.sum(flagged[these] == side)))
        found[total] = Value(int(these.sum()))
    return found


def signs_section(detection: Task, scans: pd.DataFrame) -> Metrics:
    """The shipped detector of neovascular signs against the cohort's grades.

    It saw none of these scans, and its score is the same in every fold, so its AUC is pooled.
    """
    pooled = replace(detection, fold=np.zeros_like(detection.fold), answered=True)
    score = scans["neovascular_signs_score"].to_numpy(float)[pooled.rows]
    found = {"auc": pooled.auc(score), **flag_metrics(pooled, scans["neovascular_signs"])}
    return as_keys(found, "")


def paper_section(scans: pd.DataFrame, resamples: Resamples) -> Metrics:
    section: Metrics = {}
    for months in HORIZONS_MONTHS:
        section |= as_keys(paper_metrics(months, scans, resamples), f"_{months}m")
    return section


def paper_metrics(months: int, scans: pd.DataFrame, resamples: Resamples) -> Estimates:
    """The Morph-SSL paper's protocol: p(t) on all scans, converted ones too, as a mean over folds.

    A fold that lacks a class is left out, and `folds` counts the others.
    """
    reason = missing_class(outcome_at(scans, months), months) or "no fold has both outcomes"
    one_fold = "fewer than two folds have both outcomes"
    if not detects(scans):
        reason = one_fold = NO_DETECTION
    elif not answers(scans, months):
        reason = one_fold = no_answer(months)
    found: Estimates = {}
    for name, by_fold in _paper_draws(months, scans, resamples).items():
        values = by_fold[np.isfinite(by_fold[:, 0]), 0]
        found[name] = estimate(_mean_over_folds(by_fold), reason)
        found["folds"] = Value(len(values))
        if "fold" in scans:
            found[f"{name}:sd"] = (
                Value(float(values.std(ddof=1))) if len(values) > 1 else Value(None, one_fold)
            )
    return found


def paper_auc_draws(months: int, scans: pd.DataFrame, resamples: Resamples) -> Floats:
    return _mean_over_folds(_paper_draws(months, scans, resamples)["auc"])


def _paper_draws(months: int, scans: pd.DataFrame, resamples: Resamples) -> dict[str, Floats]:
    """Each metric as (folds, draws)."""
    outcome, p = outcome_at(scans, months), scans[f"p_{months}m"].to_numpy(float)
    # Without detection p(t) holds only for a dry eye, and this protocol also scores converted ones.
    if not (detects(scans) and answers(scans, months)):
        outcome[:] = np.nan
    positive = _positive(scans, months) if "threshold" in scans else None

    def of_fold(rows: Flags) -> Floats:
        def statistics(weights: Weights) -> Floats:
            found = [weighted_auc(outcome[rows], p[rows], weights)]
            if positive is not None:
                rates = sensitivity_specificity(outcome[rows], positive[rows], weights)
                found.append(rates.mean(axis=0))
            return np.array(found)

        return resamples[rows].apply(statistics)

    fold = strata(scans, ["fold"])
    draws = np.stack([of_fold(fold == number) for number in np.unique(fold)], axis=1)
    return dict(zip(("auc", "balanced_accuracy"), draws, strict=False))


def _mean_over_folds(by_fold: Floats) -> Floats:
    return ratio(np.nansum(by_fold, axis=0), np.isfinite(by_fold).sum(axis=0))


def _positive(scans: pd.DataFrame, months: int) -> Flags:
    return np.asarray(scans[f"p_{months}m"] >= scans["threshold"])


def by_task(tasks: Iterable[Task], of_task: Callable[[Task], Estimates]) -> Metrics:
    """The sections `detection` and `forecast`, as far as there are such tasks."""
    sections: Metrics = {}
    for task in tasks:
        section, suffix = ("forecast", f"_{task.months}m") if task.months else ("detection", "")
        sections.setdefault(section, {}).update(as_keys(of_task(task), suffix))
    return sections


def as_keys(found: Mapping[str, Estimate | Value], suffix: str) -> Metrics:
    """`auc` becomes auc_6m and auc_6m_ci, with auc_6m_reason if either is null.

    A colon in a name marks where the suffix goes: `auc:sd` becomes auc_6m_sd.
    """
    keys: Metrics = {}
    for name, metric in found.items():
        key = name.replace(":", f"{suffix}_") if ":" in name else name + suffix
        keys[key] = metric.value
        if isinstance(metric, Estimate):
            keys[f"{key}_ci"] = None if metric.low is None else [metric.low, metric.high]
        if metric.reason:
            keys[f"{key}_reason"] = metric.reason
    return keys


def as_rows(section: Metrics, prefix: str = "") -> Iterator[Metrics]:
    """The metrics as rows, each under its dotted name."""
    for key, value in section.items():
        if isinstance(value, dict):
            yield from as_rows(value, f"{prefix}{key}.")
        elif prefix and not key.endswith(("_ci", "_reason", "given")):
            low, high = section.get(f"{key}_ci") or (None, None)
            row = {"figure": prefix + key, "value": value, "ci_low": low, "ci_high": high}
            yield row | {"reason": section.get(f"{key}_reason")}
