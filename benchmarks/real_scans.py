"""The real scans on which segmentation and the flag are tested."""

import csv
from pathlib import Path

import numpy as np
from PIL import Image

from amdprog.scans.read import read_scan
from amdprog.scans.scan import Scan, Spacing
from recipes.graded import list_graded

WITHOUT_FLUID = (1, 3, 5, 8, 9, 12, 13, 17, 18, 20, 21, 24, 25, 30, 32, 33, 35, 38, 39, 40, 42, 45, 48, 51, 53)  # fmt: skip  # noqa: E501
FUNDUS_COLUMNS = 496


def grey(path):
    return np.array(Image.open(path).convert("L"))


def bscan(path, axial_um=3.1):
    """From `bscans-mixed` or `bscans-topcon`, which state no spacing. 6 mm is assumed."""
    pixels = grey(path)[None]
    return Scan(pixels, Spacing(axial_um, 6000 / pixels.shape[2], None))


def held_out(folder, name="bscans-graded"):
    return [one for one in list_graded(folder, name) if one.held_out]


def drusen_volume(folder):
    return read_scan(folder / "drusen-volume/bscans", spacing=Spacing(3.872, 11.182, 29.82))


def _stack(folder):
    paths = sorted(folder.iterdir(), key=lambda path: int(path.stem.split("-")[0]))
    return np.stack([grey(path) for path in paths])


def dry_volumes(folder):
    yield "drusen-volume", drusen_volume(folder)
    for path in sorted(folder.glob("xml-exports/*/*.xml")):
        yield path.parent.name, read_scan(path)
    for path in sorted(folder.glob("other-volumes/membrane-*")):
        yield path.name, Scan(_stack(path)[..., FUNDUS_COLUMNS:], Spacing(3.87, 11.4, 240))
    yield "optic-disc", Scan(_stack(folder / "other-volumes/optic-disc"), Spacing(3.1, 11.25, 101))


def atrophy_labels(folder):
    """Dry B-scans, each with a flag for every A-scan. None was trained on.

    `atrophy.csv` is model-labelled: a language model looked at the pictures, without the network's
    answer. Its A-scans count from 0, and each range leaves out its end.
    """
    graded = {one.path: one for one in held_out(folder)}
    with Path(__file__).with_name("atrophy.csv").open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            path = folder / row["file"]
            scan = bscan(path) if path.parent.name == "bscans-mixed" else graded[path].read()
            atrophic = np.zeros(scan.pixels.shape[2], bool)
            for span in row["ascans"].split():
                atrophic[slice(*map(int, span.split("-")))] = True
            yield scan, atrophic
