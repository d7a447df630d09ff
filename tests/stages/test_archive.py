"""Training on ungraded eyes, in a smoke study whose archive is a copy of its graded eyes."""

import shutil

import numpy as np
import pandas as pd
import pytest

from amdprog.conversion.covariates import table_data_of
from amdprog.conversion.folds import SplitCohort
from amdprog.conversion.model import Model
from amdprog.retina.crop import Crop
from amdprog.stages import evaluate, train_ttc
from amdprog.study import MODEL, PREDICTIONS, PREPARED, PRETRAINING_COHORT, Study, read_params
from amdprog.tables import read_table, rows_of, write_table
from tests.stages.models import assert_repeats, scan_of
from tests.stages.test_train_ttc import same
from tests.studies import copy_study, set_params


def trained(source, target, changes=(), edit=None):
    root = copy_study(source, target)
    set_params(root, dict(changes))
    study = Study(root, read_params(root / "params.yaml"))
    if edit:
        edit(study)
    train_ttc.run(study)
    return study


def add_archive(study):
    visits, crops = (
        read_table(study.root / PREPARED / "visits.csv"),
        study.root / PREPARED / "crops",
    )
    more = visits[visits["graded"] & visits["key"].notna()]
    for key in more["key"]:
        shutil.copy(crops / f"{key}.npz", crops / f"A{key}.npz")
    more = more.assign(graded=False, diagnosis=None, t_minus=-np.inf, t_plus=np.inf)
    more[["patient", "key", "hash"]] = "A" + more[["patient", "key", "hash"]]
    write_table(study.root / PREPARED / "visits.csv", pd.concat([visits, more]))
    roles = read_table(study.root / PRETRAINING_COHORT)
    write_table(
        study.root / PRETRAINING_COHORT, pd.concat([roles, more.assign(role="pretrain-train")])
    )


@pytest.fixture(scope="module")
def study(smoke_study, tmp_path_factory):
    return trained(smoke_study, tmp_path_factory.mktemp("archive") / "study", edit=add_archive)


def predictions(study, name):
    return read_table(study.root / PREDICTIONS / f"{name}.csv")


def test_dated_eyes_change_the_forecast_but_not_detection_and_are_never_tested(study):
    model, graded, dated = (predictions(study, name) for name in ("model", "graded", "dated"))
    assert set(dated["fold"]) == {1, 2}
    assert set(dated["patient"]).isdisjoint(model["patient"])
    assert not np.allclose(model["p_12m"], graded["p_12m"], atol=1e-4)
    np.testing.assert_allclose(model["p_0m"], graded["p_0m"], atol=1e-3)


def test_the_model_file_repeats_the_predictions_and_names_no_patient(study):
    model, tables = (
        Model.load(study.root / MODEL),
        table_data_of(rows_of(SplitCohort.of(study).scans)),
    )
    for row in predictions(study, "model").groupby("fold").nth([0, 1]).itertuples():
        assert_repeats(model, scan_of(study.root, row), row, tables[row.Index])
    assert b"SIM00" not in (study.root / MODEL).read_bytes()


def test_the_results_count_the_model_labelled_eyes(study):
    evaluate.run(study)
    labelled = Model.load(study.root / MODEL).card.model_labelled
    dated = predictions(study, "dated").query("trains").drop_duplicates(["patient", "eye"])
    flow = read_table(study.root / "reports/figures/flow.csv").set_index("step")
    assert flow.loc["Model-labelled, for training only", "eyes"] == labelled.eyes == len(dated)
    assert labelled.tested == len(predictions(study, "model").drop_duplicates(["patient", "eye"]))
    assert labelled.agreed > 0.7 * labelled.tested
    for name in ("index.html", "methods.md"):
        text = (study.root / "reports" / name).read_text()
        assert f"{labelled.eyes} ungraded eyes were model-labelled" in text


def test_no_test_patient_reaches_their_folds_dates_or_weights(study, tmp_path):
    def scramble(study):
        cohort = SplitCohort.of(study)
        for path in cohort.scans.loc[cohort.scans["patient"].isin(cohort.folds[0].test), "crop"]:
            crop = Crop.load(path)
            Crop(255 - crop.volume, ~crop.mask, crop.rpe - 1).save(path)

    both = study, trained(study.root, tmp_path / "study", edit=scramble)
    before, after = (Model.load(one.root / MODEL) for one in both)
    for part in ("forecasters", "combinations", "baselines"):
        assert same(getattr(before, part)[0], getattr(after, part)[0])
    assert not same(before.combinations[1], after.combinations[1])
    first, second = (predictions(one, "dated").groupby("fold") for one in both)
    assert first.get_group(1).equals(second.get_group(1))
    assert not first.get_group(2).equals(second.get_group(2))


def test_switched_off_it_gives_the_model_of_the_grades_alone(study, tmp_path):
    off = trained(study.root, tmp_path / "study", {"ttc.ungraded": False})
    pd.testing.assert_frame_equal(predictions(off, "model"), predictions(study, "graded"))
    assert Model.load(off.root / MODEL).card.model_labelled is None
    assert not (off.root / PREDICTIONS / "dated.csv").exists()


@pytest.mark.slow
@pytest.mark.parametrize("change", [("ttc.inputs", ["encoder"]), ("ttc.encoder", "finetune")])
def test_other_set_ups_learn_from_the_archive_too(study, tmp_path, change):
    other = trained(study.root, tmp_path / "study", [change])
    assert 0 < Model.load(other.root / MODEL).card.model_labelled.weight < 1
    assert not predictions(other, "model").equals(predictions(other, "graded"))
