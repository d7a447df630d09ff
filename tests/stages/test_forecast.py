import json

import numpy as np
import pytest

from amdprog.files import remove
from amdprog.next_visit.baselines import EQUAL_WEIGHTS
from amdprog.next_visit.history import LAST_INPUT
from amdprog.next_visit.model import NextVisitModel
from amdprog.next_visit.runs import aligned_to_last_input, runs_before_conversion, usable
from amdprog.preprocessing.study_data import visits_with_roles
from amdprog.pretraining.method import EncoderOnly
from amdprog.pretraining.pretrained import Pretrained, load_morph
from amdprog.retina.prepare import prepare
from amdprog.study import NEXT_VISIT_MODEL, PRETRAINED, Study, read_params
from amdprog.tables import read_table, write_table
from tests.cli.visits import simulated_visits, written
from tests.studies import copy_study, run, set_params, stages_run


def figures(study):
    return json.loads((study / "reports/forecast.json").read_text())


def usable_visits(study):
    return usable(visits_with_roles(study))


def opened(folder):
    return Study(folder, read_params(folder / "params.yaml"))


@pytest.fixture
def study(smoke_study, tmp_path):
    return copy_study(smoke_study, tmp_path / "study")


def test_repro_scores_held_out_patients_and_writes_a_page(smoke_study):
    found = figures(smoke_study)
    scored = read_table(smoke_study / "data/forecasts/sequences.csv")
    for name in ("mse_model", "mse_repeat_last", "mse_mean_of_inputs", "mse_weighted"):
        assert found["image"][name] == pytest.approx(scored[name].mean(), rel=1e-3)
        assert 0 < found["image"][name] < 0.05
    assert found["table"]["drusen_volume_mm3"]["repeat_last"]["r2"] > 0.5
    assert 0 < found["morph"]["mse_cross_fade"] < found["morph"]["mse_earlier"]

    visits = usable_visits(opened(smoke_study))
    triples = read_table(smoke_study / "data/forecasts/triples.csv")
    for table in (scored, triples):
        targets = table.merge(visits, on=["patient", "eye", "date"], validate="1:1")
        assert len(targets) == len(table) > 0
        assert set(targets["role"]) <= {"pretrain-test", "ttc"}
        assert targets.loc[targets["role"] == "ttc", "patient"].nunique() == 4
        assert (targets["t_plus"] > 0).all()

    page = (smoke_study / "reports/next-visit.html").read_text(encoding="utf-8")
    assert f"{found['image']['mse_mean_of_inputs']:.4f}" in page
    assert page.count("Real visit, ") == 2 * 3  # Each example's title, and its picture's.
    assert found["image"]["mse_smoothed"] <= found["image"]["mse_weighted"]
    assert sum(found["visit_weights"]) == pytest.approx(1)
    assert "SIM0" not in json.dumps(found)


def test_the_inputs_are_cropped_alike_whatever_visit_follows(study):
    study = opened(study)

    def aligned(runs):
        return aligned_to_last_input(study, runs, "Aligning", study.root / "scratch")

    runs = runs_before_conversion(usable_visits(study), length=5, shortest=5)
    visits = next(run for run in runs if len(aligned([run])[0][1]) == 5)
    (_, one), (_, other) = aligned([visits.iloc[[0, 1, 2, 3]], visits.iloc[[0, 1, 2, 4]]])
    assert np.array_equal(one.volumes[:3], other.volumes[:3])
    assert not np.array_equal(one.volumes[3], other.volumes[3])
    last = study.root / "data/simulated/scans" / visits["scan"].iloc[LAST_INPUT]
    assert np.array_equal(one.volumes[LAST_INPUT], prepare(last, study.params.crop).crop.volume)


def test_training_opens_no_scan_and_no_kept_work(amdprog, smoke_study, study, monkeypatch):
    for folder in ("data/simulated", "data/prepared", ".work", "models"):
        remove(study / folder)
    monkeypatch.chdir(study)
    assert not amdprog("train-forecast").failed
    trained, expected = (NextVisitModel.load(f / NEXT_VISIT_MODEL) for f in (study, smoke_study))
    assert trained.card.fit.sequences == expected.card.fit.sequences
    assert trained.card.visit_weights == expected.card.visit_weights != EQUAL_WEIGHTS


def test_short_follow_up_is_not_estimable_and_the_rest_goes_on(amdprog, study, monkeypatch):
    for table in (study / "data/prepared/visits.csv", study / "data/registered/cohort.csv"):
        visits = read_table(table)
        late = visits.groupby(["patient", "eye"]).cumcount() >= 2
        write_table(table, visits.assign(status=visits["status"].mask(late, "excluded")))
    monkeypatch.chdir(study)
    for stage in ("train-forecast", "evaluate-forecast"):
        assert "not estimable" in amdprog(stage).err
    found = figures(study)
    assert found["image"]["mse_model"] is found["morph"]["mse_morph"] is None
    assert "have 0 sequences" in found["image"]["mse_model_reason"]
    assert "longer follow-up" in amdprog("forecast", *written(study, simulated_visits(1))).err

    assert "visit is not estimable" in (study / "reports/next-visit.html").read_text(
        encoding="utf-8"
    )


def test_another_method_keeps_the_forecast_and_says_why_there_is_no_morph(
    amdprog, smoke_study, study, monkeypatch
):
    card, _ = load_morph(study / PRETRAINED)
    card = card.model_copy(update={"method": "interval"})
    Pretrained(card, EncoderOnly(card.new_encoder())).save(study / PRETRAINED)
    monkeypatch.chdir(study)
    reason = "pretrain.method is interval, which has no decoder"
    assert reason in amdprog("evaluate-forecast").err
    found = figures(study)
    assert found["image"] == figures(smoke_study)["image"]
    assert (found["morph"]["triples"], found["morph"]["mse_morph"]) == (0, None)
    assert reason in (study / "reports/next-visit.html").read_text(encoding="utf-8")
    assert "no decoder" in amdprog("morph", *written(study, simulated_visits(1)[:2])).err


@pytest.mark.slow
def test_the_papers_sequences_rerun_only_the_cvaes_stages(smoke_study, study):
    set_params(study, {"forecast.sequences": "disjoint", "forecast.min_sequences": 1})
    done = run(study, "dvc", "repro")
    assert stages_run(done) == ["train-forecast", "evaluate-forecast"]
    assert (
        0 < figures(study)["training"]["sequences"] < figures(smoke_study)["training"]["sequences"]
    )


@pytest.mark.slow
def test_the_same_seed_gives_the_same_bytes(smoke_study, study):
    for stage in ("train-forecast", "evaluate-forecast"):
        run(study, "amdprog", stage)
    for name in ("models/forecast.safetensors", "reports/forecast.json"):
        assert (study / name).read_bytes() == (smoke_study / name).read_bytes()
