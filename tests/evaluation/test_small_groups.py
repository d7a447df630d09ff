"""The files that Git tracks name no site, and describe no group of fewer than five patients."""

import json

import numpy as np
import pandas as pd
import pytest

from amdprog.evaluation.evaluate import evaluate
from amdprog.evaluation.small_groups import HIDDEN, hidden_parts, hidden_steps, merge_small
from amdprog.stages.evaluate import run
from tests.evaluation.cohorts import draw_visits, make_study, predict

NAMES = ["Northfield", "Southgate", "Tinyham", "Room 4 Cirrus", "Basement Topcon", "own words"]


def parts(*sizes):
    number = np.repeat(range(len(sizes)), sizes)
    return np.arange(len(number)), [number == n for n in range(len(sizes))]


@pytest.mark.parametrize(
    ("sizes", "hidden"),
    [((9, 5, 0), []), ((9, 6, 0, 2), [1, 3]), ((9, 3, 2), [1, 2]), ((9, 7, 2, 2), [1, 2, 3])],
)
def test_a_small_part_cannot_be_found_by_subtraction(sizes, hidden):
    assert np.flatnonzero(hidden_parts(*parts(*sizes))).tolist() == hidden


def test_patients_are_counted_and_not_their_scans():
    _, groups = parts(30, 30, 40)
    patients = np.r_[0:30, [30] * 30, 31:71]
    assert hidden_parts(patients, groups).tolist() == [True, True, False]


def test_steps_of_a_few_patients_are_skipped():
    steps = [np.arange(20) < size for size in (20, 18, 15, 15, 11, 6, 3, 0)]
    assert np.flatnonzero(hidden_steps(np.arange(20), steps)).tolist() == [1, 4, 6]


def test_small_calibration_groups_join_a_neighbour():
    groups = np.repeat([1, 2, 3, 4, 5], [2, 6, 5, 3, 1])
    assert np.bincount(merge_small(np.arange(17), groups)).tolist() == [0, 8, 9]


def plant(visits):
    number = visits["patient"].str[3:].astype(int)
    return visits.assign(
        site=np.select([number < 2, number < 30], [NAMES[2], NAMES[1]], NAMES[0]),
        scanner=np.where(number % 2, NAMES[3], NAMES[4]),
        sex=visits["sex"].mask(number == 9, NAMES[5]),
        age=visits["age"].clip(upper=84).mask(number == 11, 103),
        hrf_volume_mm3=np.where(number == 12, 0.4321, np.nan),
    )


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    study = make_study(tmp_path_factory.mktemp("study"), patients=120, edit=plant)
    run(study)
    return study.root / "reports"


def table(reports, name):
    return pd.read_csv(reports / f"tables/{name}.csv")


def test_only_the_page_has_names_and_single_patients(reports):
    tracked = "".join(p.read_text() for p in [*reports.glob("*.json"), *reports.glob("tables/*")])
    page = (reports / "index.html").read_text()
    for text in [*NAMES, "85 and over", "0.4321 ("]:
        assert text in page
        assert text not in tracked
    assert "Site: Northfield (Site 1)" in page


def test_no_count_is_small_and_none_follows_from_its_total(reports):
    subgroups, baseline = table(reports, "subgroups"), table(reports, "baseline")
    assert set(subgroups.query("by == 'site'")["level"]) == {"Site 1"}
    assert set(subgroups.query("by == 'scanner'")["level"]) == {"Scanner 1", "Scanner 2"}
    levels = baseline[baseline["characteristic"].str.contains(": ")].set_index("characteristic")
    cells = levels.apply(lambda column: column.str.extract(r"(\d+)")[0]).astype(float)
    rest = baseline.iloc[0, 1:].astype(float) - cells.groupby(lambda name: name[:4]).sum()
    at_risk = table(reports, "kaplan_meier").filter(like="at_risk")
    passing = table(reports, "enrichment").pivot(index="cut_off", columns="months", values="eyes")
    counts = [
        *(cells, rest, at_risk, at_risk.ffill().diff(), passing, passing.ffill().diff()),
        table(reports, "flow")[["patients", "eyes", "visits"]],
        subgroups[["patients", "scans", "converted"]],
        table(reports, "calibration")[["scans"]],
    ]
    for found in counts:
        assert found.notna().any(axis=None)
        assert not found.abs().isin([1, 2, 3, 4]).any(axis=None), found


def test_two_lost_scans_cannot_be_worked_out_from_the_flow(reports):
    visits = table(reports, "flow").set_index("step")["visits"]
    hidden = ["In the visits table", "No scan", "Unreadable or poor scan"]
    assert "Scored,kept,120," in (reports / "tables/flow.csv").read_text()
    assert visits.index[visits.isna()].tolist() == hidden
    assert (
        visits["Scored"] == json.loads((reports / "metrics.json").read_text())["scored"]["visits"]
    )


def test_three_conversions_leave_only_the_aucs():
    rng = np.random.default_rng(0)
    visits = draw_visits(rng, 60)
    converting = visits.loc[visits["t_plus"] == 0, "patient"].unique()
    visits = visits[~visits["patient"].isin(converting[3:])]
    given = predict(visits, rng).assign(threshold=0.3, may_have_converted=visits["t_plus"] == 0)
    results = evaluate(visits, given, resamples=20, seed=0)
    full, public, tables = results.metrics, results.public_metrics, results.public_tables
    assert public["forecast"]["auc_12m"] == full["forecast"]["auc_12m"] > 0
    for section, key in [
        *(("detection", key) for key in ("converted", "unconverted", "observed", "sensitivity")),
        *(("forecast", key) for key in ("converted_12m", "brier_no_predictor_12m")),
        ("flag", "true_positives"),
    ]:
        assert full[section][key] is not None
        assert (public[section][key], public[section][f"{key}_reason"]) == (None, HIDDEN)
    assert (tables["baseline"][["converted", "not_converted"]] == "").all(axis=None)
    for name, first in {"roc": "model_0m", "decision": "model_0m", "calibration": "scans"}.items():
        assert tables[name].loc[:, first:].isin(["", np.nan]).all(axis=None)
    assert tables["enrichment"]["event_rate"].isna().all()
    assert set(tables["subgroups"]["converted"]) <= {"", 0}
    assert tables["kaplan_meier"][["low", "moderate", "high"]].stack().eq(1).all()
