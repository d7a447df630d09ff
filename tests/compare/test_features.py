import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from amdprog.compare.features import name_tables
from amdprog.errors import InputError
from amdprog.tables import read_table
from tests.studies import copy_study, set_params

KEYS = ["patient", "eye", "date"]


@pytest.fixture
def visits(smoke_study):
    return read_table(smoke_study / "data/prepared/visits.csv")


@pytest.fixture
def evaluate(amdprog, smoke_study, tmp_path, monkeypatch):
    def call(table, study=smoke_study, out=tmp_path / "out"):
        table.to_csv(tmp_path / "features.csv", index=False)
        monkeypatch.chdir(study)
        return amdprog("evaluate", "--features", tmp_path / "features.csv", "--out", out)

    return call


def test_the_studys_own_measurements_as_features_give_that_baseline_again(
    evaluate, visits, smoke_study, tmp_path
):
    table = visits[[*KEYS, "retinal_thickness_um", "age", "site", "t_plus"]].assign(
        drusen=np.cbrt(visits["drusen_volume_mm3"]),
        foci=np.sqrt(visits["hrf_volume_mm3"]),
        patient=visits["patient"].str.lower(),
        t_plus=visits["t_plus"].clip(upper=99),
    )
    outcome = evaluate(table.sample(frac=1, random_state=0))
    assert "4 features. Columns that are not used: site, t_plus." in outcome.err
    pd.testing.assert_frame_equal(
        read_table(tmp_path / "out/features_predictions.csv"),
        read_table(smoke_study / "data/predictions/measurements.csv"),
        atol=1e-3,
    )
    rivals = json.loads((tmp_path / "out/metrics.json").read_text())["rivals"]
    ours, theirs = (rivals[name]["forecast"] for name in ("features", "measurements"))
    assert ours["model_lead_12m_ci"] == pytest.approx(theirs["model_lead_12m_ci"], abs=0.01)
    assert "the outside features" in (tmp_path / "out/index.html").read_text()
    assert not (smoke_study / "data/predictions/features.csv").exists()


def test_several_tables_are_each_a_baseline(amdprog, visits, smoke_study, tmp_path, monkeypatch):
    for name in ("age", "drusen_volume_mm3"):
        visits[[*KEYS, name]].to_csv(tmp_path / f"{name}.csv", index=False)
    monkeypatch.chdir(smoke_study)
    tables = tmp_path / "age.csv", f"Drusen={tmp_path / 'drusen_volume_mm3.csv'}"
    amdprog("evaluate", "--features", tables[0], "--features", tables[1], "--out", tmp_path / "out")
    rivals = json.loads((tmp_path / "out/metrics.json").read_text())["rivals"]
    assert rivals["age"]["forecast"]["auc_12m"] != rivals["drusen"]["forecast"]["auc_12m"]
    assert (tmp_path / "out/drusen_predictions.csv").exists()


def test_no_table_replaces_another():
    assert name_tables(["a.csv"]) == {"features": Path("a.csv")}
    for given in (["one/a.csv", "two/a.csv"], ["untrained=a.csv"]):
        with pytest.raises(InputError, match="is taken"):
            name_tables(given)


def test_a_missing_or_blank_row_is_named(evaluate, visits, tmp_path):
    table = visits.dropna(subset="scan", ignore_index=True)[KEYS].assign(x=1.0)
    table.loc[1, "x"] = None
    error = evaluate(table[1:]).err
    assert "no features for 2 of" in error
    for row in (0, 1):
        assert "{} {} {:%Y-%m-%d}".format(*table.loc[row, KEYS]) in error
    assert not (tmp_path / "out").exists()


def test_what_would_mislead_or_harm_is_refused(evaluate, amdprog, visits, smoke_study, tmp_path):
    table = visits[KEYS].assign(x=1.0)
    assert "no column of numbers" in evaluate(table.assign(x="word")).err
    assert "study's own results" in evaluate(table, out="reports").err
    assert "with --out" in amdprog("evaluate", "--features", "f.csv").err


def test_the_folds_are_the_saved_ones_whatever_the_seed(evaluate, visits, smoke_study, tmp_path):
    reseeded = copy_study(smoke_study, tmp_path / "reseeded")
    set_params(reseeded, {"seed": 5})
    assert not evaluate(visits[[*KEYS, "age"]], study=reseeded).failed
    theirs = read_table(tmp_path / "out/features_predictions.csv")
    assert theirs["fold"].equals(read_table(smoke_study / "data/predictions/model.csv")["fold"])
