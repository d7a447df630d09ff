"""The paper's head for encoders that give one vector for each B-scan (section IV-A)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from amdprog.networks.paper_head import Shape, conversion_curve, conversion_logit, curve_loss
from amdprog.params import TtcParams


class PooledHead(nn.Module):
    """Pools the B-scans, and predicts equation 4's a and b.

    After a ResNet, the pooling is learnt and two layers follow. A video network takes the mean,
    and has one layer in place of its own last.
    """

    centre: Tensor

    def __init__(self, shape: Shape, settings: TtcParams, *, video: bool) -> None:
        super().__init__()
        channels, bscans, _, _ = shape
        self.slope_penalty = settings.slope_penalty
        self.register_buffer("centre", torch.zeros(shape))
        self.pooling = nn.Parameter(torch.full((bscans,), 1 / bscans), requires_grad=not video)
        hidden = [] if video else [nn.Linear(channels, settings.hidden), nn.ELU()]
        self.layers = nn.Sequential(*hidden, nn.Linear(channels if video else settings.hidden, 2))

    def slope_and_time(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """a and b, each (scans,), with the ranges that they have in `PaperHead`'s curve."""
        a, b = self.layers((features - self.centre).flatten(2) @ self.pooling).unbind(dim=1)
        return a.sigmoid(), F.softplus(b)

    def forward(self, features: Tensor, months: Tensor) -> Tensor:
        return conversion_curve(*self.slope_and_time(features), months)

    def loss(self, features: Tensor, retina: Tensor, t_minus: Tensor, t_plus: Tensor) -> Tensor:
        return curve_loss(*self.slope_and_time(features), t_minus, t_plus, self.slope_penalty)

    def saliency(self, features: Tensor) -> Tensor:
        """(scans, B-scans, 1, 1): to first order, what each B-scan adds to the logit of p(0)."""

        def logit(features: Tensor) -> Tensor:
            return conversion_logit(*self.slope_and_time(features), features.new_zeros(())).sum()

        slopes: Tensor = torch.func.grad(logit)(features)
        return (slopes * (features - self.centre)).sum(dim=1).clamp(min=0)
