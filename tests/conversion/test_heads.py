from math import exp, inf, log
from operator import attrgetter
from typing import get_args

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import entropy, fisk
from torch.testing import assert_close

from amdprog.conversion.calibration import Calibration, Forecaster
from amdprog.conversion.heads import HEADS
from amdprog.conversion.heads.paper import PAPER, PaperHead, classification_loss, conversion_logit
from amdprog.conversion.heads.survival import SURVIVAL, SurvivalHead
from amdprog.conversion.likelihood import interval_loss, interval_months, with_month_zero
from amdprog.conversion.regression import SurvivalRegression
from amdprog.evaluation.risks import risk_group
from amdprog.params import HeadName, MethodName, Params, TtcParams
from amdprog.pretraining.pretrained import METHODS
from tests.conversion.heads import build_head

SHAPE = (6, 2, 3, 4)
A, B = 0.45, 0.8


def p(t):
    """Equation 4 as printed."""
    return 1 / (1 + exp(-(t - B) / (A + 0.05)))


def tensors(*values):
    return [torch.tensor([float(value)]) for value in values]


def shaken(module, seed):
    torch.manual_seed(seed)
    for weight in module.parameters():
        weight.data += torch.randn_like(weight) / 2
    return module.eval().requires_grad_(False)


def test_equation_4_and_the_risk_score():
    assert conversion_logit(*tensors(A, B, 0.3)).sigmoid().item() == pytest.approx(1 / (1 + exp(1)))
    assert PAPER.score(np.array([[p(0), p(1)]])) == pytest.approx(2 / (1 + exp(B / (A + 0.05))))
    assert SURVIVAL.score(np.array([[0.2, 0.6]])) == pytest.approx(0.5)
    groups = risk_group([0, 0.33, 0.34, 0.67, 0.68], (0.33, 0.67))
    assert list(groups) == ["low", "low", "moderate", "moderate", "high"]


@pytest.mark.parametrize(
    ("t_minus", "t_plus", "likelihood"),
    [
        (0.2, 0.6, (1 - p(0.2)) * p(0.6)),
        (1.2, 1.5, (1 - p(0)) * (1 - p(1))),
        (1.2, inf, (1 - p(0)) * (1 - p(1))),
        (-0.2, 0, p(0) * p(1)),
        (-inf, 0, p(0) * p(1)),
        # The cases that the paper leaves out: nothing is claimed past the last grade.
        (0.4, inf, (1 - p(0)) * (1 - p(0.4))),
        (0.9, 1.1, (1 - p(0)) * (1 - p(0.9))),
        (-0.1, 0.2, p(0.2)),
        (-0.1, inf, 1),
    ],
)
def test_equation_5(t_minus, t_plus, likelihood):
    loss = classification_loss(*tensors(A, B, t_minus, t_plus))
    assert loss.item() == pytest.approx(-log(likelihood) / 2, rel=1e-5)


def test_a_and_b_from_the_map_and_equation_6():
    head = shaken(PaperHead(SHAPE, TtcParams(hidden=8)), 0)
    features, retina = torch.randn(1, *SHAPE), torch.rand(1, *SHAPE[1:])
    saliency = head.saliency(features).numpy().ravel()
    alpha_1, alpha_2 = head.log_alphas.exp().tolist()
    a, b = 1 / (1 + exp(-alpha_2 * entropy(saliency))), 1 / (alpha_1 * saliency.mean())
    at_6, at_9 = (1 / (1 + exp((b - months / 18) / (a + 0.05))) for months in (6, 9))
    assert head(features, torch.tensor([6.0, 9.0]))[0].tolist() == pytest.approx([at_6, at_9], 1e-5)

    outside = (saliency * (1 - retina.numpy().ravel())).mean()
    expected = -log((1 - at_6) * at_9) / 2 + 0.1 * a**2 + 0.1 * outside
    assert head.loss(features, retina, *tensors(6, 9)).item() == pytest.approx(expected, 1e-5)


@pytest.mark.parametrize(
    ("t_minus", "t_plus"), [(3, 7), (0, 2), (0, inf), (25, inf), (-3, 0), (-1, 2), (-1, inf)]
)
def test_the_survival_likelihood_is_a_log_logistic_with_a_mass_at_zero(t_minus, t_plus):
    regression = SurvivalRegression(1)
    regression.bias.data = torch.tensor([log(0.1 / 0.9), -1.5 * log(30 / 18)])
    regression.log_slope.data.fill_(log(1.5))

    def cdf(t):
        return 0 if t < 0 else 0.1 + 0.9 * fisk.cdf(t, 1.5, scale=30)

    bounds = tensors(t_minus, t_plus)
    loss = interval_loss(regression(torch.zeros(1, 1), interval_months(*bounds)), *bounds)
    assert loss.item() == pytest.approx(-log(cdf(t_plus) - cdf(t_minus)), abs=1e-6)
    loss.backward()
    assert all(weight.grad.isfinite().all() for weight in regression.parameters())


@given(st.sampled_from(["survival", "paper"]), st.integers(0, 999), st.sampled_from([0, 1, 100]))
def test_curves_are_probabilities_that_never_fall(head, seed, loudness):
    forecaster = shaken(Forecaster(build_head(SHAPE, TtcParams(head=head, hidden=8))), seed)
    curves = forecaster(loudness * torch.randn(3, *SHAPE), torch.linspace(0, 18, 37))
    assert ((curves >= 0) & (curves <= 1)).all()
    assert (curves.diff() >= 0).all()


def test_a_new_calibration_changes_nothing():
    head, months = shaken(PaperHead(SHAPE, TtcParams(hidden=8)), 1), torch.tensor([0, 0.5, 18])
    features = torch.randn(4, *SHAPE)
    assert_close(
        Calibration()(head(features, with_month_zero(months)), months), head(features, months)
    )


@pytest.mark.parametrize("band_features", [0, 2])
def test_the_survival_heads_evidence_adds_up_to_its_logits(band_features):
    head, features = shaken(SurvivalHead(SHAPE, band_features), 2), torch.randn(5, *SHAPE) + 1
    head.regression.adapt(head.summarise(features))
    now, end = head(features, torch.tensor([0.0, 18.0])).T
    logits = torch.stack([now.logit(), ((end - now) / (1 - now)).logit()], dim=1).float()
    shares = head.evidence(features).mean(dim=(2, 3, 4))
    assert_close(shares, logits - logits.mean(dim=0), atol=1e-4, rtol=0)


def test_the_parameters_offer_exactly_the_heads_and_methods_that_exist():
    assert (tuple(HEADS), tuple(METHODS)) == (get_args(HeadName), get_args(MethodName))
    for entry in (*HEADS.values(), *METHODS.values()):
        for name in entry.settings:
            attrgetter(name)(Params())
