import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from amdprog.conversion.covariates import (
    Covariate,
    CovariateCheck,
    Range,
    TableData,
    clinical_facts,
    learn_covariates,
)


def learn(**columns):
    """A patient for each row."""
    rows = [
        dict(zip(columns, map(str, row), strict=True))
        for row in zip(*columns.values(), strict=True)
    ]
    return learn_covariates([TableData(clinical=row) for row in rows], range(len(rows)))


def test_a_value_that_few_patients_have_is_not_stored():
    age, smoking = learn(
        smoking=["never"] * 6 + ["former"] * 5 + ["pipe"] * 4,
        age=range(60, 75),
        diabetes=[1, 1] + [0] * 13,
    )
    assert (age.name, smoking.levels) == ("age", ("former", "never"))
    row = {"age": "60", "smoking": "never"}
    assert [*age.encode(row), *smoking.encode(row)] == [60, 0, 1]
    assert np.isnan([*smoking.encode({"smoking": "pipe"}), *age.encode({})]).all()


def test_yes_and_one_are_the_same_answer():
    assert clinical_facts({"covariate:smoker": "yes"}) == clinical_facts({"covariate:smoker": "1"})


def test_a_range_is_round_and_does_not_show_the_oldest_or_youngest_patient():
    (age,) = learn(age=[51.3, 68.1, 69.9, 70.4, 72.2, 73.7, 74.1, 76.6, 77.2, 79.5, 81.8, 103.7])
    assert age.range == Range(low=60, high=90, sd=11)


def test_one_patients_many_visits_count_once_in_a_range():
    others = [[70.0 + n] for n in range(9)]
    assert Range.of_patients([*others, [110.0 + n / 10 for n in range(8)]]).high < 110


NORMAL = np.random.default_rng(0).normal(size=60)


@pytest.mark.parametrize(
    ("training", "near", "far"),
    [
        pytest.param(74 + 8 * NORMAL, [50, 60, 85, 95], [0, 0.8, 999, -99], id="letters"),
        pytest.param(60 + 20 * NORMAL, [10, 100], [0, 0.3, 999], id="letters, wide"),
        pytest.param(0.2 + 0.15 * NORMAL, [-0.2, 0, 0.7], [60, 9], id="logMAR"),
        pytest.param(140 * np.exp(0.5 * NORMAL), [40, 400], [1.6], id="mg/dL"),
        pytest.param(np.maximum(25 * NORMAL, 0), [0, 60], [999, -99], id="pack-years"),
        pytest.param([1] * 5 + [0] * 995, [0, 1], [2, 9, -1], id="a rare yes"),
        pytest.param([1, 0] * 20, [0, 1], [2, -1], id="a common yes"),
    ],
)
def test_another_unit_or_a_code_is_far_and_a_usual_value_is_not(training, near, far):
    (covariate,) = learn(x=training)
    assert [value for value in near + far if covariate.why_outside({"x": str(value)})] == far


@given(st.integers(20, 400), st.floats(-100, 100), st.integers(-4, 4), st.integers(0, 99))
def test_new_patients_like_the_training_ones_are_hardly_ever_far(patients, centre, power, seed):
    values = (centre + np.random.default_rng(seed).normal(size=patients + 500)) * 10.0**power
    found = Range.of_patients(values[:patients, None])
    assert np.mean([found.is_far_from(value) for value in values[patients:]]) < 0.03


def test_a_mean_and_a_standard_deviation_give_a_range_that_keeps_a_rare_yes():
    assert Range.of_moments(74, 8) == Range(low=55, high=90, sd=8)
    assert Range.of_moments(0.01, np.sqrt(0.01 * 0.99)) == Range(low=0, high=1, sd=0.099)


def test_a_row_is_told_what_is_outside_and_what_is_missing():
    covariates = [
        Covariate(name="acuity", range=Range(low=55, high=90, sd=8)),
        Covariate(name="fellow_eye", levels=("dry", "nAMD")),
        Covariate(name="smoking", levels=("former", "never")),
    ]

    def check(**row):
        return CovariateCheck.of(covariates, row)

    assert check(acuity="60", fellow_eye="namd", smoking="never") == CovariateCheck((), ())
    assert check(VA="60", fellow_eye="GA") == CovariateCheck(
        (), ("acuity", "fellow_eye", "smoking")
    )
    assert check(acuity="0.1", fellow_eye="dry", smoking="nie") == CovariateCheck(
        (
            "its acuity is 0.1, against about 55 to 90 in training",
            "its smoking is 'nie', where training had former or never",
        ),
        (),
    )
    assert "where training had about 55 to 90" in check(acuity="6/12").outside[0]
