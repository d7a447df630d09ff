"""`make bench`: the plain network against ours, each in its own process. Use an idle machine."""

import json
import sys
import timeit
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from joblib import cpu_count

from benchmarks.processes import measure

network = partial(measure, sys.executable, "-m", "benchmarks.network")
itself = partial(measure, sys.executable, "-m", "benchmarks.speed")
BATCHES = 4, 24


def write_inputs(folder):
    """A clinical-size scan without layers, and a full-size model whose weights are random."""
    from dataclasses import replace
    from datetime import date

    import numpy as np

    from amdprog.conversion.card import Card, Performance
    from amdprog.conversion.model import Model
    from amdprog.conversion.provenance import Provenance
    from amdprog.params import Params
    from amdprog.scans.write import write_vol
    from amdprog.simulation.eye import draw_eye
    from amdprog.simulation.imaging import CLINICAL, acquire

    rng, params = np.random.default_rng(0), Params()
    scan = acquire(draw_eye(rng), 0, CLINICAL, rng).scan
    write_vol(folder / "scan.vol", replace(scan, date=date(2024, 1, 1)))
    card = Card(
        trained_on="simulated",
        method=params.pretrain.method,
        **{name: getattr(params, name) for name in ("crop", "network", "ttc")},
        **dict.fromkeys(("patients", "eyes", "scans"), 0),
        folds=params.split.folds,
        group_cuts=params.groups.survival,
        performance=Performance(auc_12m=None, low=None, high=None),
        inputs={
            "encoder": 2,
            "rpe_profile": 175,
            "biomarkers": 10,
            "signs": 130,
            "measurements": 3,
        },
        has_untrained=True,
        detection_learnt=True,
        provenance=Provenance(scans=[], scanners=[], ranges={}, dry_thickness_um=(0, 1000)),
    )
    Model.untrained(card).save(folder / "model.safetensors")


def time_preprocessing(folder):
    import eyepy

    from amdprog.params import CropParams
    from amdprog.retina.prepare import prepare

    scan = folder / "scan.vol"
    both = lambda: eyepy.import_heyex_vol(scan).data, lambda: prepare(scan, CropParams())
    print(*(median(timeit.repeat(work, number=1, repeat=5)) for work in both))


def on_copies(command, folder, copies, *options):
    (batch := folder / f"{command}-{copies}").mkdir()
    for number in range(copies):
        (batch / f"{number}.vol").hardlink_to(folder / "scan.vol")
    return measure("amdprog", command, batch, "--csv", f"{batch}.csv", *options)


def in_a_batch(command, folder, *options):
    """A scan's seconds, and the peak memory. The difference of two batches leaves out starting."""
    few, many = (on_copies(command, Path(folder), copies, *options) for copies in BATCHES)
    return (many.seconds - few.seconds) / (BATCHES[1] - BATCHES[0]), many.peak_gb


def main():
    network("demo_step", "tuned", 0)  # The kernels are compiled once for each installation.
    seconds = {
        work: [float(network(work, version, repeats).printed) for version in ("plain", "tuned")]
        for work, repeats in (("encoder", 3), ("step", 3), ("demo_step", 15))
    }
    with TemporaryDirectory() as folder:
        # In other processes, since a child's peak memory starts from its parent's.
        itself("write_inputs", folder)
        model = "--model", f"{folder}/model.safetensors"
        command = "amdprog", "risk", f"{folder}/scan.vol", *model
        runs = [(network("encoder", "plain", 0), measure(*command)) for _ in range(3)]
        seconds["preprocess"] = [*map(float, itself("time_preprocessing", folder).printed.split())]
        measure_s, measure_gb = in_a_batch("measure", folder)
        seconds["risk_folder"] = [seconds["encoder"][0], in_a_batch("risk", folder, *model)[0]]
    seconds["measure"] = [seconds["preprocess"][0], measure_s]
    seconds["risk"] = [median(run.seconds for run in side) for side in zip(*runs, strict=True)]
    results = {
        "cores": cpu_count(),
        "speedup": {work: round(plain / ours, 2) for work, (plain, ours) in seconds.items()},
        "seconds": {
            work: {"baseline": round(plain, 3), "amdprog": round(ours, 3)}
            for work, (plain, ours) in seconds.items()
        },
        "peak_gb": {
            "risk": round(max(ours.peak_gb for _, ours in runs), 2),
            "measure": round(measure_gb, 2),
            "paper_step": round(network("paper_step", "tuned", 0).peak_gb, 2),
        },
    }
    if gpu := json.loads(measure(sys.executable, "-m", "benchmarks.gpu").printed):
        results["gpu"] = gpu
    Path("reports").mkdir(exist_ok=True)
    Path("reports/benchmark.json").write_text(json.dumps(results, indent=2) + "\n")
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    if len(sys.argv) == 1:
        main()
    else:
        {"write_inputs": write_inputs, "time_preprocessing": time_preprocessing}[sys.argv[1]](
            Path(sys.argv[2])
        )
