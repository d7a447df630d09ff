"""How well a score ranks scans.

`outcome` is 1 for a case, 0 for a control, or NaN for unknown, which is left out. `outcome` and
`score` are (scans,). A metric that lacks a class is NaN.

A case is compared only with the controls of its own `stratum`, such as its fold. Each fold's model
expects the other folds' rate of conversion, so ranking scans across folds biases every one of
these metrics downwards (Parker, Günter and Bedo 2007).
"""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from amdprog.evaluation.bootstrap import Flags, Floats, Indices, Weights, ratio
from amdprog.evaluation.censoring import FollowUp


def auc(outcome: ArrayLike, score: ArrayLike, stratum: ArrayLike = 0) -> float:
    """The area under the ROC curve, with a tie counting half."""
    outcome, score = np.asarray(outcome, dtype=float), np.asarray(score, dtype=float)
    return float(weighted_auc(outcome, score, Weights.equal(len(score)), stratum)[0])


def weighted_auc(
    outcome: Floats, score: Floats, weights: Weights, stratum: ArrayLike = 0
) -> Floats:
    """The Mann–Whitney statistic: the share of case–control pairs in which the case scores higher.

    This is the mean of the strata's AUCs, weighted by their pairs. With censoring weights, it is
    the cumulative/dynamic AUC (Uno et al. 2007).
    """
    if np.isnan(score[~np.isnan(outcome)]).any():
        return np.full(weights.columns, np.nan)
    rank, strata = _numbered(score, len(score)), _numbered(stratum, len(score))
    return ratio(*_count_pairs(outcome == 1, outcome == 0, rank, strata, weights))


def expected_auc(truth: Floats, score: Floats, stratum: ArrayLike = 0) -> float:
    """The AUC with each scan a case of weight `truth`, and a control of the remaining weight.

    `truth` is the true chance, so this has none of the noise of the outcomes that were drawn.
    """
    outcome = np.repeat([1.0, 0.0], len(truth))
    weights = Weights.of(np.r_[truth, 1 - truth][:, None])
    strata = np.tile(_numbered(stratum, len(score)), 2)
    return float(weighted_auc(outcome, np.tile(score, 2), weights, strata)[0])


def concordance(
    follow_up: FollowUp,
    horizon_months: float,
    score: Floats,
    weights: Weights,
    stratum: ArrayLike = 0,
) -> Floats:
    """The concordance index of Harrell et al. (1982), with follow-up cut at the horizon.

    Of the pairs in which one eye is known to convert first, it is the share in which that eye
    scored higher. They are counted by halving, as in a merge sort: the times of conversion are cut
    into blocks of 2, 4, 8, …, and each block pairs the conversions in its first half with the
    scans that last into its second half. Every pair meets in exactly one block.
    """
    event = follow_up.events(horizon_months) == 1
    times = np.unique(follow_up.months[event])
    times_outlasted = times.searchsorted(follow_up.months, "right") - event
    rank, strata = _numbered(score, len(score)), _numbered(stratum, len(score))
    counts = np.zeros((2, weights.columns))
    for half in 2 ** np.arange(len(times).bit_length()):
        block, place = np.divmod(times_outlasted, 2 * half)
        later = place >= half
        groups = strata * (block.max() + 1) + block
        counts += _count_pairs(event & ~later, later, rank, groups, weights)
    return ratio(*counts)


def average_precision(
    outcome: Floats, score: Floats, weights: Weights, stratum: ArrayLike = 0
) -> Floats:
    """The area under the precision–recall curve: the mean over cases of the precision at its score.

    The curve is taken as steps, since interpolation would flatter it (Davis and Goadrich 2006).
    """
    area, cases = np.zeros((2, weights.columns))
    for hits, false_alarms in _flagged(outcome, score, weights, stratum):
        flagged, has_controls = hits + false_alarms, false_alarms[-1] > 0
        precision = hits / np.where(flagged > 0, flagged, 1)
        area += has_controls * (np.diff(hits, axis=0) * precision[1:]).sum(axis=0)
        cases += has_controls * hits[-1]
    return ratio(area, cases)


def sensitivity_at(
    specificities: ArrayLike,
    outcome: Floats,
    score: Floats,
    weights: Weights,
    stratum: ArrayLike = 0,
) -> Floats:
    """The best sensitivity of any threshold at least this specific: (specificities, resamples).

    Each stratum has its own threshold, and counts by its pairs, as in `roc_curve`.
    """
    # The allowance keeps 1 − 0.9 of 10 controls from rounding down to none.
    rates, columns = 1 - np.asarray(specificities) + 1e-12, np.arange(weights.columns)
    total, pairs = np.zeros((len(rates), len(columns))), np.zeros(len(columns))
    for hits, false_alarms in _flagged(outcome, score, weights, stratum):
        controls = false_alarms[-1]
        last = np.array([(false_alarms <= rate * controls).sum(axis=0) - 1 for rate in rates])
        total += hits[last, columns] * controls
        pairs += hits[-1] * controls
    return ratio(total, pairs)


def roc_curve(
    false_positive_rates: Floats, outcome: Floats, score: Floats, stratum: ArrayLike = 0
) -> Floats:
    """The ROC curve's height at each rate. Tied scores give a slope, as they do in the AUC.

    The strata's curves are averaged vertically (Fawcett 2006), weighted by their pairs, so that
    the area under the result is the AUC.
    """
    total, pairs = np.zeros(len(false_positive_rates)), 0
    if np.isnan(score).any():
        return total * np.nan
    for of_cases, of_controls in _classes(outcome, stratum):
        cases, controls = np.sort(-score[of_cases]), np.sort(-score[of_controls])
        cuts = np.union1d(cases, controls)
        x, y = (np.r_[0, of.searchsorted(cuts, "right") / of.size] for of in (controls, cases))
        total += cases.size * controls.size * np.interp(false_positive_rates, x, y)
        pairs += cases.size * controls.size
    return ratio(total, pairs)


def delong_p_value(
    outcome: Floats, first: Floats, second: Floats, stratum: ArrayLike = 0, *, by_pairs: bool = True
) -> float | None:
    """The test of DeLong et al. (1988), two-sided, for equal AUCs of two scores on the same scans.

    The Morph-SSL paper uses it. It takes every scan as independent. Strata count by their pairs, as
    in the AUC, or else equally, and each needs two scans of each class. None if no stratum has
    them, or when the difference has no variance.
    """
    difference = variance = 0.0
    for cases, controls in _classes(outcome, stratum):
        if min(cases.sum(), controls.sum()) >= 2:
            of_cases, of_controls = (
                _placements(first[these], first[those]) - _placements(second[these], second[those])
                for these, those in ((cases, controls), (controls, cases))
            )
            weight = float(len(of_cases) * len(of_controls)) if by_pairs else 1.0
            difference += weight * of_cases.mean()
            variance += weight**2 * sum(of.var(ddof=1) / len(of) for of in (of_cases, of_controls))
    return math.erfc(abs(difference) / math.sqrt(2 * variance)) if variance > 0 else None


def sensitivity_specificity(outcome: Floats, positive: Flags, weights: Weights) -> Floats:
    """Of the decisions `positive`, with unknown outcomes left out: (2, resamples)."""
    sides = (outcome == 1, positive), (outcome == 0, ~positive)
    return np.array([ratio(weights.total(of & right), weights.total(of)) for of, right in sides])


def youden_threshold(outcomes: ArrayLike, probabilities: ArrayLike) -> float:
    """The one threshold that maximises Youden's (1950) J, averaged over horizons, as in Morph-SSL.

    A scan is positive when its probability is at least the threshold.

    Both are (scans, horizons), with NaN for an unknown outcome. A horizon that lacks a class is
    left out, and if all do, the result is NaN. Of equally good thresholds it takes the highest,
    then moves it halfway down to the next probability, which changes no decision on these scans
    and leaves a margin for new ones.
    """
    horizons = zip(np.asarray(outcomes).T, np.asarray(probabilities, dtype=float).T, strict=True)
    classes = [(np.sort(p[outcome == 1]), np.sort(p[outcome == 0])) for outcome, p in horizons]
    classes = [(cases, controls) for cases, controls in classes if cases.size and controls.size]
    if not classes:
        return float("nan")
    candidates = np.unique(np.concatenate([np.r_[pair] for pair in classes]))
    j = np.mean(
        [
            controls.searchsorted(candidates) / controls.size
            - cases.searchsorted(candidates) / cases.size
            for cases, controls in classes
        ],
        axis=0,
    )
    best = np.flatnonzero(j >= j.max() - 1e-12)[-1]
    below, at = candidates[max(best - 1, 0)], candidates[best]
    return float(max((below + at) / 2, np.nextafter(below, at)))


def _numbered(values: ArrayLike, scans: int) -> Indices:
    """Each scan's place among the distinct values, from 0."""
    return np.unique(np.broadcast_to(values, scans), return_inverse=True)[1]


def _classes(outcome: Floats, stratum: ArrayLike) -> Iterator[tuple[Flags, Flags]]:
    """The cases and the controls of each stratum that has both."""
    strata, cases, controls = _numbered(stratum, len(outcome)), outcome == 1, outcome == 0
    for number in np.intersect1d(strata[cases], strata[controls]):
        yield cases & (strata == number), controls & (strata == number)


def _count_pairs(
    cases: Flags, controls: Flags, rank: Indices, strata: Indices, weights: Weights
) -> Floats:
    """The weight of the pairs within strata whose case ranks higher, and of all: (2, resamples)."""
    # On one axis the strata follow one another, between edges, so one running total serves all.
    edges = (len(rank) + 1) * np.arange(strata.max(initial=0) + 2)
    place = edges[strata] + 1 + rank
    levels = np.sort(np.concatenate([edges, np.unique(place[cases])]))
    level, at_edges = levels.searchsorted(place), levels.searchsorted(edges)
    at_level = weights.histogram(level, len(levels), cases)
    below = weights.histogram(level, len(levels), controls).cumsum(axis=0)
    if (tied := controls & (levels[level] == place)).any():
        below -= weights.histogram(level, len(levels), tied) / 2
    of_cases, before = np.add.reduceat(at_level, at_edges[:-1]), below[at_edges]
    concordant = np.einsum("lr,lr->r", at_level, below) - (of_cases * before[:-1]).sum(axis=0)
    return np.array([concordant, (of_cases * np.diff(before, axis=0)).sum(axis=0)])


def _flagged(
    outcome: Floats, score: Floats, weights: Weights, stratum: ArrayLike
) -> Iterator[tuple[Floats, Floats]]:
    """For each stratum, the weights of cases and of controls that each threshold flags.

    The thresholds go from flagging none, through the cases' scores, to flagging all.
    """
    for cases, controls in _classes(outcome, stratum):
        thresholds = np.unique(-score[cases])
        first, size = 1 + thresholds.searchsorted(-score), len(thresholds) + 2
        hits, false_alarms = (weights.histogram(first, size, side) for side in (cases, controls))
        yield hits.cumsum(axis=0), false_alarms.cumsum(axis=0)


def _placements(scores: Floats, others: Floats) -> Floats:
    """The share of the other class that each score exceeds."""
    ranked = np.sort(others)
    return (ranked.searchsorted(scores) + ranked.searchsorted(scores, "right")) / (2 * len(ranked))
