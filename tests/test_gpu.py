"""What only a real GPU can show. `make test-gpu` runs these."""

import json

import numpy as np
import pytest
import torch

from amdprog.conversion.covariates import table_data_of
from amdprog.conversion.features import encode_views
from amdprog.conversion.folds import SplitCohort
from amdprog.conversion.model import Model
from amdprog.networks.encoder import Encoder
from amdprog.params import NetworkParams
from amdprog.study import MODEL, PREDICTIONS, Study, read_params
from amdprog.tables import read_table, rows_of
from amdprog.training import fast_mode
from amdprog.training.augmentation import Views
from amdprog.training.loop import seeded, train
from amdprog.training.steps import Stepper
from tests.stages.models import assert_repeats, scan_of, settings_for
from tests.studies import copy_study, set_params
from tests.training.objectives import SCHEDULE, job

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU and `make test-gpu`"),
]


def folds_of(root):
    return SplitCohort.of(Study(root, read_params(root / "params.yaml")))


@pytest.mark.parametrize("name", ["morph", "survival", "paper", "cvae", "genesis", "interval"])
def test_the_compiled_step_passes_its_check(monkeypatch, name):
    monkeypatch.setattr(fast_mode, "STEPS_WORTH_COMPILING", 0)
    with seeded(0):
        stepper = Stepper(job(name))
    assert stepper.device.type == "cuda"
    assert str(stepper.mode) == "bfloat16, compiled"
    assert all(stepper.step()["loss"].isfinite() for _ in range(SCHEDULE.steps))


def test_a_resumed_run_draws_the_same_noise_and_ends_where_an_unbroken_one_does(tmp_path):
    schedule = SCHEDULE.model_copy(update={"epochs": 3})

    def losses(checkpoint=None, stop_at=None):
        work, found = job("cvae"), []
        work.objective.validate = lambda: {"score": 0}

        def hear(epoch):
            if epoch.step == stop_at:
                raise KeyboardInterrupt
            found.append(epoch.train["loss"])

        options = {"seed": 0, "label": "", "on_epoch": hear, "checkpoint": checkpoint}
        train(work.objective, work.examples, schedule, **options)
        return found

    with pytest.raises(KeyboardInterrupt):
        losses(tmp_path / "run.pt", stop_at=6)
    assert (tmp_path / "run.pt").exists()
    assert losses(tmp_path / "run.pt") == pytest.approx(losses(), rel=1e-3)


def test_the_features_are_those_that_a_cpu_finds(smoke_study, tmp_path):
    folds = folds_of(smoke_study)
    views, crops = Views(folds.params.crop, folds.params.augment), list(folds.scans["crop"][:4])
    with seeded(0), torch.no_grad():
        encoder = Encoder(NetworkParams(blocks=3))
        expected = encoder(torch.stack([views.plain(crop).volume for crop in crops]))
    options = {"count": 1, "seed": 0, "file": tmp_path / "features"}
    (bank,) = encode_views([encoder], crops, views, **options)
    assert next(encoder.parameters()).is_cuda
    np.testing.assert_allclose(bank.stored[0, :, :-1], expected, atol=3e-5)


@pytest.mark.parametrize(
    ("method", "head", "encoder"),
    [
        ("morph", "survival", "frozen"),
        ("morph", "survival", "finetune"),
        ("morph", "paper", "frozen"),
        ("morph", "paper", "scratch"),
        ("genesis", "paper", "finetune"),
        ("interval", "survival", "frozen"),
        ("barlow", "paper", "finetune"),
        ("vicreg", "survival", "frozen"),
        ("x3d", "paper", "finetune"),
        ("hub", "survival", "frozen"),
    ],
)
def test_a_model_from_a_gpu_repeats_its_predictions_on_a_cpu(
    smoke_study, tmp_path, amdprog, monkeypatch, method, head, encoder
):
    root = copy_study(smoke_study, tmp_path / "study")
    monkeypatch.chdir(root)
    monkeypatch.setenv("AMDPROG_WORKERS", "1")
    set_params(root, settings_for(method, head, encoder, tmp_path))
    for stage in ("pretrain", "train-ttc"):
        outcome = amdprog(stage)
        assert not outcome.failed, outcome.err

    model, records = Model.load(root / MODEL), table_data_of(rows_of(folds_of(root).scans))
    for row in read_table(root / PREDICTIONS / "model.csv").groupby("fold").head(2).itertuples():
        assert_repeats(model, scan := scan_of(root, row), row, records[row.Index])
    (eye,) = json.loads(amdprog("risk", scan, "--json").out)
    assert 0 <= eye["probability"]["12"] <= 1
