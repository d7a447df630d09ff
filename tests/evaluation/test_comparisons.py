import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from amdprog.cohort.outcomes import outcome_at
from amdprog.evaluation.comparisons import compare_predictions
from amdprog.evaluation.discrimination import delong_p_value
from amdprog.evaluation.evaluate import evaluate, summary
from amdprog.evaluation.predictions import MismatchError
from amdprog.reporting.results.verdicts import input_verdicts
from tests.evaluation.cohorts import draw_visits, predict

VISITS = draw_visits(np.random.default_rng(0))
FOLD = pd.factorize(VISITS["patient"])[0] % 3


def model(seed, noise):
    return predict(VISITS, np.random.default_rng(seed), noise).assign(fold=FOLD, threshold=0.3)


def lines(predictions, reference=None):
    found = compare_predictions(VISITS, predictions, reference, resamples=200, seed=0)
    return pd.DataFrame(found).set_index(["protocol", "months"])


def by_fold(score, predictions, months):
    outcome, p = outcome_at(VISITS, months), predictions[f"p_{months}m"].to_numpy()
    folds = [(n == FOLD) & ~np.isnan(outcome) for n in range(3)]
    return np.array([score(outcome[rows], p[rows]) for rows in folds])


def test_a_row_is_scikit_learns_figures_over_folds_less_the_references():
    poor, good = model(1, 3.0), model(1, 0.0)
    line = lines(poor.sample(frac=1, random_state=0), good).loc["paper", 12]
    aucs = by_fold(roc_auc_score, poor, 12)
    balanced = by_fold(lambda y, p: balanced_accuracy_score(y, p >= 0.3), poor, 12)
    assert (line.auc, line.auc_sd) == pytest.approx((aucs.mean(), aucs.std(ddof=1)))
    assert line.balanced_accuracy == pytest.approx(balanced.mean())
    assert line.difference == pytest.approx(aucs.mean() - by_fold(roc_auc_score, good, 12).mean())
    assert line.difference_ci_high < 0
    assert line.p_delong_by_scan < line.p_by_patient < 0.05


def test_a_row_does_not_differ_from_itself_and_a_reference_has_no_tests():
    same = lines(model(1, 1.0), model(1, 1.0))
    assert (same["difference"] == 0).all()
    assert (same["p_by_patient"] == 1).all()
    assert lines(model(1, 1.0))[["difference", "p_by_patient"]].isna().all(axis=None)


def test_delong_tests_the_mean_over_folds_and_not_their_scales():
    ours = model(1, 1.0)
    rescaled = ours.assign(p_12m=ours["p_12m"] * np.array([1, 0.5, 0.1])[FOLD])
    line = lines(rescaled, ours).loc["paper", 12]
    assert line.difference == 0
    assert np.isnan(line.p_delong_by_scan)

    outcome, first, second = outcome_at(VISITS, 12), ours["p_12m"], model(2, 1.0)["p_12m"]
    columns = outcome, first.to_numpy(), second.to_numpy()
    twice = (np.tile(column, 2) for column in columns)
    doubled = delong_p_value(*twice, np.repeat([1, 2], len(outcome)))
    assert norm.isf(doubled / 2) == pytest.approx(2**0.5 * norm.isf(delong_p_value(*columns) / 2))


def test_falling_predictions_are_counted_between_neighbouring_horizons():
    falling = model(1, 1.0)
    falling.loc[:4, "p_12m"] = falling["p_6m"] / 2
    falling.loc[10:11, "p_18m"] = 0.0
    assert lines(falling).loc["paper", "falls"].tolist() == [0, 0, 5, 2]


def test_experiments_on_other_folds_are_not_compared():
    with pytest.raises(MismatchError, match="same folds"):
        lines(model(1, 1.0), model(1, 1.0).assign(fold=FOLD[::-1]))


MONTHS = 0, 6, 12, 18, 24
SETTINGS = {"resamples": 60, "seed": 0}


@pytest.fixture(scope="module")
def visits():
    return draw_visits(np.random.default_rng(0), 120).drop(columns=["site", "age", "sex"])


@pytest.fixture(scope="module")
def models(visits):
    noises = {"model": 0.3, "oracle": 0, "only:clinical": 9, "only:encoder": 0.6, "scan": 0.5}
    rng = np.random.default_rng(1)
    return {name: predict(visits, rng, noise, MONTHS) for name, noise in noises.items()}


@pytest.fixture(scope="module")
def results(visits, models):
    names = ("only:clinical", "only:encoder", "scan")
    variants = pd.concat([models[name].assign(variant=name) for name in names])
    truth = models["oracle"].assign(**{f"p_{t}m": forecast(models["oracle"], t) for t in MONTHS})
    return evaluate(
        visits,
        models["model"],
        baselines={"untrained": models["only:encoder"]},
        variants=variants,
        oracle=truth,
        horizons=[24],
        **SETTINGS,
    )


def forecast(table, months):
    return (table[f"p_{months}m"] - table["p_0m"]) / (1 - table["p_0m"])


def reference_auc(visits, table, months):
    known = visits.eval("0 < t_plus <= @months or t_minus >= @months")
    score = forecast(table, months).map("{:.12g}".format).astype(float)  # The rest is rounding.
    return roc_auc_score(visits["t_plus"][known] <= months, score[known])


def test_the_horizons_are_the_studys_and_the_headline(visits, models, results):
    found = results.metrics
    assert found["horizons_months"] == [12, 24]
    assert found["forecast"]["auc_24m"] == pytest.approx(reference_auc(visits, models["model"], 24))
    assert [key for key in summary(found) if key.startswith("auc")] == ["auc_12m", "auc_24m"]
    assert set(results.tables["enrichment"]["months"]) == {12, 24}
    assert [t for t in MONTHS if found["paper"].get(f"auc_{t}m")] == [0, 6, 12, 18]


def test_a_horizon_that_the_model_does_not_answer_says_so(visits, models):
    given = models["model"].drop(columns="p_18m").assign(p_24m=np.nan, threshold=0.2)
    found = evaluate(visits, given, **SETTINGS).metrics
    assert found["horizons_months"] == [6, 12, 24]
    for section, key in [("forecast", "auc_24m"), ("paper", "balanced_accuracy_18m")]:
        assert found[section][key] is None
        assert "gives no forecast" in found[section][f"{key}_reason"]


def test_each_variant_is_paired_with_the_model(visits, models, results):
    inputs, ours = results.metrics["inputs"], reference_auc(visits, models["model"], 12)
    for name, found in {
        "only:clinical": inputs["only"]["clinical"],
        "scan": inputs["scan"],
    }.items():
        theirs = reference_auc(visits, models[name], 12)
        assert found["forecast"]["auc_12m"] == pytest.approx(theirs)
        assert found["forecast"]["model_lead_12m"] == pytest.approx(ours - theirs)
    alone = evaluate(visits, models["scan"], horizons=[12], **SETTINGS).metrics["forecast"]
    for key in ("observed_expected_12m", "calibration_slope_12m_ci"):
        assert inputs["scan"]["forecast"][key] == pytest.approx(alone[key])


def test_a_gain_is_claimed_only_above_zero(results):
    image, pretraining = input_verdicts(results.metrics, {"encoder": "Morph-SSL"})
    assert "image and clinical data beats the clinical data alone" in image.claim
    assert results.metrics["inputs"]["pretraining"]["forecast"]["model_lead_12m_ci"] == [0, 0]
    assert "Morph-SSL alone does not beat the untrained encoder" in pretraining.claim


def test_a_variant_of_other_scans_is_refused(visits, models):
    variants = models["scan"][1:].assign(variant="scan")
    with pytest.raises(MismatchError, match="variant 'scan' did not score the same scans"):
        evaluate(visits, models["model"], variants=variants, **SETTINGS)


def test_the_expected_auc_is_the_mean_over_drawn_outcomes(visits, models, results):
    dry = visits["t_plus"] > 0
    truth, score = (forecast(models[name], 24)[dry] for name in ("oracle", "model"))
    outcomes = np.random.default_rng(0).random((200, len(truth))) < truth.to_numpy()
    mean = roc_auc_score(outcomes.ravel(), np.tile(score, len(outcomes)))
    found = results.metrics["forecast"]["expected_auc_24m"]
    assert found == pytest.approx(mean, abs=0.004)
    clinical = results.metrics["inputs"]["only"]["clinical"]["forecast"]["expected_auc_24m"]
    assert clinical < found < results.metrics["oracle"]["expected_auc_24m"]
