import json
from dataclasses import replace

import nibabel
import numpy as np
import pytest
from PIL import Image

from amdprog.scans.read import find_scans
from amdprog.simulation.eye import draw_eye
from amdprog.simulation.imaging import COARSE, acquire
from amdprog.tables import read_table, rows_of
from amdprog.version import __version__
from tests.scans.writers import write_folder, write_vol

SPACING = "--spacing", "10,44,250"


@pytest.fixture(scope="module")
def shot():
    rng = np.random.default_rng(0)
    return acquire(draw_eye(rng, side="OS"), 0, COARSE, rng)


def test_json_layers_in_the_files_own_order_and_a_picture(amdprog, shot, tmp_path):
    path = write_vol(tmp_path, replace(shot.scan, bscans_reversed=True))
    outcome = amdprog("inspect", path, "--json", "--save-layers", "l.npz", "--picture", "p.png")
    found = json.loads(outcome.out)
    assert (found["shape"], found["eye"], found["date"]) == ([17, 112, 96], "OS", None)
    assert found["spacing_um"] == pytest.approx({"axial": 10, "lateral": 44, "bscan": 250})
    thickness = shot.measurements["retinal_thickness_um"]
    assert found["measurements"]["retinal_thickness_um"] == pytest.approx(thickness, rel=0.03)
    for name, layer in shot.layers.items():
        assert np.abs(np.load("l.npz")[name][::-1] - layer).mean() < 1
    assert np.array(Image.open("p.png")).std() > 20


def test_a_failed_verdict_still_writes_the_outputs(amdprog, shot, tmp_path):
    Image.fromarray(shot.scan.pixels[8]).save("one.png")
    outcome = amdprog("inspect", "one.png", "--spacing", "10,44", "--save-layers", "l.npz")
    assert not outcome.failed
    assert "FAILED" in outcome.out
    assert np.abs(np.load("l.npz")["ilm"] - shot.layers["ilm"][8:9]).mean() < 1


def test_a_picture_never_lands_among_the_bscans(amdprog, shot, tmp_path):
    folder = write_folder(tmp_path, shot.scan)
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert "would change" in amdprog("inspect", folder, *SPACING, "--picture", folder / "1.png").err
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_layers_are_saved_again_only_while_nothing_would_change(amdprog, shot, tmp_path):
    command = "inspect", write_vol(tmp_path, shot.scan), "--save-layers", "l.npz"
    assert not amdprog(*command).failed
    assert not amdprog(*command).failed
    edited = dict(np.load("l.npz"))
    edited["bm"][8, 40] += 1
    np.savez("l.npz", **edited)
    assert "would be lost" in amdprog(*command, "--picture", "p.png").err
    np.testing.assert_array_equal(np.load("l.npz")["bm"], edited["bm"])
    assert not (tmp_path / "p.png").exists()


def test_a_picture_replaces_only_one_of_its_own(amdprog, shot, tmp_path):
    for name in ("one.png", "two.png"):
        Image.fromarray(shot.scan.pixels[8]).save(name)
    command = "inspect", "one.png", "--spacing", "10,44", "--picture"
    assert "would be lost" in amdprog(*command, "two.png").err
    np.testing.assert_array_equal(Image.open("two.png"), shot.scan.pixels[8])
    assert not amdprog(*command, "p.png").failed
    assert not amdprog(*command, "p.png").failed


@pytest.mark.parametrize("single", [False, True])
def test_a_label_map_and_a_copy_of_the_scan_go_out_and_come_back(amdprog, shot, tmp_path, single):
    (folder := tmp_path / "scans").mkdir()
    if single:
        Image.fromarray(shot.scan.pixels[8]).save(folder / "one.png")
    scan = [folder / "one.png", "--spacing=10,44"] if single else [write_vol(folder, shot.scan)]
    command = "inspect", *scan, "--json"
    before = json.loads(amdprog(*command, "--save-layers", folder / "mine.nii.gz").out)
    labels, copy = (nibabel.load(folder / name) for name in ("mine.nii.gz", "mine-scan.nii.gz"))
    np.testing.assert_array_equal(labels.affine, copy.affine)
    assert copy.header.get_zooms()[:2] == pytest.approx((0.044, 0.01))
    assert labels.shape == copy.shape == tuple(before["shape"][::-1])
    assert copy.get_fdata()[labels.get_fdata() == 1].mean() > 2 * copy.get_fdata()[:, :5].mean()
    assert not any(path.name.startswith("mine") for path in find_scans(folder))

    after = json.loads(amdprog(*command, "--layers", folder / "mine.nii.gz").out)
    assert after["layers_source"] == "user"
    measured = "bscan_measurements" if single else "measurements"
    assert after[measured] == before[measured] is not None

    (folder / "mine-scan.nii.gz").write_text("the user's own")
    assert "would be lost" in amdprog(*command, "--save-layers", folder / "mine.nii.gz").err


def test_a_table_gives_layers_and_the_fovea_and_each_row_says_so(amdprog, shot, tmp_path):
    for name in ("a", "b", "c"):
        path = write_vol(tmp_path, replace(shot.scan, bscans_reversed=True), name)
    given = json.loads(
        amdprog("inspect", path, "--fovea=8,52", "--json", "--save-layers=l.nrrd").out
    )
    assert given["fovea"] == {"bscan": 7, "ascan": 51, "found": True, "given": True}
    (tmp_path / "visits.csv").write_text(
        "patient,eye,date,scan,layers,fovea_bscan,fovea_ascan\n"
        "A,OS,2020-01-05,a.vol,,,\nB,OS,2020-01-05,b.vol,l.nrrd,8,52\nC,OS,2020-01-05,c.vol,,52,8\n"
    )
    amdprog("measure", "--visits", "visits.csv", "--csv", "rows.csv")
    plain, corrected, swapped = rows_of(read_table(tmp_path / "rows.csv"))
    assert (plain["layers_source"], plain["fovea_source"]) == ("found", "found")
    assert (corrected["layers_source"], corrected["fovea_source"]) == ("user", "user")
    assert corrected["amdprog_version"] == __version__
    centre_um = given["measurements"]["thickness_centre_um"]
    assert corrected["thickness_centre_um"] == centre_um != plain["thickness_centre_um"]
    assert "outside its 17 B-scans of 96 A-scans" in swapped["error"]
