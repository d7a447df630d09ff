"""Morph-SSL's classifier (section III-B), and its ablations in table I.

The classifier's times run from 0 to 1 over 18 months.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from amdprog.conversion.heads.head import SCHEDULE_SETTINGS, Head, HeadKind
from amdprog.networks.encoder import Pooling, Shape
from amdprog.params import HORIZONS_MONTHS, MAX_MONTHS, TtcParams
from amdprog.pretraining.pretrained import Architecture

_MIN_SLOPE = 0.05


def conversion_logit(a: Tensor, b: Tensor, t: Tensor) -> Tensor:
    """Equation 4, before its sigmoid."""
    return (t - b) / (a + _MIN_SLOPE)


def conversion_curve(a: Tensor, b: Tensor, months: Tensor) -> Tensor:
    """Equation 4, as (scans, times)."""
    return conversion_logit(a[:, None], b[:, None], months.double() / MAX_MONTHS).sigmoid()


def classification_loss(a: Tensor, b: Tensor, t_minus: Tensor, t_plus: Tensor) -> Tensor:
    """Equation 5: the cross-entropy at two times, averaged. Every argument is (scans,).

    The paper has no case for follow-up that ends early, nor for T⁻ ≤ 1 < T⁺. There the second
    time is T⁻, the last at which the eye is known to be dry. A time before the scan is left out.
    """
    now, soon = t_plus == 0, t_plus <= 1
    first = torch.where(soon & ~now, t_minus, 0)
    second = torch.where(now, 1, torch.where(soon, t_plus, t_minus.clamp(max=1)))
    dry = t_minus >= 0
    times = torch.stack([first, second]).clamp(min=0)
    labels, known = torch.stack([now, soon]), torch.stack([now | dry, soon | dry])
    logits = conversion_logit(a, b, times.to(a.dtype))
    return F.binary_cross_entropy_with_logits(logits, labels.to(a.dtype), known.to(a.dtype))


def curve_loss(a: Tensor, b: Tensor, t_minus: Tensor, t_plus: Tensor, penalty: float) -> Tensor:
    """The first two terms of equation 6, for T⁻ and T⁺ in months."""
    fit = classification_loss(a, b, t_minus / MAX_MONTHS, t_plus / MAX_MONTHS)
    return fit + penalty * a.square().mean()


class MapHead(Head):
    """1×1×1 convolutions on features less their `centre`, which is 0 in the paper's version."""

    def __init__(self, shape: Shape, hidden: int) -> None:
        super().__init__(shape)
        self.layers = nn.Sequential()
        self._add_layer(shape[0], hidden, nn.ELU())
        self._add_layer(hidden, hidden, nn.ELU())

    def maps(self, features: Tensor) -> Tensor:
        """(scans, maps, B-scans, depth, A-scans)."""
        places = (features - self.centre).movedim(1, -1)
        maps: Tensor = self.layers(places.flatten(0, -2)).view(*places.shape[:-1], -1)
        return maps.movedim(-1, 1).float()

    def _add_layer(self, inputs: int, outputs: int, activation: nn.Module) -> None:
        linear = nn.Linear(inputs, outputs, bias=False)
        self.layers.extend([linear, nn.BatchNorm1d(outputs), activation])


class PaperHead(MapHead):
    """b comes from the mean of a saliency map M, and a from its entropy.

    With `slope: separate`, a comes from the mean of a second map (table I, row 7).
    """

    def __init__(self, shape: Shape, settings: TtcParams) -> None:
        super().__init__(shape, settings.hidden)
        self.settings = settings
        self._add_layer(settings.hidden, 1 if settings.slope == "entropy" else 2, nn.Softplus())
        self.log_alphas = nn.Parameter(torch.zeros(2))

    def saliency(self, features: Tensor) -> Tensor:
        """M: (scans, B-scans, depth, A-scans)."""
        return self.maps(features)[:, 0]

    def slope_and_time(self, maps: Tensor) -> tuple[Tensor, Tensor]:
        """a and b, each (scans,)."""
        alpha_1, alpha_2 = self.log_alphas.exp()
        saliency = maps[:, 0].flatten(1).clamp(min=1e-12)
        if self.settings.slope == "entropy":
            shares = saliency / saliency.sum(dim=1, keepdim=True)
            spread = -(shares * shares.log()).sum(dim=1)
        else:
            spread = maps[:, 1].flatten(1).mean(dim=1)
        return (alpha_2 * spread).sigmoid(), 1 / (alpha_1 * saliency.mean(dim=1))

    def forward(self, features: Tensor, months: Tensor) -> Tensor:
        return conversion_curve(*self.slope_and_time(self.maps(features)), months)

    def loss(self, features: Tensor, retina: Tensor, t_minus: Tensor, t_plus: Tensor) -> Tensor:
        """Equation 6. `retina` is the mask R̂ at the size of M."""
        maps = self.maps(features)
        curve = curve_loss(*self.slope_and_time(maps), t_minus, t_plus, self.settings.slope_penalty)
        return curve + self.settings.outside_penalty * (maps[:, 0] * (1 - retina)).mean()


class PooledHead(Head):
    """For an encoder that gives one vector for each B-scan: pools them, and predicts a and b.

    After a ResNet, the pooling is learnt and two layers follow. A video network takes the mean,
    and has one layer in place of its own last.
    """

    def __init__(self, shape: Shape, settings: TtcParams, pooling: Pooling) -> None:
        super().__init__(shape)
        channels, bscans, _, _ = shape
        video = pooling == "mean"
        self.slope_penalty = settings.slope_penalty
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


class MultilabelHead(MapHead):
    """A map for each horizon, whose mean is the logit of p there (table I, row 6).

    Nothing keeps p from falling with time, and it has no value between the horizons.
    """

    horizons: Tensor
    monotone = False

    def __init__(self, shape: Shape, settings: TtcParams) -> None:
        super().__init__(shape, settings.hidden)
        self.layers.append(nn.Linear(settings.hidden, len(HORIZONS_MONTHS)))
        self.register_buffer("horizons", torch.tensor(HORIZONS_MONTHS), persistent=False)

    def saliency(self, features: Tensor) -> Tensor:
        mean = self.maps(features).mean(dim=1)
        return (mean - mean.mean(dim=(1, 2, 3), keepdim=True)).clamp(min=0)

    def forward(self, features: Tensor, months: Tensor) -> Tensor:
        """NaN at a time that is no horizon."""
        p = self._logits(features).double().sigmoid()
        chosen = months.expand(len(p), -1)[..., None] == self.horizons
        return (p[:, None] * chosen).sum(dim=2) / chosen.sum(dim=2)

    def loss(self, features: Tensor, retina: Tensor, t_minus: Tensor, t_plus: Tensor) -> Tensor:
        """The cross-entropy at each horizon whose outcome is known."""
        converted = t_plus[:, None] <= self.horizons
        known = converted | (t_minus[:, None] >= self.horizons)
        logits = self._logits(features)
        return F.binary_cross_entropy_with_logits(logits, converted.float(), known.float())

    def _logits(self, features: Tensor) -> Tensor:
        return self.maps(features).flatten(2).mean(dim=2)


def _build(encoder: Architecture, settings: TtcParams) -> Head:
    if encoder.pooling:
        return PooledHead(encoder.features, settings, encoder.pooling)
    return PaperHead(encoder.features, settings)


def _sentence(encoder: Architecture, settings: TtcParams) -> str:
    if encoder.pooling:
        return (
            "The head pooled the B-scans' features and predicted both parameters of Morph-SSL's "
            f"equation 4, under its equation 5 and a penalty of {settings.slope_penalty:g} on the "
            "slope."
        )
    slope = ", but for a slope from a map of its own" if settings.slope == "separate" else ""
    return (
        f"The head and its loss were those of Morph-SSL's equations 4 to 6{slope}, with penalties "
        f"of {settings.slope_penalty:g} on the slope and {settings.outside_penalty:g} outside the "
        "retina."
    )


PAPER = HeadKind(
    build=_build,
    sentence=_sentence,
    settings=(
        *(*SCHEDULE_SETTINGS, "ttc.hidden", "ttc.centre"),
        *("ttc.slope", "ttc.slope_penalty", "ttc.outside_penalty"),
    ),
    # The paper's r (section IV-B) is exactly 2 p(0).
    score=lambda p: np.minimum(2 * p[:, 0], 1),
    score_words="the paper's r, which is twice its p(0)",
    groups="paper",
)
MULTILABEL = HeadKind(
    build=lambda encoder, settings: MultilabelHead(encoder.features, settings),
    sentence=lambda encoder, settings: (
        "The head gave a separate probability for each horizon, fitted by cross-entropy on the "
        "known outcomes."
    ),
    settings=(*SCHEDULE_SETTINGS, "ttc.hidden", "ttc.centre"),
)
