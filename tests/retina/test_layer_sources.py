from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

from amdprog.errors import InputError
from amdprog.retina import layers_file
from amdprog.retina.analysis import analyse
from amdprog.retina.lesions import Lesions
from tests.retina.banded import X_MM, Y_MM, mound, phantom

SCAN, TRUTH = phantom(lift_um=mound(90, 0.8, y=0.5), shift_um=30 * Y_MM)


def with_device(**layers):
    return analyse(replace(SCAN, layers=layers))


@pytest.mark.parametrize("step", [1, -1])
def test_device_layers_are_used_in_either_order_and_the_rpe_is_added(step):
    retina = with_device(ilm=TRUTH.ilm[::step], bm=TRUTH.bm[::step])
    assert retina.layers_source == "device"
    np.testing.assert_array_equal(retina.layers.bm, TRUTH.bm)
    np.testing.assert_array_equal(retina.layers.ilm, TRUTH.ilm)
    assert np.abs(retina.layers.rpe - TRUTH.rpe).mean() < 1


def test_gaps_and_a_bad_bscan_in_device_layers_are_filled():
    bm = TRUTH.bm.copy()
    bm[:, :5], bm[3, 5:], bm[4, 50] = np.nan, 30, 3e38
    retina = with_device(bm=bm)
    assert retina.layers_source == "device"
    assert np.abs(retina.layers.bm - TRUTH.bm).max() < 2


@pytest.mark.parametrize(
    "layers",
    [
        {"bm": np.where(Y_MM > 0, TRUTH.bm, np.nan)},
        {"bm": TRUTH.rpe + 2.8},
        {"rpe": TRUTH.bm - 2.8},
        {"ilm": TRUTH.ilm - 15, "bm": TRUTH.bm + 15},
        {"ilm": np.zeros_like(TRUTH.ilm)},
        {"bm": TRUTH.bm[:5]},
    ],
    ids=["half", "over drusen", "under drusen", "off the edges", "zeros", "another shape"],
)
def test_implausible_device_layers_are_ignored(layers):
    assert with_device(**layers).layers_source == "found"


def test_a_users_surface_wins_and_the_others_give_way(tmp_path):
    bm = TRUTH.bm - 8
    bm[0] = np.nan
    np.savez(tmp_path / "mine.npz", bm=bm)
    retina = analyse(replace(SCAN, layers={"bm": TRUTH.bm}), layers_file=tmp_path / "mine.npz")
    assert retina.layers_source == "user"
    np.testing.assert_array_equal(retina.layers.bm[1:], bm[1:])
    np.testing.assert_array_equal(retina.layers.bm[0], TRUTH.bm[0])
    assert (retina.layers.rpe <= retina.layers.bm).all()


TILTED, TILTED_TRUTH = phantom(lift_um=mound(90, 0.8, y=0.5), shift_um=8 * Y_MM + 6 * X_MM)


def with_own(path, **layers):
    np.savez(path / "mine.npz", **layers)
    return analyse(TILTED, layers_file=path / "mine.npz")


@pytest.mark.parametrize("names", [("ilm", "rpe", "bm"), ("bm",)])
@pytest.mark.parametrize(
    ("axes", "message"),
    [
        (0, r"are in the opposite B-scan order.*`array\[::-1\]`"),
        (1, r"are mirrored from left to right.*`array\[:, ::-1\]`"),
        ((0, 1), r"are mirrored, and in the opposite.*`array\[::-1, ::-1\]`"),
    ],
)
def test_a_users_flipped_layers_are_refused_with_the_fix(tmp_path, names, axes, message):
    with pytest.raises(InputError, match=rf"mine\.npz: the layers {message}"):
        with_own(tmp_path, **{name: np.flip(getattr(TILTED_TRUTH, name), axes) for name in names})


def test_a_correction_of_a_few_bscans_passes_unless_it_is_reversed(tmp_path):
    rpe = np.where(Y_MM > 0.9, TILTED_TRUTH.rpe, np.nan)
    assert with_own(tmp_path, rpe=rpe + 3).layers_source == "user"
    with pytest.raises(InputError, match="opposite B-scan order"):
        with_own(tmp_path, rpe=rpe[::-1])


PLAIN, PLAIN_TRUTH = phantom(shift_um=30 * Y_MM)
DRY = Lesions.none(PLAIN.pixels.shape)


def load_layers(path, scan):
    return layers_file.load_layers(path, scan, PLAIN_TRUTH, DRY).surfaces


@pytest.mark.parametrize("step", [1, -1])
def test_the_file_is_in_the_scan_files_order_and_reads_back(tmp_path, step):
    scan, path = replace(PLAIN, bscans_reversed=step == -1), tmp_path / "layers.npz"
    layers_file.save_layers(path, scan, PLAIN_TRUTH, DRY)
    with np.load(path) as saved:
        np.testing.assert_array_equal(saved["bm"], PLAIN_TRUTH.bm[::step])
    np.testing.assert_equal(load_layers(path, scan), vars(PLAIN_TRUTH))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"BM": PLAIN_TRUTH.bm}, "no `ilm`, `rpe` or `bm`"),
        ({"bm": PLAIN_TRUTH.bm * np.nan}, "no `ilm`, `rpe` or `bm`"),
        ({"bm": PLAIN_TRUTH.bm.T}, "has 21 B-scans of 140 A-scans"),
        ({"bm": PLAIN_TRUTH.bm * 5}, "not micrometres"),
        ({"bm": PLAIN_TRUTH.bm * np.inf}, "leaves the image"),
        ({"bm": PLAIN_TRUTH.ilm, "ilm": PLAIN_TRUTH.bm}, "`ilm` lies below `bm`"),
        ({"bm": np.array("text")}, "does not hold numbers"),
        ({"bm": np.array([{}])}, "not an intact .npz"),
        ({"bm": PLAIN_TRUTH.bm, "version": 3}, "newer format"),
    ],
)
def test_bad_layers_are_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "bad.npz", **arrays)
    with pytest.raises(InputError, match=f"bad.npz: .*{message}"):
        load_layers(tmp_path / "bad.npz", PLAIN)


def test_a_missing_file_is_refused(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        load_layers(tmp_path / "none.npz", PLAIN)


def test_damage_is_refused_or_harmless(tmp_path):
    path, rng = tmp_path / "layers.npz", np.random.default_rng(0)
    layers_file.save_layers(path, PLAIN, PLAIN_TRUTH, DRY)
    whole = path.read_bytes()
    for position in [*rng.integers(0, len(whole), 60), *range(100), *range(-250, 0, 3)]:
        path.write_bytes(whole[:position])
        with pytest.raises(InputError):
            load_layers(path, PLAIN)
        changed = bytearray(whole)
        changed[position] ^= int(rng.integers(1, 256))
        path.write_bytes(changed)
        with suppress(InputError):
            for name, rows in load_layers(path, PLAIN).items():
                np.testing.assert_array_equal(rows, getattr(PLAIN_TRUTH, name))
