"""How time and memory grow from the demo's cohort to ten times it. It needs 8 GB of disk.

python -m benchmarks.growth FOLDER

Pretraining takes the same steps for any cohort, so here it is cut short.
"""

import sys
from pathlib import Path

from amdprog.profiles import params_text
from benchmarks.processes import measure

STAGES = "simulate", "preprocess", "register", "pretrain", "train-ttc", "evaluate"


def new_study(root, factor):
    root.mkdir(parents=True)
    eyes = {"graded_eyes": 200 * factor, "ungraded_eyes": 50 * factor}
    changes = {"simulate": eyes, "pretrain": {"epochs": 1, "steps_per_epoch": 10}}
    (root / "params.yaml").write_text(params_text("demo", changes))
    return root


if __name__ == "__main__":
    studies = [new_study(Path(sys.argv[1], f"times-{factor}"), factor) for factor in (1, 10)]
    for stage in STAGES:
        small, large = (measure("amdprog", stage, folder=root) for root in studies)
        changes = [
            f"{getattr(small, cost):.{digits}f} to {getattr(large, cost):.{digits}f} {unit} "
            f"(×{getattr(large, cost) / getattr(small, cost):.1f})"
            for cost, digits, unit in (
                ("seconds", 0, "s"),
                ("cpu_seconds", 0, "s of CPU"),
                ("peak_gb", 2, "GB"),
            )
        ]
        print(f"{stage:11}", ", ".join(changes), flush=True)
