"""The `evaluate-forecast` stage: the CVAE and the morph, on patients that neither has seen."""

from pathlib import Path

import pandas as pd

from amdprog.errors import InputError
from amdprog.files import atomic, remove, write_json
from amdprog.next_visit.evaluation import held_out_runs, score_runs
from amdprog.next_visit.model import NextVisitModel
from amdprog.next_visit.report import summarise, write_page
from amdprog.next_visit.runs import aligned_to_last_input, usable
from amdprog.preprocessing.study_data import refuse_if_seen, visits_with_roles
from amdprog.pretraining.pretrained import Pretrained
from amdprog.progress import console
from amdprog.study import (
    NEXT_VISIT_METRICS,
    NEXT_VISIT_MODEL,
    NEXT_VISIT_PAGE,
    NEXT_VISITS,
    PRETRAINED,
    WORK,
    Study,
)
from amdprog.tables import write_table
from amdprog.training.devices import best_device


def run(study: Study) -> None:
    # Not `study.work`, which experiments share: there is nothing to resume, and they would clash.
    scratch = study.root / WORK / "evaluate-forecast"
    try:
        _evaluate(study, scratch)
    finally:
        remove(scratch, ignore_errors=True)


def _evaluate(study: Study, scratch: Path) -> None:
    model = NextVisitModel.load(study.made_by("train-forecast", NEXT_VISIT_MODEL)).to(best_device())
    pretrained = Pretrained.load(study.made_by("pretrain", PRETRAINED))
    pretrained.network.to(best_device())
    held_out = held_out_runs(usable(visits_with_roles(study)), study.params)
    for path, card in ((NEXT_VISIT_MODEL, model.card), (PRETRAINED, pretrained.card)):
        if card.crop != study.params.crop:
            raise InputError(f"{path}: made with other crop settings. Run `dvc repro`.")
        # `register` has warned of a reused file that does not record its scans.
        if held_out and not (path == PRETRAINED and study.reused_file and card.scans is None):
            refuse_if_seen(pd.concat(held_out), card.scans, path)

    runs = aligned_to_last_input(study, held_out, "Aligning held-out visits", scratch)
    scored = score_runs(runs, model, pretrained, study.params)
    if pretrained.card.trained_on == "simulated":
        scored.metrics["trained_on"] = "simulated"
    with atomic(study.root / NEXT_VISITS) as folder:
        write_table(folder / "sequences.csv", scored.sequences)
        write_table(folder / "triples.csv", scored.triples)
        write_page(study.root / NEXT_VISIT_PAGE, scored, model.card.crop)
    write_json(study.root / NEXT_VISIT_METRICS, scored.metrics)
    console.print(f"{summarise(scored.metrics)}\nFull report: {NEXT_VISIT_PAGE}")
