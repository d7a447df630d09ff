from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import fisk

from amdprog.conversion.likelihood import Labels
from amdprog.conversion.regression import SurvivalRegression, fit_regression
from amdprog.conversion.teaching import Sample, teach
from amdprog.evaluation.discrimination import expected_auc
from amdprog.params import TtcParams

SIZE, SLOPE, SEEDS = 12, 1.4, range(8)
YEAR = torch.tensor([0.0, 12.0])


def risk(x):
    return 0.7 * (x[:, 0] + x[:, 1])


def sample(rng, eyes, risk=risk):
    x = rng.normal(size=(eyes, SIZE))
    month = fisk.rvs(SLOPE, scale=40 * np.exp(-risk(x)), random_state=rng)
    t_plus = np.where(month > 24, np.inf, np.ceil(month / 4) * 4)
    scans = pd.DataFrame({"t_minus": np.minimum(t_plus - 4, 24), "t_plus": t_plus})
    scans = scans.assign(patient=scans.index, eye="OD")
    return Sample(Labels.of(scans, frozenset(scans.index)), torch.tensor(x, dtype=torch.float32))


def before_and_after(graded, dated):
    before = SurvivalRegression(SIZE)
    out_of_fold = fit_regression(before, graded.vectors[None], graded.labels, TtcParams())
    after = deepcopy(before)
    return before, after, teach(after, out_of_fold, graded, dated, TtcParams())


def on_fresh_eyes(regression):
    """The expected AUC, and the true risk over the forecast."""
    x = np.random.default_rng(99).normal(size=(2000, SIZE))
    truth = fisk.cdf(12, SLOPE, scale=40 * np.exp(-risk(x)))
    p = regression(torch.tensor(x, dtype=torch.float32), YEAR).detach().numpy()[:, 1]
    return expected_auc(truth, p), truth.mean() / p.mean()


def mean_results(dated_risk, graded_eyes=50):
    results = []
    for rng in map(np.random.default_rng, SEEDS):
        graded, dated = sample(rng, graded_eyes), sample(rng, 500, dated_risk)
        before, after, lesson = before_and_after(graded, dated)
        results.append([on_fresh_eyes(before)[0], *on_fresh_eyes(after), lesson.share])
    return np.mean(results, axis=0)


def test_right_dates_are_worth_nearly_as_much_as_grades():
    before, after, _, share = mean_results(risk)
    everyone, best = sample(np.random.default_rng(0), 550), SurvivalRegression(SIZE)
    fit_regression(best, everyone.vectors[None], everyone.labels, TtcParams())
    assert before + 0.03 < after > on_fresh_eyes(best)[0] - 0.015
    assert share > 0.6


def test_random_dates_cost_nothing():
    before, after, _, share = mean_results(lambda x: 0 * x[:, 0])
    assert after > before - 0.01
    assert share < 0.05


@pytest.mark.parametrize("wrong", [lambda x: x[:, 5], lambda x: -risk(x)])
def test_dates_that_follow_something_else_are_seldom_believed(wrong):
    """Fifty graded eyes may by chance agree with them."""
    assert mean_results(wrong)[-1] < 0.1


def test_the_level_of_risk_comes_from_the_grades_alone():
    _, _, true_over_forecast, share = mean_results(lambda x: risk(x) + 1, graded_eyes=100)
    assert share > 0.6
    assert true_over_forecast == pytest.approx(1, abs=0.2)


def test_a_covariate_that_the_archive_lacks_keeps_its_weight_and_detection_stays():
    rng = np.random.default_rng(0)
    graded, dated = sample(rng, 100), sample(rng, 500)
    dated.vectors[:, 0] = torch.nan
    before, after, _ = before_and_after(graded, dated)
    assert after.weight[1, 0] == before.weight[1, 0] > 0
    assert (after.weight[1, 1:] != before.weight[1, 1:]).all()
    assert torch.equal(after.weight[0], before.weight[0])
    assert after.bias[0] == before.bias[0]
