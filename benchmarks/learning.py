"""What does the default model learn? Two cohorts, several seeds, and a shuffled control.

    AMDPROG_REAL_DATA=FOLDER python -m benchmarks.learning FOLDER [SEED ...]

Each cohort and seed gets a demo study under FOLDER, with age and smoking as covariates.
"""

import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from amdprog.cohort.splits import make_folds
from amdprog.conversion.cross_validation import (
    cross_validate_head,
    cross_validate_stack,
    encode_cohort,
)
from amdprog.conversion.folds import SplitCohort
from amdprog.conversion.head_training import Folders
from amdprog.conversion.inputs.vectors import InputVectors
from amdprog.evaluation.evaluate import evaluate
from amdprog.pretraining.pretrained import Pretrained
from amdprog.reporting.results import verdicts
from amdprog.study import ORACLE, PREDICTIONS, PREPARED, PRETRAINED
from amdprog.tables import read_table
from benchmarks.studies import COHORTS, beside_truth, demo_study, print_with_mean

RESAMPLES = 200


def metrics_of(study):
    model, inputs, untrained, measurements = (
        read_table(study.root / PREDICTIONS / f"{name}.csv")
        for name in ("model", "inputs", "untrained", "measurements")
    )
    metrics = evaluate(
        read_table(study.root / PREPARED / "visits.csv"),
        model,
        baselines={"untrained": untrained, "measurements": measurements},
        oracle=read_table(study.root / ORACLE),
        variants=inputs,
        horizons=[12],
        resamples=RESAMPLES,
        seed=0,
    ).metrics
    key, forecast, parts = "expected_auc_12m", metrics["forecast"], metrics["inputs"]
    ours, oracle = forecast[key], metrics["oracle"][key]
    alone = {f"{name} alone": of["forecast"][key] for name, of in parts["only"].items()}
    against_hazard = {months: beside_truth(study, model, months) for months in (12, 36)}
    return {
        "oracle": oracle,
        "the model": ours,
        "scan only": parts["scan"]["forecast"][key],
        **alone,
        **{f"{name} baseline": of["forecast"][key] for name, of in metrics["rivals"].items()},
        "share of the oracle's gain over chance": (ours - 0.5) / (oracle - 0.5),
        "observed 12-month AUC": forecast["auc_12m"],
        "detection AUC": metrics["detection"]["auc"],
        "observed/expected": forecast["observed_expected_12m"],
        "observed/expected, scan only": parts["scan"]["forecast"]["observed_expected_12m"],
        **{
            f"true/forecast at {months} months": table["chance"].mean() / table["forecast"].mean()
            for months, table in against_hazard.items()
        },
        **model["risk_group"].value_counts(normalize=True).add_suffix(" group"),
    }


def shuffled_control(study):
    """Give each patient another's follow-up, counted from the first visit, and train the model."""
    split, params = SplitCohort.of(study), study.params
    scans = split.scans.sort_values(["patient", "eye", "date"])
    scans["month"] = (
        scans.groupby(["patient", "eye"])["t_minus"].transform("first") - scans["t_minus"]
    )
    fates = scans.drop_duplicates("patient").set_index("patient")[["t_minus", "t_plus"]]
    fates.index = np.random.default_rng(params.seed).permutation(fates.index)
    for name in fates:
        scans[name] = scans["patient"].map(fates[name]) - scans["month"]
    scans = scans[scans["t_plus"] >= 0].reset_index(drop=True)
    # Without a visit at T⁺ there is no converted scan; the control is about the forecast alone.
    split = replace(split, scans=scans, folds=make_folds(scans, params.split, params.seed))
    with TemporaryDirectory() as scratch:
        folders = Folders.of(Path(scratch), Path(scratch, "curves"))
        encoder = Pretrained.load(study.root / PRETRAINED).encoder
        (bank,) = encode_cohort(split, [encoder], folders.scratch / "features")
        heads = cross_validate_head(split, [encoder], bank, folders, frozen=True)
    vectors = InputVectors.of(split.scans, split.pretraining_scans, params)
    stacks = cross_validate_stack(split, vectors, heads.logits)
    metrics = evaluate(
        scans,
        stacks.predictions(),
        variants=stacks.compare_inputs(),
        horizons=[12],
        resamples=RESAMPLES,
        seed=0,
    ).metrics
    return verdicts.against_chance(metrics, "The model"), *verdicts.input_verdicts(metrics, {})


def main(folder, seeds):
    for cohort in COHORTS:
        studies = [demo_study(folder, cohort, seed) for seed in seeds]
        print(f"{cohort}: expected 12-month AUCs, and then other metrics")
        print_with_mean({f"seed {study.params.seed}": metrics_of(study) for study in studies})
        for verdict in shuffled_control(studies[0]):
            print("Shuffled outcomes:", verdict.claim, verdict.evidence)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), [*map(int, sys.argv[2:])] or [0, 1, 2])
