"""How often an ungraded eye gets the right visit, or rightly none, beside the first flagged visit.

    python -m benchmarks.dating FOLDER [--cohort real-tissue] [--seed 1] [--eyes 300]

No model is used. An eye that is wet at its first scan must be called so. Where the first converted
scan was refused, the next usable one is right too. An unsure eye counts with its likeliest answer.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from amdprog.params import DAYS_PER_MONTH
from amdprog.retina.dating import date_conversion
from amdprog.study import PREPARED, SIMULATED
from amdprog.tables import rows_of
from benchmarks.studies import PAINTED, demo_study


def judge(visits, truth):
    """One eye's row of the results."""
    dates = visits["date"].to_numpy()
    months = (dates - dates[0]) / np.timedelta64(1, "D") / DAYS_PER_MONTH
    dating = date_conversion(months, rows_of(visits))
    converted = np.flatnonzero(visits["date"] >= truth["first_converted"])
    usable = [visit for visit in converted if visits["status"].iloc[visit] == "ok"]
    right = [visit for visit in converted if not usable or visit <= usable[0]]
    right += [] if usable else [None]
    flagged = next(iter(np.flatnonzero(visits["neovascular_signs"].eq(True))), None)
    return {
        "kind": truth.get("kind", "usual"),
        "course": "converts" if converted.size else "never converts",
        "dating": dating.first_converted in right,
        "first flag": flagged in right,
        "verdict": dating.verdict,
        "probability": dating.probability,
        "has_drusen": dating.has_drusen,
    }


def results(root):
    visits = pd.read_csv(root / PREPARED / "visits.csv", parse_dates=["date"])
    truth = pd.read_csv(root / SIMULATED / "truth/eyes.csv", parse_dates=["first_converted"])
    truth = truth.set_index(["patient", "eye"])
    eyes = visits[~visits["graded"]].sort_values("date").groupby(["patient", "eye"])
    return pd.DataFrame([judge(scans, truth.loc[key]) for key, scans in eyes])


def shares(eyes, by, columns=("dating", "first flag")):
    groups = eyes.groupby(by, observed=True)
    return groups[list(columns)].mean().assign(eyes=groups.size()).round(3).to_string()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cohort", choices=["simulated", *PAINTED], default="simulated")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--eyes", type=int, default=300)
    given = parser.parse_args()
    study = demo_study(
        given.folder.resolve(),
        given.cohort,
        given.seed,
        until="preprocess",
        changes={"simulate": {"graded_eyes": 1, "ungraded_eyes": given.eyes}},
        name=f"archive-{given.cohort}-{given.seed}-{given.eyes}",
    )
    eyes = results(study.root)
    bands = pd.cut(eyes["probability"], [-1, 0.6, 0.9, 0.99, 1])
    print(
        shares(eyes.assign(all=""), "all"),
        shares(eyes, "course"),
        shares(eyes, "kind", ["dating", "first flag", "has_drusen"]),
        shares(eyes, "verdict", ["dating", "probability"]),
        shares(eyes, bands, ["dating", "probability"]),
        sep="\n\n",
    )


if __name__ == "__main__":
    main()
