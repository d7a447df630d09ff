"""What it costs to move a model between the simulator's two scanners.

    python -m benchmarks.scanners FOLDER [SEED]

FOLDER may be that of `benchmarks.learning`, whose studies are then used again.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import pandas as pd

from amdprog.conversion.cross_validation import cross_validate_head, cross_validate_stack
from amdprog.conversion.folds import SplitCohort
from amdprog.conversion.head_training import Folders
from amdprog.conversion.inputs.contrast import Contrast
from amdprog.conversion.inputs.vectors import InputVectors
from amdprog.pretraining.pretrained import Pretrained
from amdprog.study import PREDICTIONS, PRETRAINED
from amdprog.tables import read_table
from benchmarks.studies import beside_truth, demo_study, expected, variant


def by_scanner(study, predictions):
    metrics = {}
    for scanner, table in beside_truth(study, predictions).groupby("scanner"):
        metrics[f"{scanner}: expected AUC"] = expected(table)
        metrics[f"{scanner}: true/forecast"] = table["chance"].mean() / table["forecast"].mean()
    return metrics


def main(folder, seed=0):
    both = demo_study(folder, "simulated", int(seed))
    changes, shared = {"split": {"by": "scanner"}}, ("simulate", "preprocess")
    apart = variant(both, f"by-scanner-{seed}", changes, shared, until="pretrain")
    split = SplitCohort.of(apart)
    encoders = split.pretrained_encoders(Pretrained.load(apart.root / PRETRAINED))
    with TemporaryDirectory() as scratch:
        folders = Folders.of(Path(scratch), Path(scratch, "curves"))
        logits = cross_validate_head(split, encoders, None, folders, frozen=True).logits

    def on_the_other():
        vectors = InputVectors.of(split.scans, split.pretraining_scans, split.params)
        return by_scanner(apart, cross_validate_stack(split, vectors, logits).predictions())

    rows = {"Trained on both": by_scanner(both, read_table(both.root / PREDICTIONS / "model.csv"))}
    rows["Trained on the other"] = on_the_other()
    with patch.object(Contrast, "of", return_value=Contrast()):
        rows["The same, without one grey scale"] = on_the_other()
    print(pd.DataFrame(rows).round(3).to_string())


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), *sys.argv[2:])
