"""Our fits against those of R's `survival` 3.5.3, on both eyes of 629 AREDS patients."""

import numpy as np
import pandas as pd
import pytest
import torch

from amdprog.conversion.baselines import cox_forecasts
from amdprog.conversion.likelihood import Labels, interval_loss, interval_months
from amdprog.conversion.regression import SurvivalRegression
from amdprog.conversion.ridge import Target, fit_line

COVARIATES = ["severity", "age", "rs2284665"]
# survreg's log-logistic model: log years = INTERCEPT + COEFFICIENTS · x + SCALE × a logistic error.
COEFFICIENTS, INTERCEPT, SCALE = np.array([-0.462893, -0.023827, -0.198167]), 6.742921, 0.556013
# Our logit is at 18 months.
WEIGHT, BIAS = -COEFFICIENTS / SCALE, (np.log(1.5) - INTERCEPT) / SCALE


@pytest.fixture(scope="module")
def eyes(real_data):
    table = pd.read_csv(real_data / "outcomes/areds.csv")
    t_plus = (12 * table["first_late_years"]).where(table["event"] == 1, np.inf)
    return table.assign(t_minus=12 * table["last_dry_years"], t_plus=t_plus)


def test_the_interval_censored_likelihood_is_survregs(eyes):
    regression = SurvivalRegression(3).double().requires_grad_(False)
    regression.weight[1] = torch.tensor(WEIGHT)
    regression.bias[:] = torch.tensor([-20, BIAS])
    regression.log_slope.fill_(-np.log(SCALE))
    bounds = torch.tensor(eyes[["t_minus", "t_plus"]].to_numpy()).T
    p = regression(torch.tensor(eyes[COVARIATES].to_numpy()), interval_months(*bounds))
    assert -len(eyes) * interval_loss(p, *bounds).item() == pytest.approx(-2179.686, abs=0.002)


def test_the_solver_finds_survregs_coefficients(eyes):
    """Each eye counts 1,000 times, so that the priors count for nothing."""
    x, times = eyes[COVARIATES].to_numpy(), eyes[["t_minus", "t_plus"]].to_numpy().T
    line = fit_line((x - x.mean(axis=0))[None], Target.both(*times, 1000)[1], prior=100)
    bias = line.bias - line.weight @ x.mean(axis=0)
    assert [*line.weight, bias, line.slope] == pytest.approx([*WEIGHT, BIAS, 1 / SCALE], rel=1e-4)
    logits = (x @ line.weight + bias)[None]
    found = Target.both(*times, 1)[1].log_likelihood(logits, line.slope)[0]
    assert found == pytest.approx(-2179.686, abs=0.002)


def test_the_cox_baseline_has_coxphs_hazard_ratios(eyes):
    """R's fit is on the visit that showed the conversion. Our prior shrinks it very slightly."""
    exact = eyes.assign(t_minus=eyes["t_plus"].where(eyes["event"] == 1, eyes["t_minus"]))
    usual = eyes[COVARIATES].mean().to_numpy()
    covariates = np.vstack([eyes[COVARIATES], usual + np.eye(3), usual])
    p = cox_forecasts(covariates, Labels.of(exact, frozenset(eyes["patient"])), (60,))[-4:, 0]
    hazards = -np.log1p(-p)
    assert hazards[:3] / hazards[3] == pytest.approx([1.778, 1.032, 1.307], abs=0.004)
