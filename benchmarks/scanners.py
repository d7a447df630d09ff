"""What it costs to move a model between the simulator's two scanners.

    python -m benchmarks.scanners FOLDER [SEED]

FOLDER may be that of `benchmarks.learning`, whose studies are then used again.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import pandas as pd

from amdprog.conversion.cross_validation import CrossValidation, Places
from amdprog.conversion.inputs.contrast import Contrast
from amdprog.conversion.inputs.vectors import Vectors
from amdprog.conversion.stacking import Stacked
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
    folds = CrossValidation.of(apart)
    encoders = folds.pretrained_encoders(Pretrained.load(apart.root / PRETRAINED))
    with TemporaryDirectory() as scratch:
        places = Places(Path(scratch), Path(scratch, "curves"), "model")
        logits = folds.on_encoder(encoders, "frozen", places, "Encoding scans").logits

    def on_the_other():
        vectors = Vectors.of(folds)
        return by_scanner(apart, Stacked.of(folds, logits, vectors).predictions["table"])

    rows = {"Trained on both": by_scanner(both, read_table(both.root / PREDICTIONS / "model.csv"))}
    rows["Trained on the other"] = on_the_other()
    with patch.object(Contrast, "of", return_value=Contrast()):
        rows["The same, without one grey scale"] = on_the_other()
    print(pd.DataFrame(rows).round(3).to_string())


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), *sys.argv[2:])
