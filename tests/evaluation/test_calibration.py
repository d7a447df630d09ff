import numpy as np
import pytest
from lifelines import KaplanMeierFitter
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sksurv import metrics

from amdprog.evaluation.bootstrap import Weights
from amdprog.evaluation.calibration import (
    brier_score,
    calibration_groups,
    calibration_slope,
    net_benefit,
)
from amdprog.evaluation.censoring import FollowUp
from tests.evaluation.samples import followed, resamples, structured


def test_the_brier_score_agrees_with_scikit_survival():
    follow_up, predicted, weights = followed(3, ties=False)
    expected = []
    for rows in resamples(weights):
        sample = structured(follow_up[rows])
        expected += list(metrics.brier_score(sample, sample, 1 - predicted[rows], [12])[1])
    adjusted = follow_up.censoring_weights(12, weights)
    assert brier_score(follow_up.events(12), predicted, adjusted) == pytest.approx(expected)


@pytest.mark.parametrize("size", [150, 3000])
@pytest.mark.parametrize("power", [0.05, 1, 3])
def test_the_slope_agrees_with_scikit_learn(power, size):
    follow_up, predicted, weights = followed(4, size, ties=False)
    events, adjusted = follow_up.events(12), follow_up.censoring_weights(12, weights)
    predicted = predicted**power
    regression = LogisticRegression(C=1e12, solver="newton-cholesky", tol=1e-10)
    x = logit(predicted)[:, None]
    expected = [regression.fit(x, events, column).coef_.item() for column in adjusted.matrix().T]
    assert calibration_slope(events, predicted, adjusted) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    "predicted", [[0.3] * 4, [0.1, 0.2, 0.7, 0.8], [0, 0, 1, 1], [0.1, 0.5, 0.5, 0.9]]
)
def test_no_slope_for_constant_or_separating_predictions(predicted):
    slope = calibration_slope(np.array([0.0, 0, 1, 1]), np.array(predicted), Weights.equal(4))
    assert np.isnan(slope).all()


def test_no_slope_for_a_resample_that_leaves_out_the_only_misranked_scan():
    predicted = np.linspace(0.01, 0.99, 2000)
    events, matrix = (predicted > 0.7).astype(float), np.ones((2000, 2))
    events[1000], matrix[1000, 1] = 1, 0
    whole, resampled = calibration_slope(events, predicted, Weights.of(matrix))
    assert whole > 10
    assert np.isnan(resampled)


def test_groups_rise_and_expect_equally_many_conversions():
    predicted = np.random.default_rng(0).beta(1, 9, 2000)
    groups = calibration_groups(predicted)
    assert np.all(np.diff(groups[predicted.argsort()]) >= 0)
    assert np.bincount(groups, predicted)[1:] == pytest.approx([predicted.sum() / 5] * 5, abs=1)
    assert set(calibration_groups(np.full(9, 0.2))) == {1}


def test_net_benefit_without_censoring_is_a_count():
    # Of ten scans, three converting and two other scans are flagged at odds of 1 to 4.
    follow_up = FollowUp(np.repeat([5.0, 20], [4, 6]), np.repeat([True, False], [4, 6]))
    predicted = np.array([0.9, 0.5, 0.2, 0.1, 0.6, 0.3, 0.1, 0.1, 0.1, 0.1])
    assert net_benefit(follow_up, 12, predicted, np.array([0.2, 0.95])) == pytest.approx(
        [3 / 10 - 2 / 10 / 4, 0]
    )


def test_net_benefit_with_censoring_agrees_with_lifelines():
    follow_up, predicted, _ = followed(5)
    flagged = predicted >= 0.4
    curve = KaplanMeierFitter().fit(follow_up.months[flagged], follow_up.converted[flagged])
    true, false = flagged.mean() * np.array([1 - curve.predict(12), curve.predict(12)])
    assert net_benefit(follow_up, 12, predicted, np.array([0.4])) == pytest.approx(
        true - false * 0.4 / 0.6
    )
