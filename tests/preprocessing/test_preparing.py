"""The one function that prepares a scan or says why not."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from amdprog.params import CropParams
from amdprog.preprocessing import prepare as preparing
from amdprog.preprocessing.named_scan import NamedScan
from amdprog.preprocessing.prepare import prepare
from amdprog.preprocessing.segmentation import StoredSegmentation
from amdprog.retina.signs import NeovascularSigns
from amdprog.scans.write import write_vol
from amdprog.simulation.eye import draw_eye
from amdprog.simulation.imaging import COARSE, acquire
from tests.predict.eyes import visit
from tests.scans.writers import e2e_bytes, e2e_records

CROP = CropParams(bscans=8, rows=32, ascans=32)


def in_memory(scan):
    return NamedScan(Path("eye"), volume=scan)


@pytest.mark.parametrize("vertical", [False, True])
def test_a_stored_segmentation_gives_the_same_retina_also_after_a_blink(tmp_path, vertical):
    rng = np.random.default_rng(0)
    scan = acquire(draw_eye(rng), 0, COARSE, rng).scan
    pixels = scan.pixels.copy()
    pixels[1] = 0
    named = in_memory(replace(scan, pixels=pixels, vertical=vertical))
    first = prepare(named, CROP)
    assert first.retina.lost[1]
    assert first.retina.scan.pixels[1].any()

    StoredSegmentation.of(first.retina).save(tmp_path / "stored.npz")
    again = prepare(named, CROP, segmentation=StoredSegmentation.load(tmp_path / "stored.npz"))
    assert_array_equal(again.retina.scan.pixels, first.retina.scan.pixels)
    assert_array_equal(again.crop.volume, first.crop.volume)
    for name in ("fovea", "levels", "measurements", "quality", "layers_source"):
        assert getattr(again.retina, name) == getattr(first.retina, name)


def test_a_second_error_in_a_refused_scan_keeps_the_first_and_the_signs(monkeypatch):
    signs, scan = NeovascularSigns(0.9, True, (3,)), visit(1, 0)
    monkeypatch.setattr(preparing, "find_signs", lambda *_: signs)
    monkeypatch.setattr(preparing, "analyse", lambda *_, **__: 1 / 0)
    failure = prepare(in_memory(replace(scan, pixels=scan.pixels[5:12])), CROP, signs=True)
    assert str(failure.error).startswith("eye: the field is too small")
    assert failure.signs == signs


def test_an_error_names_files_as_the_user_did_and_its_cause_names_none(tmp_path):
    write_vol(tmp_path / "Doe/a.vol", visit(1, 0))
    (tmp_path / "Doe/mine.npz").write_text("no layers")
    named = NamedScan(Path("Doe/a.vol"), layers_file=Path("Doe/mine.npz"), folder=tmp_path)
    error = prepare(named).error
    assert str(error).startswith(f"Doe{os.sep}a.vol: Doe{os.sep}mine.npz: this is not an intact")
    assert error.cause.startswith("its layers file: this is not an intact")


def test_a_lone_volume_has_the_hash_that_it_gets_with_its_series(tmp_path):
    (path := tmp_path / "one.e2e").write_bytes(e2e_bytes(e2e_records(visit(1, 0), 1)))
    hashes = {series: NamedScan(path, series).content_hash() for series in (None, "1")}
    assert NamedScan(path).possible_hashes() == NamedScan(path, "1").possible_hashes() == hashes
