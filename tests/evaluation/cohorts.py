"""Tables of visits and predictions with a known truth, and no scans."""

import numpy as np
import pandas as pd

from amdprog.conversion.card import Card, Performance
from amdprog.conversion.description import describe_model
from amdprog.conversion.heads import HEADS
from amdprog.conversion.model import Model
from amdprog.conversion.provenance import Provenance
from amdprog.files import write_json
from amdprog.params import DAYS_PER_MONTH, HORIZONS_MONTHS, Params
from amdprog.study import ORACLE, PREDICTIONS, PREPARED, REPORTS, Study
from amdprog.tables import write_table

KEYS = ["patient", "eye", "date"]
MAX_VISITS = 16


def draw_visits(rng, patients=170, follow_up_months=36):
    """Irregular visits with drop-out. Each eye has one `log_hazard`, like its fellow's."""
    owner = np.r_[np.arange(patients), np.flatnonzero(rng.random(patients) < 0.2)]
    gaps = 1 + rng.gamma(3, 2.6 / 3, (patients, MAX_VISITS))
    days = np.round((np.cumsum(gaps, axis=1) - gaps[:, :1]) * DAYS_PER_MONTH)[owner]
    month = days / DAYS_PER_MONTH
    attended = (np.arange(MAX_VISITS) <= rng.geometric(0.04, patients)[owner, None]) & (
        month <= follow_up_months
    )
    log_hazard = np.log(0.014) + 0.9 * rng.normal(size=patients)[owner]
    log_hazard += 0.6 * rng.normal(size=len(owner))
    conversion = rng.exponential(np.exp(-log_hazard))[:, None]
    last_iamd = np.where(attended & (month < conversion), month, -np.inf).max(axis=1)
    first_namd = np.where(attended & (month >= conversion), month, np.inf).min(axis=1)
    eye, visit = np.nonzero(attended & (month <= first_namd[:, None]))
    now = month[eye, visit]
    return pd.DataFrame(
        {
            "patient": np.char.add("PAT", owner[eye].astype(str)).astype(object),
            "eye": np.where(eye < patients, "OD", "OS").astype(object),
            "date": pd.Timestamp("2019-03-04") + pd.to_timedelta(days[eye, visit], "D"),
            "diagnosis": np.where(now == first_namd[eye], "nAMD", "iAMD"),
            "t_minus": last_iamd[eye] - now,
            "t_plus": first_namd[eye] - now,
            "age": np.round(rng.normal(77, 7, patients)[owner[eye]] + now / 12),
            "sex": rng.choice(["F", "M"], patients)[owner[eye]].astype(object),
            "site": rng.choice(["North", "South"], patients)[owner[eye]].astype(object),
            "log_hazard": log_hazard[eye],
        }
    )


def predict(visits, rng, noise=0.7, months=HORIZONS_MONTHS):
    """Predictions whose error is mostly the patient's, not the scan's. At 0 they are the truth."""
    patient = pd.factorize(visits["patient"])[0]
    error = 0.9 * rng.normal(size=patient.max() + 1)[patient] + 0.4 * rng.normal(size=len(visits))
    hazard = np.exp(visits["log_hazard"].to_numpy() + noise * error)
    evidence = 2.4 * ((visits["t_plus"] == 0) - 0.5) + rng.normal(size=len(visits))
    now = 1 / (1 + np.exp(2.6 - 2.4 * evidence))
    later = {f"p_{t}m": now + (1 - now) * -np.expm1(-hazard * t) for t in months}
    return visits[KEYS].assign(**later)


def make_study(root, *, patients=40, resamples=40, trained_on="simulated", edit=None, **params):
    """A study as `train-ttc` leaves it. `edit` may change the visits first."""
    rng = np.random.default_rng(0)
    params = Params.model_validate({"evaluate": {"resamples": resamples}, **params})
    visits = draw_visits(rng, patients).assign(status="ok", scanner="Simulator")
    visits["drusen_volume_mm3"] = np.exp(visits["log_hazard"] / 2)
    visits.loc[3, "status"], visits.loc[7, "status"] = "failed", "no scan"
    visits = edit(visits) if edit else visits
    write_table(root / PREPARED / "visits.csv", visits)
    scans = visits[visits["status"] == "ok"]
    write_table(root / ORACLE, _true_forecasts(visits))
    fold = pd.factorize(scans["patient"])[0] % 5
    for name, noise in {"model": 0.7, "untrained": 3.0, "measurements": 0.7}.items():
        table = predict(scans, rng, noise, params.outcome.months)
        table = table.assign(fold=fold, threshold=0.2 + fold / 100)
        score = (table["p_18m"] - table["p_0m"]) / (1 - table["p_0m"])
        group = pd.cut(score, [-1, 0.1, 0.25, 2], labels=["low", "moderate", "high"]).astype(str)
        table = table.assign(risk_score=score, risk_group=group)
        write_table(root / PREDICTIONS / f"{name}.csv", table)
    splits = visits[["patient"]].drop_duplicates().assign(role="ttc")
    write_table(root / PREDICTIONS / "splits.csv", splits)
    _write_training(root, rng, trained_on)
    return Study(root, params)


def _true_forecasts(visits):
    hazard = np.exp(visits["log_hazard"])
    return visits[KEYS].assign(**{f"p_{t}m": -np.expm1(-hazard * t) for t in HORIZONS_MONTHS[1:]})


def write_card(root, trained_on="simulated", **sections):
    """What `train-ttc` says of a small model with these parameters."""
    small = {
        "network": {"channels": 4, "blocks": 2, "features": 2},
        "crop": {"rows": 4, "ascans": 4},
    }
    params = Params.model_validate(small | sections)
    card = Card.of(
        params,
        trained_on=trained_on,
        ttc=params.ttc,
        folds=2,
        group_cuts=HEADS[params.ttc.head].cuts(params.groups),
        **dict.fromkeys(("patients", "eyes", "scans"), 100),
        performance=Performance(auc_12m=None, low=None, high=None),
        detection_learnt=True,
        provenance=Provenance(scans=[], scanners=[], ranges={}, dry_thickness_um=(300, 360)),
    )
    write_json(root / PREDICTIONS / "card.json", describe_model(Model.untrained(card), {}, params))


def _write_training(root, rng, trained_on):
    folder, steps = root / PREDICTIONS, np.arange(1, 251)
    write_card(root, trained_on=trained_on)
    curves = pd.DataFrame({"fold": np.repeat(range(5), len(steps)), "step": np.tile(steps, 5)})
    fall = curves["step"] ** -0.3 + rng.normal(0, 0.005, len(curves)) + curves["fold"] / 50
    write_table(folder / "curves.csv", curves.assign(loss=fall, validation_auc=0.9 - 0.4 * fall))
    for series in ("train", "validation"):
        log = root / REPORTS / f"pretrain/plots/metrics/{series}/loss.tsv"
        log.parent.mkdir(parents=True)
        loss = steps**-0.5 + len(series) / 100
        pd.DataFrame({"step": steps, "loss": loss}).to_csv(log, sep="\t", index=False)
    (root / REPORTS / "pretrain.json").write_text('{"morph_ratio": 0.74}')
    saliency = np.zeros((4, 8, 64, 64), np.float32)
    saliency[:, 3, 30:40, 20:36] = 1
    np.savez(
        folder / "saliency.npz",
        volume=rng.integers(40, 160, saliency.shape, dtype=np.uint8),
        saliency=saliency,
        t_plus=[0, 3.2, 11, np.inf],
        p_0m=[0.9, 0.1, 0.02, 0.01],
        forecast_12m=[0.6, 0.5, 0.3, 0.04],
    )
