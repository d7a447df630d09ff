"""What pretraining adds, and how the model does with fewer graded eyes.

    AMDPROG_REAL_DATA=FOLDER python -m benchmarks.pretraining FOLDER COHORT [SEED ...]

COHORT is `simulated`, `real-tissue`, `development` or `held-out`. Each cohort's scans are encoded
once. A smaller cohort is a random share of each fold's training patients, tested on the whole fold.
"""

import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from amdprog.cohort.splits import with_less_training
from amdprog.conversion.cross_validation import (
    cross_validate_head,
    cross_validate_stack,
    encode_cohort,
)
from amdprog.conversion.folds import SplitCohort
from amdprog.conversion.head_training import Folders
from amdprog.conversion.inputs.vectors import InputVectors
from amdprog.pretraining.pretrained import Pretrained
from amdprog.study import PRETRAINED
from amdprog.training.loop import seeded
from benchmarks.studies import beside_truth, demo_study, expected, print_with_mean

DRAWS_BY_EYES = {200: 1, 80: 1, 50: 2, 40: 2}


def predictions(cohort, encoders, banks, vectors):
    """Of the untrained encoder, the model, each of its inputs alone, and all but each."""
    heads = []
    for encoder, bank in zip(encoders, banks, strict=True):
        with TemporaryDirectory() as name:
            folders = Folders.of(Path(name), Path(name))
            heads.append(cross_validate_head(cohort, [encoder], bank, folders, frozen=True))
    untrained, pretrained = heads
    stacks = cross_validate_stack(cohort, vectors, pretrained.logits)
    return {
        "untrained encoder": untrained.predictions,
        "pretrained encoder": pretrained.predictions,
        "the model": stacks.predictions(),
        **dict(list(stacks.compare_inputs().groupby("variant"))),
    }


def expected_aucs(study):
    cohort, own = SplitCohort.of(study), Pretrained.load(study.root / PRETRAINED)
    with seeded(study.params.seed):
        encoders = [own.card.new_encoder(), own.encoder]
    vectors = InputVectors.of(cohort.scans, cohort.pretraining_scans, study.params)
    aucs = defaultdict(list)
    with TemporaryDirectory() as scratch:
        banks = encode_cohort(cohort, encoders, Path(scratch, "features"))
        for eyes, draws in DRAWS_BY_EYES.items():
            share = eyes / study.params.simulate.graded_eyes
            for draw in range(draws):
                folds = [with_less_training(f, cohort.scans, share, draw) for f in cohort.folds]
                found = predictions(replace(cohort, folds=folds), encoders, banks, vectors)
                for name, table in found.items():
                    aucs[eyes, name].append(expected(truth := beside_truth(study, table)))
                aucs[eyes, "the true hazard"].append(expected(truth, "chance"))
    return {key: fmean(values) for key, values in aucs.items()}


def main(folder, cohort, seeds):
    studies = (demo_study(folder, cohort, seed, until="pretrain") for seed in seeds)
    print(f"{cohort}: expected 12-month AUCs within folds, by the number of graded eyes")
    print_with_mean({f"seed {study.params.seed}": expected_aucs(study) for study in studies})


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2], [*map(int, sys.argv[3:])] or [0, 1, 2])
