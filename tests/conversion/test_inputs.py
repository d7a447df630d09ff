from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from amdprog.conversion.baselines import cox_forecasts
from amdprog.conversion.covariates import table_data_of
from amdprog.conversion.fitting import longest_months
from amdprog.conversion.inputs import INPUTS
from amdprog.conversion.inputs.contrast import Contrast, inner_grey
from amdprog.conversion.inputs.input import InputSettings, ScanData
from amdprog.conversion.inputs.outer_retina import OVER_RPE_UM, OuterRetina, biomarker_scores
from amdprog.conversion.likelihood import Labels
from amdprog.files import file_sha256
from amdprog.params import CropParams
from amdprog.retina.crop import Crop
from amdprog.retina.prepare import prepare_scan
from amdprog.retina.shipped import WEIGHTS
from amdprog.simulation.anatomy import Atrophy
from amdprog.simulation.eye import draw_eye
from amdprog.simulation.imaging import COARSE, DEEP, SHARP, acquire

DESIGN = InputSettings(CropParams(bscans=8, rows=64, ascans=64))
EYE = draw_eye(np.random.default_rng(4), severity=1.5)
EYE = replace(
    EYE,
    signs=replace(EYE.signs, dark_cores=0.0, deposits=0.0, layer_month=999.0),
    photoreceptor_damage=-3.0,
)


def crop_of(eye=EYE, scanner=SHARP, settings=DESIGN.crop, margin=False):
    scan = acquire(eye, 0, COARSE, np.random.default_rng(0), scanner).scan
    return prepare_scan(scan, settings, margin=margin).crop


def visit(month, thickness_um, eye="OD"):
    date = pd.Timestamp("2020-01-01") + pd.Timedelta(days=round(month * 30.4375))
    measured = {"retinal_thickness_um": thickness_um, "drusen_volume_mm3": 0, "hrf_volume_mm3": 0}
    return {"patient": "A", "eye": eye, "date": date} | measured


def changes(visits):
    pairs = zip(visits, table_data_of(visits), strict=True)
    return np.array([INPUTS["change"].vector(ScanData(None, *pair), []) for pair in pairs])


def test_a_change_is_the_trend_of_the_same_eyes_recent_visits():
    visits = [visit(-30, 900), visit(0, 300), visit(3, 500, "OS"), visit(6, 306), visit(12, 312)]
    found = changes(visits)
    assert np.isnan(found[:3]).all()
    assert found[-1] == pytest.approx([72 / 81, 0, 0, 72 / 81, 0, 0], abs=0.01)


def test_no_later_visit_reaches_a_visits_inputs():
    visits = [visit(month, 300 + month**2) for month in range(0, 20, 4)]
    for count in range(1, len(visits)):
        np.testing.assert_array_equal(changes(visits[:count]), changes(visits)[:count])


def test_the_profile_holds_each_rows_percentiles():
    volume = np.broadcast_to(np.arange(101, dtype=np.uint8), (2, 3, 101)).copy()
    volume[:, 1] = 255
    profile = INPUTS["profile"].vector(ScanData(Crop(volume, volume > 0), {}), DESIGN).reshape(5, 3)
    np.testing.assert_allclose(255 * profile.T[:2], [[16, 16, 50, 90, 98], [255] * 5])


@pytest.mark.parametrize(("eyes", "wanted", "longest"), [(10, 36, 30), (10, 24, 24), (9, 36, 18)])
def test_a_model_answers_as_far_as_enough_eyes_were_followed(eyes, wanted, longest):
    followed = [27.5] * eyes + [6] * 30
    scans = pd.DataFrame({"patient": range(len(followed)), "eye": "OD", "t_minus": followed})
    assert longest_months(scans, wanted) == longest


def test_along_the_rpe_its_band_lies_flat_over_drusen():
    crop = crop_of(margin=True).centre(DESIGN.crop)
    outer = OuterRetina.of(crop, DESIGN)
    raised = outer.gap_um > 50
    assert raised.mean() > 0.1
    assert OVER_RPE_UM[outer.retina.swapaxes(1, 2)[raised].mean(axis=0).argmax()] == 0
    np.testing.assert_allclose(crop.rpe, crop_of().rpe, atol=1e-3)


@pytest.mark.parametrize(
    ("score", "of_signs", "of_eye"),
    [
        ("dark drusen cores", {"dark_cores": 1.0}, {}),
        ("subretinal deposits", {"deposits": 1.0}, {}),
        ("dim ellipsoid zone", {}, {"photoreceptor_damage": 3.0}),
        (
            "streaks of light in the choroid",
            {},
            {"atrophy_month": -9.0, "atrophy": Atrophy(np.array([[0.9], [0]]), 0.01)},
        ),
    ],
)
def test_a_sign_raises_its_score(score, of_signs, of_eye):
    worse = replace(EYE, signs=replace(EYE.signs, **of_signs), **of_eye)
    before, after = (
        biomarker_scores(OuterRetina.of(crop_of(eye), DESIGN))[score] for eye in (EYE, worse)
    )
    assert after - before > 0.03 * abs(before)


def test_a_double_layer_without_drusen_is_a_shallow_rise_of_the_rpe():
    flat = replace(EYE, drusen=replace(EYE.drusen, height_um=0 * EYE.drusen.height_um))
    layered = replace(flat, signs=replace(flat.signs, layer_month=-99.0))
    before, after = (
        biomarker_scores(OuterRetina.of(crop_of(eye), DESIGN)) for eye in (flat, layered)
    )
    assert before["shallow rise of the RPE"] < 0.02 < 0.1 < after["shallow rise of the RPE"]


@pytest.mark.parametrize("name", ["rpe_profile", "biomarkers", "signs"])
def test_an_input_hardly_depends_on_the_crops_voxels(name):
    fine = InputSettings(CropParams(bscans=8))
    coarse, finer = (
        INPUTS[name].vector(ScanData(crop_of(settings=d.crop), {}), d) for d in (DESIGN, fine)
    )
    assert np.linalg.norm(coarse - finer) < 0.15 * np.linalg.norm(coarse)


def test_two_scanners_and_an_unknown_one_get_one_grey_scale():
    crops = [crop_of(scanner=scanner) for scanner in (SHARP, DEEP)]
    sharp, deep = (inner_grey(crop, DESIGN.crop) for crop in crops)
    greys = pd.Series([sharp - 0.01, sharp, sharp + 0.01, deep - 0.01, deep, deep + 0.01])
    both, one = (Contrast.of(greys[:n], pd.Series([*"aaabbb"][:n])) for n in (6, 3))

    def apart(contrast):
        return np.ptp([contrast.even(c, DESIGN.crop)[:, :38][c.mask[:, :38]].mean() for c in crops])

    assert apart(Contrast()) > 0.08
    assert max(apart(both), apart(one)) < 0.02
    np.testing.assert_allclose(
        one.even(crops[0], DESIGN.crop), Contrast().even(crops[0], DESIGN.crop)
    )


def test_the_cox_baseline_finds_a_known_hazard_and_takes_a_blank_for_the_mean():
    rng = np.random.default_rng(0)
    smokes = np.arange(1200) % 2
    months = rng.exponential(1 / (0.01 * 3**smokes))
    scans = pd.DataFrame({"patient": range(1200), "eye": "OD", "t_minus": months.clip(max=30)})
    scans["t_plus"] = np.where(months < 30, months + 0.01, np.inf)
    covariates = np.c_[[*smokes, np.nan], np.ones(1201)]
    p = cox_forecasts(covariates, Labels.of(scans, frozenset(range(1200))), (0, 12))[:, 1]
    assert p[:2] == pytest.approx(1 - np.exp([-0.12, -0.36]), abs=0.03)
    assert p[0] < p[-1] < p[1]


def test_the_weights_behind_the_signs_input_are_those_that_model_files_were_fitted_on():
    """Other weights give other features. Keep these for such files, under another name."""
    assert file_sha256(WEIGHTS / "signs.onnx").startswith("6f86844a1b39d7c5")
