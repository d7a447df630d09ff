"""The file that `train-forecast` ends in, and what it predicts from three registered visits."""

from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from amdprog.errors import InputError
from amdprog.networks.weights import load_weights, save_weights
from amdprog.next_visit.baselines import EQUAL_WEIGHTS, Weights
from amdprog.next_visit.cvae import Code, Cvae
from amdprog.next_visit.history import INPUT_VISITS, ScanHistory
from amdprog.next_visit.regressor import Regressor
from amdprog.params import CropParams, NextVisitParams, Section, TrainedOn
from amdprog.retina.measurements import CENTRAL, Measurements
from amdprog.version import __version__

RegressorName = Literal["direct", "cvae"]
REGRESSORS: tuple[RegressorName, ...] = ("direct", "cvae")
SAMPLES = 16
_KIND = "forecast model"
_NAMES = {
    "gap_months": "the gap between visits, in months,",
    "ahead_months": "the time ahead, in months,",
    **{name: f"the {entry.label.lower()}, in {entry.unit}," for name, entry in CENTRAL.items()},
}


class Fit(Section):
    """What training saw and found.

    Attributes:
        ranges: The lowest and highest `gap_months` and `ahead_months`, and in round numbers
            those of the measurements.
        error_ratios: After each epoch, the validation error over that of the weighted average.
        better_method: The regressor with the lower validation error.
    """

    patients: int
    sequences: int
    ranges: dict[str, tuple[float, float]]
    error_ratios: list[float]
    better_method: RegressorName


class NextVisitCard(Section):
    """A cohort that could not train the model leaves no `fit`, and the `reason`.

    `scans` are the content hashes of those that it learnt from, from format 3 on. The CVAE starts
    from the average with `visit_weights`, which were equal before format 4.
    """

    amdprog_version: str = __version__
    trained_on: TrainedOn
    crop: CropParams
    forecast: NextVisitParams
    visit_weights: Weights = EQUAL_WEIGHTS
    fit: Fit | None = None
    reason: str | None = None
    scans: list[str] | None = None


class NextVisitModel(nn.Module):
    """Its images are (B-scans, visits or samples, rows, A-scans), from −1 to 1."""

    def __init__(self, card: NextVisitCard) -> None:
        super().__init__()
        self.card = card
        self.cvae = Cvae(card.forecast.network, card.visit_weights)
        direct = INPUT_VISITS * (len(CENTRAL) + 1)
        self.regressors = nn.ModuleDict(
            {
                method: Regressor(features, len(CENTRAL), card.forecast.regressor)
                for method, features in (("direct", direct), ("cvae", direct + self.cvae.code_size))
            }
        )

    def save(self, path: Path) -> None:
        save_weights(path, _KIND, self.card, self)

    @classmethod
    def load(cls, path: Path) -> Self:
        return load_weights(path, _KIND, NextVisitCard, cls)[1]

    @torch.no_grad()
    def encode(self, inputs: ScanHistory) -> Code:
        images = as_images(inputs).to(next(self.parameters()).device)
        gaps_months = images.new_tensor(np.diff(inputs.months))
        return self.cvae.encode(images, gaps_months.expand(len(images), -1))

    @torch.no_grad()
    def sample(self, code: Code, ahead_months: float, seed: int = 0) -> Tensor:
        """Follow-ups from the prior. A seed gives the same z whatever the time ahead."""
        generator = torch.Generator().manual_seed(seed)
        ahead = code.images.new_full((len(code.images),), ahead_months)
        drawn = [
            self.cvae.decode(code, self.cvae.prior(code, generator), ahead) for _ in range(SAMPLES)
        ]
        return torch.cat(drawn, dim=1).clamp(-1, 1).cpu()

    @torch.no_grad()
    def central(self, code: Code, ahead_months: float) -> Tensor:
        """The follow-up at z = 0, the prior's mode."""
        ahead = code.images.new_full((len(code.images),), ahead_months)
        return self.cvae.decode(code, self.cvae.mode(code), ahead).clamp(-1, 1).cpu()

    @torch.no_grad()
    def reconstruct(
        self, code: Code, target: ScanHistory, ahead_months: float
    ) -> tuple[Tensor, float]:
        """The follow-up when Q is shown the answer, and the nats a B-scan that z carries of it."""
        ahead = code.images.new_full((len(code.images),), ahead_months)
        posterior = self.cvae.posterior(code, as_images(target).to(ahead.device), ahead)
        images = self.cvae.decode(code, posterior.mean, ahead).clamp(-1, 1).cpu()
        return images, posterior.kl().sum().item() / len(images)

    @torch.no_grad()
    def measure(
        self, inputs: ScanHistory, code: Code, ahead_months: float
    ) -> dict[RegressorName, NDArray[np.float64]]:
        """The next visit's measurements by each method, in the order of `CENTRAL`."""
        last, device = inputs.measurements[-1], code.images.device
        return {
            method: np.maximum(last + self.regressors[method](given.to(device)).cpu().numpy(), 0)
            for method, given in regressor_features(inputs, code.vector(), ahead_months).items()
        }


@dataclass(frozen=True)
class NextVisit:
    """The eye `ahead_months` after its last visit, if it has not converted by then.

    Attributes:
        samples: (samples, B-scans, rows, A-scans), from −1 to 1.
        method: The regressor behind `measurements`.
        doubts: Reasons to distrust all this.
    """

    inputs: ScanHistory
    ahead_months: float
    samples: NDArray[np.float32]
    measurements: Measurements
    method: RegressorName
    doubts: tuple[str, ...]


def predict_next_visit(
    model: NextVisitModel, inputs: ScanHistory, ahead_months: float
) -> NextVisit:
    """`check_months_ahead` says whether a user's time ahead may be asked of the model."""
    fit = model.card.fit
    assert fit is not None
    code = model.encode(inputs)
    samples = model.sample(code, ahead_months).transpose(0, 1).numpy()
    measured = model.measure(inputs, code, ahead_months)[fit.better_method]
    doubts = _doubts(fit, inputs, ahead_months)
    return NextVisit(
        inputs, ahead_months, samples, Measurements(*measured.tolist()), fit.better_method, doubts
    )


def check_months_ahead(model: NextVisitModel, name: str, ahead_months: float) -> None:
    """Refuse a model that was never trained, or never on so long a time ahead."""
    if model.card.fit is None:
        raise InputError(f"{name}: this study could not train a forecast: {model.card.reason}")
    longest = model.card.fit.ranges["ahead_months"][1]
    # Visits that were planned for a whole number of months come a few days early.
    limit = max(round(longest), round(longest, 1))
    if not 0 < ahead_months <= limit:
        raise InputError(
            f"--months {ahead_months:g}: {name} has learnt to look up to {limit:g} months ahead. "
            f"Give a time above 0 and up to {limit:g}."
        )


def _doubts(fit: Fit, inputs: ScanHistory, ahead_months: float) -> tuple[str, ...]:
    given = dict(zip(CENTRAL, inputs.measurements.T, strict=True))
    given["gap_months"] = np.diff(inputs.months)
    # `check_months_ahead` has checked the upper end.
    given["ahead_months"] = np.array([min(ahead_months, fit.ranges["ahead_months"][1])])
    doubts = []
    for name, values in given.items():
        low, high = fit.ranges[name]
        if len(outside := values[(values < low) | (values > high)]):
            usual = f"training saw about {low:.3g} to {high:.3g}"
            doubts.append(f"{_NAMES[name]} is {outside[-1]:.3g}, and {usual}")
    if any(np.array_equal(*pair) for pair in combinations(inputs.volumes, 2)):
        doubts.append("two of the visits are the same image")
    if min(fit.error_ratios) >= 1:
        doubts.append("on its validation patients, the model did not beat averaging the visits")
    return tuple(doubts)


def as_images(history: ScanHistory) -> Tensor:
    return torch.tensor(history.volumes).transpose(0, 1) / 127.5 - 1


def regressor_features(
    inputs: ScanHistory, h: Tensor, ahead_months: float
) -> dict[RegressorName, Tensor]:
    """The times, the last measurements and the older ones' differences from them; then h too."""
    *older, last = inputs.measurements
    times = [ahead_months, *np.diff(inputs.months)]
    direct = torch.tensor([*times, *last, *np.ravel(older - last)], dtype=torch.float32)
    return {"direct": direct, "cvae": torch.cat([direct, h.cpu()])}
