import numpy as np
import pandas as pd
import pytest
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.util import Surv

from amdprog.evaluation.hazard_ratios import clinical_hazard_ratios, measurement_hazard_ratios
from tests.evaluation.samples import areds_eyes

pytestmark = pytest.mark.filterwarnings("error::lifelines.exceptions.ConvergenceWarning")


@pytest.fixture
def eyes():
    rng = np.random.default_rng(0)
    age, smokes = rng.normal(75, 6, 300).round(), rng.random(300) < 0.3
    months = rng.exponential(40 / np.exp(0.06 * (age - 75) + 0.7 * smokes))
    return pd.DataFrame(
        {
            "patient": [f"P{number}" for number in range(300)],
            "t_minus": np.minimum(0.9 * months, 30),
            "t_plus": np.where(months < 30, months, np.inf),
            "covariate:age": age.astype(str),
            "covariate:smoking": np.where(smokes, "yes", "no"),
        }
    )


def table_of(eyes):
    return clinical_hazard_ratios(eyes).whole.set_index(["variable", "typed"])


def test_the_ratios_agree_with_scikit_survival(eyes):
    event = np.isfinite(eyes["t_plus"])
    outcome = Surv.from_arrays(event, eyes["t_plus"].where(event, eyes["t_minus"]))
    design = np.c_[eyes["covariate:age"].astype(float), eyes["covariate:smoking"] == "yes"]
    expected = np.exp(CoxPHSurvivalAnalysis().fit(design, outcome).coef_)
    table = clinical_hazard_ratios(eyes).whole
    assert table["hazard_ratio"].dropna().tolist() == pytest.approx(expected, rel=1e-3)
    assert table["reason"].tolist() == [None, "reference", None]


def test_a_patients_second_eye_does_not_narrow_the_interval_if_it_is_a_copy(eyes):
    once, twice = (table_of(of).loc["smoking", "yes"] for of in (eyes, pd.concat([eyes, eyes])))
    assert twice["ci_low"] == pytest.approx(once["ci_low"], rel=0.02)


def test_no_row_is_a_small_group_and_the_users_words_get_neutral_labels(eyes):
    eyes["covariate:town"] = ["Tinyham"] * 2 + ["Northfield"] * 200 + ["Southgate"] * 98
    eyes["covariate:rare"] = [1] * 3 + [0] * 297
    table = table_of(eyes)
    assert table.loc["town", ["level", "eyes"]].values.tolist() == [
        ["Category 1", 202],
        ["Category 2", 98],
    ]
    assert "fewer than 5 patients" in table.loc[("rare", "per unit"), "reason"]


def test_a_term_that_cannot_be_estimated_leaves_the_others(eyes):
    spared = np.isinf(eyes["t_plus"]) & (eyes.index < 40)
    eyes["fellow_eye"] = np.where(spared, "GA", "iAMD")
    eyes["covariate:twin"] = eyes["covariate:smoking"]
    table = table_of(eyes)
    assert table.loc[("fellow_eye", "GA"), "reason"] == "none of these eyes converted"
    assert "already determine" in table.loc[("twin", "yes"), "reason"]
    assert table.loc[("smoking", "yes"), "ci_low"] > 1
    assert "too few patients" in table_of(eyes.assign(t_plus=np.inf)).iloc[0]["reason"]


def test_a_measurement_is_per_standard_deviation_and_adjusted_for_the_clinical_data(eyes):
    event = np.isfinite(eyes["t_plus"])
    eyes["drusen_volume_mm3"] = volume = 0.1 * np.random.default_rng(1).random(300) + 0.01 * event
    outcome = Surv.from_arrays(event, eyes["t_plus"].where(event, eyes["t_minus"]))
    clinical = eyes["covariate:age"].astype(float), eyes["covariate:smoking"] == "yes"
    fitted = CoxPHSurvivalAnalysis().fit(
        np.column_stack([*clinical, volume / volume.std()]), outcome
    )
    [row] = measurement_hazard_ratios(eyes).whole.itertuples()
    assert (row.measurement, row.sd, row.eyes) == ("drusen_volume_mm3", volume.std(), 300)
    assert row.hazard_ratio == pytest.approx(np.exp(fitted.coef_[-1]), rel=1e-3)


def test_the_areds_outcomes_give_the_ratios_and_robust_errors_of_r(real_data):
    table = clinical_hazard_ratios(areds_eyes(real_data)).whole
    assert table["hazard_ratio"].tolist() == pytest.approx([1.778, 1.032, 1.307], abs=5e-4)
    errors = np.log(table["ci_high"] / table["hazard_ratio"]) / 1.959964
    assert errors.tolist() == pytest.approx([0.03815, 0.00918, 0.07073], abs=1e-5)
