import math

import pytest
import torch

from amdprog.conversion.calibration import Forecaster
from amdprog.conversion.likelihood import HORIZONS
from amdprog.params import TtcParams
from amdprog.training.loop import seeded
from tests.conversion.heads import build_head

SHAPE = (6, 2, 3, 3)
FEATURES = torch.randn(3, *SHAPE, generator=torch.Generator().manual_seed(0))
RETINA = torch.ones(3, *SHAPE[1:]).index_fill(2, torch.tensor(0), 0)
T_MINUS = torch.tensor([-2.0, 7.0, 12.0], dtype=torch.float64)
T_PLUS = torch.tensor([0.0, 14.0, math.inf], dtype=torch.float64)


def head(**settings):
    with seeded(0):
        return build_head(SHAPE, TtcParams(**{"head": "paper", "hidden": 8, **settings}))


def loss(of):
    return of.loss(FEATURES, RETINA, T_MINUS, T_PLUS).item()


def test_each_penalty_switches_off_its_own_term():
    whole = head()
    a, _ = whole.slope_and_time(maps := whole.maps(FEATURES))
    on_slope, outside = a.square().mean().item(), maps[:, 0, :, 0].mean().item() / SHAPE[2]
    assert loss(whole) - loss(head(slope_penalty=0)) == pytest.approx(0.1 * on_slope, rel=1e-4)
    assert loss(whole) - loss(head(outside_penalty=0)) == pytest.approx(0.1 * outside, rel=1e-4)


def test_a_separate_slope_comes_from_the_second_map_alone():
    maps = torch.stack([torch.full(SHAPE[1:], 2.0), torch.full(SHAPE[1:], 3.0)])[None]
    maps[0, 0, 0, 0, :2] = torch.tensor([0.5, 3.5])
    a, b = head(slope="separate").slope_and_time(maps)
    assert (a.item(), b.item()) == pytest.approx((1 / (1 + math.exp(-3)), 1 / 2))
    assert head(slope="separate").maps(FEATURES).shape[1] == 2


def test_the_multilabel_loss_counts_known_outcomes_only():
    multilabel = head(head="multilabel")
    p = multilabel(FEATURES, HORIZONS)
    outcomes = [[1, 1, 1, 1], [0, 0, None, 1], [0, 0, 0, None]]
    terms = [
        -math.log(chance if outcome else 1 - chance)
        for row, chances in zip(outcomes, p.tolist(), strict=True)
        for outcome, chance in zip(row, chances, strict=True)
        if outcome is not None
    ]
    assert loss(multilabel) == pytest.approx(sum(terms) / 12, rel=1e-5)


def test_a_multilabel_risk_may_fall_and_has_no_value_between_horizons():
    forecaster = Forecaster(head(head="multilabel")).eval()
    logits = torch.tensor([1.0, -1.0, 2.0, 0.0])
    forecaster.head.layers[-1].weight.data.zero_()
    forecaster.head.layers[-1].bias.data = logits
    torch.testing.assert_close(forecaster(FEATURES, HORIZONS)[0].float(), logits.sigmoid())
    assert forecaster(FEATURES, torch.tensor([9.0])).isnan().all()
