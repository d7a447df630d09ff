from dataclasses import replace

import pytest

from amdprog.predict import same_eye
from amdprog.predict.same_eye import EyeView
from amdprog.retina.analysis import analyse
from tests.predict.eyes import visit


def view(number, month, **header):
    return EyeView.of(analyse(visit(number, month, **header)))


def group_by_eye(scans):
    return [group.indices for group in same_eye.group_by_eye(scans)]


def test_without_ids_the_vessels_sort_visits_into_eyes_by_date():
    scans = [view(*which) for which in ((3, 8), (2, 0), (3, 0), (1, 2), (2, 4), (3, 4))]
    assert group_by_eye(scans) == [[2, 5, 0], [1, 4], [3]]


def test_an_anonymisers_one_id_does_not_join_two_patients():
    scans = [view(*which, patient_id="ANON") for which in ((1, 0), (2, 4), (1, 8))]
    assert group_by_eye(scans) == [[0, 2], [1]]


@pytest.mark.parametrize("header", [{"patient_id": "B"}, {"eye": "OS"}])
def test_headers_that_disagree_part_even_the_same_picture(header):
    first = view(1, 0, patient_id="A")
    silent = replace(first, patient_id=None, eye=None)
    assert group_by_eye([first, silent, replace(first, **header)]) == [[0, 1], [2]]


def test_a_weak_match_needs_an_id_to_vouch_for_it(monkeypatch):
    monkeypatch.setattr(same_eye, "MIN_SCORE_WITHOUT_ID", 0.99)
    assert group_by_eye([view(3, month) for month in (0, 8)]) == [[0], [1]]
    assert group_by_eye([view(3, month, patient_id="A") for month in (0, 8)]) == [[0, 1]]


def test_a_scan_without_a_date_stands_alone():
    assert group_by_eye([view(1, 0, date=None), view(1, 4)]) == [[0], [1]]


def test_a_later_visit_joins_two_groups_that_do_not_match_each_other(monkeypatch):
    scans = [view(3, month) for month in (0, 4, 8)]
    monkeypatch.setattr(EyeView, "matches", lambda *pair: any(one is scans[2] for one in pair))
    assert group_by_eye(scans) == [[0, 1, 2]]


def test_each_group_says_why_it_is_apart():
    first, other = view(1, 0, patient_id="A"), view(2, 4, patient_id="A")
    for scans, reason in [
        ([first, other], "same patient ID and side, but their vessels do not match"),
        ([first, replace(other, patient_id=None)], "do not match those of any other scan"),
        ([first, replace(first, patient_id="B")], "another patient ID"),
        ([None, first], "no date"),
    ]:
        assert reason in same_eye.group_by_eye(scans)[0].apart
