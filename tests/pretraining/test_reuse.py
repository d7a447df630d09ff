from pathlib import Path

import pytest

from amdprog.cohort.splits import Fold, assign_roles, with_more_training
from amdprog.cohort.visits import read_visits
from amdprog.errors import InputError
from amdprog.params import Params, SplitParams, TableParams
from amdprog.pretraining.pretrained import PretrainedCard
from amdprog.pretraining.reuse import reused_card, seen_patients
from amdprog.study import PRETRAINED, Study
from tests.cohort.sheets import HEADER, clinic_rows, write_rows

OLD = Path(__file__).parents[1] / "stages/released/pretrained.safetensors"


@pytest.fixture
def visits(tmp_path):
    """Patient n has the scans "2n" and "2n + 1". P008 to P010 are not graded, and of site C."""
    rows = [[*row, "ABABC"[min(n // 4, 4)]] for n, row in enumerate(clinic_rows())]
    visits = read_visits(write_rows(tmp_path, rows, HEADER + ",site"), TableParams())
    return visits.assign(hash=list(map(str, range(len(visits)))))


def seen(visits, scans, **split):
    card = PretrainedCard.of(Params(), trained_on="clinical", scans=scans)
    return seen_patients(card, visits, SplitParams(**split), Path("encoder"))


def test_one_seen_scan_keeps_its_patient_from_every_test(visits):
    assert seen(visits, ["1", "other"]) == {"P000"}
    for seed in range(10):
        known = {"P000", "P008", "P009"}
        roles = assign_roles(visits, SplitParams(), seed, seen=known, top_up=False)
        assert set(visits["patient"][roles == "ttc"]) == {f"P00{n}" for n in range(1, 8)}
        assert set(visits["patient"][roles == "pretrain-test"]) <= {"P010"}


def test_seen_patients_train_every_fold_but_that_of_their_own_site(visits):
    seen = {"P000", "P002"}
    roles = assign_roles(visits, SplitParams(), 0, seen=seen, top_up=False)
    fold = Fold(frozenset({"P005"}), frozenset({"P006"}), frozenset({"P001"}))
    for by, train in (("patient", {"P000", "P002", "P005"}), ("site", {"P002", "P005"})):
        larger = with_more_training(fold, visits.assign(role=roles), SplitParams(by=by))
        assert larger == Fold(train, fold.validation, fold.test)


def test_a_tested_site_or_period_must_be_new_to_the_encoder(visits):
    assert seen(visits, ["20"], by="site") == {"P010"}
    with pytest.raises(InputError, match=r"each site that is tested must be new.*1 such scan"):
        seen(visits, ["0", "20"], by="site")
    assert seen(visits, ["20"], test_from="2020-06-01") == {"P010"}
    with pytest.raises(InputError, match="from 2020-06-01 on must be new"):
        seen(visits, ["21"], test_from="2020-06-01")


def test_a_file_without_hashes_cannot_vouch_for_a_site_or_period(visits):
    assert seen(visits, None) is None
    for split in ({"by": "site"}, {"test_from": "2020-06-01"}):
        with pytest.raises(InputError, match="does not record which scans"):
            seen(visits, None, **split)


def test_the_parameters_to_set_are_named_and_are_enough(tmp_path):
    with pytest.raises(InputError) as refusal:
        reused_card(Study(tmp_path, Params()), OLD)
    changes = dict(line.strip().split(": ") for line in str(refusal.value).splitlines()[1:])
    assert (changes["pretrain.method"], changes["crop.rows"]) == ("morph", "32")
    assert not any("resnet" in name for name in changes)
    params = {}
    for name, value in changes.items():
        section, key = name.split(".")
        params.setdefault(section, {})[key] = value
    assert reused_card(Study(tmp_path, Params(**params)), OLD).amdprog_version == "0.2.0"


def test_the_stages_own_output_and_a_file_that_has_changed_are_refused(tmp_path):
    def study(file):
        return Study(tmp_path, Params(pretrain={"from": file}))

    (tmp_path / "models").mkdir()
    for name, content in ((PRETRAINED, "1"), ("same", "1"), ("changed", "2")):
        (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match="Copy the file to another place"):
        study(tmp_path / "data/.." / PRETRAINED).require_reused_unchanged()
    with pytest.raises(InputError, match="dvc repro --force --downstream register"):
        study("changed").require_reused_unchanged()
    study("same").require_reused_unchanged()
