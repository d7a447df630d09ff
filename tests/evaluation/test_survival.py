import numpy as np
import pandas as pd
import pytest
from lifelines import AalenJohansenFitter, KaplanMeierFitter
from scipy.stats import CensoredData, ecdf, logrank

from amdprog.evaluation.bootstrap import Resamples, Weights
from amdprog.evaluation.censoring import FollowUp
from amdprog.evaluation.discrimination import concordance
from amdprog.evaluation.small_groups import HIDDEN
from amdprog.evaluation.survival import (
    first_unconverted,
    incidence_table,
    log_rank,
    survival_table,
    turnbull_survival,
)
from tests.evaluation.cohorts import draw_visits
from tests.evaluation.samples import areds_eyes


@pytest.fixture(scope="module")
def visits():
    visits = draw_visits(np.random.default_rng(0), 80).sample(frac=1, random_state=0)
    return visits.assign(risk_group=np.where(visits["log_hazard"] > -4.2, "high", "low"))


def censored(eyes):
    lost = np.isinf(eyes["t_plus"])
    return CensoredData(eyes["t_plus"][~lost], right=eyes["t_minus"][lost])


def test_each_eye_gives_its_first_scan(visits):
    eyes = first_unconverted(visits)
    assert len(eyes) == visits.groupby(["patient", "eye"]).ngroups
    assert set(eyes["date"]) == {visits["date"].min()}


def test_the_curves_agree_with_scipy(visits):
    eyes = first_unconverted(visits)
    table = survival_table(eyes).whole.set_index("month")
    high = eyes[eyes["risk_group"] == "high"]
    curve = ecdf(censored(high)).sf
    with pytest.warns(RuntimeWarning, match="undefined"):
        band = curve.confidence_interval(method="log-log")
    months = [6, 12, 24]
    for column, expected in {
        "high": curve,
        "high_ci_low": band.low,
        "high_ci_high": band.high,
    }.items():
        assert table.loc[months, column].tolist() == pytest.approx(expected.evaluate(months))
    followed = high["t_plus"].where(np.isfinite(high["t_plus"]), high["t_minus"])
    assert table.loc[12, "high_at_risk"] == (followed >= 12).sum()
    assert table["moderate"].isna().all()
    assert np.isnan(table.loc[36, "high"])


def test_log_rank_takes_one_eye_a_patient_and_agrees_with_scipy(visits):
    eyes = first_unconverted(visits)
    right = eyes[eyes["eye"] == "OD"]
    expected = logrank(*(censored(group) for _, group in right.groupby("risk_group"))).pvalue
    assert log_rank(eyes) == {"log_rank_eyes": 80, "log_rank_p": pytest.approx(expected)}


def test_a_group_never_at_risk_adds_no_degree_of_freedom(visits):
    eyes = first_unconverted(visits)
    unseen = eyes[:1].assign(patient="new", risk_group="moderate", t_minus=0.0, t_plus=np.inf)
    assert log_rank(pd.concat([eyes, unseen]))["log_rank_p"] == log_rank(eyes)["log_rank_p"]


@pytest.mark.parametrize(
    ("change", "reason"),
    [({"t_plus": np.inf}, "none of these"), ({"risk_group": "low"}, "one group")],
)
def test_log_rank_says_why_it_is_not_estimable(visits, change, reason):
    found = log_rank(first_unconverted(visits).assign(**change))
    assert found["log_rank_p"] is None
    assert reason in found["log_rank_p_reason"]


def test_it_agrees_with_lifelines():
    rng = np.random.default_rng(0)
    conversion, spacing = rng.exponential(12, 60), rng.choice([3, 6], 60)
    t_minus = np.minimum(conversion // spacing * spacing, 18)
    t_plus = np.where(conversion < 18, t_minus + spacing, np.inf)
    # lifelines takes intervals as closed.
    fitted = KaplanMeierFitter().fit_interval_censoring(t_minus + 1e-3, t_plus, tol=1e-9)
    months = np.arange(3.0, 19, 3)
    expected = fitted.survival_function_.loc[months].min(axis=1)
    assert turnbull_survival(t_minus, t_plus, months) == pytest.approx(expected, abs=1e-3)


def test_a_curve_worked_out_by_hand():
    # The likelihood a · b · (a + b) · c · c is greatest at a = b = 0.3 and c = 0.4.
    t_minus, t_plus = np.array([0.0, 4, 0, 8, 8]), np.array([4, 8, 8, np.inf, np.inf])
    survival = turnbull_survival(t_minus, t_plus, np.array([0.0, 2, 4, 8, 9]))
    assert survival == pytest.approx([1, 0.85, 0.7, 0.4, np.nan], abs=1e-6, nan_ok=True)


def test_the_areds_outcomes_give_the_curves_and_the_concordance_of_r(real_data):
    eyes, months = areds_eyes(real_data).assign(risk_group="high"), np.array([24.0, 60, 120])
    seen, ones = FollowUp.to_diagnosis(eyes["t_minus"], eyes["t_plus"]), Weights.equal(len(eyes))
    kaplan_meier = [1 - seen.event_rate(month, ones).item() for month in months]
    assert kaplan_meier == pytest.approx([0.921, 0.743, 0.492], abs=5e-4)
    table = survival_table(eyes).whole.set_index("month")
    assert table.loc[[24, 60], "high"].tolist() == pytest.approx([0.921, 0.743], abs=5e-4)
    turnbull = turnbull_survival(eyes["t_minus"].to_numpy(), eyes["t_plus"].to_numpy(), months)
    assert turnbull == pytest.approx([0.904, 0.730, 0.477], abs=1e-3)
    risk = eyes.filter(like="covariate").to_numpy() @ np.log([1.778, 1.032, 1.307])
    assert concordance(seen, np.inf, risk, ones).item() == pytest.approx(0.719, abs=5e-4)


def incidence_of(t_minus, t_plus, t_death, start_days=0):
    eyes = pd.DataFrame({"t_minus": t_minus, "t_plus": t_plus, "t_death": t_death}, dtype=float)
    eyes["date"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(start_days + 0 * eyes.index, "D")
    eyes["patient"] = eyes.index
    return incidence_table(eyes, Resamples.draw(eyes["patient"], resamples=100, seed=0))


WORKED = np.transpose(
    [
        (1, 2, np.nan),  # Converts.
        (3, np.inf, 4),  # Dies.
        (2, 4, 5),  # Converts on the day of that death, and dies later.
        (5, np.inf, 40),  # Is lost long before dying.
        (5, 6, np.nan),
        (9, np.inf, np.nan),
    ]
)


@pytest.mark.filterwarnings("error")
def test_an_incidence_worked_out_by_hand():
    table = incidence_of(*WORKED).whole.set_index("month")
    # At month 4, one of the four still seen converts, and one of four unconverted patients dies.
    free, dead = 5 / 6 * 3 / 4 * 3 / 4, 5 / 6 * 3 / 4 * 1 / 4
    assert table.loc[6, "aalen_johansen"] == pytest.approx(1 / 6 + 5 / 6 / 4 + free / 2)
    assert table.loc[6, "death"] == pytest.approx(dead)
    assert table.loc[6, "kaplan_meier"] == pytest.approx(1 - 5 / 6 * 3 / 4 * 1 / 2)
    assert table.loc[6, "ci_low"] < table.loc[6, "aalen_johansen"] < table.loc[6, "ci_high"]
    assert table.index[-1] == 9


def test_without_deaths_there_is_no_incidence_table():
    assert incidence_of(*WORKED[:2], np.nan) is None


def test_the_file_does_not_show_one_death_and_says_why():
    row = incidence_of(*WORKED).public.set_index("month").loc[6]
    assert np.isnan(row["death"])
    assert row["reason"] == HIDDEN


def test_eyes_seen_until_they_die_give_the_incidence_of_lifelines():
    converts, dies = np.random.default_rng(0).exponential([[30], [50]], (2, 200))
    end = np.minimum(np.minimum(converts, dies), 24)
    cause = np.select([converts == end, dies == end], [1, 2], 0)
    table = incidence_of(end, np.where(cause == 1, end, np.inf), np.where(cause == 2, end, np.nan))
    for number, column in ((1, "aalen_johansen"), (2, "death")):
        fitted = AalenJohansenFitter(calculate_variance=False).fit(end, cause, number)
        expected = fitted.cumulative_density_.iloc[:, 0].asof([6.0, 12, 24])
        assert table.whole.loc[[6, 12, 24], column].tolist() == pytest.approx(expected.tolist())


@pytest.mark.parametrize("study", ["fixed follow-up", "drop-out", "one closing date"])
def test_deaths_from_a_registry_do_not_inflate_the_incidence(study):
    rng, eyes, hazards = np.random.default_rng(0), 6000, np.array([[0.11], [0.07]]) / 12
    converts, dies = rng.exponential(1 / hazards, (2, eyes))
    start, planned, looked_up = np.zeros(eyes), np.full(eyes, 24.0), 48
    if study == "drop-out":
        planned = np.minimum(rng.exponential(30, eyes), 24)
    if study == "one closing date":
        start = rng.uniform(0, 24, eyes)
        planned = looked_up = 30 - start
    last, found = np.minimum(planned, dies) // 3 * 3, np.ceil(converts / 3) * 3
    table = incidence_of(
        np.where(found <= last, found - 3, last),
        np.where(found <= last, found, np.inf),
        np.where(dies < looked_up, dies, np.nan),
        np.round(start * 30.4375),
    ).whole
    converted, dead = hazards / hazards.sum() * -np.expm1(-hazards.sum() * table["month"].values)
    assert table["death"].tolist() == pytest.approx(dead, abs=0.015)
    assert table.loc[24, "aalen_johansen"] == pytest.approx(converted[24], abs=0.02)
