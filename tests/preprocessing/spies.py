"""Counting how often scans are segmented."""

import pytest
from joblib import parallel_config

from amdprog.retina import analysis


@pytest.fixture
def segmented(monkeypatch):
    """Each scan that is segmented. All work stays in this process."""
    scans, segment = [], analysis.segment
    monkeypatch.setattr(
        analysis, "segment", lambda scan, *more: scans.append(scan) or segment(scan, *more)
    )
    with parallel_config(backend="sequential"):
        yield scans
