"""What pretraining adds, against the numbers of graded and of ungraded eyes.

    python -m benchmarks.pretraining FOLDER [SEED ...]

Each encoder is the survival head's only input, on the plain crops of simulated demo cohorts. One
of them is pretrained on a cohort of its own, with ten times the ungraded eyes.
"""

import sys
from dataclasses import replace
from pathlib import Path

import torch

from amdprog.cohort.splits import with_less_training
from amdprog.conversion.cross_validation import cross_validate_regression
from amdprog.conversion.folds import SplitCohort
from amdprog.conversion.heads.survival import by_depth_row
from amdprog.networks.encoder import View
from amdprog.pretraining.pretrained import Pretrained
from amdprog.study import PRETRAINED
from amdprog.training.loop import seeded
from benchmarks.studies import beside_truth, demo_study, expected, print_with_mean

LARGE = {
    "simulate": {"graded_eyes": 40, "ungraded_eyes": 500, "follow_up_months": 15.0},
    "pretrain": {"steps_per_epoch": 600},
}
SHARES = (1 / 3, 1.0)


@torch.no_grad()
def summaries(encoder, folds):
    crops = map(folds.plain_crop, folds.scans["crop"])
    maps = torch.cat([encoder(View.of(crop.volume, crop.mask).volume[None]) for crop in crops])
    return by_depth_row(maps - maps.mean(dim=0))


def aucs(study, large):
    split, own = SplitCohort.of(study), Pretrained.load(study.root / PRETRAINED)
    with seeded(study.params.seed):
        encoders = {"untrained": own.card.new_encoder().eval()}
    encoders |= {"50 ungraded": own.encoder, "500 ungraded": large.encoder}
    features, found = {name: summaries(one, split) for name, one in encoders.items()}, {}
    for share in SHARES:
        fewer = [with_less_training(fold, split.scans, share, 0) for fold in split.folds]
        for name, vectors in features.items():
            _, predictions = cross_validate_regression(replace(split, folds=fewer), vectors)
            eyes = round(share * study.params.simulate.graded_eyes)
            found[f"{eyes} graded, {name}"] = expected(beside_truth(study, predictions))
    return found


def main(folder, seeds):
    pool = demo_study(folder, "simulated", 100, until="pretrain", changes=LARGE, name="pool")
    large = Pretrained.load(pool.root / PRETRAINED)
    studies = (demo_study(folder, "simulated", seed, until="pretrain") for seed in seeds)
    print_with_mean({f"seed {study.params.seed}": aucs(study, large) for study in studies})


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), [*map(int, sys.argv[2:])] or [0, 1, 2])
