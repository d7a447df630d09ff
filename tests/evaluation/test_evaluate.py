import json

import numpy as np
import pandas as pd
import pytest
from lifelines import KaplanMeierFitter
from scipy.stats import binomtest
from sklearn.metrics import balanced_accuracy_score, confusion_matrix, roc_auc_score

from amdprog.evaluation.evaluate import evaluate
from amdprog.evaluation.predictions import MismatchError
from amdprog.evaluation.risks import NO_DETECTION, risk_group
from amdprog.evaluation.tasks import forecast_auc
from amdprog.params import GROUPS, GroupParams
from tests.evaluation.cohorts import draw_visits, predict

SETTINGS = {"resamples": 40, "seed": 3}


@pytest.fixture(scope="module")
def scans():
    rng = np.random.default_rng(0)
    visits = draw_visits(rng, 60)
    fold = pd.factorize(visits["patient"])[0] % 3
    scans = visits.merge(predict(visits, rng)).assign(fold=fold, threshold=0.1 + fold / 10)
    return scans.sample(frac=1, random_state=0)


@pytest.fixture(scope="module")
def baseline(scans):
    return predict(scans, np.random.default_rng(1), noise=3)


@pytest.fixture(scope="module")
def results(scans, baseline):
    return evaluate(scans, scans, baselines={"untrained": baseline}, **SETTINGS)


def known(scans, months):
    """The scans of known outcome, with that outcome and their forecast."""
    scans = scans.query("t_plus <= @months or t_minus >= @months")
    forecast = (scans[f"p_{months}m"] - scans["p_0m"]) / (1 - scans["p_0m"])
    return scans.assign(y=scans["t_plus"] <= months, forecast=forecast)


def reference_auc(scans, months):
    unconverted = known(scans, months).query("t_plus > 0")
    return within_folds(unconverted, "forecast")


def within_folds(scans, score):
    folds = [fold for _, fold in scans.groupby("fold") if fold["y"].nunique() == 2]
    pairs = [fold["y"].sum() * (~fold["y"]).sum() for fold in folds]
    return np.average([roc_auc_score(fold["y"], fold[score]) for fold in folds], weights=pairs)


def nulls_without_a_reason(section):
    for key, value in section.items():
        if isinstance(value, dict):
            yield from nulls_without_a_reason(value)
        elif value is None and not section.get(key.removesuffix("_ci") + "_reason"):
            yield key


def test_detection_and_forecast_are_scored_apart(scans, results):
    detection = within_folds(known(scans, 0), "p_0m")
    assert results.metrics["detection"]["auc"] == pytest.approx(detection)
    for months in (6, 12, 18):
        auc = results.metrics["forecast"][f"auc_{months}m"]
        low, high = results.metrics["forecast"][f"auc_{months}m_ci"]
        assert low < auc == pytest.approx(reference_auc(scans, months))
        assert auc < high


@pytest.mark.parametrize("months", [0, 12])
def test_the_papers_protocol_is_the_mean_over_folds(scans, results, months):
    folds = [
        (f["y"], f[f"p_{months}m"], f["threshold"]) for _, f in known(scans, months).groupby("fold")
    ]
    expected = {
        "auc": [roc_auc_score(y, p) for y, p, _ in folds],
        "balanced_accuracy": [balanced_accuracy_score(y, p >= cut) for y, p, cut in folds],
    }
    paper = results.metrics["paper"]
    for name, values in expected.items():
        assert paper[f"{name}_{months}m"] == pytest.approx(np.mean(values))
        assert paper[f"{name}_{months}m_sd"] == pytest.approx(np.std(values, ddof=1))


@pytest.mark.parametrize(("left_out", "key"), [([], "within_auc_12m"), (["site"], "auc_12m")])
def test_the_headline_is_exactly_that_of_the_metrics(scans, results, left_out, key):
    headline = forecast_auc(scans.drop(columns=left_out), 12, **SETTINGS)
    found = results.metrics["forecast"]
    assert [headline.value, headline.low, headline.high] == [found[key], *found[f"{key}_ci"]]


def test_a_baseline_is_scored_on_the_same_scans(scans, baseline, results):
    theirs = reference_auc(scans.assign(**baseline), 12)
    found = results.metrics["rivals"]["untrained"]["forecast"]
    assert found["auc_12m"] == pytest.approx(theirs)
    assert found["model_lead_12m"] == pytest.approx(reference_auc(scans, 12) - theirs)
    with pytest.raises(MismatchError, match="same scans"):
        evaluate(scans, scans, baselines={"untrained": baseline[1:]}, **SETTINGS)


def kaplan_meier_rate(scans, months):
    converted = np.isfinite(scans["t_plus"])
    time = np.where(converted, (scans["t_minus"] + scans["t_plus"]) / 2, scans["t_minus"])
    return 1 - KaplanMeierFitter().fit(time, converted).predict(months)


def test_observed_over_expected_and_the_no_predictor_score(scans, results):
    unconverted = scans.query("t_plus > 0").eval("forecast = (p_12m - p_0m) / (1 - p_0m)")
    rate, found = kaplan_meier_rate(unconverted, 12), results.metrics["forecast"]
    assert found["observed_expected_12m"] == pytest.approx(rate / unconverted["forecast"].mean())
    assert found["brier_no_predictor_12m"] == pytest.approx(rate * (1 - rate))
    groups = results.tables["calibration"].query("months == 12")
    highest = unconverted.nlargest(groups["scans"].iloc[-1], "forecast")
    assert groups["scans"].sum() == len(unconverted)
    assert groups["observed"].iloc[-1] == pytest.approx(kaplan_meier_rate(highest, 12))


def test_enrichment_screens_each_eye_once(scans, results):
    eyes = scans[scans["date"] == scans["date"].min()]
    passing = eyes.query("(p_12m - p_0m) / (1 - p_0m) >= 0.2")
    row = results.tables["enrichment"].query("months == 12 and cut_off == 0.2").iloc[0]
    rate = kaplan_meier_rate(passing, 12)
    assert row["share_passing"] == pytest.approx(len(passing) / len(eyes))
    assert row["event_rate"] == pytest.approx(rate)
    assert row["screened_per_conversion"] == pytest.approx(len(eyes) / (len(passing) * rate))


@pytest.mark.parametrize(("forecast", "group"), [(0.1, "low"), (0.25, "moderate"), (0.26, "high")])
def test_a_forecast_on_a_cut_is_in_the_lower_group_as_for_risk(scans, forecast, group):
    rounded = scans.assign(p_0m=0.0, p_6m=0.0, p_12m=0.0, p_18m=forecast)
    start = evaluate(scans, rounded, **SETTINGS).tables["kaplan_meier"].iloc[0]
    assert [name for name in GROUPS if start[f"{name}_at_risk"]] == [group]
    assert risk_group(np.array(forecast), GroupParams().survival) == group


def test_subgroups(scans, results):
    table = results.tables["subgroups"].query("months == 12").set_index(["by", "level"])
    assert set(table.index.get_level_values("by")) == {"site", "sex", "age"}
    for level, query in {("sex", "F"): "sex == 'F'", ("age", "75 to 84"): "75 <= age < 85"}.items():
        assert table.loc[level, "auc"] == pytest.approx(reference_auc(scans.query(query), 12))


def test_the_flow_and_the_baseline_count_the_cohort(scans, results):
    flow = results.tables["flow"].set_index("step")
    converted = int((scans["t_plus"] == 0).sum())
    assert flow.loc["Scored", ["patients", "visits"]].tolist() == [60, len(scans)]
    assert flow.loc["First nAMD visit", "eyes"] == converted
    baseline = results.tables["baseline"].set_index("characteristic")
    assert baseline.loc["Eyes", "converted"] == str(converted)


AWKWARD = {
    "no conversions": lambda s: s[np.isinf(s["t_plus"])],
    "only converted scans": lambda s: s[s["t_plus"] == 0],
    "short follow-up": lambda s: s.query("t_minus < 5"),
    "one scan": lambda s: s[:1],
    "one patient": lambda s: s.query("patient == 'PAT1'"),
    "all zero": lambda s: s.assign(p_0m=0.0, p_6m=0.0, p_12m=0.0, p_18m=0.0),
    "no detection": lambda s: s.assign(p_0m=np.nan),
    "all one": lambda s: s.assign(p_0m=1.0, p_6m=1.0, p_12m=1.0, p_18m=1.0),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("case", AWKWARD)
def test_every_null_has_its_reason(scans, case):
    awkward = AWKWARD[case](scans).drop(columns=["site", "age"])
    found = evaluate(
        scans,
        awkward,
        baselines={"untrained": awkward},
        trained_on="clinical",
        resamples=20,
        seed=0,
    )
    for metrics in (found.metrics, found.public_metrics):
        json.dumps(metrics, allow_nan=False)
        assert not list(nulls_without_a_reason(metrics))
    if not case.startswith("all") and case != "no detection":
        assert found.metrics["forecast"]["auc_18m_ci"] is None
    if case == "no conversions":
        assert found.metrics["forecast"]["auc_12m"] is None
        assert "no eye is known to convert" in found.metrics["forecast"]["auc_12m_reason"]


def test_the_flag_is_scored_as_given_and_not_from_the_threshold(scans):
    flagged = scans["p_0m"] > 0.05
    metrics = evaluate(scans, scans.assign(may_have_converted=flagged), **SETTINGS).metrics
    (negatives, false_alarms), (missed, hits) = confusion_matrix(scans["t_plus"] == 0, flagged)
    flag = metrics["flag"]
    assert (flag["true_positives"], flag["converted"]) == (hits, hits + missed)
    assert (flag["true_negatives"], flag["unconverted"]) == (negatives, negatives + false_alarms)
    assert flag["sensitivity"] == pytest.approx(hits / (hits + missed))
    low, high = flag["specificity_ci"]
    assert low < flag["specificity"] == pytest.approx(negatives / (negatives + false_alarms))
    assert high < metrics["detection"]["specificity"]


def test_a_flag_that_never_errs_gets_an_exact_interval_by_patient(scans):
    given = scans.assign(may_have_converted=scans["t_plus"] == 0)
    patients = scans.query("t_plus == 0")["patient"].nunique()
    found = evaluate(scans, given, **SETTINGS).metrics["flag"]["sensitivity_ci"]
    assert found == pytest.approx(list(binomtest(patients, patients).proportion_ci()))


def test_without_detection_the_forecast_is_scored_as_given(scans, baseline, results):
    dry = {f"p_{t}m": (scans[f"p_{t}m"] - scans["p_0m"]) / (1 - scans["p_0m"]) for t in (6, 12, 18)}
    given = scans.assign(p_0m=np.nan, may_have_converted=None, **dry)
    metrics = evaluate(scans, given, baselines={"untrained": baseline}, **SETTINGS).metrics
    assert not metrics["detection_learnt"]
    assert "flag" not in metrics
    for key in ("auc_12m", "brier_12m", "observed_expected_18m"):
        assert metrics["forecast"][key] == pytest.approx(results.metrics["forecast"][key])
    theirs = metrics["rivals"]["untrained"]["detection"]
    assert theirs["auc"] == results.metrics["rivals"]["untrained"]["detection"]["auc"]
    for section, key in [
        *((metrics["detection"], key) for key in ("auc", "within_auc", "brier", "sensitivity")),
        (metrics["paper"], "auc_12m"),
        (theirs, "model_lead"),
    ]:
        assert (section[key], section[f"{key}_reason"]) == (None, NO_DETECTION)
    with pytest.raises(MismatchError, match="blank"):
        evaluate(scans, scans.assign(p_0m=scans["p_0m"][1:]), **SETTINGS)


def ranking_metrics(section, path=""):
    words = ("auc", "concordance", "sensitivity_at", "model_lead", "delong")
    for key, value in section.items():
        if isinstance(value, dict):
            yield from ranking_metrics(value, f"{path}{key}.")
        elif any(word in key for word in words) and not key.endswith("_reason"):
            yield path + key, value


def test_no_ranking_depends_on_the_level_of_a_folds_predictions(scans, baseline):
    def results(scales):
        def rescaled(table):
            scale, chances = np.array(scales)[scans["fold"]], ["p_6m", "p_12m", "p_18m"]
            dry = table[chances].sub(table["p_0m"], axis=0).div(1 - table["p_0m"], axis=0)
            return scans.assign(p_0m=0.0, **dry.mul(scale, axis=0))

        model, other = rescaled(scans), rescaled(baseline)
        return evaluate(
            scans,
            model,
            baselines={"untrained": other},
            variants=other.assign(variant="only:encoder"),
            oracle=scans.assign(p_6m=0.1, p_12m=-np.expm1(-12 * np.exp(scans["log_hazard"]))),
            **SETTINGS,
        )

    same, shifted = results([1, 1, 1]), results([1, 0.25, 0.0625])
    expected, found = (dict(ranking_metrics(of.metrics)) for of in (same, shifted))
    assert {"forecast.within_auc_12m", "forecast.expected_auc_12m", "oracle.auc_12m"} < set(found)
    for key, value in expected.items():
        assert found[key] == pytest.approx(value), key
    pd.testing.assert_frame_equal(same.tables["roc"], shifted.tables["roc"])
    pd.testing.assert_series_equal(
        same.tables["subgroups"]["auc"], shifted.tables["subgroups"]["auc"]
    )


def test_folds_of_one_patient_each_give_no_auc(scans):
    found = evaluate(scans, scans.assign(fold=scans["patient"]), **SETTINGS).metrics["forecast"]
    assert found["auc_12m"] is None
    assert found["auc_12m_reason"] == "no fold has patients of both outcomes"
    assert found["observed_expected_12m"] > 0


def test_the_shipped_detector_is_scored_against_the_grades(scans):
    score = scans["p_0m"] ** 0.5
    visits = scans.assign(neovascular_signs=score > 0.8, neovascular_signs_score=score)
    found, converted = evaluate(visits, scans, **SETTINGS).metrics["signs"], scans["t_plus"] == 0
    assert found["auc"] == pytest.approx(roc_auc_score(converted, score))
    assert found["sensitivity"] == pytest.approx((score[converted] > 0.8).mean())
