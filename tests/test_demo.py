"""What `make demo` left in the checkout. `make check-demo` runs these."""

import json
from pathlib import Path

import pytest

import amdprog
from amdprog.study import MODEL
from tests.studies import run

pytestmark = pytest.mark.demo
CHECKOUT = Path(__file__).parents[1]


def test_dvc_has_nothing_left_to_do():
    assert run(CHECKOUT, "dvc", "status").stdout == "Data and pipelines are up to date.\n"


def test_the_demo_learns():
    metrics = json.loads((CHECKOUT / "reports/metrics.json").read_text())
    forecast, oracle = metrics["forecast"], metrics["oracle"]
    assert metrics["detection"]["auc"] > 0.95
    assert forecast["auc_12m_ci"][0] > 0.55
    assert forecast["auc_12m"] - 0.5 > 0.6 * (oracle["auc_12m"] - 0.5)
    assert 0.85 < forecast["observed_expected_12m"] < 1.15
    assert json.loads((CHECKOUT / "reports/pretrain.json").read_text())["morph_ratio"] < 0.8


@pytest.mark.parametrize(
    ("scan", "spacing", "most"),
    [
        ("xml-exports/healthy-noisy", None, 0.05),
        ("drusen-volume", (3.872, 11.182, 29.82), 0.05),
        ("xml-exports/drusen", None, 0.15),
    ],
)
def test_the_demo_does_not_take_real_tissue_for_conversion(real_data, scan, spacing, most):
    (eye,) = amdprog.risk(real_data / scan, spacing=spacing, model=CHECKOUT / MODEL)
    assert eye.already_converted < most
