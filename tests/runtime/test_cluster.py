"""The commands on a Dask cluster of two worker processes, on loopback."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time

import pytest

from amdprog.errors import InputError
from amdprog.runtime.parallel import on_cluster
from amdprog.study import PREPARED, REGISTERED, WORK
from tests.studies import ENVIRONMENT, copy_study, run

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    from distributed import LocalCluster

    # Even without a dashboard, the scheduler serves its health over HTTP: on loopback, then.
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        scheduler_kwargs={"dashboard": False},
        local_directory=tmp_path_factory.mktemp("workers"),
        **LOOPBACK,
    ) as cluster:
        yield cluster


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.rglob("*.*")}


def tasks_done(cluster):
    return cluster.scheduler.n_tasks


@pytest.mark.slow
def test_the_data_stages_give_the_same_bytes_though_a_worker_is_killed(
    cluster, smoke_study, tmp_path
):
    study, address = copy_study(smoke_study, tmp_path / "study"), cluster.scheduler_address
    for folder in (WORK, PREPARED, REGISTERED):
        shutil.rmtree(study / folder)
    command = "amdprog", "preprocess", "--cluster", address
    with subprocess.Popen(command, cwd=study, env=ENVIRONMENT) as process:
        while process.poll() is None and len(list(study.glob(f"{WORK}/preprocess/*/*.json"))) < 20:
            time.sleep(0.01)
        assert any(worker.processing for worker in list(cluster.scheduler.workers.values()))
        os.kill(cluster.workers[0].pid, signal.SIGKILL)
    assert process.returncode == 0
    assert contents(study / PREPARED) == contents(smoke_study / PREPARED)

    before = tasks_done(cluster)
    run(study, "amdprog", "register", AMDPROG_CLUSTER=address)
    assert tasks_done(cluster) > before
    assert contents(study / REGISTERED) == contents(smoke_study / REGISTERED)


@pytest.mark.slow
def test_a_batch_gets_the_same_risks_and_refusals(cluster, smoke_study, tmp_path):
    (tmp_path / "scans").mkdir()
    for scan in sorted((smoke_study / "data/simulated/scans").iterdir())[:5]:
        shutil.copy(scan, tmp_path / "scans")
    (tmp_path / "scans/broken.vol").write_bytes(b"not a scan")
    model = smoke_study / "models/model.safetensors"
    command = "amdprog", "risk", "scans", "missing.vol", "--json", "--model", model
    before = tasks_done(cluster)
    there = run(tmp_path, *command, "--cluster", cluster.scheduler_address, check=False)
    assert tasks_done(cluster) >= before + 7
    assert there.stdout == run(tmp_path, *command, check=False).stdout
    assert sum("error" in answer for answer in json.loads(there.stdout)) == 2


@pytest.mark.slow
def test_a_worker_with_other_code_is_refused(cluster, monkeypatch):
    assert list(on_cluster(cluster.scheduler_address, abs, [-2, 1, -2])) == [2, 1, 2]
    monkeypatch.setattr("amdprog.runtime.parallel.code_digest", lambda _: "other")
    with pytest.raises(InputError, match="this worker has another amdprog"):
        list(on_cluster(cluster.scheduler_address, abs, [1]))


def test_an_address_without_a_scheduler_is_explained():
    import dask

    with socket.socket() as deaf, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="no Dask scheduler answers"):
            list(on_cluster(f"tcp://127.0.0.1:{deaf.getsockname()[1]}", abs, [1]))


def test_without_dask_the_install_command_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match=r'pip install "\.\[cluster\]"'):
        list(on_cluster("the address", abs, [1]))
