"""A refusal names files for the terminal, and has a cause without them for pages."""

import pickle
import shutil

import pytest
from PIL import Image

from amdprog.errors import InputError, explain
from amdprog.retina.layers_file import load_layers
from amdprog.scans.read import read_scan
from tests.scans import writers
from tests.scans.samples import sample_scan

SCAN, NAME = sample_scan(), "Wilma"


def pictures(folder, name=NAME):
    folder.mkdir(exist_ok=True)
    files = [folder / f"{name}_{number}.png" for number in range(len(SCAN.pixels))]
    for file, bscan in zip(files, SCAN.pixels, strict=True):
        Image.fromarray(bscan).save(file)
    return files


def without_a_picture_of_the_xml(folder):
    xml = writers.write_xml(folder, SCAN)
    xml.write_text(xml.read_text().replace(".tif", f"{NAME}.tif").replace(".png", f"{NAME}.png"))


FAULTS = {
    "missing or repeated": lambda folder: pictures(folder)[4].unlink(),
    "not a picture": lambda folder: pictures(folder)[4].write_text("text"),
    "cannot be decoded": lambda f: (p := pictures(f)[4]).write_bytes(p.read_bytes()[:200]),
    "differs in size": lambda folder: Image.new("L", (9, 9)).save(pictures(folder)[4]),
    "several sets": lambda folder: (pictures(folder), pictures(folder, "other")),
    "missing|not in the archive": without_a_picture_of_the_xml,
    "damaged": lambda folder: writers.write_vol(folder, SCAN, NAME).write_bytes(b"cut"),
    "scans": lambda f: [writers.write_vol(f, SCAN, f"{NAME}{side}") for side in "LR"],
}


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("fault", FAULTS)
def test_the_cause_of_a_refusal_names_no_file(tmp_path, fault, zipped):
    path = tmp_path / NAME
    FAULTS[fault](path)
    if zipped:
        path = shutil.make_archive(path, "zip", tmp_path, NAME)
    with pytest.raises(InputError, match=fault) as raised:
        read_scan(path, spacing=SCAN.spacing)
    error = pickle.loads(pickle.dumps(raised.value))  # As it comes from a worker.
    assert NAME in str(error)
    assert NAME not in explain(error)
    assert any(words in explain(error) for words in fault.split("|"))


def test_the_cause_names_no_series_and_no_layers_file(tmp_path):
    for side in "LR":
        writers.write_vol(tmp_path / "scans", SCAN, f"{NAME}{side}")
    with pytest.raises(InputError, match=f"no series {NAME}") as raised:
        read_scan(shutil.make_archive(tmp_path / "a", "zip", tmp_path / "scans"), series=NAME)
    assert NAME not in raised.value.cause
    with pytest.raises(InputError, match=NAME) as raised:
        load_layers(tmp_path / f"{NAME}.npz", SCAN, None, None)
    assert raised.value.cause.startswith("its layers file: cannot read the layers")
