"""Counting how often scans are segmented."""

import pytest
from joblib import parallel_config

from amdprog.retina import analysis
from amdprog.runtime import parallel


@pytest.fixture
def segmented(monkeypatch):
    """Each scan that is segmented. All work stays in this process."""
    scans, segment = [], analysis.segment
    monkeypatch.setattr(
        analysis, "segment", lambda scan, *more: scans.append(scan) or segment(scan, *more)
    )
    monkeypatch.setattr(parallel, "cpu_count", lambda: 1)
    with parallel_config(backend="sequential"):
        yield scans
