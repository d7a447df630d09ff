"""`amdprog compare` and queued experiments, through real DVC at smoke size."""

import json
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pandas as pd
import psutil
import pytest

from amdprog.profiles import params_text
from amdprog.tables import read_table
from tests.studies import ENVIRONMENT, copy_study, run, set_params, stages_run

CHECKOUT = Path(__file__).parents[2]


def experiments(study):
    """Their whole names, by the part before the digest."""
    listed = run(study, "dvc", "exp", "list", "--all-commits", "--name-only").stdout.split()
    return {name.rpartition("-")[0]: name for name in listed}


def stages_under(study):
    return [
        process
        for process in psutil.process_iter(["cwd", "cmdline"])
        if Path(process.info["cwd"] or "/").is_relative_to(study / ".dvc")
        and "amdprog" in process.info["cmdline"]
    ]


@pytest.mark.slow
def test_a_comparison_on_scans_kept_elsewhere_survives_an_interruption(smoke_study, tmp_path):
    clinic = Path(shutil.copytree(smoke_study / "data/simulated", tmp_path / "the clinic"))
    run(tmp_path, "amdprog", "init", "study", "--profile=smoke", "--visits", clinic / "visits.csv")
    study, command = tmp_path / "study", ["amdprog", "compare", "ablations"]
    with subprocess.Popen(
        command, cwd=study, env=ENVIRONMENT, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as first:
        running = (line for line in first.stderr if line.startswith(b"Running"))
        assert b"morph-frozen" in next(running)
        next(running)
        while not stages_under(study):
            assert first.poll() is None
            time.sleep(0.2)
        stages = stages_under(study)
        first.send_signal(signal.SIGTERM)
        assert b"Run the same command to resume" in first.stderr.read()
    psutil.wait_procs(stages, timeout=5)
    assert not stages_under(study)
    assert list(experiments(study)) == ["morph-frozen"]
    assert "Queued" not in run(study, "dvc", "queue", "status").stdout

    run(study, "git", "add", "--all")  # As DVC suggests.
    assert "morph-frozen" not in run(study, *command).stderr
    names = experiments(study)
    assert len(names) == 5
    for setup, name in names.items():
        # The study has the default encoder, so the first row pretrains the paper's for them all.
        expected = ["train-ttc", "evaluate"]
        if setup == "morph-frozen":
            expected = ["pretrain", *expected, "evaluate-forecast"]
        assert stages_run(run(study, "dvc", "queue", "logs", name)) == expected
    shown = run(study, "dvc", "exp", "show", "--only-changed", "--md").stdout
    assert all(word in shown for word in (*names.values(), "ttc.slope_penalty", "auc_12m"))

    table = pd.read_csv(study / "reports/comparison/table-1.csv")
    line = table.query("row == 'Multi-label head' and protocol == 'paper' and months == 6").iloc[0]
    for output in (
        "reports/metrics.json",
        "data/predictions/model.csv",
        "models/model.safetensors",
    ):
        run(tmp_path, "dvc", "get", study, output, "--rev", names["multilabel"])
    own = json.loads((tmp_path / "metrics.json").read_text())
    assert line.auc == pytest.approx(own["paper"]["auc_6m"], abs=1e-4)
    assert line.falls == read_table(tmp_path / "model.csv").eval("p_6m < p_0m").sum()
    assert line.reference == names["morph-frozen"]
    for page in ("index.html", "comparison/tables.md"):
        text = (study / "reports" / page).read_text()
        assert "Simulated data" in text
        assert f"{line.auc_sd:.2f}" in text.partition("Multi-label head")[2]
    risk = "amdprog", "risk", clinic / "example.vol", "--model", "model.safetensors", "--force"
    assert "for comparison only" in run(tmp_path, *risk, check=False).stderr
    assert "SIM00" not in run(study, "git", "cat-file", "--batch-all-objects", "--batch").stdout

    assert "up to date" in run(study, "dvc", "repro").stdout
    set_params(study, {"evaluate.resamples": 50})
    run(study, "amdprog", "evaluate")
    assert "Multi-label head" not in (study / "reports/index.html").read_text()


@pytest.mark.slow
def test_in_the_checkout_a_queued_experiment_runs_the_code_of_its_own_snapshot(tmp_path):
    shutil.copytree(CHECKOUT / "amdprog", tmp_path / "amdprog")
    (tmp_path / ".dvc").mkdir()
    for name in (".gitignore", ".dvcignore", ".dvc/config", ".dvc/.gitignore", "dvc.yaml"):
        shutil.copyfile(CHECKOUT / name, tmp_path / name)
    (tmp_path / "params.yaml").write_text(params_text("smoke", {}))
    for command in (["init"], ["add", "--all"], ["commit", "--message", "Baseline"]):
        run(tmp_path, "git", *command)
    stage = tmp_path / "amdprog/stages/simulate.py"
    code = stage.read_text()
    stage.write_text(f"{code}\nprint('the code', 'as queued')\n")
    run(tmp_path, "dvc", "exp", "run", "--queue", "simulate")
    stage.write_text(f"{code}\nprint('the code', 'as edited since')\n")
    log = run(tmp_path, "dvc", "exp", "run", "--run-all").stdout
    assert "the code as queued" in log
    assert "as edited since" not in log


def test_what_would_fail_in_the_queue_is_refused_before_it(smoke_study, amdprog, monkeypatch):
    study = copy_study(smoke_study, Path.cwd() / "study")
    monkeypatch.chdir(study)
    (study / "notes.pyth").write_text("no weights")
    assert "Name a published encoder" in amdprog("compare", "hub").err
    assert "Give --i3d or --x3d" in amdprog("compare", "video").err
    assert "not the weights of x3d" in amdprog("compare", "--x3d", "notes.pyth").err
    assert "gone.pyth: No such file" in amdprog("compare", "--i3d", "gone.pyth").err
    assert "'table-3' is not one of" in amdprog("compare", "table-3").err
    assert not experiments(study)
