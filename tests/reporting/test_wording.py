import pytest

from amdprog.reporting.results.verdicts import baseline_verdicts, gain
from amdprog.reporting.wording import Shown, bootstrap_p, show


def metrics(lead, interval, reason="", own=(0.65, 0.85)):
    baseline = {"auc_12m": 0.7, "model_lead_12m": lead, "model_lead_12m_ci": interval}
    baseline["model_lead_12m_reason"] = reason
    return {
        "forecast": {"auc_12m": 0.75, "auc_12m_ci": own},
        "rivals": {"untrained": {"forecast": baseline}},
    }


@pytest.mark.parametrize(
    ("compared", "claim"),
    [
        (metrics(0.05, [0.01, 0.09]), "beats"),
        (metrics(0.05, [0.01, 0.09], own=(0.45, 0.9)), "is not shown to beat"),
        (metrics(0.05, [-0.01, 0.11]), "does not beat"),
        (metrics(0.0, [0.0, 0.0]), "does not beat"),
        (metrics(-0.05, [-0.09, -0.01]), "is worse than"),
        (metrics(0.05, None, "too few patients"), "cannot be compared with"),
        (metrics(None, None, "no events"), "cannot be compared with"),
    ],
)
def test_a_baseline_is_beaten_only_when_the_interval_says_so(compared, claim):
    [verdict] = baseline_verdicts(compared, "Morph-SSL")
    assert verdict.claim.startswith(f"Morph-SSL {claim} the untrained encoder")
    assert verdict.is_warning == (claim != "beats")


@pytest.mark.parametrize(
    ("value", "interval", "style", "text"),
    [
        (0.9985, [0.9961, 0.9999], ".2f", "0.999 (0.996–1.000)"),
        (0.9997, None, ".2f", "0.9997"),
        (0.998, [0.99, 1.0], ".0%", "99.8% (99.0–100.0%)"),
        (1.0021, [1.001, 1.003], ".2f", "1.002 (1.001–1.003)"),
        (0.998, [0.8, 1.2], ".2f", "1.00 (0.80–1.20)"),
        (0.017, [0.0003, 0.034], "+.3f", "+0.0170 (+0.0003 to +0.0340)"),
        (-0.017, [-0.034, -0.0003], "+.3f", "−0.0170 (−0.0340 to −0.0003)"),
        (0.6, [0.502, 0.7], ".2f", "0.600 (0.502–0.700)"),
        (1.0, [1.0, 1.0], ".2f", "1.00 (1.00–1.00)"),
    ],
)
def test_rounding_does_not_make_a_metric_perfect_or_certain(value, interval, style, text):
    assert str(show({"a": value, "a_ci": interval}, "a", style)) == text


def test_figures_as_text():
    assert str(show({"a": 0.3, "a_ci": [0.25, 0.4]}, "a", ".0%")) == "30% (25–40%)"
    assert str(show({"a": 0.1, "a_ci": [-0.2, 0.4]}, "a")) == "0.10 (−0.20 to 0.40)"
    assert str(show({"a": 1e-9}, "a", "p")) == "< 0.001"
    assert show({"a": None, "a_reason": "why"}, "a") == Shown("not estimable", reason="why")


def test_the_least_p_of_a_bootstrap_is_a_bound():
    assert str(bootstrap_p({"p": 2 / 1001}, "p", 1000)) == "≤ 0.002"
    assert str(bootstrap_p({"p": 4 / 1001}, "p", 1000)) == "0.004"


@pytest.mark.parametrize(
    ("interval", "text"),
    [([0.01, 0.1], "Yes"), ([-0.1, 0.1], "No evidence"), ([-0.1, -0.01], "No, it harms")],
)
def test_an_input_that_harms_is_said_to(interval, text):
    compared = metrics(0, interval)
    assert gain(compared, compared["rivals"]["untrained"]) == text
