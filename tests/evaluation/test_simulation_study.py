"""The statistics against a known truth. `pytest -s` prints the figures of the manual."""

import numpy as np
import pandas as pd
import pytest

from amdprog.evaluation.bootstrap import Resamples
from amdprog.evaluation.comparisons import auc_difference
from amdprog.evaluation.metrics import model_metrics
from amdprog.evaluation.tasks import Task
from tests.evaluation.cohorts import draw_visits, predict

pytestmark = [pytest.mark.slow, pytest.mark.release]

PATIENTS, RESAMPLES, POPULATION = 170, 400, 40_000
COVERED = [
    *("auc", "weighted_auc", "concordance", "pr_auc", "sensitivity_at_55", "sensitivity_at_90"),
    *("brier", "observed_expected", "calibration_slope"),
]


def study(rng, patients, resamples, *, months=12, noise=0.7):
    visits = draw_visits(rng, patients)
    scans = visits.assign(**predict(visits, rng, noise))
    drawn = Resamples.draw(scans["patient"], resamples=resamples, seed=rng.integers(2**31))
    return Task.at(months, scans, drawn), scans


def test_the_paired_test_keeps_its_level_and_delongs_does_not():
    rng = np.random.default_rng(0)
    rejected = []
    for _ in range(1000):
        task, scans = study(rng, PATIENTS, RESAMPLES)
        as_good = predict(scans, rng)
        found = auc_difference(task, scans, as_good)
        rejected.append(
            [found[name].value < 0.05 for name in ("model_lead_p", "per_scan_delong_p")]
        )
    by_patient, by_scan = np.mean(rejected, axis=0)
    print(f"\nFalse positives: {by_patient:.1%} by patient, {by_scan:.1%} by DeLong")
    assert 0.02 <= by_patient <= 0.09
    assert by_scan > 0.09


def test_the_intervals_cover_the_populations_value():
    rng = np.random.default_rng(1)
    truth = model_metrics(*study(rng, POPULATION, 1))
    covered = []
    for _ in range(300):
        found = model_metrics(*study(rng, PATIENTS, RESAMPLES))
        covered.append({k: found[k].low <= truth[k].value <= found[k].high for k in COVERED})
    coverage = pd.DataFrame(covered).mean()
    print(f"\n{coverage.round(3)}")
    assert coverage.between(0.90, 0.98).all()


@pytest.mark.parametrize("months", [6, 12, 18])
def test_true_risks_come_out_calibrated(months):
    task, scans = study(np.random.default_rng(2), POPULATION, 1, months=months, noise=0)
    found, known = model_metrics(task, scans), ~np.isnan(task.outcome)
    left_out = task.outcome[known].mean() / task.predicted(scans)[known].mean()
    names = ("observed_expected", "observed_expected_diagnosed", "calibration_slope")
    midway, diagnosed, slope = (found[name].value for name in names)
    print(f"\n{months} months: {midway=:.2f} {diagnosed=:.2f} {left_out=:.2f} {slope=:.2f}")
    assert midway == pytest.approx(1, abs=0.06)
    assert slope == pytest.approx(1, abs=0.1)
    assert abs(left_out - 1) > abs(midway - 1)
