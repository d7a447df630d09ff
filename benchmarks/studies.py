"""Demo-size studies for the benchmarks. A stage whose output is there is not run again."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import pandas as pd

from amdprog.cohort.sheet import KEYS
from amdprog.evaluation.discrimination import expected_auc
from amdprog.evaluation.risks import forecast
from amdprog.profiles import params_text
from amdprog.study import (
    MODEL,
    ORACLE,
    PARAMS,
    PREPARED,
    PRETRAINED,
    REGISTERED,
    SIMULATED,
    Study,
    read_params,
)
from amdprog.tables import read_table
from benchmarks import real_tissue
from benchmarks.painted_signs import DEVELOPMENT, HELD_OUT, Listed, Unlisted

# The cohorts of real tissue, with the signs that each has for a seed.
PAINTED = {
    "real-tissue": lambda seed: Listed(),
    "development": partial(Unlisted, DEVELOPMENT),
    "held-out": partial(Unlisted, HELD_OUT),
}
COHORTS = ("simulated", "real-tissue", "held-out")
OUTPUTS = {
    "simulate": SIMULATED / "visits.csv",
    "preprocess": PREPARED,
    "register": REGISTERED,
    "pretrain": PRETRAINED,
    "train-ttc": MODEL,
}
_SETTINGS = {
    "data": {"covariates": ["age", "smoking"]},
    "outcome": {"horizons_months": [6, 12, 18, 36]},
}


def demo_study(folder, cohort, seed, *, until="train-ttc", changes=None, name=None):
    root = folder / (name or f"{cohort}-{seed}")
    root.mkdir(parents=True, exist_ok=True)
    (root / PARAMS).write_text(params_text("demo", {"seed": seed, **_SETTINGS, **(changes or {})}))
    study = Study(root, read_params(root / PARAMS))
    for stage, output in OUTPUTS.items():
        if not (root / output).exists():
            if stage == "simulate" and cohort in PAINTED:
                real = Path(os.environ["AMDPROG_REAL_DATA"])
                real_tissue.write_cohort(
                    root / SIMULATED, real, study.params, PAINTED[cohort](seed)
                )
            else:
                command = [sys.executable, "-m", "amdprog", stage]
                subprocess.run(command, cwd=root, check=True, stdout=sys.stderr)
        if stage == until:
            break
    return study


def variant(study, name, changes, shared, until="train-ttc"):
    """The same cohort under other settings. `shared` names the stages that they do not touch."""
    for stage in shared:
        output = SIMULATED if stage == "simulate" else OUTPUTS[stage]
        if not (link := study.root.parent / name / output).exists():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(study.root / output)
    return demo_study(
        study.root.parent, None, study.params.seed, until=until, changes=changes, name=name
    )


def beside_truth(study, predictions, months=12):
    """The unconverted scans' `forecast`, their true `chance`, and their visits' columns."""
    visits = read_table(study.root / PREPARED / "visits.csv")
    truth = read_table(study.root / ORACLE).rename(columns={f"p_{months}m": "chance"})
    ahead = forecast(predictions["p_0m"].fillna(0), predictions[f"p_{months}m"])
    table = (
        predictions.filter([*KEYS, "fold"])
        .assign(forecast=ahead)
        .merge(visits)
        .merge(truth[[*KEYS, "chance"]])
    )
    return table[table["t_minus"] >= 0]


def expected(table, score="forecast"):
    """From pairs within a fold, if there are folds."""
    folds = table["fold"].to_numpy() if "fold" in table else 0
    return expected_auc(table["chance"].to_numpy(), table[score].to_numpy(), stratum=folds)


def print_with_mean(columns):
    table = pd.DataFrame(columns)
    print(table.assign(mean=table.mean(axis=1)).round(3).to_string(), flush=True)
