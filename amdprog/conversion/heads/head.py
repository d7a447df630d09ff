"""What a head is, and how its curve p(t) becomes a score, a risk group and a flag."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from amdprog.evaluation.bootstrap import Floats
from amdprog.evaluation.risks import forecast, risk_group
from amdprog.networks.encoder import Shape
from amdprog.params import HORIZONS_MONTHS, GroupParams, Schedule, TtcParams
from amdprog.pretraining.pretrained import Architecture

SCHEDULE_SETTINGS = tuple(f"ttc.{name}" for name in Schedule.model_fields)


class Head(nn.Module):
    """Called on features and months, (times,) or (scans, times), it gives p(t) as (scans, times).

    Attributes:
        centre: Subtracted from the features. It is 0 until it is set to the training scans' mean.
        monotone: Whether p(t) is a curve that never falls, which `risk` and calibration need.
    """

    centre: Tensor
    monotone = True

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(shape))

    def loss(self, features: Tensor, retina: Tensor, t_minus: Tensor, t_plus: Tensor) -> Tensor:
        """`retina` is the mask R̂ at the size of the features."""
        raise NotImplementedError

    def saliency(self, features: Tensor) -> Tensor:
        """(scans, B-scans, depth, A-scans), at the size of the features.

        A head that is linear in each place has exact `evidence` instead.
        """
        raise NotImplementedError


def eighteen_month_forecast(p: Floats) -> Floats:
    return forecast(p[:, 0], p[:, -1])


@dataclass(frozen=True, kw_only=True)
class HeadKind:
    """An entry of `HEADS`.

    Attributes:
        sentence: For the methods text.
        settings: The parameters that it reads, of those that some head does not.
        likelihood: Whether it is fitted to convergence by likelihood. Such a head always has its
            features centred, is recalibrated on validation data, and is fitted before any encoder
            is trained with it.
        score: The risk score, from curves (scans, `HORIZONS_MONTHS`).
        groups: The key under `groups` whose cuts apply to that score.
    """

    build: Callable[[Architecture, TtcParams], Head]
    sentence: Callable[[Architecture, TtcParams], str]
    fitted_by: Callable[[TtcParams], str] = Schedule.describe
    settings: tuple[str, ...]
    likelihood: bool = False
    score: Callable[[Floats], Floats] = eighteen_month_forecast
    score_words: str = "the probability that an unconverted eye converts within 18 months"
    groups: str = "survival"

    def cuts(self, groups: GroupParams) -> tuple[float, float]:
        return cast(tuple[float, float], getattr(groups, self.groups))


@dataclass(frozen=True)
class Scoring:
    """A model's rules. Cross-validation, `validate` and `risk` all go through `summarise`.

    Attributes:
        converted_from: The p(0) that raises the flag, or None if the model did not learn detection.
        months: The times of a table of predictions, which include the paper's.
    """

    kind: HeadKind
    cuts: tuple[float, float]
    converted_from: float | None
    months: tuple[int, ...] = HORIZONS_MONTHS

    def reported(self, p: Floats) -> Floats:
        """Curves (scans, times) that start at month 0, as users see them.

        Without detection p(0) means nothing, so the curve is that of an eye that is still dry.
        """
        return forecast(p[:, :1], p) if self.converted_from is None else p

    def summarise(self, p: Floats) -> dict[str, NDArray[np.generic]]:
        """The columns of a table of predictions, from curves (scans, `months`)."""
        now, score = p[:, 0], self.kind.score(p[:, np.isin(self.months, HORIZONS_MONTHS)])
        chances = zip(self.months, self.reported(p).T, strict=True)
        columns: dict[str, NDArray[np.generic]] = {f"p_{t}m": chance for t, chance in chances}
        columns |= {"risk_score": score, "risk_group": risk_group(score, self.cuts)}
        if self.converted_from is None:
            return columns | {"p_0m": now * np.nan, "may_have_converted": np.full(len(p), None)}
        return columns | {"may_have_converted": now >= self.converted_from}
