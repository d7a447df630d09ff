"""Choosing and feeding a GPU, with CUDA's answers made up."""

import pickle
from types import SimpleNamespace

import pytest
import torch
from filelock import FileLock

from amdprog.doctor import machine_facts
from amdprog.errors import InputError
from amdprog.training import devices
from amdprog.training.steps import Job, Stepper
from tests.training.objectives import SCHEDULE
from tests.training.test_fast_mode import Small, example

CUDA_13 = "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120 compute_120"
CUDA_12_6 = "sm_50 sm_60 sm_70 sm_75 sm_80 sm_86 sm_90"
V100, A100 = (7, 0), (8, 0)


@pytest.fixture
def install(monkeypatch):
    def cards(*capabilities, build=CUDA_13):
        monkeypatch.setattr(torch.version, "cuda", "13.0")
        monkeypatch.setattr(devices, "gpu_count", lambda: len(capabilities))
        monkeypatch.setattr(torch.cuda, "get_arch_list", build.split)
        monkeypatch.setattr(torch.cuda, "get_device_capability", capabilities.__getitem__)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda gpu: "card")
        devices.own_gpu.cache_clear()

    yield cards
    devices.own_gpu.cache_clear()
    devices._claim_slot.cache_clear()


@pytest.mark.parametrize(
    ("card", "build", "remedy"),
    [
        (V100, CUDA_13, "whl/cu126"),
        ((6, 1), CUDA_13, "whl/cu126"),
        ((3, 7), CUDA_12_6, "No current build of torch has."),
        ((12, 0), CUDA_12_6, "whl/cu130"),
        ((6, 1), CUDA_12_6, None),
        ((8, 9), CUDA_13, None),
        ((9, 0), "sm_90a", None),
        ((13, 0), CUDA_13, None),
    ],
)
def test_a_card_is_checked_against_the_build(install, card, build, remedy):
    install(card, build=build)
    assert devices.why_unusable(0).endswith(remedy) if remedy else devices.why_unusable(0) is None


def test_a_card_without_kernels_is_passed_over(install, capsys):
    install(V100)
    assert devices.best_device().type == devices.best_device().type == "cpu"
    (warning,) = capsys.readouterr().err.splitlines()
    assert warning.startswith("Warning: using the CPU.")
    assert "whl/cu126" in warning
    install(V100, A100)
    assert devices.own_gpu() == 1


def test_doctor_names_the_build_that_works(install, monkeypatch):
    install(V100)
    card = SimpleNamespace(name="card", total_memory=16e9, major=7, minor=0)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda gpu: card)
    facts = machine_facts()
    assert facts["GPU"].endswith("whl/cu126")
    assert facts["Training"].startswith("On the CPU in float32")


@pytest.mark.parametrize(("taken", "gpu"), [([], 0), ([0], 2), ([1], 0), ([0, 1], 0)])
def test_experiments_spread_over_the_gpus(install, monkeypatch, tmp_path, taken, gpu):
    install(A100, V100, A100)
    monkeypatch.setenv("AMDPROG_GPU_LOCKS", str(tmp_path))
    others = [FileLock(tmp_path / f"{slot}.lock").acquire() for slot in taken]
    assert devices.own_gpu() == gpu
    with pytest.raises(TimeoutError):
        FileLock(tmp_path / f"{devices._claim_slot(tmp_path)[0]}.lock").acquire(blocking=False)
    assert all(other.lock.is_locked for other in others)


def test_under_torchrun_each_process_has_its_gpu(install, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("LOCAL_RANK", "1")
    install(A100, A100)
    assert devices.own_gpu() == 1
    install(A100)
    with pytest.raises(InputError, match="--nproc-per-node to 1"):
        devices.own_gpu()


def test_workers_are_not_sent_the_model(monkeypatch):
    sent = []
    monkeypatch.setattr(devices, "loader", lambda data, *_: sent.append(pickle.dumps(data)) or ())
    Stepper(Job(Small(), example, SCHEDULE, 0))
    assert b"torch" not in sent[0]


@pytest.mark.parametrize(
    ("shared_mb", "batch_size", "chosen", "workers"),
    [(8000, 1, "", 12), (64, 1, "", 1), (64, 2, "", 0), (8000, 1, "0", 0), (64, 1, "2", 2)],
)
def test_the_workers_fit_in_shared_memory(monkeypatch, shared_mb, batch_size, chosen, workers):
    monkeypatch.setattr(devices, "cpu_count", lambda: 16)
    monkeypatch.setattr(devices, "free_shared_bytes", lambda: shared_mb * 2**20)
    monkeypatch.setattr(devices, "DataLoader", lambda *_, num_workers, **__: num_workers)
    monkeypatch.setenv("AMDPROG_WORKERS", chosen)
    full_size_pairs = [[torch.empty(1, 32, 192, 192)] * 4]
    assert devices.loader(full_size_pairs, [0], batch_size, torch.device("cuda")) == workers


def test_a_wrong_number_of_workers_is_refused(monkeypatch):
    monkeypatch.setenv("AMDPROG_WORKERS", "-1")
    with pytest.raises(InputError, match="AMDPROG_WORKERS is '-1'"):
        devices.loader([[torch.empty(1)]], [0], 1, torch.device("cuda"))


def test_a_resumed_run_seeds_the_gpu_as_an_unbroken_one(monkeypatch):
    def seeds(start):
        given, stepper = [], Stepper(Job(Small(), example, SCHEDULE, 0, start=start))
        monkeypatch.setattr(torch.cuda, "manual_seed", given.append)
        stepper.device = type("Gpu", (str,), {"type": "cuda"})("cpu")
        for _ in range(start, 3):
            stepper.step()
        return given

    assert len(set(seeds(0))) == 3
    assert seeds(1) == seeds(0)[1:]
