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
def test_its_pipeline_takes_a_new_parameter_without_pretraining_again(smoke_study, tmp_path):
    study = copy_study(smoke_study, tmp_path / "study")
    shutil.copyfile(RELEASED / "params.yaml", study / "params.yaml")
    shutil.copyfile(RELEASED / "pipeline.yaml", study / "dvc.yaml")
    for name in ("pretrained.safetensors", "forecast.safetensors"):
        (study / "models" / name).unlink()
        shutil.copyfile(RELEASED / name, study / "models" / name)
    run(study, "dvc", "commit", "--force")
    changed = run(study, "dvc", "exp", "run", "-S", "ttc.head=paper", "-S", "++ttc.slope=separate")
    assert stages_run(changed) == ["train-ttc", "evaluate"]
    assert "a slope from a map of its own" in (study / "reports/index.html").read_text()
