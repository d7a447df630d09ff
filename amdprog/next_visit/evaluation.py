"""Scoring the CVAE and the morph against the visit that really came, on held-out patients."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter
from scipy.stats import rankdata

from amdprog.cohort.sheet import KEYS
from amdprog.evaluation.bootstrap import (
    Estimate,
    Floats,
    Resamples,
    Weights,
    estimate,
    ratio,
    weighted_mean,
)
from amdprog.next_visit.baselines import (
    SIGMAS,
    Pixels,
    at_best_smoothing,
    best_smoothing,
    mse,
    smoothed_errors,
    weighted_average,
)
from amdprog.next_visit.history import INPUT_VISITS, ScanHistory, VisitSequence, sequences_in
from amdprog.next_visit.model import NextVisitModel, as_images
from amdprog.next_visit.runs import AlignedRun, runs_before_conversion
from amdprog.params import CropParams, Params
from amdprog.pretraining.morph_ssl import MorphNetwork
from amdprog.pretraining.morphing import Morphing
from amdprog.pretraining.pretrained import Pretrained
from amdprog.progress import progress
from amdprog.retina.crop import Crop
from amdprog.retina.measurements import CENTRAL

_TRIPLE = 3
# Examples are chosen by how much the eye changed, and never by how well the CVAE did.
_EXAMPLE_RANKS = (0.1, 0.5, 0.9)
_AHEAD_MONTHS = (3, 6, 12)
_LATENT = (
    *("kl_nats", "mse_posterior", "mse_one_sample", "spread", "spread_error_correlation"),
    *("error_at_least_spread", "error_at_most_spread"),
)
TABLE_METHODS = ("repeat_last", "direct", "cvae")
# With fewer, resamples are too few of a kind for their percentiles to mean anything.
_MIN_PATIENTS_FOR_INTERVAL = 5


@dataclass(frozen=True)
class Example:
    """A sequence to show, with two predictions of its next volume, from −1 to 1.

    `rank` is the share of the scored sequences that changed less.
    """

    rank: float
    sequence: VisitSequence
    baseline: Pixels
    predicted: Pixels


@dataclass(frozen=True)
class HeldOutResults:
    """A row for each sequence and each triple, their metrics, and some sequences to show."""

    sequences: pd.DataFrame
    triples: pd.DataFrame
    metrics: dict[str, Any]
    examples: list[Example]


def held_out_runs(visits: pd.DataFrame, params: Params) -> list[pd.DataFrame]:
    """Runs of four without overlap. An eye's last three visits still make a triple to morph."""
    runs = runs_before_conversion(
        visits[visits["role"].isin(["pretrain-test", "ttc"])],
        length=INPUT_VISITS + 1,
        shortest=_TRIPLE,
    )
    graded = {run["patient"].iloc[0] for run in runs if run["role"].iloc[0] == "ttc"}
    queue = np.random.default_rng(params.seed).permutation(sorted(graded))
    spare = set(queue[params.forecast.graded_patients :])
    return [run for run in runs if run["patient"].iloc[0] not in spare]


def score_runs(
    runs: list[AlignedRun],
    model: NextVisitModel,
    pretrained: Pretrained,
    params: Params,
) -> HeldOutResults:
    network = pretrained.network
    sequences, cvae_rows, morph_rows = [], [], []
    for visits, history in progress(runs, "Scoring next visits", len(runs)):
        names = visits[KEYS].to_dict("records")
        if isinstance(network, MorphNetwork) and len(history) >= _TRIPLE:
            morph_rows.append(names[1] | _morph_metrics(network, params.crop, history[:_TRIPLE]))
        for sequence in sequences_in(history, model.card.forecast.max_gap_months):
            if model.card.fit:
                sequences.append(sequence)
                cvae_rows.append(names[-1] | _sequence_metrics(model, sequence, params.seed))

    resampling = params.evaluate.resamples, params.seed
    too_few = "no held-out patient has {} aligned visits before conversion"
    by_cvae = Estimates(_table(cvae_rows), model.card.reason or too_few.format("four"), *resampling)
    no_morph = (
        too_few.format("three")
        if isinstance(network, MorphNetwork)
        else f"pretrain.method is {pretrained.card.method}, which has no decoder to morph with"
    )
    by_morph = Estimates(_table(morph_rows), no_morph, *resampling)
    examples = _examples(model, sequences, cvae_rows, params.seed) if sequences else []
    return HeldOutResults(
        by_cvae.table, by_morph.table, _metrics(model, by_cvae, by_morph), examples
    )


def _examples(
    model: NextVisitModel, sequences: list[VisitSequence], rows: list[dict[str, Any]], seed: int
) -> list[Example]:
    sigma = SIGMAS[best_smoothing(row["mse_smoothed"] for row in rows)]
    ranked = np.argsort([row["mse_repeat_last"] for row in rows], kind="stable")
    examples = []
    for place in sorted({int(rank * len(ranked)) for rank in _EXAMPLE_RANKS}):
        sequence = sequences[ranked[place]]
        average = weighted_average(sequence.inputs.grey, model.card.visit_weights)
        samples = model.sample(model.encode(sequence.inputs), sequence.gaps_months[-1], seed)
        volumes = gaussian_filter(average, sigma), samples.mean(dim=1).numpy()
        examples.append(Example(place / len(ranked), sequence, *volumes))
    return examples


def _table(rows: list[dict[str, Any]]) -> pd.DataFrame:
    if not rows:
        return pd.DataFrame(columns=["patient", "eye", "date"])
    return pd.DataFrame(rows).assign(mse_smoothed=lambda t: at_best_smoothing(t["mse_smoothed"]))


def _sequence_metrics(model: NextVisitModel, sequence: VisitSequence, seed: int) -> dict[str, Any]:
    inputs, target, ahead_months = sequence.inputs, sequence.target, sequence.gaps_months[-1]

    def in_retina(images: Any) -> Any:
        return images.transpose(0, 1).numpy()[:, target.masks[0]]

    code, given = model.encode(inputs), in_retina(as_images(inputs))
    truth = in_retina(as_images(target))[0]
    reconstructed, kl_nats = model.reconstruct(code, target, ahead_months)
    metrics = image_metrics(in_retina(model.sample(code, ahead_months, seed)), given, truth)
    metrics |= {"kl_nats": kl_nats, "mse_posterior": mse(in_retina(reconstructed), truth)}
    present = in_retina(model.central(code, 0.0))
    for months in _AHEAD_MONTHS:
        later = in_retina(model.central(code, months))
        metrics[f"from_last_visit_{months}m"] = np.sqrt(mse(later, given[-1]))
        metrics[f"from_present_{months}m"] = np.sqrt(mse(later, present))
    measured = {"true": target.measurements[0], "repeat_last": inputs.measurements[-1]}
    for source, values in (*measured.items(), *model.measure(inputs, code, ahead_months).items()):
        metrics |= {f"{name}_{source}": v for name, v in zip(CENTRAL, values, strict=True)}
    average = weighted_average(inputs.grey, model.card.visit_weights)
    metrics["mse_weighted"] = mse(average[target.masks[0]], truth)
    smoothed = smoothed_errors(average, target.grey[0], target.masks[0])
    return {"ahead_months": ahead_months, **metrics, "mse_smoothed": smoothed}


def image_metrics(samples: Pixels, inputs: Pixels, truth: Pixels) -> dict[str, float]:
    """One sequence's metrics, from (samples or visits, pixels) of its retina."""
    expected, spread = samples.mean(axis=0), samples.std(axis=0, ddof=1)
    error = np.abs(expected - truth)
    fifths = np.array_split(error[np.argsort(spread, kind="stable")], 5)
    ranks = rankdata([spread, error], axis=1) - (len(error) + 1) / 2
    return {
        "mse_model": mse(expected, truth),
        "mse_repeat_last": mse(inputs[-1], truth),
        "mse_mean_of_inputs": mse(inputs.mean(axis=0), truth),
        "mse_one_sample": mse(samples, truth),
        "spread": float(spread.mean()),
        "spread_error_correlation": float(
            ratio(ranks[0] @ ranks[1], np.linalg.norm(ranks, axis=1).prod())
        ),
        "error_at_least_spread": float(fifths[0].mean()),
        "error_at_most_spread": float(fifths[-1].mean()),
    }


def _morph_metrics(
    network: MorphNetwork, settings: CropParams, triple: ScanHistory
) -> dict[str, Any]:
    ends = [Crop(triple.volumes[n], triple.masks[n]) for n in (0, 2)]
    rho = float(np.interp(triple.months[1], triple.months[::2], (0, 1)))
    retina = triple.masks[1]
    earlier, middle, later = triple.grey
    faded = earlier + rho * (later - earlier)
    there, back = (Morphing.between(network, settings, *way) for way in (ends, ends[::-1]))
    guesses = {"mse_morph": there.two_way(back, rho), "mse_one_way": there.volume(rho)}
    guesses |= {"mse_cross_fade": faded, "mse_earlier": earlier}
    return {
        "rho": rho,
        **{name: mse(guess[retina], middle[retina]) for name, guess in guesses.items()},
        "mse_smoothed": smoothed_errors(faded, middle, retina),
    }


def _metrics(model: NextVisitModel, cvae: "Estimates", morphs: "Estimates") -> dict[str, Any]:
    card = model.card
    return {
        "trained_on": card.trained_on,
        "training": card.fit and card.fit.model_dump(),
        "visit_weights": card.fit and list(card.visit_weights),
        "held_out": {"patients": cvae.patients, "sequences": len(cvae.table)},
        "image": cvae.errors("model", "repeat_last", "mean_of_inputs", "weighted", "smoothed"),
        "latent": cvae.means(_LATENT),
        "change": cvae.means(
            f"from_{start}_{months}m"
            for start in ("last_visit", "present")
            for months in _AHEAD_MONTHS
        ),
        "table": {
            name: {method: cvae.regression(name, method) for method in TABLE_METHODS}
            for name in CENTRAL
        },
        "morph": {"patients": morphs.patients, "triples": len(morphs.table)}
        | morphs.errors("morph", "one_way", "cross_fade", "smoothed", "earlier"),
    }


@dataclass(frozen=True)
class Estimates:
    """Estimates of a table with a `patient` column, each under its key and `<key>_ci`.

    One that is not estimable is None, and `<key>_reason` says why.
    """

    table: pd.DataFrame
    if_empty: str
    resamples: int
    seed: int

    @property
    def patients(self) -> int:
        return int(self.table["patient"].nunique())

    def means(self, columns: Iterable[str]) -> dict[str, Any]:
        return self._as_keys({name: self._mean_of(name) for name in columns})

    def errors(self, ours: str, *baselines: str) -> dict[str, Any]:
        """Each `mse_<name>`, and ours over each baseline's on the same resamples."""

        def against(baseline: str) -> Callable[[Weights], Floats]:
            return lambda weights: ratio(
                self._mean_of(f"mse_{ours}")(weights), self._mean_of(f"mse_{baseline}")(weights)
            )

        ratios = self._as_keys(
            {f"ratio_to_{baseline}": against(baseline) for baseline in baselines}
        )
        return self.means(f"mse_{name}" for name in (ours, *baselines)) | ratios

    def regression(self, measurement: str, method: str) -> dict[str, Any]:
        """A cell of the paper's table 1, and the same for the change since the last visit."""

        def score(of: Callable[..., Floats], change: bool) -> Callable[[Weights], Floats]:
            names = [f"{measurement}_{part}" for part in ("true", method, "repeat_last")]

            def statistic(weights: Weights) -> Floats:
                truth, predicted, last = self.table[names].to_numpy(float).T
                return of(truth - change * last, predicted - change * last, weights)

            return statistic

        return self._as_keys(
            {
                f"{name}_change" if change else name: score(of, change)
                for change in (False, True)
                for name, of in (("r2", r_squared), ("mae", scaled_error))
            },
            "it does not vary between these sequences",
        )

    def _mean_of(self, column: str) -> Callable[[Weights], Floats]:
        return lambda weights: weighted_mean(self.table[column].to_numpy(float), weights)

    def _as_keys(
        self, statistics: Mapping[str, Callable[[Weights], Floats]], reason: str | None = None
    ) -> dict[str, Any]:
        keys: dict[str, Any] = {}
        for name, statistic in statistics.items():
            found = self._estimate(statistic, reason)
            keys[name] = _rounded(found.value)
            interval = [_rounded(found.low), _rounded(found.high)]
            keys[f"{name}_ci"] = None if found.low is None else interval
            if found.reason:
                keys[f"{name}_reason"] = found.reason
        return keys

    def _estimate(self, statistic: Callable[[Weights], Floats], reason: str | None) -> Estimate:
        if self.table.empty:
            return Estimate(None, reason=self.if_empty)
        found = estimate(self._resamples.apply(statistic), reason)
        if found.value is not None and self.patients < _MIN_PATIENTS_FOR_INTERVAL:
            return Estimate(found.value, reason="too few patients for an interval")
        return found

    @cached_property
    def _resamples(self) -> Resamples:
        return Resamples.draw(self.table["patient"], resamples=self.resamples, seed=self.seed)


def r_squared(truth: Floats, predicted: Floats, weights: Weights) -> Floats:
    return 1 - ratio(weighted_mean((predicted - truth) ** 2, weights), _variance(truth, weights))


def scaled_error(truth: Floats, predicted: Floats, weights: Weights) -> Floats:
    """The mean absolute error once the truth is scaled to unit variance."""
    return ratio(
        weighted_mean(np.abs(predicted - truth), weights), np.sqrt(_variance(truth, weights))
    )


def _variance(values: Floats, weights: Weights) -> Floats:
    """Exactly 0 for a resample of equal values, which rounding would leave a little above."""
    deviations = values[:, None] - weighted_mean(values, weights)
    variance = np.average(deviations**2, axis=0, weights=weights.matrix())
    return np.where(variance > 1e-20 * np.square(values).max(), variance, 0)


def _rounded(value: float | None) -> float | None:
    return None if value is None else float(f"{value:.4g}")
