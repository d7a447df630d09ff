import pytest

from amdprog.next_visit.report import summarise


def ratio(value, interval=None, reason=""):
    key = "ratio_to_smoothed"
    return {key: value, f"{key}_ci": interval, f"{key}_reason": reason}


@pytest.mark.parametrize(
    ("found", "words"),
    [
        (ratio(0.9, [0.8, 0.95]), "is better than a smoothed average"),
        (ratio(0.9, [0.8, 1.05]), "is not shown to differ from a smoothed average"),
        (ratio(1.2, [1.1, 1.3]), "is worse than a smoothed average"),
        (ratio(0.5, reason="too few patients for an interval"), "cannot yet be compared"),
        (ratio(None, reason="no eye has four visits"), "is not estimable: no eye has four visits."),
    ],
)
def test_the_interval_decides_the_verdict(found, words):
    summary = summarise({"image": found, "morph": ratio(0.5, [0.4, 0.6])})
    assert summary.startswith(f"The predicted next visit {words}")


def test_a_morph_that_is_worse_than_its_baseline_is_said_first():
    summary = summarise({"image": ratio(0.9, [0.8, 0.95]), "morph": ratio(1.08, [1.06, 1.09])})
    assert summary.startswith("The morph between two visits is worse than a smoothed cross-fade.")
    assert "1.08 times" in summary.splitlines()[0]
