import numpy as np
import pytest

from amdprog.evaluation.bootstrap import Estimate, Resamples, Weights, estimate, p_value


def weights_of(patients, resamples=50, seed=0):
    return Resamples.draw(patients, resamples=resamples, seed=seed).apply(Weights.matrix)


def test_a_patients_scans_are_drawn_together():
    weights = weights_of(["a", "b", "a", "c"])
    assert np.all(weights[:, 0] == 1)
    assert np.array_equal(weights[0], weights[2])
    assert np.all(weights[1:].sum(axis=0) == 3)
    assert weights.max() > 1


def test_draws_follow_the_seed_and_not_the_order_of_scans():
    patients = np.array(list("abcdefg"))
    assert np.array_equal(weights_of(patients), weights_of(patients[::-1])[::-1])
    assert not np.array_equal(weights_of(patients), weights_of(patients, seed=1))


def test_a_large_cohort_goes_in_blocks_that_cover_every_resample():
    drawn = Resamples.draw(np.arange(80_000) // 4, resamples=300, seed=0)
    widths = drawn.apply(lambda weights: np.full(weights.columns, weights.columns))
    assert widths.max() < 150
    assert np.array_equal(drawn.apply(lambda weights: weights.table[0]), drawn.counts[0])


def test_the_interval_holds_the_middle_95_percent():
    assert estimate(np.r_[7, np.arange(201.0)]) == Estimate(7, 5, 195)


def test_what_is_missing_has_its_reason():
    assert estimate(np.array([np.nan, 1]), "why") == Estimate(None, reason="why")
    fragile = np.r_[0.8, np.full(10, np.nan), np.ones(90)]
    assert estimate(fragile) == Estimate(0.8, reason="too few patients for an interval")
    assert p_value(fragile) is None


def test_p_counts_the_resamples_beyond_zero():
    assert p_value(np.r_[1, np.arange(-3.0, 196)]) == pytest.approx(2 * 5 / 200)
    assert p_value(np.zeros(100)) == 1
