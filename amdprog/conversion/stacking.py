"""Several inputs as one model: a regression for each, and another on their logits (stacking)."""

from collections.abc import Collection, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np
import torch
from torch import Tensor, nn

from amdprog.conversion.calibration import Forecaster, calibrate_regression
from amdprog.conversion.inputs import INPUTS, from_table
from amdprog.conversion.likelihood import FoldLabels, Labels
from amdprog.conversion.regression import (
    DatedLogits,
    SurvivalRegression,
    fit_on_logits,
    fit_regression,
    mix,
)
from amdprog.conversion.teaching import Lesson, Sample, teach
from amdprog.params import InputName, TtcParams

Sizes = Mapping[InputName, int]
"""The length of each input's vector. The encoder's is 2: the logits of its head."""

# One odd value, as from another scanner or a typing error, must not decide a forecast.
_LIMIT_SD = 4.0


class Stack(nn.Module):
    """One fold's model, calibrated in two ways: for a `scan` alone, and with its `table`.

    Both have the same p(0), since the table's inputs enter only the forecast.
    """

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.names = list(sizes)
        self.regressions = nn.ModuleDict(
            {
                name: SurvivalRegression(size, _LIMIT_SD)
                for name, size in sizes.items()
                if name != "encoder"
            }
        )
        self.scan = Forecaster(SurvivalRegression(2 * len(sizes)))
        self.table = Forecaster(SurvivalRegression(2 * len(sizes)))

    def logits(self, vectors: Mapping[InputName, Tensor]) -> Tensor:
        """(scans, inputs × 2), which `scan` and `table` take."""
        regressions = cast(Mapping[InputName, SurvivalRegression], self.regressions)
        parts = [
            vectors[n] if n == "encoder" else regressions[n].logits(vectors[n]) for n in self.names
        ]
        return torch.cat(parts, dim=1)


@dataclass(frozen=True)
class EncoderLogits:
    """What one fold's survival head says of all scans.

    Attributes:
        values: (scans, 2).
        out_of_fold: Whether those of the training scans come from fits without their patients.
            After end-to-end training they cannot, since the encoder has learnt from them all.
        log_slope: Of the head's curve in log time.
        expected_weight: As for an `Input`.
        lesson: What model-labelled eyes taught the head, if they did.
    """

    values: Tensor
    out_of_fold: bool
    log_slope: float
    expected_weight: float = 0.0
    lesson: Lesson | None = None


@dataclass(frozen=True)
class InputFits:
    """One fold's regression for each input, before they are combined.

    Attributes:
        logits: (scans, inputs × 2), in the order of `sizes`. They are out of fold for the
            training scans, but for those of an `encoder` that says otherwise.
    """

    fold: FoldLabels
    sizes: Sizes
    regressions: dict[InputName, SurvivalRegression]
    encoder: EncoderLogits
    logits: Tensor
    dated: DatedLogits | None = None

    @torch.no_grad()
    def taught(
        self,
        vectors: Mapping[InputName, Tensor],
        encoder: EncoderLogits,
        dated: Labels,
        dated_vectors: Mapping[InputName, Tensor],
        settings: TtcParams,
    ) -> Self:
        """After model-labelled eyes have taught each input. They have taught `encoder` already."""
        train, regressions = self.fold.train, deepcopy(self.regressions)
        logits = dict(zip(self.sizes, self.logits.chunk(len(self.sizes), dim=1), strict=True))
        untaught = Lesson(encoder.values[train.rows], torch.zeros(len(dated.rows), 2), 0.0)
        lessons: dict[InputName, Lesson] = {"encoder": encoder.lesson or untaught}
        for name, regression in regressions.items():
            lessons[name] = teach(
                regression,
                logits[name][train.rows],
                Sample(train, vectors[name][train.rows]),
                Sample(dated, dated_vectors[name][dated.rows]),
                settings,
                rising=INPUTS[name].rising,
            )
            logits[name] = regression.logits(vectors[name])
            logits[name][train.rows] = lessons[name].out_of_fold
        logits["encoder"], in_order = encoder.values, [lessons[name] for name in self.sizes]
        theirs = torch.cat([lesson.dated_logits for lesson in in_order], dim=1)
        return replace(
            self,
            regressions=regressions,
            encoder=encoder,
            logits=torch.cat([logits[name] for name in self.sizes], dim=1),
            dated=DatedLogits(dated, theirs, np.array([lesson.share for lesson in in_order])),
        )

    def stack(self) -> Stack:
        stack = Stack(self.sizes)
        stack.regressions.update({str(name): one for name, one in self.regressions.items()})
        stack.scan = self.combine([name for name in self.sizes if not from_table(name)])
        stack.table = self.combine(self.sizes)
        return stack

    def combine(self, chosen: Collection[InputName]) -> Forecaster[SurvivalRegression]:
        """A calibrated regression on the logits of these inputs.

        Weights are only ever fitted on logits like those that they will be applied to. An encoder
        that was trained end to end gives such logits for the validation scans alone, so there it
        is mixed with the stack of the other inputs.
        """
        validation = self.fold.validation
        if self.encoder.out_of_fold or "encoder" not in chosen:
            regression = self._on_training_scans(chosen)
        else:
            regression = self._head_alone()
            if others := [name for name in chosen if name != "encoder"]:
                rest = self._on_training_scans(others)
                regression = mix(regression, rest, self.logits[validation.rows], validation)
        return calibrate_regression(regression, self.logits, validation)

    def forecast_spreads(self, stack: Stack) -> Tensor:
        """How much each input moves the forecast's logit between training scans."""
        spreads = self.logits[self.fold.train.rows].std(dim=0, correction=0)
        return (stack.table.head.weight.detach()[1] * spreads)[1::2]

    def _on_training_scans(self, chosen: Collection[InputName]) -> SurvivalRegression:
        used = [[name in chosen and not from_table(name), name in chosen] for name in self.sizes]
        expected = [INPUTS.get(name, self.encoder).expected_weight for name in self.sizes]
        train, logits = self.fold.train, self.logits[self.fold.train.rows]
        return fit_on_logits(logits, train, torch.tensor(used), expected, self.dated)

    @torch.no_grad()
    def _head_alone(self) -> SurvivalRegression:
        """The regression that repeats the head's own curve."""
        regression = SurvivalRegression(self.logits.shape[1])
        first = 2 * [*self.sizes].index("encoder")
        regression.weight[:, first : first + 2] = torch.eye(2)
        regression.log_slope.fill_(self.encoder.log_slope)
        return regression


@torch.no_grad()
def fit_inputs(
    vectors: Mapping[InputName, Tensor],
    encoder: EncoderLogits,
    fold: FoldLabels,
    settings: TtcParams,
) -> InputFits:
    """`vectors` has (views, scans, size) for each input but the encoder."""
    sizes: dict[InputName, int] = {"encoder": 2} if "encoder" in settings.inputs else {}
    train, regressions, logits = fold.train, {}, {"encoder": encoder.values}
    for name, views in vectors.items():
        sizes[name] = views.shape[2]
        regressions[name] = regression = SurvivalRegression(views.shape[2], _LIMIT_SD)
        out_of_fold = fit_regression(
            regression,
            views[:, train.rows],
            train,
            settings,
            detects=not from_table(name),
            rising=INPUTS[name].rising,
        )
        logits[name] = regression.logits(views[0])
        logits[name][train.rows] = out_of_fold
    return InputFits(
        fold, sizes, regressions, encoder, torch.cat([logits[n] for n in sizes], dim=1)
    )
