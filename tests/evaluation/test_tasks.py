import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from amdprog.evaluation.bootstrap import Weights
from amdprog.evaluation.evaluate import evaluate
from amdprog.evaluation.tasks import SITE_AND_SCANNER, forecast_auc, strata
from amdprog.reporting.results.verdicts import against_chance, baseline_verdicts
from tests.evaluation.cohorts import draw_visits, predict
from tests.evaluation.samples import share_of_pairs

SETTINGS = {"resamples": 200, "seed": 0}


def test_a_stratum_is_a_site_and_a_scanner_and_a_blank_is_one_too():
    visits = draw_visits(np.random.default_rng(0), 5)[:5]
    found = strata(
        visits.assign(site=["A", "A", "A", None, None], scanner=[*"xxyxx"]), SITE_AND_SCANNER
    )
    assert found.tolist() == [0, 0, 1, 2, 2]
    assert not strata(visits.assign(site=None, scanner="x"), SITE_AND_SCANNER).any()


@pytest.fixture(scope="module")
def cohort():
    """Every patient who converts is at North, and so are a fifth of the others."""
    rng = np.random.default_rng(0)
    visits = draw_visits(rng, 200)
    converts = np.isfinite(visits["t_plus"]).groupby(visits["patient"]).transform("any")
    north = converts | (visits["patient"].str[3:].astype(int) % 5 == 0)
    return visits.assign(site=np.where(north, "North", "South"))


def knowing_only_the_site(cohort):
    risk = (
        0.1 + 0.3 * (cohort["site"] == "North") + np.random.default_rng(1).random(len(cohort)) / 9
    )
    return cohort.assign(p_0m=0.0, p_6m=risk, p_12m=risk, p_18m=risk)


def test_recognising_the_site_wins_no_verdict(cohort):
    model = knowing_only_the_site(cohort)
    baseline = predict(cohort, np.random.default_rng(2), noise=30)
    metrics = evaluate(cohort, model, baselines={"untrained": baseline}, **SETTINGS).metrics
    ours, theirs = metrics["forecast"], metrics["rivals"]["untrained"]["forecast"]
    assert ours["auc_12m_ci"][0] > 0.65
    assert theirs["model_lead_12m_ci"][0] > 0

    north = model.query("site == 'North' and (0 < t_plus <= 12 or t_minus >= 12)")
    expected = roc_auc_score(north["t_plus"] <= 12, north["p_12m"])
    assert ours["within_auc_12m"] == pytest.approx(expected)
    assert theirs["within_model_lead_12m"] == pytest.approx(expected - theirs["within_auc_12m"])
    assert forecast_auc(model, 12, **SETTINGS).value == pytest.approx(expected)
    assert against_chance(metrics, "It").is_warning
    [verdict] = baseline_verdicts(metrics, "It")
    assert (
        verdict.claim
        == "It does not beat the untrained encoder at 12 months, within site and scanner."
    )


def test_a_real_forecast_keeps_its_verdict(cohort):
    true = predict(cohort, np.random.default_rng(2), noise=0)
    rivals = {"untrained": knowing_only_the_site(cohort)}
    metrics = evaluate(cohort, true, baselines=rivals, **SETTINGS).metrics
    assert not against_chance(metrics, "It").is_warning
    assert not baseline_verdicts(metrics, "It")[0].is_warning


def test_few_patients_in_the_pairs_give_no_interval_and_none_give_no_value(cohort):
    model = knowing_only_the_site(cohort)
    apart = model.assign(site=model["t_plus"] <= 12)
    found = forecast_auc(apart, 12, **SETTINGS)
    assert (found.value, found.reason) == (None, "no site and scanner has scans of both outcomes")
    few = apart["patient"].isin(apart.query("t_minus >= 12")["patient"].unique()[:4])
    found = forecast_auc(apart.assign(site=apart["site"] | few), 12, **SETTINGS)
    assert found.value is not None
    assert (found.low, found.reason) == (None, "too few patients for an interval")


def test_within_sites_a_pair_also_shares_its_fold(cohort):
    model = knowing_only_the_site(cohort).query("0 < t_plus <= 12 or t_minus >= 12")
    model["fold"] = model["patient"].str[3:].astype(int) % 3
    case, cell = (model["t_plus"] <= 12).to_numpy(), strata(model, ["site", "fold"])
    paired = np.outer(case, ~case) & (cell[:, None] == cell)
    [expected] = share_of_pairs(paired, model["p_12m"].to_numpy(), Weights.equal(len(model)))
    assert forecast_auc(model, 12, **SETTINGS).value == pytest.approx(expected)
