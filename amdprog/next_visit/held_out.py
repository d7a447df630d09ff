"""Scoring the CVAE and the morph on patients that neither has seen."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from amdprog.cohort.sheet import KEYS
from amdprog.next_visit.history import INPUT_VISITS, History, VisitSequence, sequences_in
from amdprog.next_visit.model import NextVisitModel, as_images
from amdprog.next_visit.scores import TABLE_METHODS, Scores, image_metrics, mse
from amdprog.next_visit.sequences import dry_runs
from amdprog.next_visit.smoothing import at_best_smoothing, smoothed_errors
from amdprog.params import CropParams, Params
from amdprog.pretraining.morph.morphing import Morphing
from amdprog.pretraining.morph.network import MorphNetwork
from amdprog.pretraining.pretrained import Pretrained
from amdprog.progress import progress
from amdprog.retina.crop import Crop
from amdprog.retina.measurements import CENTRAL

_TRIPLE = 3
_AHEAD_MONTHS = (3, 6, 12)
_LATENT = (
    *("kl_nats", "mse_posterior", "mse_one_sample", "spread", "spread_error_correlation"),
    *("error_at_least_spread", "error_at_most_spread"),
)


@dataclass(frozen=True)
class Scored:
    """A row for each sequence and each triple, their metrics, and a sequence to show."""

    sequences: pd.DataFrame
    triples: pd.DataFrame
    metrics: dict[str, Any]
    example: VisitSequence | None


def held_out_runs(visits: pd.DataFrame, params: Params) -> list[pd.DataFrame]:
    """Runs of four without overlap. An eye's last three visits still make a triple to morph."""
    runs = dry_runs(
        visits[visits["role"].isin(["pretrain-test", "ttc"])],
        length=INPUT_VISITS + 1,
        shortest=_TRIPLE,
    )
    graded = {run["patient"].iloc[0] for run in runs if run["role"].iloc[0] == "ttc"}
    queue = np.random.default_rng(params.seed).permutation(sorted(graded))
    spare = set(queue[params.forecast.graded_patients :])
    return [run for run in runs if run["patient"].iloc[0] not in spare]


def score_runs(
    runs: list[tuple[pd.DataFrame, History]],
    model: NextVisitModel,
    pretrained: Pretrained,
    params: Params,
) -> Scored:
    """`runs` are as `align_runs` gives them."""
    network, drawn, morphs, sequences = pretrained.network, [], [], []
    for visits, history in progress(runs, "Scoring next visits", len(runs)):
        names = visits[KEYS].to_dict("records")
        if isinstance(network, MorphNetwork) and len(history) >= _TRIPLE:
            morphs.append(names[1] | _morph_metrics(network, params.crop, history[:_TRIPLE]))
        for sequence in sequences_in(history, model.card.forecast.max_gap_months):
            if model.card.fit:
                sequences.append(sequence)
                drawn.append(names[-1] | _sequence_metrics(model, sequence, params.seed))

    resampling = params.evaluate.resamples, params.seed
    lack = "no held-out patient has {} aligned visits before conversion"
    by_cvae = Scores(_table(drawn), model.card.reason or lack.format("four"), *resampling)
    no_morph = (
        lack.format("three")
        if isinstance(network, MorphNetwork)
        else f"pretrain.method is {pretrained.card.method}, which has no decoder to morph with"
    )
    by_morph = Scores(_table(morphs), no_morph, *resampling)
    example = None
    if sequences:
        # The one that changed most would flatter, and the one that changed least show nothing.
        ranked = by_cvae.table["mse_repeat_last"].argsort(kind="stable")
        example = sequences[ranked.iloc[len(ranked) // 2]]
    return Scored(by_cvae.table, by_morph.table, _report(model, by_cvae, by_morph), example)


def _table(rows: list[dict[str, Any]]) -> pd.DataFrame:
    if not rows:
        return pd.DataFrame(columns=["patient", "eye", "date"])
    return pd.DataFrame(rows).assign(mse_smoothed=lambda t: at_best_smoothing(t["mse_smoothed"]))


def _morph_metrics(network: MorphNetwork, settings: CropParams, triple: History) -> dict[str, Any]:
    ends = [Crop(triple.volumes[n], triple.masks[n]) for n in (0, 2)]
    rho = float(np.interp(triple.months[1], triple.months[::2], (0, 1)))
    retina = triple.masks[1]
    earlier, middle, later = triple.volumes / np.float32(127.5) - 1
    faded = earlier + rho * (later - earlier)
    there, back = (Morphing.between(network, settings, *way) for way in (ends, ends[::-1]))
    guesses = {"mse_morph": there.meeting(back, rho), "mse_one_way": there.volume(rho)}
    guesses |= {"mse_cross_fade": faded, "mse_earlier": earlier}
    return {
        "rho": rho,
        **{name: mse(guess[retina], middle[retina]) for name, guess in guesses.items()},
        "mse_smoothed": smoothed_errors(faded, middle, retina),
    }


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
    average, came = (as_images(visits).mean(dim=1).numpy() for visits in (inputs, target))
    smoothed = smoothed_errors(average, came, target.masks[0])
    return {"ahead_months": ahead_months, **metrics, "mse_smoothed": smoothed}


def _report(model: NextVisitModel, drawn: Scores, morphs: Scores) -> dict[str, Any]:
    card = model.card
    return {
        "trained_on": card.trained_on,
        "training": card.fit and card.fit.model_dump(),
        "held_out": {"patients": drawn.patients, "sequences": len(drawn.table)},
        "image": drawn.errors("model", "repeat_last", "mean_of_inputs", "smoothed"),
        "latent": drawn.means(_LATENT),
        "change": drawn.means(
            f"from_{start}_{months}m"
            for start in ("last_visit", "present")
            for months in _AHEAD_MONTHS
        ),
        "table": {
            name: {method: drawn.regression(name, method) for method in TABLE_METHODS}
            for name in CENTRAL
        },
        "morph": {"patients": morphs.patients, "triples": len(morphs.table)}
        | morphs.errors("morph", "one_way", "cross_fade", "smoothed", "earlier"),
    }
