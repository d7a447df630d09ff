import numpy as np
import pytest

from amdprog.evaluation.discrimination import auc
from amdprog.evaluation.risks import forecast


@pytest.mark.parametrize("chance", [0.003, 0.0712, 0.4])
def test_a_flat_forecast_ties_whatever_the_chance_of_having_converted(chance):
    now = np.random.default_rng(0).uniform(0, 0.5, 200)
    found = forecast(now, now + (1 - now) * chance)
    assert auc(now > 0.25, found) == 0.5
    assert set(found) == {found[0]}
    assert found[0] == pytest.approx(chance, rel=1e-11)


def test_tiny_forecasts_keep_their_order():
    assert (np.diff(forecast(0, [0, 1e-300, 1e-20, 1.000001e-20, 0.5, 1])) > 0).all()
