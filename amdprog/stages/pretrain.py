"""The `pretrain` stage: Morph-SSL or another method, on registered visits, or a finished file."""

import shutil
from itertools import chain
from pathlib import Path

import pandas as pd

from amdprog.files import atomic, remove, write_json
from amdprog.preprocessing.study_data import read_visits_with_crops, trained_on
from amdprog.pretraining.method import Method, PretrainingRun
from amdprog.pretraining.pretrained import METHODS, Pretrained, PretrainedCard, with_fold_encoders
from amdprog.pretraining.reuse import reused_card
from amdprog.profiles import warn_if_unused
from amdprog.progress import console
from amdprog.study import PRETRAINED, REGISTERED, REPORTS, Study
from amdprog.training.loop import seeded
from amdprog.training.stage import live_curves, training_run


def run(study: Study) -> None:
    method = METHODS[study.params.pretrain.method]
    method.require_libraries()
    settings = "seed", "crop", "network", "augment", "pretrain"
    inputs = [REGISTERED / "visits.csv"]
    with training_run(study, "pretrain", settings=settings, inputs=inputs) as work:
        if file := study.reused_file:
            _reuse(study, file)
        else:
            others = chain(*(other.settings for other in METHODS.values()))
            warn_if_unused(study.params, set(others) - set(method.settings), method.label)
            _pretrain(study, method, work)


def _reuse(study: Study, file: Path) -> None:
    reused_card(study, file)
    Pretrained.load(file)  # Its weights may be damaged.
    with atomic(study.root / PRETRAINED) as scratch:
        shutil.copyfile(file, scratch)
    remove(curves := study.root / REPORTS / "pretrain")
    curves.mkdir(parents=True)
    write_json(study.root / REPORTS / "pretrain.json", {})
    console.print(f"Took {file} as it is, and trained nothing.")


def _pretrain(study: Study, method: Method, work: Path) -> None:
    params = study.params
    visits = read_visits_with_crops(study, REGISTERED, "register")
    visits = visits[visits["aligned"]]
    with live_curves(study.root / REPORTS / "pretrain") as log, seeded(params.seed):
        result = method.pretrain(PretrainingRun(study, visits, work, "network", "Pretraining", log))

    # With split.by, each fold needs an encoder that has seen nothing of its site or scanner.
    encoders, fold_scans = [], []
    for number, fold in enumerate(visits.filter(regex=r"^fold_\d+$"), 1):
        own = visits.assign(role=visits[fold]).dropna(subset="role")
        part = PretrainingRun(study, own, work, fold, f"Pretraining for fold {number}")
        with seeded(params.seed):
            network = method.pretrain(part).network
        encoders.append(network.get_submodule("encoder").cpu())
        fold_scans.append(_seen(own))

    card = PretrainedCard.of(
        params,
        network=params.network.model_copy(update={"hub": result.hub}),
        trained_on=trained_on(visits),
        scans=_seen(visits),
        fold_scans=fold_scans,
        training=method.sentence(params.pretrain),
    )
    Pretrained(card, with_fold_encoders(result.network, encoders)).save(study.root / PRETRAINED)
    write_json(study.root / REPORTS / "pretrain.json", result.metrics)
    console.print(result.message)


def _seen(visits: pd.DataFrame) -> list[str]:
    return sorted(visits.loc[visits["role"] != "pretrain-test", "hash"])
