import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr
from sklearn.metrics import mean_absolute_error, r2_score
from sklearn.preprocessing import StandardScaler

from amdprog.evaluation.bootstrap import Weights
from amdprog.next_visit.evaluation import Estimates, image_metrics, r_squared, scaled_error


def scores(patients=30, copies=1):
    rng = np.random.default_rng(0)
    last, change = rng.normal(300, 20, patients), rng.normal(1, 2, patients)
    table = pd.DataFrame(
        {
            "patient": np.arange(patients).astype(str),
            "x_repeat_last": last,
            "x_true": last + change,
            "x_cvae": last + change + rng.normal(0, 1, patients),
            "mse_model": (model := rng.uniform(1, 5, patients)),
            "mse_baseline": 2 * model,
        }
    )
    return Estimates(pd.concat([table] * copies), "there are none", resamples=200, seed=0)


def test_the_tables_scores_are_scikit_learns_under_any_weights():
    rng = np.random.default_rng(1)
    truth, predicted = rng.normal(5, 3, (2, 40))
    weights = Weights.of(rng.integers(0, 4, (40, 3)).astype(float))
    for n, column in enumerate(weights.table.T):
        scale = StandardScaler().fit(truth[:, None], sample_weight=column).transform
        error = mean_absolute_error(
            *map(scale, (truth[:, None], predicted[:, None])), sample_weight=column
        )
        assert scaled_error(truth, predicted, weights)[n] == pytest.approx(error)
        r2 = r2_score(truth, predicted, sample_weight=column)
        assert r_squared(truth, predicted, weights)[n] == pytest.approx(r2)


def test_repeating_the_last_visit_shines_on_the_value_and_not_on_the_change():
    repeat, model = (scores().regression("x", method) for method in ("repeat_last", "cvae"))
    assert repeat["r2"] > 0.9
    assert repeat["r2_change"] <= 0 < model["r2_change_ci"][0]
    table = scores().table
    changes = (table[name] - table["x_repeat_last"] for name in ("x_true", "x_cvae"))
    assert model["r2_change"] == pytest.approx(r2_score(*changes), abs=1e-3)


def test_more_sequences_of_the_same_patients_do_not_narrow_an_interval():
    assert scores(copies=5).errors("model", "baseline") == scores().errors("model", "baseline")


def test_a_ratio_is_taken_within_each_resample():
    found = scores().errors("model", "baseline")
    assert found["mse_model_ci"][0] < found["mse_model"] < found["mse_model_ci"][1]
    assert found["ratio_to_baseline_ci"] == [0.5, 0.5]


def test_too_few_patients_give_a_reason_instead_of_a_number():
    none, one = scores(0).errors("model", "baseline"), scores(1, copies=3).regression("x", "cvae")
    assert (none["mse_model"], none["mse_model_reason"]) == (None, "there are none")
    assert one["r2"] is None
    assert "does not vary" in one["r2_reason"]
    few = scores(3).means(["mse_model"])
    assert few["mse_model"] > 0
    assert few["mse_model_ci"] is None
    json.dumps([none, one, few], allow_nan=False)


def test_image_figures_by_hand():
    inputs, truth = np.array([[0.0] * 5, [0.0] * 5, [3.0] * 5]), np.array([2, 3, 4, 6, 5.0])
    spread = np.arange(1.0, 6.0)
    found = image_metrics(2 + np.outer([-1, 0, 1], spread), inputs, truth)
    assert found == pytest.approx(
        {
            "mse_model": 30 / 5,
            "mse_repeat_last": 15 / 5,
            "mse_mean_of_inputs": 55 / 5,
            "mse_one_sample": 6 + 2 / 3 * 11,
            "spread": 3,
            "spread_error_correlation": spearmanr(spread, truth).statistic,
            "error_at_least_spread": 0,
            "error_at_most_spread": 3,
        }
    )
