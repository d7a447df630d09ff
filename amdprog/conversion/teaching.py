"""What eyes with model-labelled dates add to a forecast that was fitted to graded eyes.

The same regression is fitted to the dated eyes alone, and its weights are averaged with those from
the grades. So dates that are wrong cannot drown a few good grades, as they would in one pooled fit,
and neither can a difference between the two groups, such as their scanners, pass for risk.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from amdprog.conversion.likelihood import Labels
from amdprog.conversion.regression import SurvivalRegression, fit_in_blocks, fit_offsets
from amdprog.params import TtcParams

# Dated eyes must forecast each other's conversions by this much log-likelihood to be believed at
# even odds. A few eyes cannot show as much, and are asked for less.
_CONVINCING, _CONVINCING_PER_CONVERSION = 3.0, 0.05
# However well they do, the odds stay under this until the grades agree.
_MAX_ODDS = 4.0


@dataclass(frozen=True)
class Lesson:
    """
    Attributes:
        out_of_fold: The graded training scans' logits after teaching, as (scans, 2).
        dated_logits: The dated scans' logits, each from a fit to other dated eyes.
        share: How much of the forecast's weights now comes from the dated eyes.
    """

    out_of_fold: Tensor
    dated_logits: Tensor
    share: float


@dataclass(frozen=True)
class Sample:
    """Some scans' outcomes, and a vector for each of them."""

    labels: Labels
    vectors: Tensor

    def information(self, regression: SurvivalRegression) -> Tensor:
        """About each weight. A covariate that is blank or the same for all has none."""
        spread = regression.standardise(self.vectors).var(dim=0, correction=0)
        return self.labels.conversions * spread


@torch.no_grad()
def teach(
    regression: SurvivalRegression,
    out_of_fold: Tensor,
    graded: Sample,
    dated: Sample,
    settings: TtcParams,
    *,
    blocks: Sequence[int] = (),
    rising: bool = False,
) -> Lesson:
    """Change the forecast of a regression that was fitted to `graded`. Its detection stays.

    If the dates are right, each group counts by its information. That share is multiplied by the
    probability that they are right, which the graded eyes' out-of-fold likelihood decides. The
    intercept and the slope in time come from the grades alone.
    """
    other = SurvivalRegression(len(regression.mean), regression.limit)
    dated_logits = fit_in_blocks(
        other,
        dated.vectors[None],
        blocks or [len(other.mean)],
        dated.labels,
        settings,
        detects=False,
        rising=rising,
    )
    own, inputs = regression.weight[1].clone(), regression.standardise(graded.vectors)
    theirs = (other.weight[1] * other.scale / regression.scale).nan_to_num(posinf=0, neginf=0)
    overfit = inputs @ own - out_of_fold[:, 1]

    def forecast(shares: Tensor) -> Tensor:
        return inputs @ own.lerp(theirs, shares) - (1 - shares.mean()) * overfit

    def fit(logits: Tensor, labels: Labels) -> float:
        return fit_offsets(logits, labels).log_likelihood

    information = dated.information(regression)
    shares = (information / (information + graded.information(regression))).nan_to_num()
    signal = fit(dated_logits[:, 1], dated.labels) - fit(0 * dated_logits[:, 1], dated.labels)
    agreement = fit(forecast(shares), graded.labels) - fit(forecast(0 * shares), graded.labels)
    convincing = min(_CONVINCING, _CONVINCING_PER_CONVERSION * dated.labels.conversions)
    shares *= expit(agreement - np.logaddexp(convincing - signal, -np.log(_MAX_ODDS)))

    logits = forecast(shares)
    offsets = fit_offsets(logits - (centre := logits.mean()), graded.labels)
    regression.weight[1], regression.bias[1] = own.lerp(theirs, shares), offsets.bias
    regression.log_slope.fill_(np.log(offsets.slope))
    taught = torch.stack([out_of_fold[:, 0], logits - centre + offsets.bias], dim=1)
    return Lesson(taught, dated_logits, float(shares.mean()))
