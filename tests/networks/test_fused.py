"""The CPU's kernels against torch's own operations in float64."""

import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import numba
import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from amdprog.networks import fused
from amdprog.networks.convolutions import Down, Pointwise, Up
from amdprog.networks.cpu import loops, strips
from amdprog.networks.encoder import Activation, S3DConv, activate_and_convolve

KINDS = {
    "planar": lambda channels: S3DConv(channels).convolutions,
    "down": lambda channels: [Down(channels, (1, 2, 2))],
    "down on each axis": lambda channels: [Down(channels, (2, 2, 2))],
    "up": lambda channels: [Up(channels, (1, 2, 2))],
    "up on each axis": lambda channels: [Up(channels, (2, 2, 2))],
    "pointwise": lambda channels: [Pointwise(channels, 5, bias=False)],
}


class Group(nn.Module):
    def __init__(self, kind, channels):
        super().__init__()
        self.convolutions = nn.ModuleList(KINDS[kind](channels))
        self.activations = nn.ModuleList(Activation(channels) for _ in self.convolutions)
        for weight in self.activations.parameters():
            nn.init.normal_(weight)
        self.skips = kind == "planar"

    def forward(self, x):
        return activate_and_convolve(
            x, self.activations, self.convolutions, x[:, 1:] if self.skips else None
        )


def case(kind, channels=8, batch=2, size=(5, 9, 7)):
    torch.manual_seed(0)
    return Group(kind, channels), 3 + 2 * torch.randn(batch, channels, *size)


def output_and_gradients(group, x):
    x = x.clone().requires_grad_()
    y = group(x)
    pull = torch.arange(y.numel(), dtype=torch.float64).square().sin().view(y.shape).to(y.dtype)
    trained = [weight for weight in group.parameters() if weight.requires_grad]
    return [y.detach(), *torch.autograd.grad(y, [x, *trained], pull)]


@pytest.mark.parametrize("kind", KINDS)
@given(
    channels=st.sampled_from([4, 8, 12, 20, 64]),
    batch=st.integers(1, 3),
    size=st.tuples(st.integers(1, 7), st.integers(1, 11), st.integers(1, 13)),
)
@example(channels=4, batch=1, size=(1, 1, 1))
@example(channels=4, batch=2, size=(19, 47, 53))
@example(channels=8, batch=1, size=(2, 5, 96))
def test_outputs_and_gradients_are_torchs_at_any_size(kind, channels, batch, size):
    group, x = case(kind, channels, batch, size)
    exact = output_and_gradients(deepcopy(group).double(), x.double())
    for ours, theirs in zip(output_and_gradients(group, x), exact, strict=True):
        assert_close(ours.double(), theirs, rtol=0, atol=1e-4 * max(theirs.abs().max(), 0.1))


@pytest.mark.parametrize("kind", KINDS)
def test_frozen_weights_pass_on_the_same_gradient(kind):
    group, x = case(kind)
    trained = output_and_gradients(group, x)
    assert_close(output_and_gradients(group.requires_grad_(False), x), trained[:2], rtol=0, atol=0)


@pytest.mark.parametrize("kind", KINDS)
def test_any_way_of_sharing_the_work_gives_the_same_bits(kind, monkeypatch):
    """More shares than the pool has threads are taken one after another."""
    group, x = case(kind)
    results = []
    for shares in (1, 2, 3, 50):
        monkeypatch.setattr(fused, "run", lambda kernel, *given, n=shares: kernel(n, *given))
        results.append(output_and_gradients(group, x))
    assert_close(results[1:], 3 * results[:1], rtol=0, atol=0)


def test_elu_is_exact_to_float32_and_keeps_nan():
    x = np.r_[np.linspace(-40, 5, 200_001), -1e30, -np.inf, np.inf, np.nan].astype(np.float32)
    out, one, activate = np.empty_like(x), np.float32(1), loops.activate
    numba.njit(lambda out, x: activate(out, x, one, one - one))(out, x)
    np.testing.assert_allclose(out, F.elu(torch.tensor(x).double()), rtol=0, atol=2e-7)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_diverged_value_spoils_its_own_sample_and_no_other(value):
    group, x = case("up")
    x[0, 3, 2, 2, 2] = value
    y, by_x, *_ = output_and_gradients(group, x)
    assert y[0].isnan().all()
    assert y[1].isfinite().all()
    assert by_x[1].isfinite().all()


def test_the_norm_stays_exact_on_large_flat_scans():
    """Rounding errors add up in long sums of equal numbers, as in a scan's empty background."""
    group, x = case("pointwise", channels=4, batch=1, size=(2, 384, 384))
    x[..., 20:] = 4.3
    assert_close(group(x).double(), deepcopy(group).double()(x.double()), rtol=0, atol=1e-4)


def test_the_wrong_number_of_channels_is_refused():
    group, x = case("down")
    with pytest.raises(ValueError, match=r"8 channels, not \(2, 4, 5, 9, 7\)"):
        group(x[:, :4])


def serve_threads_and_a_fork():
    group, x = case("planar")
    torch.set_num_threads(2)
    expected = output_and_gradients(group, x)
    assert torch.get_num_threads() == 2

    def check(_):
        assert_close(output_and_gradients(group, x), expected, rtol=0, atol=0)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, range(40)))
    torch.set_num_threads(1)  # Which torch itself needs after a fork.
    child = multiprocessing.get_context("fork").Process(target=check, args=[0])
    child.start()
    child.join()
    assert child.exitcode == 0


@pytest.mark.slow
@pytest.mark.parametrize("pool", ["default", "workqueue"])
def test_threads_and_forked_processes_may_call_the_kernels(pool, monkeypatch, pytestconfig):
    monkeypatch.setenv("NUMBA_THREADING_LAYER", pool)
    monkeypatch.setenv("NUMBA_NUM_THREADS", "3")
    code = "import tests.networks.test_fused as tests; tests.serve_threads_and_a_fork()"
    subprocess.run([sys.executable, "-c", code], cwd=pytestconfig.rootpath, check=True, timeout=170)


@pytest.mark.slow
def test_the_kernels_are_right_at_the_vector_width_that_this_cpu_lacks(pytestconfig):
    """LLVM builds vectors of any width from those that the CPU has."""
    features, lanes = ("+avx2", 8) if strips.LANES == 16 else ("+avx2,+avx512f", 16)
    code = f"""
import sys, pytest, unittest.mock
with unittest.mock.patch("numba.core.codegen.get_host_cpu_features", lambda: "{features}"):
    from amdprog.networks.cpu.strips import LANES
assert LANES == {lanes}
sys.exit(pytest.main([r"{__file__}", "-q", "-k", "any_size or same_bits"]))
"""
    subprocess.run([sys.executable, "-c", code], cwd=pytestconfig.rootpath, check=True)
