import math

import numpy as np
import pandas as pd
import pytest

from amdprog.cohort.sample_size import SampleSize, riley_sizes


@pytest.mark.parametrize(
    ("parameters", "r2", "rate", "expected"),
    [
        (25, 0.051, 0.065, (4286, 866)),
        (25, 0.065, 0.065, (3335, 859)),
        (50, 0.051, 0.065, (8572, 1731)),
        (25, 0.051, 0.1, (4286, 731)),
    ],
)
def test_the_published_example_of_recurrent_thrombosis(parameters, r2, rate, expected):
    """The figures are those of the authors' R package, pmsampsize.

    For the second size it rounds the events in 10,000 people up, which can take one off.
    """
    sizes = riley_sizes(parameters=parameters, r2=r2, rate=rate, mean_follow_up=2.07, horizon=2)
    assert sizes[0] == expected[0]
    assert sizes[1] - expected[1] in (0, 1)


def test_the_third_size_is_the_least_that_gives_the_overall_risk_within_five_points():
    def margin(size):
        high = 0.065 + 1.96 * math.sqrt(0.065 / (size * 2.07))
        return math.exp(-0.065 * 2) - math.exp(-high * 2)

    *_, size = riley_sizes(parameters=1, r2=0.051, rate=0.065, mean_follow_up=2.07, horizon=2)
    assert margin(size) <= 0.05 < margin(size - 1)


def test_each_eye_at_risk_counts_once_and_each_covariate_adds_a_parameter():
    visits = pd.DataFrame(
        [
            ("converts", 2, True, 0.0, 6.0),
            ("converts", 1, True, 6.0, 12.0),
            ("stays", 1, True, 24.0, np.inf),
            ("wet at first", 1, True, -np.inf, 0.0),
            ("not graded", 1, False, -np.inf, np.inf),
        ],
        columns=["patient", "date", "graded", "t_minus", "t_plus"],
    ).assign(eye="OD")
    size = SampleSize.of(visits, covariates=7)
    assert (size.eyes, size.conversions, size.parameters) == (2, 1, 10)
    r2 = 0.15 * (1 - math.exp(math.log(0.5) - 1))
    assert size.needed_eyes == math.ceil(10 / (-0.1 * math.log(1 - r2 / 0.9)))
    assert SampleSize.of(visits[2:], covariates=0) is None
