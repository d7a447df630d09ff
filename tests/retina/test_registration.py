from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from amdprog.params import CropParams
from amdprog.retina.analysis import analyse
from amdprog.retina.crop import crop
from amdprog.retina.enface import PIXEL_UM, en_face
from amdprog.retina.registration import IDENTITY, register, warp
from amdprog.scans.scan import Spacing
from amdprog.simulation.eye import draw_eye
from amdprog.simulation.imaging import COARSE, Protocol, acquire
from benchmarks.registration import error_um, every, read_real_volume, real_trials, simulated_pair
from tests.retina.phantoms import simulated_scan

DENSE = Protocol((57, 112, 96), Spacing(10.0, 44.0, 75.0), speckle=0.06)


@pytest.fixture(scope="module")
def dense():
    return simulated_pair(np.random.default_rng(1), DENSE)


def coarse_pairs(count):
    pairs = map(simulated_pair, np.random.default_rng(5).spawn(count))
    return [(en_face(first), en_face(later), truth) for first, later, truth in pairs]


def with_maps(view, change, **fields):
    maps = {name: change(getattr(view, name)) for name in ("shadows", "choroid", "thickness")}
    return replace(view, **maps, **fields)


def test_the_simulator_s_transform_is_recovered_the_same_each_time(dense):
    first, later, truth = dense
    alignment, again = (register(en_face(first), en_face(later)) for _ in range(2))
    assert alignment.ok
    assert error_um(alignment.transform, truth) < 20 < error_um(IDENTITY, truth)
    assert_array_equal(alignment.transform, again.transform)


def test_a_misplaced_fovea_is_made_good_in_the_crop(dense):
    first = dense[0]
    fovea = replace(first.fovea, bscan=first.fovea.bscan + 5, ascan=first.fovea.ascan - 11)
    misled, settings = replace(first, fovea=fovea), CropParams(bscans=8, rows=64, ascans=64)
    transform = register(en_face(first), en_face(misled)).transform
    wanted = crop(first, settings).volume.astype(float)
    assert np.abs(crop(misled, settings).volume - wanted).mean() > 5
    assert np.abs(crop(misled, settings, transform=transform).volume - wanted).mean() < 0.5


def test_shear_is_recovered_but_an_impossible_stretch_is_refused(dense):
    view = en_face(dense[0])

    def register_distorted(truth):
        inverse = np.linalg.inv([*truth, [0, 0, 1]])[:2]
        moved = with_maps(view, lambda image: np.nan_to_num(warp(image, view, view, inverse)))
        return register(view, moved)

    shear = np.array([[1.03, 0.04, 80], [0, 0.98, -50]])
    assert error_um(register_distorted(shear).transform, shear) < 10
    assert "stretched" in register_distorted(IDENTITY * 1.14).reason


@pytest.mark.parametrize("change", [np.zeros_like, np.flipud, np.fliplr])
def test_a_blank_or_mirrored_view_is_not_aligned(dense, change):
    view = en_face(dense[0])
    assert not register(view, with_maps(view, change)).ok


def test_fields_that_do_not_overlap_are_not_aligned(dense):
    view = en_face(dense[0])
    assert not register(view, replace(view, origin_um=view.origin_um + 20_000)).ok


def test_the_same_blank_border_does_not_make_two_eyes_alike():
    views = []
    for seed in (1, 2):
        retina = analyse(simulated_scan(seed))
        retina.scan.pixels[..., :6] = retina.scan.pixels[..., -6:] = 0
        views.append(en_face(retina))
    assert np.abs(views[0].shadows[:, :5]).max() == 0
    assert not register(*views).ok


@pytest.mark.parametrize("eyes", [8, pytest.param(100, marks=pytest.mark.slow)])
def test_coarse_visits_of_one_eye_are_kept_and_those_of_two_eyes_are_not(eyes):
    pairs = coarse_pairs(eyes)
    true = [(register(first, later), truth) for first, later, truth in pairs]
    assert sum(alignment.ok for alignment, _ in true) >= int(0.95 * eyes)
    assert max(error_um(one.transform, truth) for one, truth in true if one.ok) < 200
    assert not any(register(pairs[n - 1][0], pairs[n][1]).ok for n in range(eyes))


@pytest.mark.slow
def test_two_eyes_are_told_apart_in_a_field_no_larger_than_the_crop():
    def small(view):
        return with_maps(view, lambda x: x[13:88, 15:90], origin_um=view.origin_um + margin_um)

    margin_um = np.array([13, 15]) * PIXEL_UM
    pairs = coarse_pairs(50)
    assert not any(register(small(pairs[n - 1][0]), small(pairs[n][1])).ok for n in range(50))


@pytest.mark.slow
def test_visits_made_from_the_real_volume_are_aligned_within_30_um(real_data):
    for alignment, error in real_trials(read_real_volume(real_data), step=2, trials=5):
        assert alignment.ok
        assert error <= 30


@pytest.mark.slow
@pytest.mark.parametrize("axis", [0, 2])
def test_the_real_volume_does_not_match_its_mirror_image(real_data, axis):
    scan = every(4, read_real_volume(real_data))
    mirrored = replace(scan, pixels=np.flip(scan.pixels, axis).copy())
    assert not register(en_face(analyse(scan)), en_face(analyse(mirrored))).ok


def test_sparse_scans_whose_vessels_do_not_match_are_aligned_by_their_relief():
    def without_vessels(view):
        return replace(view, shadows=view.shadows[::-1, ::-1], choroid=view.choroid[::-1, ::-1])

    *visits, truth = simulated_pair(np.random.default_rng(0), months=6)
    first, later, other = map(en_face, (*visits, analyse(simulated_scan(1))))
    assert not register(first, without_vessels(later)).ok
    alignment = register(first, without_vessels(later), named_as_one_eye=True)
    assert alignment.ok
    assert error_um(alignment.transform, truth) < 50
    assert not register(first, other, named_as_one_eye=True).ok


def test_a_sparse_raster_is_not_stretched_to_lie_on_the_other():
    eye, rng = draw_eye(np.random.default_rng(1)), np.random.default_rng(2)
    first, later = (en_face(analyse(acquire(eye, month, COARSE, rng).scan)) for month in (0, 3))
    alignment = register(first, later, named_as_one_eye=True)
    assert alignment.ok
    assert np.linalg.det(alignment.transform[:, :2]) == pytest.approx(1, abs=0.04)
