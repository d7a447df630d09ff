"""The shares of a forecast are held to the model's own curves, on changed inputs."""

from dataclasses import replace
from functools import cache
from math import log, prod
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.special import logit

from amdprog.conversion.covariates import Covariate, TableData
from amdprog.conversion.explanation import (
    DETECTION,
    FORECAST,
    MONTHS,
    explain,
    fold_heat_map,
    fold_shares,
    heat_map,
    log_odds_map,
)
from amdprog.conversion.inputs import INPUTS, from_table
from amdprog.conversion.inputs.input import ScanData
from amdprog.conversion.model import Model
from amdprog.params import TtcParams
from amdprog.retina.prepare import prepare
from amdprog.training.loop import seeded

RELEASED = Path(__file__).parents[1] / "predict/released"
HORIZON = torch.tensor([MONTHS], dtype=torch.float64)
EARLIER = {6.0: {"retinal_thickness_um": 300, "drusen_volume_mm3": 0.02, "hrf_volume_mm3": 0.001}}
TABLE = TableData(EARLIER, {"age": "84", "smoking": "never", "fellow_eye": "dry"})
COVARIATES = Covariate(name="smoking", levels=("never", "now", "past")), Covariate(name="age")


@cache
def scan_alone():
    return ScanData.of(prepare(RELEASED / "simulated-eye.nrrd", stored(3).card.crop))


def scan_with(table):
    return replace(scan_alone(), table=table)


def stored(version):
    return Model.load(RELEASED / f"format-{version}.safetensors")


def random_model(**changes):
    """With band features, and with every weight, mean and calibration away from its start."""
    card = stored(3).card
    inputs = {"encoder": 2, "measurements": 3, "change": 6, "clinical": 4}
    changes = {"method": "morph_match", "inputs": inputs, "covariates": COVARIATES} | changes
    with seeded(0):
        model = Model.untrained(card.model_copy(update={"folds": 3} | changes))
        for name, values in model.state_dict().items():
            if values.is_floating_point() and not name.startswith(("encoders", "untrained")):
                if name.endswith(("scale", "running_var")):
                    values.uniform_(0.5, 1)
                else:
                    values += torch.randn_like(values) / 5
    for head in model.heads if model.card.ttc.head == "survival" else ():
        head.regression.scale /= 10
    for stack in model.stacks:
        stack.regressions["clinical"].mean[-1] = 83
        for number, name in enumerate(stack.names):
            if from_table(name):
                stack.table.head.weight.data[DETECTION, 2 * number : 2 * number + 2] = 0
    return model.eval()


def log_odds(p):
    now, later = np.asarray(p).T
    return np.stack([logit(now), logit((later - now) / (1 - now))], axis=-1)


def fold_log_odds(model, scan, features):
    return log_odds(model.fold_curves(scan, features, HORIZON))


def explained(model, scan, answer=FORECAST):
    features = model.encode(scan.crop)
    curves = model.fold_curves(scan, features, HORIZON).numpy()
    return explain(model, scan, features, curves, answer)


MODELS = {
    "format 2": lambda: stored(2),
    "format 3": lambda: stored(3),
    "stack": random_model,
    "no stack": lambda: random_model(inputs={}, covariates=()),
    "no encoder": lambda: random_model(inputs={"measurements": 3, "clinical": 4}),
}
each_model = pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)


@pytest.mark.parametrize("make", [MODELS["format 3"], random_model])
def test_in_each_fold_a_share_is_what_the_log_odds_lose_without_that_source(make):
    model = make()
    table = replace(
        TABLE, clinical={"age": "84", "smoking": "1" if model.card.folds == 2 else "now"}
    )
    features = model.encode(scan_alone().crop)
    whole = fold_log_odds(model, scan_with(table), features)[:, FORECAST]
    shares = [fold_shares(model, n, scan_with(table), own) for n, own in enumerate(features)]

    def lost(**changes):
        rest = fold_log_odds(model, scan_with(replace(table, **changes)), features)
        return pytest.approx(whole - rest[:, FORECAST], abs=1e-5)

    assert [fold.earlier_visits for fold in shares] == lost(earlier={})
    for name, other in (("age", "smoking"), ("smoking", "age")):
        found = [fold.covariates[name] for fold in shares]
        assert found == lost(clinical={other: table.clinical[other]})


@each_model
@pytest.mark.parametrize("table", [TableData(), TABLE])
def test_in_each_fold_the_shares_add_up_through_the_calibration(make, table, monkeypatch):
    """With the image's other inputs at their means, nothing is left over."""
    model, scan = make(), scan_with(table)
    for name in {*model.card.inputs} - {"encoder", "change", "clinical"}:
        unknown = np.full(model.card.inputs[name], np.nan)
        monkeypatch.setitem(INPUTS, name, replace(INPUTS[name], vector=lambda *_, x=unknown: x))
    features = model.encode(scan.crop)
    for fold, expected in enumerate(fold_log_odds(model, scan, features)):
        shares = fold_shares(model, fold, scan, features[fold])
        of_table = shares.earlier_visits + sum(shares.covariates.values())
        assert shares.average + shares.encoder + [0, of_table] == pytest.approx(expected, abs=1e-4)


@each_model
def test_the_odds_ratios_lead_from_the_average_eye_to_the_models_forecast(make):
    model, scan = make(), scan_with(TABLE)
    why, _ = explained(model, scan)
    p, _ = model.curves(scan, model.encode(scan.crop), torch.tensor([0.0, MONTHS]))
    assert logit(why.this_eye) == pytest.approx(log_odds(p)[FORECAST])
    total = prod(ratio for _, ratio in why.odds_ratios)
    assert logit(why.average_eye) + log(total) == pytest.approx(logit(why.this_eye))


def test_in_the_ensemble_the_image_gets_its_own_share_and_none_of_the_tables():
    """Its only image input is the encoder, and every fold holds the eye to be dry."""
    model = random_model(inputs={"encoder": 2, "change": 6, "clinical": 4})
    for stack in model.stacks:
        stack.table.calibration.shift.data[DETECTION] = -18
    why, part = explained(model, scan_with(TABLE))
    assert abs(log(why.covariates["age"])) > 1e-3
    assert why.image == pytest.approx(part.encoder, rel=1e-5)


def test_what_is_missing_is_no_source():
    model = random_model()
    why, _ = explained(model, scan_with(TableData(clinical={"age": "84", "smoking": "pipe"})))
    assert [words for words, _ in why.odds_ratios] == ["the image", "age"]
    assert explained(model, scan_alone())[0].covariates == {}


@each_model
@pytest.mark.parametrize("answer", [DETECTION, FORECAST])
def test_the_map_adds_up_to_the_encoders_share(make, answer):
    model, scan = make(), scan_with(TABLE)
    _, part = explained(model, scan, answer)
    values = log_odds_map(model, scan.crop, model.encode(scan.crop), part.weights)
    crop = model.card.crop
    assert values.shape == crop.shape
    mm3 = crop.width_mm**2 * crop.depth_um / 1000
    assert values.mean() * mm3 == pytest.approx(log(part.encoder), abs=1e-4)


def test_a_diffuse_sign_shows_at_its_depth_and_a_weaker_one_shows_less():
    model, crop = random_model(method="morph", inputs={}, covariates=()), scan_alone().crop
    channels, _, rows, _ = model.card.features
    for head in model.heads:
        head.centre.zero_(), head.regression.mean.zero_(), head.regression.weight.data.zero_()
        head.regression.weight.data[FORECAST, : channels * rows] = 1
    _, part = explained(model, scan_alone())

    def heat(strength):
        features = torch.zeros(1, *model.card.features)
        features[:, :, :, 2] = strength
        return heat_map(model, crop, [features] * 3, part)

    strong, by_row = heat(0.2), heat(0.2).reshape(len(crop.volume), rows, -1).max(axis=(0, 2))
    assert by_row.argmax() == 2
    assert not by_row[4:].any()
    assert np.ptp(strong, axis=(0, 2)).max() < 1e-6
    np.testing.assert_allclose(heat(0.1), strong / 2, atol=1e-6)
    assert not heat(-0.2).any()


def test_one_folds_map_is_that_of_a_model_with_only_that_fold():
    model, scan = random_model(), scan_with(TABLE)
    alone = Model(model.card, model.encoders, model.folds[1:2], model.stacks[1:2])
    expected = heat_map(alone, scan.crop, alone.encode(scan.crop), explained(alone, scan)[1])
    assert expected.any()
    np.testing.assert_allclose(fold_heat_map(model, 1, scan, FORECAST), expected, atol=1e-5)


def test_the_papers_head_has_the_image_as_its_one_source_and_keeps_its_own_map():
    paper = {"ttc": TtcParams(head="paper", hidden=4), "inputs": {}, "covariates": ()}
    model, scan = random_model(**paper, average_forecast=0.1), scan_with(TABLE)
    model.recalibration = type(model.recalibration)()
    why, part = explained(model, scan)
    assert why.average_eye == pytest.approx(0.1)
    assert why.odds_ratios == [("the image", pytest.approx(9 * why.this_eye / (1 - why.this_eye)))]
    assert heat_map(model, scan.crop, model.encode(scan.crop), part).max() == pytest.approx(1)
    assert explained(random_model(**paper), scan) == (None, None)
