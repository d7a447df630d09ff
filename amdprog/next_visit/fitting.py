"""Training the CVAE, then the regressors of measurements."""

from functools import cache
from itertools import groupby
from operator import attrgetter
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from amdprog.cohort.problems import count
from amdprog.conversion.covariates import Range
from amdprog.next_visit.baselines import best_weights
from amdprog.next_visit.cvae import CvaeObjective, Patches
from amdprog.next_visit.history import INPUT_VISITS, VisitSequence, sequences_in
from amdprog.next_visit.model import (
    REGRESSORS,
    Fit,
    NextVisitCard,
    NextVisitModel,
    RegressorName,
    regressor_features,
)
from amdprog.next_visit.regressor import Changes, RegressionObjective, Regressor
from amdprog.next_visit.runs import aligned_to_last_input, as_registered, runs_before_conversion
from amdprog.params import Params
from amdprog.preprocessing.study_data import trained_on
from amdprog.retina.measurements import CENTRAL
from amdprog.study import Study
from amdprog.training.loop import seeded, train
from amdprog.training.stage import SCRATCH

Sequences = list[VisitSequence]


def fit_next_visit(study: Study, visits: pd.DataFrame, work: Path) -> NextVisitModel:
    """From the pretraining patients' usable visits. Too few give a model with only a `reason`."""
    params, settings = study.params, study.params.forecast
    visits = visits[visits["role"] != "pretrain-test"]
    found = _sequences(study, visits, work / SCRATCH)
    training, validation = (
        found[found["role"] == role] for role in ("pretrain-train", "pretrain-validation")
    )
    card = NextVisitCard(
        trained_on=trained_on(visits),
        crop=params.crop,
        forecast=settings,
        scans=sorted(visits["hash"]),
        visit_weights=best_weights(_with_the_very_next_visit(list(validation["sequence"]))),
        reason=_shortage(len(training), len(validation), settings.min_sequences),
    )
    with seeded(params.seed):
        model = NextVisitModel(card)
        if not card.reason:
            sets = list(training["sequence"]), list(validation["sequence"])
            fit = Fit(
                patients=training["patient"].nunique(),
                sequences=len(training),
                ranges=training_ranges(training),
                error_ratios=_train_cvae(model, *sets, params, work),
                better_method=_train_regressors(model, *sets, params, work),
            )
            model.card = card.model_copy(update={"fit": fit})
    return model


def _sequences(study: Study, visits: pd.DataFrame, scratch: Path) -> pd.DataFrame:
    settings, length = study.params.forecast, INPUT_VISITS + 1
    if settings.sequences == "disjoint":
        runs = runs_before_conversion(visits, length=length, shortest=length)
        aligned = aligned_to_last_input(study, runs, "Aligning sequences", scratch)
    else:
        runs = runs_before_conversion(visits, length=None, shortest=length)
        aligned = as_registered(study, runs, scratch)
    rows = [
        (run["patient"].iloc[0], run["role"].iloc[0], sequence)
        for run, history in aligned
        for sequence in sequences_in(history, settings.max_gap_months)
    ]
    return pd.DataFrame(rows, columns=["patient", "role", "sequence"])


def _with_the_very_next_visit(sequences: Sequences) -> Sequences:
    """As evaluation has them. `sequences_in` gives the targets of the same inputs by date."""
    return [next(group) for _, group in groupby(sequences, attrgetter("inputs"))]


def _shortage(training: int, validation: int, needed: int) -> str | None:
    kind = "of four aligned visits before conversion"
    if training < needed:
        return (
            f"the pretraining patients have {count(training, 'sequence')} {kind}, and "
            f"forecast.min_sequences asks for {needed}. Add eyes with longer follow-up."
        )
    if not validation:
        return f"no validation patient has a sequence {kind}. Raise split.pretrain_validation."
    return None


def training_ranges(training: pd.DataFrame) -> dict[str, tuple[float, float]]:
    """Of a table of `patient` and `sequence`. They are shared, so no measurement is a patient's."""
    by_patient = [
        np.concatenate([sequence.inputs.measurements for sequence in own])
        for _, own in training.groupby("patient")["sequence"]
    ]
    ranges = {}
    for column, name in enumerate(CENTRAL):
        values = [own[:, column] for own in by_patient]
        if np.ptp(np.concatenate(values)):
            found = Range.of_patients(values)
            ranges[name] = found.low, found.high
        else:  # As when no eye has foci.
            ranges[name] = values[0][0], values[0][0]
    gaps = np.array([sequence.gaps_months for sequence in training["sequence"]])
    times = {"gap_months": gaps[:, :-1], "ahead_months": gaps[:, -1]}
    return ranges | {name: (months.min(), months.max()) for name, months in times.items()}


def _train_cvae(
    model: NextVisitModel, training: Sequences, validation: Sequences, params: Params, work: Path
) -> list[float]:
    settings, ratios = params.forecast, []
    train(
        CvaeObjective(model.cvae, settings, Patches(validation, settings.patch)),
        Patches(training, settings.patch),
        settings,
        seed=params.seed,
        label="Training the CVAE",
        max_cpu_hours=params.max_cpu_hours,
        on_epoch=lambda epoch: ratios.append(round(epoch.validation["error_ratio"], 4)),
        checkpoint=work / "cvae.pt",
    )
    return ratios


def _train_regressors(
    model: NextVisitModel, training: Sequences, validation: Sequences, params: Params, work: Path
) -> RegressorName:
    """Fit both, and name the one that does better on the validation patients."""
    code_of = cache(lambda inputs: model.encode(inputs).vector())

    def rows(sequences: Sequences, method: RegressorName) -> Changes:
        features = [
            regressor_features(s.inputs, code_of(s.inputs), s.gaps_months[-1])[method]
            for s in sequences
        ]
        changes = [s.target.measurements[0] - s.inputs.measurements[-1] for s in sequences]
        return Changes(torch.stack(features), torch.tensor(np.array(changes), dtype=torch.float32))

    scores = {}
    for method in REGRESSORS:
        network, examples = model.regressors[method], rows(training, method)
        assert isinstance(network, Regressor)
        network.standardise(*examples)
        best = train(
            RegressionObjective(network, rows(validation, method)),
            examples.draw,
            params.forecast.regressor,
            seed=params.seed,
            label=f"Fitting measurements ({method})",
            checkpoint=work / f"regressor-{method}.pt",
            small=True,
        )
        scores[method] = best.validation["score"]
    return max(REGRESSORS, key=scores.__getitem__)
