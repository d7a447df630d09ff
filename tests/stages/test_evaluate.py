import json
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from amdprog.errors import InputError
from amdprog.evaluation.bootstrap import Weights
from amdprog.params import Params
from amdprog.stages.evaluate import run, score_predictions
from amdprog.study import ORACLE, PREDICTIONS, PREPARED, Study
from amdprog.tables import read_table, write_table
from tests.evaluation.cohorts import KEYS, draw_visits, make_study, predict, write_card
from tests.evaluation.samples import share_of_pairs


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    study = make_study(tmp_path_factory.mktemp("study"))
    run(study)
    return study


def read_json(path):
    return json.loads(path.read_text())


def test_the_metrics_have_the_promised_keys(study):
    metrics = read_json(study.root / "reports/metrics.json")
    promised = {
        "detection": ["auc"],
        "forecast": ["auc_6m", "auc_12m", "auc_18m"],
        "oracle": ["auc_6m", "auc_12m", "auc_18m"],
        "paper": [f"{name}_{t}m" for name in ("auc", "balanced_accuracy") for t in (0, 6, 12, 18)],
    }
    for section, keys in promised.items():
        for key in keys:
            low, high = metrics[section][f"{key}_ci"]
            assert 0 <= low <= metrics[section][key] <= high <= 1
    summary = read_json(study.root / "reports/summary.json")
    assert len(summary) <= 8
    assert summary["trained_on"] == metrics["trained_on"] == "simulated"
    assert summary["untrained_12m"] == round(
        metrics["rivals"]["untrained"]["forecast"]["auc_12m"], 3
    )


def test_the_oracle_is_scored_on_the_forecast_scans(study):
    scans = read_table(study.root / PREPARED / "visits.csv").merge(read_table(study.root / ORACLE))
    scans = scans.merge(read_table(study.root / PREDICTIONS / "model.csv")[[*KEYS, "fold"]])
    scans = scans.query("status == 'ok' and (0 < t_plus <= 12 or t_minus >= 12)")
    found = read_json(study.root / "reports/metrics.json")["oracle"]["auc_12m"]
    case, fold = (scans["t_plus"] <= 12).to_numpy(), scans["fold"].to_numpy()
    paired = np.outer(case, ~case) & (fold[:, None] == fold)
    assert [found] == pytest.approx(
        share_of_pairs(paired, scans["p_12m"].to_numpy(), Weights.equal(len(scans)))
    )


def test_no_output_names_a_patient_or_a_date(study):
    reports = study.root / "reports"
    tracked = [*reports.glob("*.json"), *reports.glob("tables/*.csv")]
    assert {"roc", "kaplan_meier", "calibration", "decision"} <= {path.stem for path in tracked}
    for path in tracked:
        assert not re.search(r"PAT\d|20\d\d-\d\d", path.read_text())
        assert path.stat().st_size < 30_000


def test_every_table_is_linked_from_the_page(study):
    linked = re.findall(r'href="(tables/.*?)"', (study.root / "reports/index.html").read_text())
    assert {study.root / "reports" / name for name in linked} == set(study.root.glob("*/tables/*"))


@pytest.mark.slow
def test_a_second_run_writes_the_same_bytes(study):
    def contents():
        return {path: path.read_bytes() for path in (study.root / "reports").rglob("*.*")}

    before = contents()
    run(study)
    assert contents() == before


def test_a_missing_input_names_its_stage(tmp_path):
    with pytest.raises(InputError, match="Run `dvc repro`, or `amdprog preprocess` first"):
        run(Study(tmp_path, Params()))


def test_predictions_from_an_older_cohort_are_refused(tmp_path):
    study = make_study(tmp_path, patients=5)
    path = tmp_path / PREDICTIONS / "model.csv"
    write_table(path, read_table(path).replace("PAT0", "gone"))
    with pytest.raises(InputError, match=r"belong to no visit\. Run `amdprog train-ttc` again"):
        run(study)


@pytest.fixture
def score(tmp_path):
    """Score a small cohort's predictions after an edit, and give the metrics."""
    rng = np.random.default_rng(0)
    visits = draw_visits(rng, 30)
    late = visits[visits["t_plus"] == 0][:1].assign(date=pd.Timestamp("2024-01-01"))
    listed = pd.concat([visits, late], ignore_index=True)
    listed[[*KEYS, "diagnosis"]].to_csv(tmp_path / "visits.csv", index=False)

    def score(edit=lambda table: table, threshold=None, out="out", simulated=False, **options):
        edit(predict(listed, rng)).to_csv(tmp_path / "given.csv", index=False)
        paths = (tmp_path / name for name in ("visits.csv", "given.csv", out))
        params = Params(table={"simulated": simulated}, evaluate={"resamples": 20})
        score_predictions(*paths, params, threshold=threshold, **options)
        return read_json(tmp_path / out / "metrics.json")

    score.visits = visits
    return score


@pytest.mark.parametrize("name", ["index.html", "metrics.json", "methods.md", "figures/roc.pdf"])
def test_results_replace_earlier_results_but_no_one_elses_files(score, tmp_path, name):
    if name == "index.html":
        assert score().keys() == score().keys()
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match="would be lost"):
        score(out=".")
    assert (tmp_path / name).read_text() == "mine"


def test_anyones_predictions_are_scored_beside_other_files(score, tmp_path, capsys):
    notes = tmp_path / "out/tables/notes.txt"
    notes.parent.mkdir(parents=True)
    notes.write_text("mine")
    metrics = score(lambda table: table[5:].sample(frac=1, random_state=0))
    scans = score.visits.merge(read_table(tmp_path / "given.csv")).query(
        "t_plus <= 6 or t_minus >= 6"
    )
    expected = roc_auc_score(scans["t_plus"] <= 6, scans["p_6m"])
    assert metrics["paper"]["auc_6m"] == pytest.approx(expected)
    assert metrics["scored"]["visits"] == len(score.visits) - 5
    assert "balanced_accuracy" not in json.dumps(metrics)
    assert "imulated" not in (tmp_path / "out/index.html").read_text().split("<body>")[1][:500]
    assert notes.read_text() == "mine"
    printed = capsys.readouterr()
    assert "left out 1 row," in printed.err
    assert f"{metrics['forecast']['auc_12m']:.2f}" in printed.out


@pytest.mark.slow
def test_a_threshold_and_a_simulated_mark_are_honoured(score, tmp_path):
    metrics = score(lambda table: table.assign(trained_on="simulated"), threshold=0.0)
    assert metrics["paper"]["balanced_accuracy_6m"] == 0.5
    assert metrics["forecast"]["sensitivity_6m"] == 1
    assert "Simulated data" in (tmp_path / "out/index.html").read_text()


def test_the_files_columns_set_the_horizons(score):
    metrics = score(lambda table: table.rename(columns={"p_18m": "p_24m"}).drop(columns="p_6m"))
    assert metrics["horizons_months"] == [12, 24]
    assert 0.5 < metrics["forecast"]["auc_24m"] < 1


def test_predictions_of_another_event_are_scored_against_that_event(score, tmp_path):
    path = tmp_path / "visits.csv"
    path.write_text(path.read_text().replace("nAMD", "GA"))
    metrics = score(event="GA")
    assert metrics["detection"]["converted"] == (score.visits["t_plus"] == 0).sum()
    assert "First GA visit" in (tmp_path / "out/index.html").read_text()


def at_row_4(**cells):
    def edit(table):
        for name, value in cells.items():
            table.loc[2, name] = value
        return table

    return edit


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (at_row_4(p_18m=25), "row 4: a probability is outside 0 to 1"),
        (at_row_4(p_6m=np.nan), "row 4: a probability is blank"),
        (at_row_4(p_0m=np.nan), "row 4: a probability is blank"),
        (lambda table: table.assign(may_have_converted="maybe"), "is not yes or no"),
        (lambda table: table.assign(p_24m=0), "the probability falls over time"),
        (lambda table: table.assign(p_24m="high"), "blank or no number"),
        (at_row_4(p_12m=0), "row 4: the probability falls over time"),
        (at_row_4(patient="nobody"), "row 4: no visit in .*visits.csv has this"),
        (lambda table: pd.concat([table[:1], table]), "row 3: .*row 2"),
        (lambda table: table.drop(columns="p_12m"), "p_12m"),
        (lambda table: table.assign(risk_group="severe"), "risk_group is none of"),
        (lambda table: table.assign(threshold=50), "threshold is not a number from 0 to 1"),
        (at_row_4(fold=1), "fold is blank"),
        (lambda table: table[-1:], "no prediction is for a visit"),
    ],
)
def test_bad_predictions_get_a_message_and_no_output(score, tmp_path, edit, message):
    with pytest.raises(InputError, match=rf"(?s)given\.csv.*{message}"):
        score(edit)
    assert not (tmp_path / "out").exists()


def test_bad_options_get_a_message(score, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="threshold 30 is no probability"):
        score(threshold=30)
    with pytest.raises(InputError, match=r"notes\.txt: it is a file"):
        score(out="notes.txt")


@pytest.mark.parametrize(("yes", "no"), [(True, False), ("Yes", "no"), (1, 0)])
def test_a_flag_is_read_in_its_usual_spellings(score, tmp_path, capsys, yes, no):
    flag = score(lambda t: t.assign(may_have_converted=np.where(t["p_0m"] > 0.3, yes, no)))["flag"]
    scans = score.visits.merge(read_table(tmp_path / "given.csv"))
    wrong = len(scans.query("t_plus > 0 and p_0m > 0.3"))
    assert flag["true_positives"] == len(scans.query("t_plus == 0 and p_0m > 0.3"))
    assert flag["unconverted"] - flag["true_negatives"] == wrong
    assert f"wrongly marks {wrong} of" in " ".join(capsys.readouterr().out.split())


def test_a_model_without_detection_is_said_to_have_none(score, tmp_path, capsys):
    metrics = score(lambda table: table.assign(p_0m=None, may_have_converted=None))
    assert (metrics["detection_learnt"], metrics["detection"]["auc"]) == (False, None)
    assert metrics["forecast"]["auc_12m"] > 0.5
    page = (tmp_path / "out/index.html").read_text()
    for text in (page, capsys.readouterr().out):
        assert "did not learn detection" in text
        assert "not learnt" in text
    assert "conditional on the eye being dry" in page


@pytest.mark.parametrize(
    ("mark", "declared", "expected"),
    [
        ("SIMULATED", False, (True, "simulated")),
        ("Clinical", True, (True, "clinical")),
        ("Northfield's eyes", False, (False, None)),
    ],
)
def test_simulated_data_raise_the_banner(score, tmp_path, mark, declared, expected):
    metrics = score(lambda table: table.assign(trained_on=mark), simulated=declared)
    assert (metrics["simulated"], metrics["trained_on"]) == expected
    assert ("<b>Simulated data" in (tmp_path / "out/index.html").read_text()) == expected[0]


def test_the_roc_table_has_the_columns_that_dvc_plots_without_the_untrained_baseline(tmp_path):
    study = make_study(tmp_path, patients=20)
    (tmp_path / PREDICTIONS / "untrained.csv").unlink()
    run(study)
    assert read_table(tmp_path / "reports/tables/roc.csv")["untrained_12m"].isna().all()


def test_the_methods_give_the_learning_rate_that_was_used(tmp_path):
    study = make_study(tmp_path, patients=20)
    write_card(tmp_path, pretrain={"method": "interval", "min_rate": 2e-4, "max_rate": 4e-3})
    run(study)
    page = " ".join((tmp_path / "reports/index.html").read_text().split())
    assert "a cyclic learning rate from 2e-05 to 0.0004 and" in page


def test_an_earlier_runs_files_go_and_the_users_stay(score, tmp_path):
    visits = pd.read_csv(tmp_path / "visits.csv")
    last = pd.to_datetime(visits["date"]).groupby(visits["patient"]).transform("max")
    dead = visits.assign(death_date=last + pd.Timedelta(days=30))
    dead.to_csv(tmp_path / "visits.csv", index=False)
    score()
    assert len(list(tmp_path.glob("out/*/incidence.*"))) == 4
    (tmp_path / "out/tables/mine.csv").write_text("mine")
    visits.to_csv(tmp_path / "visits.csv", index=False)
    score()
    assert not list(tmp_path.glob("out/*/incidence.*"))
    assert (tmp_path / "out/tables/mine.csv").read_text() == "mine"
    (tmp_path / "out/tables/roc.csv").write_text("edited")
    with pytest.raises(InputError, match="would be lost"):
        score()
    assert (tmp_path / "out/tables/roc.csv").read_text() == "edited"


@pytest.mark.parametrize("survival", [True, False])
def test_chances_of_staying_dry_get_a_warning(score, tmp_path, capsys, survival):
    def edit(table):
        dry = (table["p_12m"] - table["p_0m"]) / (1 - table["p_0m"])
        return table[KEYS].assign(p_0m=None, p_12m=1 - dry if survival else dry)

    score(edit)
    for text in (capsys.readouterr().err, (tmp_path / "out/index.html").read_text()):
        assert ("may hold survival" in text) == survival
