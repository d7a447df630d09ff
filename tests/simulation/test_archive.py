from collections import defaultdict

import numpy as np
import pytest

from amdprog.params import SimulateParams
from amdprog.retina.analysis import analyse
from amdprog.simulation.archive import damage, draw_history
from amdprog.simulation.clinic import enrol
from amdprog.simulation.eye import draw_eye
from amdprog.simulation.imaging import COARSE, acquire


@pytest.fixture(scope="module")
def histories():
    rng, by_kind = np.random.default_rng(0), defaultdict(list)
    eyes = [draw_eye(rng) for _ in range(20)]
    for number, enrolment in enumerate(enrol(SimulateParams(graded_eyes=600), rng)):
        history = draw_history(eyes[number % len(eyes)], enrolment.patient, rng)
        by_kind[history.kind].append((history, enrolment.patient))
    return by_kind


def test_about_a_quarter_of_an_archive_is_unusual_and_nobody_comes_after_death(histories):
    everyone = [pair for pairs in histories.values() for pair in pairs]
    assert len(histories) == 9
    assert 0.7 < len(histories["usual"]) / len(everyone) < 0.8
    assert all(
        h.visits[-1][0] < patient.death_date for h, patient in everyone if patient.death_date
    )
    assert all(bool(h.damaged) == (h.kind == "refused scans") for h, _ in everyone)


def test_each_kind_has_its_course(histories):
    assert all(h.last_clear is None for h, _ in histories["wet at first"])
    assert all(h.first_converted is None for h, _ in histories["no AMD"])
    assert all(h.last_clear < h.first_converted < h.visits[-1][0] for h, _ in histories["treated"])
    gaps = [np.diff([month for _, month in h.visits]).max() for h, _ in histories["gap"]]
    assert np.median(gaps) > 24


def test_treatment_starts_once_the_fluid_is_found_and_it_dries_and_relapses(histories):
    for history, _ in histories["treated"]:
        found = dict(history.visits)[history.first_converted]
        left = [history.eye.fluid_left(found + month) for month in range(16)]
        assert (left[0], left[3]) == (1, 0)
        assert max(left[4:]) >= 0.4


def test_the_quality_check_refuses_damaged_scans():
    rng = np.random.default_rng(0)
    scan = acquire(draw_eye(rng), 0, COARSE, rng).scan
    assert not any(analyse(damage(scan, rng)).quality.passed for _ in range(6))
