"""Small random samples, and the resamples that columns of whole weights stand for."""

import numpy as np
import pandas as pd

from amdprog.evaluation.bootstrap import Weights
from amdprog.evaluation.censoring import FollowUp


def scored(seed, size=120, *, ties=True):
    """Outcomes with some unknown, scores, and three columns of weights."""
    rng = np.random.default_rng(seed)
    outcome = rng.choice([0, 0, 1, np.nan], size)
    score = rng.normal(size=size) + np.nan_to_num(outcome)
    return outcome, np.round(score, 1) if ties else score, weights(rng, size)


def followed(seed, size=150, *, ties=True):
    """Censored follow-up, predictions that relate to it, and three columns of weights."""
    rng = np.random.default_rng(seed)
    hazard = np.exp(rng.normal(-3, 0.8, size))
    conversion, lost = rng.exponential(1 / hazard), rng.uniform(0, 36, size)
    predicted = -np.expm1(-12 * hazard)
    if ties:
        conversion, lost, predicted = np.ceil(conversion), np.floor(lost), predicted.round(2)
    follow_up = FollowUp(np.minimum(conversion, lost), conversion <= lost)
    return follow_up, predicted, weights(rng, size)


def weights(rng, size):
    """Some scans share their weights, as one patient's do."""
    return Weights(np.c_[np.ones(size), rng.poisson(1, (size, 2))], rng.integers(size, size=size))


def resamples(weights):
    """For each column, the rows that it stands for, each as often as its weight."""
    return [np.repeat(np.arange(len(w)), w.astype(int)) for w in weights.matrix().T]


def structured(follow_up):
    """The follow-up as scikit-survival takes it."""
    return np.array(list(zip(follow_up.converted, follow_up.months, strict=True)), "?,f8")


def share_of_pairs(paired, score, weights):
    """Of the pairs (i, j) that are marked, the share in which i scores higher, by counting all."""
    higher = (np.sign(np.subtract.outer(score, score)) + 1) / 2
    return [np.average(higher, weights=paired * np.outer(w, w)) for w in weights.matrix().T]


def areds_eyes(real_data):
    """Real outcomes from the R package CopulaCenR. Expected values are from survival 3.5.3."""
    table = pd.read_csv(real_data / "outcomes/areds.csv")
    return pd.DataFrame(
        {
            "patient": table["patient"].astype(str),
            "t_minus": 12 * table["last_dry_years"],
            "t_plus": 12 * table["first_late_years"].where(table["event"] == 1, np.inf),
            **{f"covariate:{name}": table[name] for name in ("severity", "age", "rs2284665")},
        }
    )
