"""What a fold's validation patients decide: the calibration of its curve, and its thresholds."""

from typing import Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from amdprog.conversion.heads.head import Head
from amdprog.conversion.likelihood import (
    HORIZONS,
    Labels,
    compose,
    interval_loss,
    interval_months,
    with_month_zero,
)
from amdprog.conversion.regression import SurvivalRegression
from amdprog.evaluation.discrimination import youden_threshold
from amdprog.evaluation.risks import conditional

H = TypeVar("H", bound=Head | SurvivalRegression)
# A fold validates on a few dozen eyes, which should nudge a fitted likelihood, not overrule it.
_FOLD_PRIOR = 0.15


class Calibration(nn.Module):
    """A shift and a positive slope for the logit of p(0), and another pair for the forecast's.

    It starts as the identity, and a curve that never falls stays so.
    """

    def __init__(self) -> None:
        super().__init__()
        self.shift = nn.Parameter(torch.zeros(2, dtype=torch.float64))
        self.log_slope = nn.Parameter(torch.zeros(2, dtype=torch.float64))

    def forward(self, p: Tensor, months: Tensor) -> Tensor:
        """From p at `with_month_zero(months)` to the calibrated p at `months`."""
        converted, later = p[:, :1], p[:, 1:]
        logits = converted.logit(1e-12), conditional(converted, later).logit(1e-12)
        slope = self.log_slope.exp()
        return compose(
            self.shift[0] + slope[0] * logits[0], self.shift[1] + slope[1] * logits[1], months
        )


class Forecaster(nn.Module, Generic[H]):
    """One fold's model. `threshold` is the paper's single one for p(t) at all four horizons, and
    `converted_threshold` the p(0) from which an eye may have converted."""

    threshold: Tensor
    converted_threshold: Tensor

    def __init__(self, head: H) -> None:
        super().__init__()
        self.head = head
        self.calibration = Calibration()
        self.register_buffer("threshold", torch.tensor(0.5, dtype=torch.float64))
        self.register_buffer("converted_threshold", torch.tensor(0.5, dtype=torch.float64))

    def forward(self, features: Tensor, months: Tensor) -> Tensor:
        """(scans, times), for `months` of shape (times,) or (scans, times)."""
        return self.calibrated(self.head(features, with_month_zero(months)), months)

    def calibrated(self, p: Tensor, months: Tensor) -> Tensor:
        """Calibration would hide that a multi-label head's p falls, which its ablation counts."""
        falls = isinstance(self.head, Head) and not self.head.monotone
        return p[:, 1:] if falls else self.calibration(p, months)


def validation_months(validation: Labels) -> Tensor:
    """(scans, times): month 0, each scan's two `interval_months`, and the `HORIZONS`."""
    bounds = interval_months(validation.t_minus, validation.t_plus)
    return with_month_zero(torch.cat([bounds, HORIZONS.expand(len(bounds), -1)], dim=1))


def fit_forecaster(head: H, p: Tensor, validation: Labels, *, calibrate: bool) -> Forecaster[H]:
    """`p` is the head's curve for the validation scans, at their `validation_months`."""
    forecaster, at_bounds, at_horizons = Forecaster(head), p[:, :3], p[:, 3:]
    if calibrate:
        forecaster.calibration = fit_calibration(at_bounds, validation, _FOLD_PRIOR)
    with torch.no_grad():
        chances = forecaster.calibrated(torch.cat([p[:, :1], at_horizons], 1), HORIZONS).numpy()
    outcomes = validation.outcomes
    forecaster.threshold.fill_(np.nan_to_num(youden_threshold(outcomes, chances), nan=0.5))
    # An eye more likely converted than not is flagged, however well validation separated.
    forecaster.converted_threshold.fill_(
        np.fmin(youden_threshold(outcomes[:, :1], chances[:, :1]), 0.5)
    )
    return forecaster.eval()


def calibrate_regression(
    regression: SurvivalRegression, vectors: Tensor, validation: Labels
) -> Forecaster[SurvivalRegression]:
    """`vectors` are those of all scans."""
    p = regression(vectors[validation.rows], validation_months(validation)).detach()
    return fit_forecaster(regression, p, validation, calibrate=True)


def fit_calibration(p: Tensor, labels: Labels, prior: float) -> Calibration:
    """The most probable calibration of `p`, which is at month 0 and the scans' `interval_months`.

    `prior` is the standard deviation of the shifts and log slopes: small trusts the model. An eye's
    scans tell of one event, so against the prior all scans together weigh as much as the eyes.
    """
    calibration, months = Calibration(), interval_months(labels.t_minus, labels.t_plus)
    optimiser = torch.optim.LBFGS(
        calibration.parameters(),
        max_iter=300,
        history_size=20,
        tolerance_change=1e-7,
        line_search_fn="strong_wolfe",
    )

    def loss() -> Tensor:
        optimiser.zero_grad()
        total = interval_loss(calibration(p, months), labels.t_minus, labels.t_plus)
        for parameter in calibration.parameters():
            total = total + (parameter / prior).square().sum() / (2 * labels.eyes)
        total.backward()  # type: ignore[no-untyped-call]
        return total

    optimiser.step(loss)  # type: ignore[no-untyped-call]
    return calibration
