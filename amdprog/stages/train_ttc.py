"""The `train-ttc` stage: the head on each fold, its baselines, and the model file."""

import shutil
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from amdprog.conversion.description import describe_model
from amdprog.conversion.fitting import FOLLOWED_EYES, fit_model
from amdprog.conversion.folds import SplitCohort
from amdprog.conversion.heads import HEADS
from amdprog.conversion.heads.head import HeadKind
from amdprog.errors import InputError
from amdprog.files import atomic, write_json
from amdprog.params import HORIZONS_MONTHS, Params
from amdprog.preprocessing.study_data import refuse_if_seen
from amdprog.pretraining.pretrained import Pretrained
from amdprog.profiles import warn_if_unused
from amdprog.progress import console
from amdprog.study import (
    MODEL,
    PARAMS,
    PREDICTIONS,
    PREPARED,
    PRETRAINED,
    PRETRAINING_COHORT,
    REPORTS,
    Study,
)
from amdprog.tables import write_table
from amdprog.training.distributed import process_count
from amdprog.training.stage import training_run
from amdprog.training.steps import batch_share


def run(study: Study) -> None:
    settings = "seed", "outcome", "split", "crop", "network", "augment", "ttc"
    inputs = PREPARED / "visits.csv", PRETRAINING_COHORT, PRETRAINED
    with training_run(study, "train-ttc", settings=settings, inputs=inputs) as work:
        _check_settings(study.params)
        _train(study, work)


def _check_settings(params: Params) -> None:
    def settings(kind: HeadKind) -> set[str]:
        return {*kind.settings, f"groups.{kind.groups}"}

    unused = set(chain(*map(settings, HEADS.values()))) - settings(HEADS[params.ttc.head])
    warn_if_unused(params, unused, f"ttc.head: {params.ttc.head}")
    if not HEADS[params.ttc.head].likelihood:
        warn_if_unused(params, ["data.covariates"], f"ttc.head: {params.ttc.head}")
    if params.ttc.head == "multilabel" and params.outcome.months != HORIZONS_MONTHS:
        raise InputError(
            f"{PARAMS}: the multilabel head has only the horizons 6, 12 and 18 months. "
            "Remove the others from outcome.horizons_months."
        )
    if params.ttc.encoder == "frozen":
        warn_if_unused(params, ["ttc.end_to_end"], "ttc.encoder: frozen")
    else:  # Refuse now, not after the encoding.
        batch_share(params.ttc.end_to_end, process_count())


def _train(study: Study, work: Path) -> None:
    cohort = SplitCohort.of(study)
    pretrained = Pretrained.load(file := study.made_by("pretrain", PRETRAINED))
    if not pretrained.card.fits(study.params):
        raise InputError(
            f"{file}: made with another method, crop or network. "
            "Run `dvc repro`, or `amdprog pretrain` first."
        )
    params = study.params.model_copy(update={"network": pretrained.card.network})
    cohort = replace(cohort, params=params)
    refuse_if_seen(cohort.tested, pretrained.card.scans, file)
    shutil.rmtree(curves := study.root / REPORTS / "train-ttc", ignore_errors=True)
    trained = fit_model(cohort, pretrained, work, curves)

    tables = trained.predictions | {"curves": trained.curves, "splits": cohort.splits()}
    with atomic(study.root / PREDICTIONS) as folder:
        for name, table in tables.items():
            write_table(folder / f"{name}.csv", table)
        write_json(
            folder / "card.json", describe_model(trained.model, trained.shares, study.params)
        )
        np.savez_compressed(folder / "saliency.npz", **trained.examples)
        trained.model.save(study.root / MODEL)
    card = trained.model.card
    console.print(f"Wrote {MODEL}: {card.folds} folds, {card.eyes} {card.trained_on} eyes.")
    if card.longest_months < card.outcome.months[-1]:
        console.print(
            f"Warning: fewer than {FOLLOWED_EYES} eyes were followed for longer, so the model "
            f"answers only up to {card.longest_months} months."
        )
    unused = {*study.params.data.covariates} - {*card.covariate_names}
    if unused and "clinical" in card.ttc.inputs and card.inputs:
        console.print(f"Warning: too few patients differ in {', '.join(sorted(unused))} to use it.")
    if not card.detection_learnt:
        console.print("Too few scans show a converted eye, so the model did not learn detection.")
