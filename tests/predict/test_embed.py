import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch

import amdprog as package
from amdprog.conversion.model import Model
from amdprog.errors import InputError
from amdprog.pretraining.pretrained import Pretrained
from amdprog.retina.prepare import prepare
from amdprog.scans.read import read_scan
from amdprog.study import MODEL, PRETRAINED

RELEASED = Path(__file__).parent / "released"
SCAN, LAYERS = RELEASED / "simulated-eye.nrrd", RELEASED / "layers-1.npz"
OLD_PRETRAINED = Path(__file__).parents[1] / "stages/released/pretrained.safetensors"


def test_either_file_gives_the_models_own_features_with_gradients(smoke_study):
    model = Model.load(smoke_study / MODEL)
    expected = model.encode(prepare(SCAN, model.card.crop).crop)[0]
    for file in (smoke_study / MODEL, str(smoke_study / PRETRAINED)):
        encoder, crop = package.load_encoder(file), package.to_crop(SCAN, file).requires_grad_()
        features = encoder(crop)
        torch.testing.assert_close(features, expected, rtol=1e-4, atol=1e-5)
        features.square().sum().backward()
        assert crop.grad[:, 0].isfinite().all()
        assert crop.grad[:, 0].any()
        assert all(weight.grad is not None for weight in encoder.parameters())


@pytest.mark.parametrize(
    "file", [OLD_PRETRAINED, RELEASED / "format-2.safetensors", RELEASED / "format-3.safetensors"]
)
def test_released_files_give_their_encoder(file):
    features = package.load_encoder(file)(package.to_crop(SCAN, file, layers=LAYERS))
    assert features.shape == (1, 8, 2, 8, 8)


def test_an_array_gives_the_crop_of_its_file_and_anything_but_one_scan_is_refused(tmp_path):
    scan, file = read_scan(SCAN), OLD_PRETRAINED
    spacing = scan.spacing.axial_um, scan.spacing.lateral_um, scan.spacing.bscan_um
    in_memory = package.to_crop(scan.pixels, file, spacing=spacing, eye=scan.eye, layers=LAYERS)
    assert torch.equal(in_memory, package.to_crop(SCAN, file, layers=LAYERS))
    with pytest.raises(ValueError, match="takes one scan, and was given 2"):
        package.to_crop([SCAN, scan], file)
    with pytest.raises(ValueError, match="spacing"):
        package.to_crop(scan.pixels, file)
    with pytest.raises(InputError, match="not an amdprog"):
        package.load_encoder(SCAN)
    with pytest.raises(InputError, match="no such"):
        package.to_crop(SCAN, tmp_path / "gone.safetensors")


def test_the_manuals_example_trains_the_encoder(smoke_study, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/scans.md").read_text(encoding="utf-8")
    blocks = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    (example,) = [block for block in blocks if "load_encoder" in block]
    monkeypatch.chdir(tmp_path)
    shutil.copyfile(smoke_study / PRETRAINED, "pretrained.safetensors")
    shutil.copyfile(smoke_study / "data/simulated/example.vol", "scan.vol")
    exec(example, names := {})
    before = package.load_encoder("pretrained.safetensors").parameters()
    assert not all(map(torch.equal, names["encoder"].parameters(), before))


def test_embed_gives_one_table_from_either_file(smoke_study, amdprog):
    for name, file in (("model.csv", MODEL), ("pretrained.csv", PRETRAINED)):
        assert not amdprog("embed", SCAN, "--model", smoke_study / file, "--out", name).failed
    pd.testing.assert_frame_equal(pd.read_csv("model.csv"), pd.read_csv("pretrained.csv"))


def test_a_pretrained_file_has_a_card_without_hashes(smoke_study, amdprog):
    scans = Pretrained.load(file := smoke_study / PRETRAINED).card.scans
    assert f"{len(scans)} simulated scans" in amdprog("model", file).out
    printed = amdprog("model", file, "--json").out
    assert json.loads(printed)["method"] == "morph_match"
    assert scans[0] not in printed
    assert "by amdprog 0.2.0" in amdprog("model", OLD_PRETRAINED).out
