"""The whole pipeline at smoke size, through real DVC."""

import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest

from tests.studies import copy_study, run, stages_run

CHECKOUT = Path(__file__).parents[2]


def test_repro_gives_the_contracts_metrics(smoke_study):
    metrics = json.loads((smoke_study / "reports/metrics.json").read_text())
    assert metrics["trained_on"] == "simulated"
    figures = [metrics["detection"]["auc"]]
    figures += [metrics[part][f"auc_{m}m"] for part in ("forecast", "oracle") for m in (6, 12, 18)]
    for months in (0, 6, 12, 18):
        figures += [metrics["paper"][f"{name}_{months}m"] for name in ("auc", "balanced_accuracy")]
    assert all(0 <= figure <= 1 for figure in figures)


def test_a_second_repro_does_nothing(smoke_study):
    again = run(smoke_study, "dvc", "repro")
    assert stages_run(again) == []
    assert "up to date" in again.stdout


def test_every_plot_is_drawn(smoke_study, tmp_path):
    shown = run(smoke_study, "dvc", "plots", "show", "--json", "--out", tmp_path)
    plots = json.loads(shown.stdout)
    assert not plots.get("errors")
    assert len(plots["data"]) == 6
    assert all(plot[0]["content"]["data"]["values"] for plot in plots["data"].values())


def commands_in(page):
    """The lines of the page's example that runs experiments."""
    blocks = re.findall(r"```sh\n(.*?)```", (CHECKOUT / page).read_text(), re.DOTALL)
    return next(block for block in blocks if "dvc exp run" in block).splitlines()


@pytest.mark.slow
def test_the_manuals_experiments_each_change_one_thing_and_fit_the_screen(smoke_study, tmp_path):
    study = copy_study(smoke_study, tmp_path / "study")
    commands = commands_in("docs/training.md")
    done = {line: run(study, "bash", "-ec", line, COLUMNS="300") for line in commands}
    for line in filter(lambda line: "exp run" in line, commands):
        assert stages_run(done[line]) == ["train-ttc", "evaluate"]
    (show,) = filter(lambda line: "exp show" in line, commands)
    assert show in commands_in("README.md")
    table = done[show].stdout
    assert max(map(len, table.splitlines())) <= 120
    assert all(word in table for word in ("detect", "auc_12m", "ttc.head", "ttc.encoder"))
    assert re.search(r"\[paper-head\].* paper +frozen", table)
    assert re.search(r"\[fine-tuned\].* survival +finetune", table)
    assert "SIM00" not in run(study, "git", "log", "--all", "--patch").stdout


@pytest.mark.slow
def test_a_change_to_the_cohort_reruns_only_what_it_must(smoke_study, tmp_path):
    clinic = shutil.copytree(smoke_study / "data/simulated", tmp_path / "clinic")
    sheet, study = pd.read_csv(table := clinic / "visits.csv"), tmp_path / "study"
    late = sheet["patient"].isin(sheet.dropna(subset="diagnosis")["patient"].unique()[:3])
    sheet[~late].to_csv(table, index=False)
    run(tmp_path, "amdprog", "init", study, "--profile=smoke", "--visits", table)
    shutil.copytree(smoke_study / ".work", study / ".work")
    run(study, "dvc", "repro")

    (clinic / "scans/Thumbs.db").write_bytes(bytes(64))
    shutil.copy(clinic / "example.vol", clinic / "scans/unlisted.vol")
    assert stages_run(run(study, "dvc", "repro")) == ["preprocess"]
    sheet[~late][::-1].to_csv(table, index=False)
    assert stages_run(run(study, "dvc", "repro")) == ["preprocess", "register"]
    sheet.to_csv(table, index=False)
    assert {"pretrain", "train-forecast"}.isdisjoint(stages_run(run(study, "dvc", "repro")))


@pytest.mark.slow
def test_the_same_seed_gives_the_same_bytes_without_dvc(smoke_study, tmp_path):
    run(tmp_path, "python", "-m", "amdprog", "init", ".", "--profile", "smoke")
    for stage in ("simulate", "preprocess", "register", "pretrain", "train-ttc", "evaluate"):
        run(tmp_path, "amdprog", stage)
    for name in ("reports/metrics.json", "models/model.safetensors"):
        assert (tmp_path / name).read_bytes() == (smoke_study / name).read_bytes(), name


@pytest.mark.slow
def test_a_model_travels_through_a_remote_to_a_fresh_clone(smoke_study, tmp_path):
    study = copy_study(smoke_study, tmp_path / "study")
    run(study, "dvc", "remote", "add", "--default", "shelf", tmp_path / "remote")
    run(study, "git", "add", "--all")
    run(study, "git", "commit", "--message", "Baseline")
    run(study, "dvc", "push")
    run(tmp_path, "git", "clone", study, "clone")
    run(tmp_path / "clone", "dvc", "pull")
    command = "amdprog", "risk", "data/simulated/example.vol", "--json"
    assert run(tmp_path / "clone", *command).stdout == run(study, *command).stdout
