"""What 500 ungraded eyes add to 50 graded ones, beside all 550 graded, and with nonsense dates.

    AMDPROG_REAL_DATA=FOLDER python -m benchmarks.archive FOLDER COHORT

COHORT is `simulated` or `real-tissue`. It has 200 graded eyes and an archive of 500. Each of three
seeds trains on another quarter of the graded patients, and the mean of its folds is scored on the
other three quarters. So the seeds share their archive and their encoder.
"""

import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch

from amdprog.cohort.sheet import KEYS
from amdprog.cohort.splits import make_folds
from amdprog.conversion.archive import EYE, Archive
from amdprog.conversion.cross_validation import (
    Fitted,
    cross_validate_head,
    cross_validate_stack,
    encode_cohort,
)
from amdprog.conversion.folds import SplitCohort
from amdprog.conversion.head_training import Folders
from amdprog.conversion.inputs.vectors import InputVectors
from amdprog.params import DAYS_PER_MONTH
from amdprog.pretraining.pretrained import Pretrained
from amdprog.study import ORACLE, PRETRAINED
from amdprog.tables import read_table
from benchmarks.studies import beside_truth, demo_study, expected, print_with_mean

SEEDS, QUARTERS = 3, 4


def truly_graded(study, cohort):
    """The archive's scans up to each conversion, as a grader would have graded them."""
    truth = read_table(study.root / ORACLE.with_name("eyes.csv"))
    truth = truth[truth["last_clear"].notna() & (truth.get("kind") != "no AMD")]
    scans = cohort.ungraded.dropna(subset="crop").merge(
        truth[[*EYE, "last_clear", "first_converted"]]
    )
    for name, visit in (("t_minus", "last_clear"), ("t_plus", "first_converted")):
        scans[name] = (pd.to_datetime(scans[visit]) - scans["date"]).dt.days / DAYS_PER_MONTH
    return scans.fillna({"t_plus": np.inf}).query("t_plus >= 0").assign(graded=True)


def nonsense(eyes, scans, rng):
    """Other eyes convert, as many as before, and each at a random visit."""
    eyes, dates = eyes.copy(), scans.groupby(EYE)["date"].agg(sorted)
    converts = rng.permutation(eyes["first_converted"].notna())
    for row, converted in zip(eyes.index, converts, strict=True):
        own = [*dates.get(tuple(eyes.loc[row, EYE]), [pd.NaT]), pd.NaT]
        clear = rng.integers(max(len(own) - 2, 1)) if converted else len(own) - 2
        eyes.loc[row, ["last_clear", "first_converted"]] = own[clear : clear + 2]
    return eyes


@torch.no_grad()
def scores(study, fitted, fresh):
    """Of the mean of the folds, as a model file gives it."""
    cohort, rows = fitted.stacks.cohort, fresh.index.to_numpy()
    folds = zip(fitted.stacks.stacks, fitted.stacks.fits, strict=True)
    p = torch.stack([stack.table(fit.logits[rows], torch.tensor([0, 12])) for stack, fit in folds])
    now, later = p.mean(dim=0).numpy().T
    table = beside_truth(study, cohort.scans.loc[rows, KEYS].assign(p_0m=now, p_12m=later))
    return {
        "expected AUC": expected(table),
        "true/forecast": table["chance"].mean() / table["forecast"].mean(),
    }


def compare(study, scratch):
    graded, encoder = SplitCohort.of(study), Pretrained.load(study.root / PRETRAINED).encoder
    more = truly_graded(study, graded)
    everyone = replace(graded, scans=pd.concat([graded.scans, more], ignore_index=True))
    (bank,) = encode_cohort(everyone, [encoder], scratch / "features")
    vectors = InputVectors.of(everyone.scans, everyone.pretraining_scans, study.params)

    def fit(scans, seed):
        cohort = replace(everyone, folds=make_folds(scans, study.params.split, seed))
        folders = Folders.of(scratch / f"{seed}-{len(scans)}", scratch)
        heads = cross_validate_head(cohort, [encoder], bank, folders, frozen=True)
        return Fitted(heads, None, cross_validate_stack(cohort, vectors, heads.logits))

    archive, quarter = None, graded.scans.groupby("patient").ngroup() % QUARTERS
    for seed in range(SEEDS):
        own, fresh = graded.scans[quarter == seed], graded.scans[quarter != seed]
        alone, rng = fit(own, seed), np.random.default_rng(seed)
        cohort = alone.stacks.cohort
        archive = replace(archive or Archive.of(cohort, alone, scratch / "archive"), cohort=cohort)
        dated = archive.date(alone)
        wrong = nonsense(dated[0], archive.scans, rng)
        taught = {
            "with the archive": archive.taught(alone, dated),
            "with nonsense dates": archive.taught(alone, [wrong] * len(dated)),
        }
        models = {"50 graded": alone, **{name: one.fitted for name, one in taught.items()}}
        models["all graded"] = fit(pd.concat([own, more]), seed)
        found = {
            (measure, name): value
            for name, model in models.items()
            for measure, value in scores(study, model, fresh).items()
        }
        found |= {("weight of dated eyes", name): one.weight for name, one in taught.items()}
        yield f"seed {seed}", pd.Series(found).sort_index()


def main(folder, cohort):
    changes = {"simulate": {"ungraded_eyes": 500}}
    study = demo_study(
        folder, cohort, 0, until="pretrain", changes=changes, name=f"{cohort}-archive"
    )
    with TemporaryDirectory() as scratch:
        print_with_mean(dict(compare(study, Path(scratch))))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2])
