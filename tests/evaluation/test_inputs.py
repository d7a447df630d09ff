"""Other horizons, what each input adds, and the expected AUC."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from amdprog.evaluation.evaluate import MismatchError, evaluate, summary
from amdprog.reporting.wording import input_verdicts
from tests.evaluation.cohorts import draw_visits, predict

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
        rivals={"untrained": models["only:encoder"]},
        variants=variants,
        oracle=truth,
        horizons=[24],
        **SETTINGS,
    )


def forecast(table, months):
    return (table[f"p_{months}m"] - table["p_0m"]) / (1 - table["p_0m"])


def auc(visits, table, months):
    known = visits.eval("0 < t_plus <= @months or t_minus >= @months")
    score = forecast(table, months).map("{:.12g}".format).astype(float)  # The rest is rounding.
    return roc_auc_score(visits["t_plus"][known] <= months, score[known])


def test_the_horizons_are_the_studys_and_the_headline(visits, models, results):
    found = results.metrics
    assert found["horizons_months"] == [12, 24]
    assert found["forecast"]["auc_24m"] == pytest.approx(auc(visits, models["model"], 24))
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
    inputs, ours = results.metrics["inputs"], auc(visits, models["model"], 12)
    for name, found in {
        "only:clinical": inputs["only"]["clinical"],
        "scan": inputs["scan"],
    }.items():
        theirs = auc(visits, models[name], 12)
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
