import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lifelines import KaplanMeierFitter
from sksurv.metrics import cumulative_dynamic_auc

from amdprog.evaluation.bootstrap import Weights
from amdprog.evaluation.censoring import FollowUp
from amdprog.evaluation.discrimination import weighted_auc
from tests.evaluation.samples import followed, resamples, structured


@pytest.mark.parametrize("ties", [False, True])
def test_the_event_rate_agrees_with_lifelines(ties):
    follow_up, _, weights = followed(0, ties=ties)
    samples = [follow_up[rows] for rows in resamples(weights)]
    expected = [1 - KaplanMeierFitter().fit(s.months, s.converted).predict(12) for s in samples]
    assert follow_up.event_rate(12, weights) == pytest.approx(expected, abs=1e-12)


def test_the_weighted_auc_agrees_with_scikit_survival():
    follow_up, predicted, weights = followed(1, ties=False)
    expected = []
    for rows in resamples(weights):
        sample = structured(follow_up[rows])
        expected.append(cumulative_dynamic_auc(sample, sample, predicted[rows], [12])[1])
    adjusted = follow_up.censoring_weights(12, weights)
    assert weighted_auc(follow_up.events(12), predicted, adjusted) == pytest.approx(expected)


@given(st.lists(st.tuples(st.integers(0, 15), st.booleans(), st.integers(0, 3)), max_size=25))
def test_the_weights_keep_their_sum_and_leave_the_lost_none(scans):
    months, converted, counts = np.array([*scans, (12, False, 1)], float).T
    adjusted = (
        FollowUp(months, converted == 1).censoring_weights(12, Weights.of(counts[:, None])).matrix()
    )
    assert adjusted.sum() == pytest.approx(counts.sum())
    assert not adjusted[(months < 12) & (converted == 0)].any()


def test_there_is_no_rate_past_the_end_of_follow_up():
    follow_up = FollowUp(np.array([3.0, 8.0]), np.array([True, False]))
    assert follow_up.event_rate(6, Weights.equal(2)) == 0.5
    assert np.isnan(follow_up.event_rate(12, Weights.equal(2))).all()


def test_when_a_conversion_is_dated():
    visits = np.array([2.0, 9.0]), np.array([7.0, np.inf])
    assert FollowUp.to_diagnosis(*visits).months.tolist() == [7, 9]
    assert FollowUp.to_conversion(*visits).months.tolist() == [4.5, 9]
    assert FollowUp.to_conversion(*visits).converted.tolist() == [True, False]
