import pytest

from amdprog.conversion.card import Card, PartialPerformance, Performance
from amdprog.conversion.covariates import Covariate
from amdprog.pretraining.pretrained import Origin


def auc(value):
    return Performance(auc_12m=value, low=value - 0.1, high=value + 0.1)


def card_with(partial):
    return Card.model_construct(
        trained_on="clinical",
        inputs={"encoder": 2, "change": 6, "clinical": 3},
        covariates=tuple(Covariate(name=name) for name in ("acuity", "age", "fellow_eye")),
        performance=auc(0.55),
        table_performance=auc(0.9),
        partial_performance=tuple(
            PartialPerformance(given=given.split(), performance=auc(value))
            for given, value in partial.items()
        ),
    )


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        ("", 0.55),
        ("change acuity age fellow_eye", 0.9),
        ("acuity age fellow_eye", 0.88),
        ("acuity", 0.85),
        ("acuity age", 0.58),
        ("fellow_eye", 0.55),
    ],
)
def test_an_auc_is_never_one_that_was_measured_with_an_input_that_the_scan_lacks(inputs, expected):
    card = card_with({"age": 0.58, "acuity": 0.85, "acuity age fellow_eye": 0.88})
    assert card.performance_for(["encoder", *inputs.split()]).auc_12m == expected


def test_an_earlier_file_has_its_tables_auc_only_with_every_covariate():
    card = card_with({})
    assert card.performance_for(["acuity", "age", "fellow_eye"]).auc_12m == 0.9
    assert not card.performance_for(["change", "age", "fellow_eye"]).beats_chance


def test_each_auc_is_quoted_once_with_what_it_lacked():
    scans = [["change", "age"], ["encoder"], ["change", "age"]]
    assert card_with({"change age": 0.6}).describe_for(scans) == (
        "The model's 12-month AUC on clinical test eyes was 0.60 (95% CI 0.50 to 0.70) with the "
        "visits table but without acuity or the fellow eye's state; 0.55 (95% CI 0.45 to 0.65) "
        "from the scan alone."
    )


def test_the_test_eyes_are_the_studys_own_whatever_a_reused_encoder_learnt_from():
    reused = {"trained_on": "simulated", "origin": Origin.model_construct(used_on="clinical")}
    assert "on clinical test eyes" in card_with({}).model_copy(update=reused).describe_for([()])
