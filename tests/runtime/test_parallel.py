import os

import pytest

from amdprog.errors import InputError
from amdprog.runtime import parallel
from tests.studies import run


@pytest.mark.parametrize(
    ("count", "at_once", "elsewhere"),
    [(1, True, True), (2, True, True), (3, False, False), (19, False, True)],
)
def test_results_keep_their_order_wherever_they_are_made(monkeypatch, count, at_once, elsewhere):
    monkeypatch.setattr(parallel, "cpu_count", lambda: 2)
    results = parallel.ahead(lambda n: (n, os.getpid()), range(count), "", at_once=at_once)
    numbers, processes = zip(*results, strict=True)
    assert numbers == tuple(range(count))
    assert (os.getpid() not in processes) == elsewhere


def test_a_killed_helper_is_a_message_and_no_endless_wait(monkeypatch):
    monkeypatch.setattr(parallel, "cpu_count", lambda: 2)
    results = parallel.ahead(os._exit, [9], "Preparing", at_once=True)
    with pytest.raises(InputError, match="Preparing: a worker was killed"):
        next(results)


def test_risk_loads_no_library_that_only_training_needs(tmp_path):
    code = "import sys, amdprog.predict.assess, amdprog.cli.risk_text; print(*sys.modules)"
    loaded = set(run(tmp_path, "python", "-c", code).stdout.split())
    assert "torch" in loaded
    slow = {"torch._dynamo", "torchio", "scipy.optimize", "lifelines", "transformers", "pandas"}
    assert not loaded & slow
