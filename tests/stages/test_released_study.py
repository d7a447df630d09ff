"""`released/` holds files of a smoke study that amdprog 0.1.0 made. Never renew them."""

import shutil
from pathlib import Path

import pytest

from amdprog.predict.follow_up import FollowUpModel
from amdprog.predict.pretrained import load_morph
from amdprog.study import Study, read_params
from tests.studies import copy_study, run, stages_run

RELEASED = Path(__file__).parent / "released"


def test_its_settings_and_weights_open_unchanged():
    study = Study(RELEASED, read_params(RELEASED / "params.yaml"))
    assert study.params.amdprog_version == "0.1.0"
    study.require_installed_version()
    assert load_morph(RELEASED / "pretrained.safetensors").card.fits(study.params)
    assert FollowUpModel.load(RELEASED / "forecast.safetensors").card.fit


@pytest.mark.slow
def test_its_pipeline_takes_new_parameters_and_comparisons_without_pretraining_again(
    smoke_study, tmp_path
):
    study = copy_study(smoke_study, tmp_path / "study")
    shutil.copyfile(RELEASED / "params.yaml", study / "params.yaml")
    shutil.copyfile(RELEASED / "pipeline.yaml", study / "dvc.yaml")
    for name in ("pretrained.safetensors", "forecast.safetensors"):
        (study / "models" / name).unlink()
        shutil.copyfile(RELEASED / name, study / "models" / name)
    run(study, "dvc", "commit", "--force")
    run(study, "git", "add", "--force", "dvc.lock", "reports/pretrain", "reports/forecast.json")
    run(study, "git", "commit", "--all", "--message", "Baseline")
    changed = run(study, "dvc", "exp", "run", "-S", "ttc.head=paper", "-S", "++ttc.slope=separate")
    assert stages_run(changed) == ["train-ttc", "evaluate"]
    assert "a slope from a map of its own" in (study / "reports/index.html").read_text()

    steps = run(study, "amdprog", "compare", "starts", check=False).stderr.split("Then run:")[1]
    pipeline = (study / "dvc.yaml").read_text()
    for name in ("reports/pretrain", "reports/forecast.json"):
        pipeline = pipeline.replace(f"{name}: {{cache: false}}", name)
    (study / "dvc.yaml").write_text(pipeline)
    run(study, "bash", "-ec", steps)
    assert stages_run(run(study, "amdprog", "compare", "starts", "--jobs", "2")) == []
    names = run(study, "dvc", "exp", "list", "--name-only").stdout.split()
    (fine_tuned,) = (name for name in names if name.startswith("morph-finetune"))
    assert stages_run(run(study, "dvc", "queue", "logs", fine_tuned)) == ["train-ttc", "evaluate"]
    assert "Morph-SSL, fine-tuned" in (study / "reports/index.html").read_text()
