"""Hazard ratios from Cox's (1972) model, with one row of data for each eye.

Ties are by Efron's method, and the robust standard errors are clustered by patient (Lee, Wei and
Amato 1992).
"""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from lifelines import CoxPHFitter
from lifelines.exceptions import ConvergenceError, ConvergenceWarning
from scipy.stats import norm

from amdprog.evaluation.bootstrap import Flags, Floats
from amdprog.evaluation.censoring import FollowUp
from amdprog.evaluation.small_groups import MIN_PATIENTS, Table, blank, is_small
from amdprog.retina.measurements import CENTRAL
from amdprog.tables import COVARIATE

REFERENCE = "reference"
_FELLOW_EYE = "fellow_eye"
_PER_UNIT, _NOT_GIVEN, _OTHERS = "per unit", "(not given)", "(all others)"
# Any other word is the user's own, and may name a place.
_NEUTRAL = {"F", "M", "yes", "no", "never", "former", "current", _NOT_GIVEN, _OTHERS}
_RESULTS = ["hazard_ratio", "ci_low", "ci_high", "p"]
_COLUMNS = ["variable", "typed", "level", "eyes", *_RESULTS, "reason"]


@dataclass(frozen=True)
class _Term:
    """A column of the model, unless there is a `reason`. `level` is `typed` in neutral words."""

    variable: str
    typed: str
    level: str
    values: Floats
    reason: str | None = None

    @property
    def eyes(self) -> float:
        return np.nan if self.level == _PER_UNIT else float(self.values.sum())


def clinical_hazard_ratios(eyes: pd.DataFrame) -> Table | None:
    """A row for each covariate that is a number and for each category, adjusted for all others."""
    table = _cox_table(eyes, _clinical_data(eyes))
    return Table(table, table.drop(columns="typed")) if len(table) else None


def measurement_hazard_ratios(eyes: pd.DataFrame) -> Table | None:
    """A row for each measurement of the retina, per standard deviation.

    Each has a model of its own, adjusted for the clinical data, in the eyes that have it.
    """
    rows, small = [], []
    for name, about in CENTRAL.items():
        measured = eyes[eyes[name].notna()] if name in eyes else eyes[:0]
        if len(measured):
            spread = measured[name].std()
            scaled = measured[name] / spread if spread > 0 else measured[name]
            fit = _cox_table(measured, {**_clinical_data(measured), about.label: scaled}).iloc[-1]
            rows.append((name, about.label, about.unit, spread, len(measured), *fit[_COLUMNS[4:]]))
            small.append(is_small(eyes["patient"], eyes[name].notna().to_numpy()))
    table = pd.DataFrame(rows, columns=["measurement", "label", "unit", "sd", *_COLUMNS[3:]])
    return Table(table, blank(table, np.array(small), ["sd", "eyes"])) if rows else None


def _clinical_data(eyes: pd.DataFrame) -> dict[str, pd.Series]:
    data = {name.removeprefix(COVARIATE): eyes[name] for name in eyes if name.startswith(COVARIATE)}
    if _FELLOW_EYE in eyes:
        data.setdefault(_FELLOW_EYE, eyes[_FELLOW_EYE])
    return data


def _cox_table(eyes: pd.DataFrame, variables: Mapping[str, pd.Series]) -> pd.DataFrame:
    follow_up = FollowUp.to_diagnosis(eyes["t_minus"], eyes["t_plus"])
    terms, fitted = [], np.ones(len(eyes), bool)
    for name, values in variables.items():
        for term in _terms(name, values, eyes["patient"], follow_up.converted):
            terms.append(term)
            if term.level != _PER_UNIT and not term.values[follow_up.converted].any():
                # Their hazard ratio tends to 0, and the others' to what they are without them.
                fitted &= term.values == 0
    terms = _without_repeats(terms, fitted)
    free = {place: term.values[fitted] for place, term in enumerate(terms) if not term.reason}
    patients = eyes["patient"].to_numpy()[fitted]
    results, reason = _fit(pd.DataFrame(free), follow_up[fitted], patients)
    rows = []
    for place, term in enumerate(terms):
        numbers = results.get(place, [np.nan] * len(_RESULTS))
        why = term.reason or reason
        rows.append((term.variable, term.typed, term.level, term.eyes, *numbers, why))
    return pd.DataFrame(rows, columns=_COLUMNS)


def _terms(name: str, values: pd.Series, patients: pd.Series, converted: Flags) -> Iterator[_Term]:
    if values.isna().all():
        return
    numbers = pd.to_numeric(values.astype(str), errors="coerce")
    if numbers.notna().equals(values.notna()):
        unusual = (numbers.notna() & (numbers != numbers.mode()[0])).to_numpy()
        few = not unusual.any() or is_small(patients, unusual, numbers.notna().to_numpy())
        reason = f"it varies in fewer than {MIN_PATIENTS} patients" if few else None
        yield _Term(name, _PER_UNIT, _PER_UNIT, numbers.fillna(numbers.mean()).to_numpy(), reason)
        return
    words = _pooled(values.astype(str).mask(values.isna(), _NOT_GIVEN), patients)
    with_events = set(words[converted])
    order = sorted(_commonest(words), key=lambda w: (w not in with_events, w.startswith("(")))
    for number, word in enumerate(order if len(order) > 1 else [], 1):
        level = word if word in _NEUTRAL or name == _FELLOW_EYE else f"Category {number}"
        reason = None if word in with_events else "none of these eyes converted"
        rows = (words == word).to_numpy(float)
        yield _Term(name, word, level, rows, REFERENCE if number == 1 else reason)


def _pooled(words: pd.Series, patients: pd.Series) -> pd.Series:
    """Rare categories become one, which joins the commonest if it is still a small group."""
    rare = (patients.groupby(words).transform("nunique") < MIN_PATIENTS).to_numpy()
    if rare.all() or not is_small(patients, rare):
        return words.mask(rare, _OTHERS)
    return words.mask(rare, _commonest(words[~rare])[0])


def _commonest(words: pd.Series) -> list[str]:
    counts = words.value_counts()
    return sorted(counts.index, key=lambda word: (-counts[word], word))


def _without_repeats(terms: list[_Term], fitted: Flags) -> list[_Term]:
    """Two variables may be blank in the same eyes, or say the same in other words."""
    design, checked = [np.ones(fitted.sum())], []
    for term in terms:
        if not term.reason:
            wider = [*design, term.values[fitted]]
            if not fitted.any() or np.linalg.matrix_rank(np.array(wider)) == len(wider):
                design = wider
            else:
                term = replace(term, reason="the rows above already determine it")
        checked.append(term)
    return checked


def _fit(
    design: pd.DataFrame, follow_up: FollowUp, patients: np.ndarray
) -> tuple[dict[int, list[float]], str | None]:
    """The `_RESULTS` of each column, or why there are none."""
    converting = len(set(patients[follow_up.converted]))
    if design.empty or converting < max(MIN_PATIENTS, 2 * design.shape[1]):
        return {}, "too few patients converted for this many terms"
    # lifelines takes a small variance for a fault, whatever the unit.
    spread = design.std().to_numpy()
    x = ((design - design.mean()) / spread).add_prefix("x")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", ConvergenceWarning)
            table = x.assign(months=follow_up.months, event=follow_up.converted)
            model = CoxPHFitter().fit(table, "months", "event")
    except (ConvergenceError, ConvergenceWarning):
        return {}, "the Cox model did not converge"
    beta = model.params_.to_numpy()
    influence = _score_residuals(x.to_numpy(), beta, follow_up) @ model.variance_matrix_.to_numpy()
    error = np.linalg.norm(pd.DataFrame(influence).groupby(patients).sum(), axis=0)
    logs = beta[:, None] + error[:, None] * norm.ppf([0.5, 0.025, 0.975])
    results = np.c_[np.exp(logs / spread[:, None]), 2 * norm.sf(np.abs(beta) / error)]
    return dict(zip(design.columns, results.tolist(), strict=True)), None


def _score_residuals(x: Floats, beta: Floats, follow_up: FollowUp) -> Floats:
    """Each eye's share of the score, (eyes, terms), with Efron's ties (Therneau and Grambsch 2000).

    Those of lifelines take tied conversions in the order of the rows, and visits tie often.
    """
    risk, residuals = np.exp(x @ beta), np.zeros_like(x)
    for month in np.unique(follow_up.months[follow_up.converted]):
        at_risk = follow_up.months >= month
        own, events = x[at_risk], (follow_up.converted & (follow_up.months == month))[at_risk]
        # The tied events happen in turn, and at each turn every one of them is less at risk.
        turns = np.arange(events.sum())[:, None] / events.sum()
        shares = risk[at_risk] * (1 - turns * events)
        shares /= shares.sum(axis=1, keepdims=True)
        means = shares @ own
        expected = shares.sum(axis=0)[:, None] * own - shares.T @ means
        residuals[at_risk] += events[:, None] * (own - means.mean(axis=0)) - expected
    return residuals
