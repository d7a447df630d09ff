from collections import Counter
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from amdprog.cohort.pairs import visit_pairs
from amdprog.cohort.splits import PRETRAIN_ROLES, assign_roles, make_folds, roles_in_folds
from amdprog.errors import InputError
from amdprog.params import SplitParams


def cohort(converters, others, ungraded=0, single=0):
    """Patients named by their kind, with two visits; `single` ones are ungraded, with one scan."""
    return pd.DataFrame(
        {
            "patient": f"{kind}{number}",
            "eye": "OD",
            "date": pd.Timestamp(2020, 1 + 6 * visit, 1),
            "scan": None if kind == "s" and visit else "scan",
            "graded": kind in "co",
            "t_plus": 6 - 6 * visit if kind == "c" else np.inf,
        }
        for kind, size in zip("cous", (converters, others, ungraded, single), strict=True)
        for number in range(size)
        for visit in range(2)
    )


def kinds(patients):
    return Counter(patient[0] for patient in set(patients))


def test_ungraded_patients_pretrain_and_each_role_has_a_pair():
    visits = cohort(8, 12, ungraded=3, single=30)
    roles = assign_roles(visits, SplitParams(min_pretrain_patients=3), 0)
    assert list(roles == "ttc") == list(visits["graded"])
    assert [kinds(visits["patient"][roles == role])["u"] for role in PRETRAIN_ROLES] == [1, 1, 1]


def test_the_ungraded_eye_of_a_graded_patient_does_not_pretrain():
    visits = cohort(8, 12, ungraded=4)
    visits.loc[visits["patient"] == "u0", ["patient", "eye"]] = "c0", "OS"
    roles = assign_roles(visits, SplitParams(min_pretrain_patients=3), 0)
    assert set(roles[visits["patient"] == "c0"]) == {"ttc"}


@given(st.integers(0, 99))
def test_ids_that_may_be_one_persons_are_never_split(seed):
    visits = cohort(8, 12, ungraded=4).replace({"patient": {"o1": "C-001", "u1": "c02"}})
    settings = SplitParams(min_pretrain_patients=3)
    tested = visits[assign_roles(visits, settings, seed) == "ttc"]
    for fold in make_folds(tested, settings, seed):
        for twins in ({"c1", "C-001"}, {"c2", "c02"}):
            assert any(twins <= part for part in vars(fold).values())


def test_too_few_pairs_set_a_stratified_share_aside():
    visits = cohort(8, 12, ungraded=2, single=30)
    roles = assign_roles(visits, SplitParams(), 0)
    assert kinds(visits["patient"][roles != "ttc"]) == {"c": 2, "o": 3, "u": 2, "s": 30}
    assert roles.groupby(visits["patient"]).nunique().max() == 1


def test_splits_follow_the_seed_and_not_the_order_of_rows():
    visits, settings = cohort(20, 30, 10), SplitParams()
    shuffled = visits.sample(frac=1, random_state=0)
    roles = assign_roles(visits, settings, 1)
    assert roles.equals(assign_roles(shuffled, settings, 1).sort_index())
    assert not roles.equals(assign_roles(visits, settings, 2))
    folds = make_folds(visits, settings, 1)
    assert folds == make_folds(shuffled, settings, 1) != make_folds(visits, settings, 2)


@given(st.integers(2, 5), st.integers(5, 40), st.integers(5, 40), st.floats(0.01, 0.99))
def test_folds_partition_patients_and_every_part_has_both_outcomes(k, converters, others, share):
    visits = cohort(converters, others)
    everyone = sorted(set(visits["patient"]))
    folds = make_folds(visits, SplitParams(folds=k, validation=share), 0)
    assert sorted(patient for fold in folds for patient in fold.test) == everyone
    for fold in folds:
        assert sorted([*fold.train, *fold.validation, *fold.test]) == everyone
        assert all(len(kinds(part)) == 2 for part in (fold.train, fold.validation, fold.test))
        assert abs(kinds(fold.test)["c"] - converters / k) < 1
        assert abs(kinds(fold.test)["o"] - others / k) < 1 + 0.2 * others / k


@pytest.mark.parametrize(("k", "converters", "others"), [(2, 10, 14), (5, 5, 9), (5, 43, 157)])
def test_nobody_validates_twice_at_the_default_share(k, converters, others):
    folds = make_folds(cohort(converters, others), SplitParams(folds=k), 0)
    assert max(Counter(patient for fold in folds for patient in fold.validation).values()) == 1


@pytest.mark.parametrize(("k", "needed"), [(2, 4), (3, 3), (5, 5)])
def test_too_few_events(k, needed):
    settings = SplitParams(folds=k)
    for fold in make_folds(cohort(needed, needed), settings, 0):
        assert len(kinds(fold.train)) == len(kinds(fold.validation)) == 2
    for visits in (cohort(needed - 1, 20), cohort(20, needed - 1)):
        with pytest.raises(InputError, match=f"too few events for {k} folds"):
            make_folds(visits, settings, 0)


@given(
    st.lists(st.tuples(st.sampled_from("AB"), st.sampled_from(["OD", "OS"]), st.integers(0, 999)))
)
def test_pairs_match_brute_force(rows):
    visits = pd.DataFrame(rows, range(100, 100 + len(rows)), ["patient", "eye", "date"])
    visits["date"] = pd.to_datetime(visits["date"], unit="D")
    expected = [
        [i, j]
        for (i, earlier), (j, later) in permutations(enumerate(rows), 2)
        if earlier[:2] == later[:2] and 0 < later[2] - earlier[2] <= 365
    ]
    pairs = visit_pairs(visits, 12)
    assert pairs.shape == (len(expected), 2)
    assert sorted(pairs.tolist()) == expected


def pretraining(visits, **settings):
    roles = assign_roles(visits, SplitParams(**{"min_pretrain_patients": 20} | settings), 0)
    return dict(zip(visits["patient"][roles != "ttc"], roles[roles != "ttc"], strict=True))


@pytest.mark.parametrize(("ungraded", "set_aside"), [(0, 15), (5, 15), (6, 14), (19, 1), (20, 0)])
def test_graded_patients_only_make_up_the_number(ungraded, set_aside):
    assert len(pretraining(cohort(20, 40, ungraded))) == ungraded + set_aside


@given(st.lists(st.integers(1, 25), min_size=4, max_size=4), st.integers(0, 3), st.floats(0.1, 0.9))
def test_more_patients_never_give_a_smaller_pretraining_set(sizes, kind, share):
    more = [size + (number == kind) for number, size in enumerate(sizes)]
    before, after = (pretraining(cohort(*counts), set_aside=share) for counts in (sizes, more))
    assert len(after) >= len(before)


def test_with_enough_ungraded_patients_graded_ones_change_nothing():
    assert pretraining(cohort(8, 12, 20)) == pretraining(cohort(30, 50, 20))


def test_the_seed_does_not_decide_how_many_converters_are_set_aside():
    visits, settings = cohort(7, 23), SplitParams(min_pretrain_patients=5)
    for seed in range(10):
        aside = visits["patient"][assign_roles(visits, settings, seed) != "ttc"]
        assert kinds(aside) == {"c": 1, "o": 4}


def converted(visits, patient):
    return visits.assign(t_plus=visits["t_plus"].mask(visits["patient"] == patient, 6))


@pytest.mark.parametrize(
    ("later", "limit"),
    [(cohort(28, 64), 6), (cohort(22, 51), 1.5), (converted(cohort(22, 50), "o0"), 3)],
    ids=["20 added", "1 added", "1 converts"],
)
def test_few_of_72_patients_change_fold(later, limit):
    def tested(visits, seed):
        folds = make_folds(visits, SplitParams(), seed)
        return {(patient, n) for n, fold in enumerate(folds) for patient in fold.test}

    first = cohort(22, 50)
    assert np.mean([len(tested(first, seed) - tested(later, seed)) for seed in range(20)]) < limit


def clinics(by, **ungraded):
    """Each patient's ID starts with their group's name."""
    tables = [
        cohort(8, 8, number).assign(**{by: name}, patient=lambda t, name=name: name + t["patient"])
        for name, number in ungraded.items()
    ]
    return pd.concat(tables, ignore_index=True)


def initials(patients):
    return "".join(sorted({patient[0] for patient in patients}))


@pytest.mark.parametrize("by", ["site", "scanner"])
def test_each_group_is_left_out_of_one_fold_and_of_its_pretraining(by):
    visits, split = clinics(by, A=6, B=0, C=0), SplitParams(by=by, min_pretrain_patients=4)
    # One patient moves, one has no group, and one only spells it another way.
    for patient, groups in {"Au0": ["A", "B"], "Bc0": [None, "?"], "Cc0": ["c ", None]}.items():
        visits.loc[visits["patient"] == patient, by] = groups
    visits["role"] = assign_roles(visits, split, 0)
    set_aside = set(visits.loc[(visits["role"] != "ttc") & visits["graded"], "patient"])
    assert sorted(patient[0] for patient in set_aside) == [*"BBCC"]

    folds = make_folds(visits[(visits["role"] == "ttc") & visits["graded"]], split, 0)
    encoders = roles_in_folds(visits, split, 0)
    for fold, column, own, others in zip(folds, encoders, "ABC", ["BC", "AC", "AB"], strict=True):
        pretraining = set(visits.loc[encoders[column].notna(), "patient"])
        assert initials(fold.test) == own
        assert initials(fold.train | fold.validation) == initials(pretraining) == others
        assert set(encoders[column].dropna()) == set(PRETRAIN_ROLES)
        assert not {"Au0", "Bc0"} & (pretraining | fold.train | fold.validation | fold.test)


def test_what_cannot_be_split_by_site():
    with pytest.raises(InputError, match="from 2 sites, and there are 1"):
        make_folds(clinics("site", A=0), SplitParams(by="site"), 0)
    visits = clinics("site", A=0, B=0)
    with pytest.raises(InputError, match="without the site 'a' there are 0 and 8"):
        make_folds(visits[~visits["patient"].str.startswith("Bc")], SplitParams(by="site"), 0)
    with pytest.raises(ValueError, match="cannot be combined"):
        SplitParams(by="site", test_from="2020-01-01")
