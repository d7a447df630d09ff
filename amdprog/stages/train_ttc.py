"""The `train-ttc` stage: the head on each fold, its baselines, and the model file."""

import shutil
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from amdprog.cohort.sample_size import SampleSize
from amdprog.cohort.splits import TooFewEventsError, is_later
from amdprog.conversion.description import describe_model, eyes_are
from amdprog.conversion.fitting import FOLLOWED_EYES, fit_model
from amdprog.conversion.folds import SplitCohort
from amdprog.conversion.heads import HEADS
from amdprog.conversion.heads.head import HeadKind
from amdprog.errors import InputError
from amdprog.files import atomic, write_json
from amdprog.params import HORIZONS_MONTHS, Params
from amdprog.preprocessing.study_data import refuse_if_seen
from amdprog.pretraining.pretrained import Pretrained
from amdprog.pretraining.reuse import origin_of, reused_card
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
        study.require_reused_unchanged()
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


def _cohort(study: Study) -> SplitCohort:
    try:
        return SplitCohort.of(study)
    except TooFewEventsError as error:
        seen = " Patients whom the encoder of pretrain.from learnt from cannot be tested."
        raise InputError(
            f"{study.params.data.visits}: {error}{seen if study.reused_file else ''}"
        ) from error


def _sample_size(cohort: SplitCohort) -> str:
    training = cohort.scans[~is_later(cohort.scans, cohort.params.split)]
    size = SampleSize.of(training, len(cohort.params.data.covariates))
    return f"{size.describe()}." if size else ""


def _train(study: Study, work: Path) -> None:
    cohort = _cohort(study)
    pretrained = Pretrained.load(file := study.made_by("pretrain", PRETRAINED))
    if study.reused_file:
        origin = origin_of(reused_card(study, file), cohort.visits, file)
        if study.params.ttc.encoder != "scratch":
            cohort = replace(cohort, origin=origin)
    elif not pretrained.card.fits(study.params):
        raise InputError(
            f"{file}: made with another method, crop or network. "
            "Run `dvc repro`, or `amdprog pretrain` first."
        )
    # Only the file knows the form of a published encoder.
    params = study.params.model_copy(update={"network": pretrained.card.network})
    cohort = replace(cohort, params=params)
    if pretrained.card.scans is not None or not study.reused_file:
        refuse_if_seen(cohort.tested, pretrained.card.scans, file)
    shutil.rmtree(curves := study.root / REPORTS / "train-ttc", ignore_errors=True)
    trained = fit_model(cohort, pretrained, work, curves)
    trained.model.card = trained.model.card.model_copy(update={"origin": cohort.origin})

    tables = trained.predictions | {"curves": trained.curves, "splits": cohort.splits()}
    with atomic(study.root / PREDICTIONS) as folder:
        for name, table in tables.items():
            write_table(folder / f"{name}.csv", table)
        described = describe_model(trained.model, trained.shares, study.params)
        write_json(folder / "card.json", described | {"sample_size_text": _sample_size(cohort)})
        np.savez_compressed(folder / "saliency.npz", **trained.examples)
        trained.model.save(study.root / MODEL)
    card = trained.model.card
    console.print(f"Wrote {MODEL}: {card.folds} folds, {card.eyes} {eyes_are(card)} eyes.")
    if card.model_labelled:
        console.print(card.model_labelled.describe())
    if card.trained_on != eyes_are(card):
        console.print("Warning: the model counts as simulated, as its encoder's scans were.")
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
