import numpy as np
import pytest

from amdprog.retina.evidence import Evidence
from amdprog.retina.layers import trace

CELLS = np.arange(60, dtype=np.float32)[:, None]
# The eye moves in depth between the five B-scans.
TRUE = np.array([15, 34, 35])[:, None, None] + np.array([0, 6, -4, 3, 9])[:, None] + np.zeros(80)


def scores_at(cells):
    return np.float32(-6 * np.abs(CELLS - cells[..., None, :]))


def traced(scores, bscan_um=120):
    tops_um, offsets = np.full(5, -8, np.float32), np.zeros((3, 5, 60, 160), np.float32)
    nothing = [np.zeros((5, 160), np.float32)] * 4
    evidence = Evidence(tops_um, 16, 22, np.arange(160), scores, offsets, *nothing)
    return trace(evidence, bscan_um)[..., ::2] / 16


def test_neighbours_settle_a_bscan_that_is_in_doubt():
    scores = scores_at(TRUE)
    scores[0, 2] = np.maximum(scores[0, 2] - 1, scores_at(TRUE[0, 2] - 9))
    assert traced(scores, None)[0, 2] == pytest.approx(TRUE[0, 2] - 9, abs=0.05)
    assert traced(scores) == pytest.approx(TRUE, abs=0.05)


def test_neighbours_do_not_erase_a_clear_lesion():
    lesion = TRUE.copy()
    lesion[1, 2] -= np.maximum(8 - np.abs(np.arange(80) - 40), 0)
    assert traced(scores_at(lesion)) == pytest.approx(lesion, abs=0.05)


def test_bm_runs_straight_on_where_it_does_not_show():
    scores = scores_at(TRUE)
    scores[2, ..., 25:55] = scores_at(TRUE[2] - 3)[..., 25:55] / 60
    assert traced(scores)[2] == pytest.approx(TRUE[2], abs=0.2)
