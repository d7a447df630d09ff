"""Stopping and resuming the training stages, and running them under torchrun."""

import os
import re
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from amdprog.conversion import features
from amdprog.conversion.head_training import EndToEndObjective
from amdprog.params import Params
from amdprog.stages import train_forecast, train_ttc
from amdprog.study import MODEL, NEXT_VISIT_MODEL, PREDICTIONS, PRETRAINED, WORK, Study, read_params
from amdprog.tables import read_table
from amdprog.training import storage
from amdprog.training.stage import SCRATCH, training_run
from amdprog.training.steps import Stepper
from tests.studies import ENVIRONMENT, copy_study, run, set_params

TORCHRUN = "python", Path(__file__).parents[1] / "torchrun.py", "-m", "amdprog"
LONGER = {"pretrain.epochs": 6}


class PowerCutError(Exception):
    pass


def stopped_run(root, **params):
    """The folder of a run that left a checkpoint and a scratch file, and what it found there."""
    study = Study(root, Params(**params))
    with (
        suppress(PowerCutError),
        training_run(study, "pretrain", settings=["seed"], inputs=[Path("table")]) as work,
    ):
        found = {file.name for file in work.glob("**/*") if file.is_file()}
        (work / SCRATCH).mkdir(parents=True, exist_ok=True)
        for name in ("checkpoint", f"{SCRATCH}/features", ".partial-1-checkpoint"):
            (work / name).touch()
        raise PowerCutError
    return work, found


def test_only_the_same_settings_data_and_code_find_a_checkpoint(tmp_path, edit_code):
    (tmp_path / "table").write_text("one")
    first, _ = stopped_run(tmp_path)
    assert stopped_run(tmp_path, max_cpu_hours=99) == (first, {"checkpoint", "features"})
    assert not stopped_run(tmp_path, seed=1)[1]
    assert stopped_run(tmp_path) == (first, {"checkpoint"})
    (tmp_path / "table").write_text("two")
    assert not stopped_run(tmp_path)[1]
    for unrelated in ("cli/risk.py", "reporting/pages.py", "scans/formats/vol.py", "study.py"):
        edit_code(unrelated)
        assert "checkpoint" in stopped_run(tmp_path)[1]
    edit_code("networks/encoder.py")
    assert not stopped_run(tmp_path)[1]
    assert len(list(tmp_path.rglob("features"))) == 1


def test_a_run_in_progress_keeps_its_scratch_files_until_it_succeeds(tmp_path):
    with training_run(Study(tmp_path, Params()), "pretrain", settings=[], inputs=[]) as work:
        (work / SCRATCH).mkdir(parents=True)
        stopped_run(tmp_path)
        assert (work / SCRATCH).exists()
    assert not work.exists()


def stop_midway(study, command, how):
    """Send the signal to the command and all its children once there is a checkpoint."""
    with subprocess.Popen(
        command, cwd=study, env=ENVIRONMENT, stderr=subprocess.PIPE, text=True, process_group=0
    ) as process:
        while process.poll() is None and not list(study.glob(f"{WORK}/pretrain/*/network.pt")):
            time.sleep(0.01)
        assert process.poll() is None, process.stderr.read()
        os.killpg(process.pid, how)
        return process.stderr.read()


def pretraining_of(study):
    files = [study / PRETRAINED, *sorted((study / "reports/pretrain").rglob("*.tsv"))]
    return {file.relative_to(study): file.read_bytes() for file in files}


@pytest.fixture(scope="module")
def unbroken(smoke_study, tmp_path_factory):
    study = copy_study(smoke_study, tmp_path_factory.mktemp("unbroken") / "study")
    set_params(study, LONGER)
    run(study, "amdprog", "pretrain")
    return pretraining_of(study)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "how"),
    [
        ("dvc repro pretrain", signal.SIGKILL),
        ("dvc exp run pretrain", signal.SIGKILL),
        ("amdprog pretrain", signal.SIGTERM),
    ],
)
def test_pretraining_resumes_to_the_same_weights_and_curves(
    smoke_study, unbroken, tmp_path, command, how
):
    study = copy_study(smoke_study, tmp_path / "study")
    set_params(study, LONGER)
    run(study, "git", "add", "--all")
    run(study, "git", "commit", "--message", "Baseline")
    said = stop_midway(study, command.split(), how)
    if how == signal.SIGTERM:
        assert (
            said
            == "pretrain was stopped. Run the same command to resume from its last checkpoint.\n"
        )
    assert re.search(r"going on from step [12]?[05] of 30", run(study, *command.split()).stderr)
    assert pretraining_of(study) == unbroken
    assert not list(study.glob(f"{WORK}/pretrain/*/*"))


def outputs_of(root):
    files = [root / MODEL, *(root / PREDICTIONS).glob("*.csv")]
    return {file.name: file.read_bytes() for file in files}


@pytest.mark.slow
def test_the_folds_resume_while_encoding_and_training_and_redo_nothing(
    smoke_study, tmp_path, monkeypatch
):
    root = copy_study(smoke_study, tmp_path / "study")
    set_params(root, {"ttc.head": "paper", "ttc.encoder": "finetune"})
    study = Study(root, read_params(root / "params.yaml"))
    monkeypatch.setattr(storage, "SAVE_EVERY_S", 0)
    calls, cuts = [], {}

    def count(owner, name):
        def counted(*arguments):
            if calls.count(name) + 1 == cuts.get(name):
                del cuts[name]
                raise PowerCutError
            calls.append(name)
            return original(*arguments)

        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, counted)

    count(features, "retina_share")
    count(EndToEndObjective, "forward")
    train_ttc.run(study)
    expected, work = outputs_of(root), calls.copy()

    calls.clear()
    cuts.update(retina_share=3, forward=6)  # The second is in the first epoch of the second fold.
    for _ in range(2):
        with pytest.raises(PowerCutError):
            train_ttc.run(study)
    train_ttc.run(study)
    assert outputs_of(root) == expected
    assert calls == work
    assert not list(root.glob(f"{WORK}/train-ttc/*/*"))
    curve = root / "reports/train-ttc/model/fold-2/end-to-end/plots/metrics/train/loss.tsv"
    assert np.loadtxt(curve, skiprows=1)[:, 0].tolist() == [2, 4]


@pytest.mark.slow
def test_the_forecast_resumes_in_its_cvae_and_in_a_regressor(smoke_study, tmp_path, monkeypatch):
    root = copy_study(smoke_study, tmp_path / "study")
    study = Study(root, read_params(root / "params.yaml"))
    train_forecast.run(study)
    expected, taken, step = (root / NEXT_VISIT_MODEL).read_bytes(), [], Stepper.step

    def step_or_cut(stepper):
        taken.append(stepper.done)
        if len(taken) in (3, 18):
            raise PowerCutError
        return step(stepper)

    monkeypatch.setattr(storage, "SAVE_EVERY_S", 0)
    monkeypatch.setattr(Stepper, "step", step_or_cut)
    for _ in range(2):
        with pytest.raises(PowerCutError):
            train_forecast.run(study)
    train_forecast.run(study)
    assert len(taken) == 3 * 10 + 2
    assert (root / NEXT_VISIT_MODEL).read_bytes() == expected


@pytest.mark.slow
def test_under_torchrun_one_process_speaks_and_the_results_are_those_of_one(smoke_study, tmp_path):
    study = copy_study(smoke_study, tmp_path / "study")
    set_params(study, {"ttc.encoder": "finetune"})
    run(study, "amdprog", "train-ttc")
    alone = read_table(study / PREDICTIONS / "model.csv")
    (study / MODEL).unlink()
    assert run(study, *TORCHRUN, "train-ttc").stderr.count("Wrote models") == 1
    together = read_table(study / PREDICTIONS / "model.csv")
    np.testing.assert_allclose(together["p_12m"], alone["p_12m"], atol=1e-3)

    said = run(study, *TORCHRUN, "train-forecast").stderr
    assert said.count("Trained on") == 1
    assert "unused" not in said
    refused = run(study, *TORCHRUN, "pretrain", check=False)
    assert refused.stderr.count("2 processes cannot share a batch_size of 1") == 1
    assert "[rank" not in refused.stderr
