import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lifelines.utils import concordance_index
from scipy.stats import norm
from sklearn import metrics
from sklearn.metrics import balanced_accuracy_score, recall_score, roc_auc_score

from amdprog.evaluation.bootstrap import Weights
from amdprog.evaluation.censoring import FollowUp
from amdprog.evaluation.discrimination import (
    auc,
    average_precision,
    concordance,
    delong_p_value,
    expected_auc,
    roc_curve,
    sensitivity_at,
    sensitivity_specificity,
    weighted_auc,
    youden_threshold,
)
from tests.evaluation.samples import followed, resamples, scored, share_of_pairs


def best_sensitivity(specificity):
    def reference(outcome, score):
        false, true, _ = metrics.roc_curve(outcome, score, drop_intermediate=False)
        return true[1 - false >= specificity - 1e-12].max()

    return lambda *sample: sensitivity_at([specificity], *sample)[0], reference


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("ours", "reference"),
    [
        (weighted_auc, metrics.roc_auc_score),
        (average_precision, metrics.average_precision_score),
        best_sensitivity(0.55),
        best_sensitivity(0.9),
    ],
)
def test_each_resample_agrees_with_scikit_learn(ours, reference, seed):
    outcome, score, weights = scored(seed, ties=seed % 2)
    known = [rows[~np.isnan(outcome[rows])] for rows in resamples(weights)]
    expected = [reference(outcome[rows], score[rows]) for rows in known]
    assert ours(outcome, score, weights) == pytest.approx(expected, abs=1e-12)


def test_a_specificity_that_is_met_exactly_counts():
    outcome, score = np.r_[np.zeros(10), 1, 1], np.r_[np.arange(10), 8.5, 20]
    assert sensitivity_at([0.9], outcome, score, Weights.equal(12)).item() == 1


@pytest.mark.parametrize("outcome", [[0, 0], [1, 1], [1, np.nan], [np.nan, np.nan]])
def test_a_missing_class_gives_nan(outcome):
    sample = np.array(outcome, float), np.array([0.2, 0.7]), Weights.equal(2)
    assert np.isnan(auc(*sample[:2]))
    assert np.isnan(average_precision(*sample)).all()
    assert np.isnan(sensitivity_at([0.9], *sample)).all()
    assert np.isnan(roc_curve(np.array([0.5]), *sample[:2])).all()


def test_a_nan_score_is_not_ranked_as_the_highest():
    assert np.isnan(auc([0, 1], [0.3, np.nan]))


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 5)), max_size=30))
def test_reversing_the_score_mirrors_the_auc(pairs):
    outcome, score = np.array([(0, 1), (1, 2), *pairs], float).T
    assert auc(outcome, score) + auc(outcome, -score) == pytest.approx(1)


def test_the_area_under_the_curve_is_the_auc():
    outcome, score, _ = scored(0)
    rates = np.linspace(0, 1, 20001)
    area = np.trapezoid(roc_curve(rates, outcome, score), rates)
    assert area == pytest.approx(auc(outcome, score), abs=1e-4)


@pytest.mark.parametrize("horizon", [1, 6, 18, 99])
@pytest.mark.parametrize("ties", [False, True])
def test_each_resample_agrees_with_lifelines(ties, horizon):
    follow_up, predicted, weights = followed(2, ties=ties)
    months, events = np.minimum(follow_up.months, horizon), follow_up.events(horizon)
    expected = [concordance_index(months[r], -predicted[r], events[r]) for r in resamples(weights)]
    assert concordance(follow_up, horizon, predicted, weights) == pytest.approx(expected, abs=1e-12)


def test_without_a_conversion_there_are_no_pairs():
    follow_up = FollowUp(np.array([3.0, 20.0]), np.array([False, True]))
    assert np.isnan(concordance(follow_up, 12, np.array([0.1, 0.2]), Weights.equal(2))).all()


def test_it_agrees_with_the_two_sample_jackknife():
    """For the AUC, leaving out one scan at a time gives exactly DeLong's variance."""
    outcome, first, _ = scored(0, 50)
    second = np.round(first + np.random.default_rng(1).normal(size=50), 1)
    known = np.flatnonzero(~np.isnan(outcome))

    def difference(rows):
        y = outcome[rows]
        return roc_auc_score(y, first[rows]) - roc_auc_score(y, second[rows])

    without = np.array([difference(known[known != scan]) for scan in known])
    classes = [without[outcome[known] == label] for label in (0, 1)]
    variance = sum((len(part) - 1) * part.var() for part in classes)
    expected = 2 * norm.sf(abs(difference(known)) / np.sqrt(variance))
    assert delong_p_value(outcome, first, second) == pytest.approx(expected)


def test_no_p_without_a_variance():
    outcome, score, _ = scored(0)
    assert delong_p_value(outcome, score, 2 * score) is None
    assert delong_p_value(np.array([0.0, 0, 1]), score[:3], score[3:6]) is None


@pytest.mark.parametrize("seed", range(2))
def test_no_threshold_has_a_better_mean_j(seed):
    columns = [scored(10 * seed + horizon, 40)[:2] for horizon in range(3)]
    outcomes, scores = np.transpose(columns, (1, 2, 0))

    def mean_j(threshold):
        known = [(y[~np.isnan(y)], p[~np.isnan(y)] >= threshold) for y, p in columns]
        return np.mean([balanced_accuracy_score(*pair, adjusted=True) for pair in known])

    best = max(map(mean_j, np.unique(scores)))
    assert mean_j(youden_threshold(outcomes, scores)) == pytest.approx(best)


def test_the_threshold_lies_midway_and_ignores_a_horizon_with_one_class():
    assert youden_threshold([[0, 0], [1, 0]], [[0.2, 0.3], [0.6, 0.9]]) == pytest.approx(0.4)


def test_neighbouring_floats_stay_apart():
    above = np.nextafter(0.5, 1)
    assert youden_threshold([[0], [1]], [[0.5], [above]]) == above


def test_no_threshold_without_both_classes():
    assert np.isnan(youden_threshold([[0], [np.nan]], [[0.1], [0.2]]))


def test_sensitivity_and_specificity_agree_with_scikit_learn():
    outcome, score, weights = scored(0)
    known, positive = ~np.isnan(outcome), score >= 0.5
    expected = recall_score(
        outcome[known], positive[known], average=None, sample_weight=weights.matrix()[known, 1]
    )
    assert sensitivity_specificity(outcome, positive, weights)[::-1, 1] == pytest.approx(expected)


def folds_of(outcome):
    """Of unequal sizes, and one of them has no case."""
    fold = np.random.default_rng(0).choice(list("aaabbcd"), len(outcome))
    return np.where((fold == "d") & (outcome == 1), "a", fold)


@pytest.mark.parametrize("ties", [False, True])
def test_the_auc_counts_the_pairs_within_each_fold(ties):
    outcome, score, weights = scored(0, ties=ties)
    fold = folds_of(outcome)
    paired = np.outer(outcome == 1, outcome == 0) & (fold[:, None] == fold)
    expected = share_of_pairs(paired, score, weights)
    assert weighted_auc(outcome, score, weights, fold) == pytest.approx(expected)
    rates = np.linspace(0, 1, 20001)
    area = np.trapezoid(roc_curve(rates, outcome, score, fold), rates)
    assert area == pytest.approx(expected[0], abs=1e-4)


def test_the_concordance_counts_the_pairs_within_each_fold():
    follow_up, predicted, weights = followed(2)
    months, event = follow_up.months, follow_up.events(18) == 1
    fold = folds_of(event)
    first = event[:, None] & ((months[:, None] < months) | ((months[:, None] == months) & ~event))
    expected = share_of_pairs(first & (fold[:, None] == fold), predicted, weights)
    assert concordance(follow_up, 18, predicted, weights, fold) == pytest.approx(expected)


def test_precision_and_sensitivity_are_scikit_learns_in_each_fold():
    outcome, score, _ = scored(1)
    fold, ones = folds_of(outcome), Weights.equal(len(outcome))
    parts = [
        (outcome[rows], score[rows]) for rows in ((fold == n) & ~np.isnan(outcome) for n in "abc")
    ]
    cases, controls = np.array([[np.sum(y == side) for y, _ in parts] for side in (1, 0)])
    precision = np.average(
        [metrics.average_precision_score(*part) for part in parts], weights=cases
    )
    assert average_precision(outcome, score, ones, fold).item() == pytest.approx(precision)
    best = np.average(
        [best_sensitivity(0.55)[1](*part) for part in parts], weights=cases * controls
    )
    assert sensitivity_at([0.55], outcome, score, ones, fold).item() == pytest.approx(best)


def test_delong_within_folds_agrees_with_the_jackknife_in_each():
    outcome, first, _ = scored(0, 70)
    second = np.round(first + np.random.default_rng(1).normal(size=70), 1)
    fold, total, variance = np.arange(70) % 3 == 0, 0, 0

    def difference(rows):
        return roc_auc_score(outcome[rows], first[rows]) - roc_auc_score(
            outcome[rows], second[rows]
        )

    for side in (True, False):
        known = np.flatnonzero((fold == side) & ~np.isnan(outcome))
        without = np.array([difference(known[known != scan]) for scan in known])
        classes = [without[outcome[known] == label] for label in (0, 1)]
        pairs = len(classes[0]) * len(classes[1])
        total += pairs * difference(known)
        variance += pairs**2 * sum((len(part) - 1) * part.var() for part in classes)
    expected = 2 * norm.sf(abs(total) / np.sqrt(variance))
    assert delong_p_value(outcome, first, second, fold) == pytest.approx(expected)


def test_a_model_that_knows_only_the_other_folds_rate_is_at_chance():
    rng = np.random.default_rng(0)
    fold = np.arange(200) % 5
    truth = rng.uniform(0.1, 0.5, 5)[fold]
    outcome = (rng.random(200) < truth).astype(float)
    score = np.array([outcome[fold != own].mean() for own in fold])
    assert auc(outcome, score) < 0.45
    assert auc(outcome, score, fold) == 0.5
    assert expected_auc(truth, score, fold) == pytest.approx(0.5)
