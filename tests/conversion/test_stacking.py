from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import fisk

from amdprog.conversion.likelihood import HORIZONS, FoldLabels, Labels
from amdprog.conversion.stacking import EncoderLogits, fit_inputs
from amdprog.params import TtcParams

EYES, SLOPE = 900, 1.4
TRAIN, VALIDATION, TEST = np.split(np.arange(EYES), [400, 600])


@pytest.fixture(scope="module")
def cohort():
    """A fold, each eye's true logit at 18 months, and a measurement that shows some of it."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=EYES)
    month = fisk.rvs(SLOPE, scale=30 * np.exp(-x), random_state=rng)
    t_plus = np.where(month > 24, np.inf, np.ceil(month / 4) * 4)
    scans = pd.DataFrame({"t_minus": np.minimum(t_plus - 4, 24), "t_plus": t_plus})
    scans = scans.assign(patient=scans.index, eye="OD")
    fold = FoldLabels(1, 1, *(Labels.of(scans, frozenset(rows)) for rows in (TRAIN, VALIDATION)))
    return fold, SLOPE * (x + np.log(18 / 30)), x + rng.normal(size=EYES)


def end_to_end(cohort, logits):
    """The fits of a fold whose network gives these logits after it has been trained."""
    fold, _, measured = cohort
    values = torch.tensor(np.c_[np.full(EYES, -9), logits], dtype=torch.float32)
    vectors = {"measurements": torch.tensor(measured, dtype=torch.float32).view(1, -1, 1)}
    return fit_inputs(vectors, EncoderLogits(values, False, np.log(SLOPE)), fold, TtcParams())


def error(fits, truth, chosen=("encoder", "measurements")):
    p = fits.combine(chosen)(fits.logits[TEST], HORIZONS).detach().numpy()
    return np.abs(p[:, -1] - 1 / (1 + np.exp(-truth[TEST]))).mean()


def test_a_network_that_has_memorised_its_training_scans_gets_little_weight(cohort):
    fold, truth, _ = cohort
    logits = 2 * np.random.default_rng(1).normal(size=EYES)
    logits[TRAIN] = np.where(fold.train.t_plus <= 18, 5, -5)
    fits = end_to_end(cohort, logits)
    assert fits.stack().table.head.weight[1, 1] < 0.25
    trusting = replace(fits, encoder=replace(fits.encoder, out_of_fold=True))
    assert error(fits, truth) < 0.75 * error(trusting, truth)


def test_a_network_that_has_learnt_the_truth_gets_most_of_the_weight(cohort):
    truth = cohort[1]
    fits = end_to_end(cohort, truth)
    assert fits.stack().table.head.weight[1, 1] > 0.6
    assert error(fits, truth) < 0.5 * error(fits, truth, ["measurements"])


def test_a_trained_network_alone_keeps_its_own_curve(cohort):
    truth = cohort[1]
    fits = end_to_end(cohort, truth)
    p = fits.combine(["encoder"]).head(fits.logits, HORIZONS).detach().numpy()
    expected = fisk.cdf(12, SLOPE, scale=18 * np.exp(-truth / SLOPE))
    np.testing.assert_allclose(p[:, 2], expected, atol=1e-3)
