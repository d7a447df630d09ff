"""As much of the GPU's path as a CPU can run."""

import json
from contextlib import nullcontext
from functools import partial

import pytest
import torch
from torch._dynamo.utils import counters
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode
from torch.utils.data import default_collate

from amdprog.networks import fused
from amdprog.networks.encoder import Encoder
from amdprog.params import Params
from amdprog.runtime.machine import wants_plain
from amdprog.simulation.imaging import COARSE
from amdprog.training import devices, fast_mode
from amdprog.training.loop import seeded
from amdprog.training.steps import Stepper
from benchmarks import gpu
from tests.training.objectives import CROP, NETWORK, OTHER_METHODS, gradient, job

OBJECTIVES = ["morph", "survival", "paper", "cvae"]
# All that the default backend does to a graph, but for generating code.
SHORT_OF_KERNELS = "aot_eager_decomp_partition"


def compile_with(monkeypatch, **fixed):
    """The `options` are for the default backend."""
    real = partial(torch.compile, **fixed)
    monkeypatch.setattr(torch, "compile", lambda module, options, **rest: real(module, **rest))
    monkeypatch.setattr(fast_mode, "STEPS_WORTH_COMPILING", 0)
    torch.compiler.reset()


def first_step(name, mode=None):
    with seeded(0):
        stepper = Stepper(job(name))
        assert mode in (None, str(stepper.mode))
        return stepper.step()["loss"].item(), gradient(stepper)


class Types(TorchFunctionMode):
    """Notes the types that each function gives."""

    def __init__(self):
        self.of = {}

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        first = result[0] if function is torch.var_mean else result
        self.of.setdefault(function, set()).add(getattr(first, "dtype", None))
        return result


@pytest.mark.parametrize("name", OBJECTIVES)
def test_bfloat16_gives_nearly_the_loss_and_gradient_of_float32(monkeypatch, name):
    exact_loss, exact = first_step(name)
    monkeypatch.setattr(fast_mode, "why_float32", lambda device: None)
    monkeypatch.setattr(torch, "compile", lambda module, **options: module)
    loss, mixed = first_step(name)
    assert loss == pytest.approx(exact_loss, rel=0.02)
    assert not torch.equal(mixed, exact)
    assert F.cosine_similarity(mixed, exact, dim=0) > 0.98


def test_only_the_layers_are_in_bfloat16(monkeypatch):
    monkeypatch.setattr(fused, "supports", lambda x: False)
    morph = job("morph")
    batch = default_collate([morph.draws[0]])
    with torch.autocast("cpu", torch.bfloat16), Types() as types:
        terms = morph.objective(*batch)
    assert types.of[F.conv3d] == {torch.bfloat16, torch.float32}
    for function in (F.grid_sample, torch.var_mean, F.mse_loss, torch.linalg.vector_norm):
        assert types.of[function] == {torch.float32}
    assert {term.dtype for term in terms.values()} == {torch.float32}


def test_the_trunk_is_bfloat16_with_channels_last_and_the_features_are_float32():
    with seeded(0):
        encoder, volume = Encoder(NETWORK), torch.rand(1, 1, *CROP.shape)
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        inner, features = encoder.trunk(volume), encoder(volume)
    assert inner.dtype == torch.bfloat16
    assert inner.is_contiguous(memory_format=torch.channels_last_3d)
    assert features.dtype == torch.float32
    assert (features != features.bfloat16()).float().mean() > 0.9


@pytest.mark.parametrize("name", OBJECTIVES)
def test_a_step_on_another_device_mixes_no_devices_and_reads_no_value(monkeypatch, name):
    """Meta tensors have a device but no values, so either fault raises an error."""
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    work = job(name)
    batch = default_collate([work.draws[0], work.draws[1]])
    objective = work.objective.to("meta")
    objective(*(part.to("meta") for part in batch))["loss"].backward()
    objective.after_step()
    assert all(w.grad.is_meta for w in objective.parameters() if w.requires_grad)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*OTHER_METHODS, "multilabel"])
def test_each_other_method_steps_compiled_and_in_bfloat16(monkeypatch, name):
    exact_loss, _ = first_step(name)
    monkeypatch.setattr(fast_mode, "why_float32", lambda device: None)
    # Batch norms over so few numbers magnify any rounding.
    monkeypatch.setattr(fast_mode, "_difference", lambda found, expected: None)
    compile_with(monkeypatch, backend=SHORT_OF_KERNELS)
    loss, mixed = first_step(name, "bfloat16, compiled")
    assert loss == pytest.approx(exact_loss, rel=0.1)
    assert mixed.isfinite().all()
    assert mixed.any()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "backend"),
    [("morph", "aot_eager"), *((name, SHORT_OF_KERNELS) for name in ("morph", "paper", "cvae"))],
)
def test_the_objective_compiles_once_as_one_graph(monkeypatch, name, backend):
    monkeypatch.setattr(fast_mode, "why_float32", lambda device: None)
    compile_with(monkeypatch, backend=backend, fullgraph=True)
    counters.clear()
    with seeded(0):
        stepper = Stepper(job(name))
        loss, compiled = stepper.step()["loss"].item(), gradient(stepper)
        stepper.step()
    assert stepper.mode.compiled
    assert counters["stats"]["unique_graphs"] == 1
    monkeypatch.setattr(torch, "compile", lambda module, **options: module)
    eager_loss, eager = first_step(name)
    assert loss == pytest.approx(eager_loss, rel=0.01)
    assert F.cosine_similarity(compiled, eager, dim=0) > 0.99


@pytest.mark.parametrize(("switch", "on"), [("", True), ("0", True), ("1", False)])
def test_one_switch_turns_precision_and_compiling_off(monkeypatch, switch, on):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: True)
    monkeypatch.setenv("AMDPROG_PLAIN", switch)
    assert (fast_mode.why_float32(torch.device("cuda")) is None) == on
    assert fast_mode.why_float32(torch.device("cpu"))


@pytest.mark.filterwarnings("ignore:.*pin_memory")
def test_workers_draw_the_same_batches():
    here, ahead = (
        devices.loader(job("morph").draws, range(1, 9, 2), 2, torch.device(kind))
        for kind in ("cpu", "cuda")
    )
    assert here.num_workers == 0 < ahead.num_workers
    torch.testing.assert_close(list(here), list(ahead), rtol=0, atol=0)


def test_the_gpu_benchmark_trains_in_both_precisions(monkeypatch):
    monkeypatch.setattr(fast_mode, "why_float32", lambda _: "asked" if wants_plain() else None)
    monkeypatch.setattr(torch, "compile", lambda module, **options: module)
    figures = gpu.compare(Params(crop=CROP, network=NETWORK), COARSE, eyes=1, steps=6)
    mixed, exact = figures["bfloat16"], figures["float32"]
    assert (mixed["accelerated"], exact["accelerated"]) == (True, False)
    assert mixed["last_loss"] != exact["last_loss"]
    assert figures["loss_ratio"] == pytest.approx(1, abs=0.05)
    assert json.loads(json.dumps(figures)) == figures


def test_the_busy_share_counts_overlaps_once_and_gaps_never():
    assert gpu.covered_share([(17, 20), (10, 14), (11, 12), (13, 15)]) == 0.8
