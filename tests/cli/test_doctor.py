from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from amdprog import __version__, doctor
from amdprog.params import Params
from tests.training.objectives import CROP, NETWORK

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="it expects a CPU")


@pytest.mark.parametrize(
    ("switch", "path"),
    [("0", "our kernels, because there is no usable GPU"), ("1", "because AMDPROG_PLAIN is set")],
)
def test_it_says_which_path_is_used_and_names_no_folder(amdprog, monkeypatch, switch, path):
    monkeypatch.setenv("AMDPROG_PLAIN", switch)
    monkeypatch.setenv("AMDPROG_MODEL", "/patients/model.safetensors")
    done = amdprog("doctor", "--quick")
    shown = " ".join(done.out.split())
    assert not done.failed
    for fact in (__version__, f"torch {torch.__version__.partition('+')[0]}", "cores", path):
        assert fact in shown
    assert "patients" not in shown
    assert str(Path.cwd()) not in shown


def test_the_estimate_is_a_steps_time_over_the_whole_schedule(monkeypatch):
    monkeypatch.setenv("AMDPROG_PLAIN", "1")
    monkeypatch.setattr(doctor, "time", SimpleNamespace(perf_counter=count(0, 1.8).__next__))
    assert doctor.speed_facts(Params(crop=CROP, network=NETWORK)) == {
        "One step": "1,800 ms, in float32",
        "Pretraining": "About 160.0 hours for 320,000 steps, which is over the 24 of "
        "max_cpu_hours. Use a GPU",
    }
