import itertools

import numpy as np
import pytest

from amdprog.retina import dating
from amdprog.retina.dating import date_conversion


def scan(score, fluid_mm3=0.0, thickness_um=300.0, drusen_mm3=0.05):
    return {
        "neovascular_signs_score": score,
        "subretinal_fluid_mm3": fluid_mm3,
        "intraretinal_fluid_mm3": 0.0,
        "retinal_thickness_um": thickness_um,
        "drusen_volume_mm3": drusen_mm3,
    }


SCANS = {
    ".": scan(0.04),
    "W": scan(0.98, 0.05, 315),
    "s": scan(0.3, 0.008, 302),  # A thin film, which the flag misses.
    "D": scan(0.85),  # Large drusen, which it flags.
    "T": scan(0.04, thickness_um=340),
    "O": scan(0.98, 0.02, 320) | {"macular_hole": True},
    "x": {"neovascular_signs_score": 0.0, "retinal_thickness_um": None},
    "X": {"neovascular_signs_score": 0.99},
}


def date(course, detection=None):
    return date_conversion(4 * np.arange(len(course)), [SCANS[key] for key in course], detection)


@pytest.mark.parametrize(
    ("course", "verdict", "last_clear", "first_converted"),
    [
        (".", "clear", 0, None),
        (".....", "clear", 4, None),
        ("...W", "converted", 2, 3),
        ("...s", "converted", 2, 3),
        ("...sW", "converted", 2, 3),
        ("..W......", "converted", 1, 2),
        ("..W..WW.W", "converted", 1, 2),
        ("W", "wet at first", None, 0),
        ("xW..W", "wet at first", None, 1),
        ("DDDD", "clear", 3, None),
        ("DDDW", "converted", 2, 3),
        ("...TTT", "clear", 5, None),
        ("..xxW", "converted", 1, 4),
        ("...XW", "converted", 2, 3),
        ("..x..x", "clear", 4, None),
        ("..OW", "clear", 1, None),
        (".W.O", "converted", 0, 1),
        ("OO", "unsure", None, None),
        ("xx", "unsure", None, None),
        ("", "unsure", None, None),
    ],
)
def test_each_course_gets_its_visits(course, verdict, last_clear, first_converted):
    found = date(course)
    assert (found.verdict, found.last_clear) == (verdict, last_clear)
    assert found.first_converted == first_converted


def test_the_same_rise_is_a_conversion_in_a_quiet_eye_and_noise_in_a_restless_one():
    def verdict(scores):
        visits = [scan(score) | {"subretinal_fluid_mm3": None} for score in scores]
        return date_conversion(4 * np.arange(len(scores)), visits).verdict

    assert verdict([0.3, 0.31, 0.3, 0.29, 0.3, 0.3, 0.87]) == "converted"
    assert verdict([0.3, 0.75, 0.1, 0.6, 0.3, 0.3, 0.87]) == "clear"


def test_a_nonsensical_detection_moves_no_plain_date():
    rng = np.random.default_rng(0)
    for course in 20 * ["......", "...W.W"]:
        detection = rng.normal(rng.normal(-2, 3), 2, len(course))
        detection[rng.integers(len(course))] = np.nan
        assert date(course, detection).first_converted == date(course).first_converted


@pytest.mark.parametrize(
    ("detection", "first_converted"),
    [
        ([-6, -5.5, -6, -6, 3], 4),
        ([-6, -5.5, 4, 5, 4], 2),
        ([-6, -5.5, 3, -6, -6], None),
        ([4, 4, 5, 4, 9], None),
        ([-9, -1, -12, -3, 3], None),
    ],
)
def test_only_a_steady_model_dates_what_the_shipped_networks_miss(detection, first_converted):
    assert date(".....", detection).first_converted == first_converted


def test_the_note_names_a_long_gap_refused_scans_and_an_eye_without_drusen():
    assert "30 months apart" in date_conversion([0, 4, 34], [SCANS[key] for key in "..W"]).note
    assert "refused" in date("..xW").note
    healthy = date_conversion([0, 6], [scan(0.03, drusen_mm3=0.0)] * 2)
    assert not healthy.has_drusen
    assert "no drusen" in healthy.note
    assert date("x..").has_drusen


def test_the_posterior_is_the_sum_over_every_course_of_drying_and_relapse():
    rng, count = np.random.default_rng(0), 6
    months, ratios = np.cumsum(rng.uniform(1, 9, count)), rng.lognormal(0, 2, count)
    onset = [dating._WET_AT_FIRST, *1 - np.exp(-dating._CONVERSIONS_PER_MONTH * np.diff(months))]
    expected = np.zeros(count + 1)
    for wet in itertools.product([False, True], repeat=count):
        first, weight = (*wet, True).index(True), 1.0
        for visit in range(count):
            again = dating._STAYS_WET if wet[visit - 1] else dating._RELAPSES
            chance = onset[visit] if visit <= first else again
            weight *= chance * ratios[visit] if wet[visit] else 1 - chance
        expected[first] += weight
    assert dating._posterior(months, ratios) == pytest.approx(expected / expected.sum())
