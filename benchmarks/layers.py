"""Print the tables of docs/evidence.md.

AMDPROG_REAL_DATA=FOLDER python benchmarks/layers.py
"""

import os
import sys
from dataclasses import astuple, dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from amdprog.retina.analysis import analyse
from amdprog.retina.image import ScaledImage
from amdprog.retina.layers import Layers, segment
from amdprog.retina.maps import Maps, find_levels
from amdprog.retina.measurements import drusen_height_um
from amdprog.scans.read import read_scan
from amdprog.scans.scan import Scan, Spacing
from amdprog.simulation.eye import draw_eye
from amdprog.simulation.imaging import CLINICAL, COARSE, acquire
from recipes.layers.bscans import HEALTHY_SPACING, HELD_OUT_EYES, graded

WITHOUT_FLUID = (1, 3, 5, 8, 9, 12, 13, 17, 18, 20, 21, 24, 25, 30, 32, 33, 35, 38, 39, 40, 42, 45, 48, 51, 53)  # fmt: skip  # noqa: E501
LABELLED_BSCANS = 72


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    limit: float | None = None


def own_layers(scan: Scan) -> Layers:
    """Ours alone, without any that the device stored."""
    return segment(scan, ScaledImage.of(scan)).layers


def _grey(path):
    return np.array(Image.open(path).convert("L"))


def _labels(path):
    with np.load(path) as labels:
        return dict(labels)


def drusen_volume(folder):
    return read_scan(folder / "drusen-volume/bscans", spacing=Spacing(3.872, 11.182, 29.82))


def _layers_of_bscan(path, axial_um):
    """The sources state no spacing, so a width of 6 mm is assumed."""
    pixels = _grey(path)[None]
    return own_layers(Scan(pixels, Spacing(axial_um, 6000 / pixels.shape[2], None)))


def _mean_error(found, label):
    return float(np.nanmean(np.abs(found - label)))


def against_the_expert(folder):
    scan = drusen_volume(folder)
    layers, expert = own_layers(scan), _labels(folder / "drusen-volume/expert-layers.npz")
    rpe, bm = (
        np.abs(getattr(layers, name) - expert[name])[:LABELLED_BSCANS] * scan.spacing.axial_um
        for name in ("rpe", "bm")
    )
    return [
        Figure("Drusen volume: BM, mean (µm)", np.nanmean(bm), 5),
        Figure("Drusen volume: BM, 95th percentile (µm)", np.nanpercentile(bm, 95), 15),
        Figure(
            "Drusen volume: BM, mean of the worst B-scan (µm)", np.nanmean(bm, axis=1).max(), 20
        ),
        Figure("Drusen volume: RPE, mean (µm)", np.nanmean(rpe), 9),
    ]


def against_reference_labels(folder):
    dry, wet = [], []
    for path in sorted((folder / "bscans-mixed").glob("*.png")):
        layers, labels = _layers_of_bscan(path, 3.1), _labels(path.with_suffix(".npz"))
        errors = [_mean_error(layers.ilm, labels["ilm"]), _mean_error(layers.bm, labels["bm"])]
        (dry if int(path.stem) in WITHOUT_FLUID else wet).append(errors)
    (dry_ilm, dry_bm), (wet_ilm, wet_bm) = np.transpose(dry), np.transpose(wet)
    return [
        Figure(f"{len(dry)} B-scans without fluid: ILM, median (px)", np.median(dry_ilm), 1.5),
        Figure(f"{len(dry)} B-scans without fluid: BM, median (px)", np.median(dry_bm), 2.5),
        Figure(f"{len(dry)} B-scans without fluid: BM, worst (px)", dry_bm.max()),
        Figure(f"{len(wet)} B-scans with fluid or holes: ILM, median (px)", np.median(wet_ilm)),
        Figure(f"{len(wet)} B-scans with fluid or holes: BM, median (px)", np.median(wet_bm)),
    ]


def against_two_graders(folder):
    ratios = {"ilm": [], "bm": []}
    for number in (1, 2, 3):
        layers = _layers_of_bscan(folder / f"bscans-topcon/{number}.png", 2.6)
        graders = [_labels(folder / f"bscans-topcon/{number}-grader{who}.npz") for who in (1, 2)]
        for name, values in ratios.items():
            first, second = (grader[name] for grader in graders)
            ours = np.mean([_mean_error(getattr(layers, name), label) for label in (first, second)])
            values.append(ours / _mean_error(first, second))
    return [
        Figure(f"Topcon: {name.upper()}, worst of 3 (× the graders' difference)", max(values), 1.5)
        for name, values in ratios.items()
    ]


def against_healthy_labels(folder):
    errors_um = {"ilm": [], "bm": []}
    for eye in HELD_OUT_EYES:
        paths = sorted((folder / "bscans-healthy").glob(f"{eye}-*.jpg"))
        found = [own_layers(Scan(_grey(path)[None], HEALTHY_SPACING)) for path in paths]
        for name, values in errors_um.items():
            errors = [
                _mean_error(getattr(layers, name), _labels(path.with_suffix(".npz"))[name])
                for layers, path in zip(found, paths, strict=True)
            ]
            values.append(np.mean(errors) * HEALTHY_SPACING.axial_um)
    return [
        Figure(f"Healthy eyes: {name.upper()}, worse of 2 held out (µm)", max(values), 3.5)
        for name, values in errors_um.items()
    ]


def false_drusen(folder):
    """A normal B-scan counts if any A-scan in its middle half is given a druse."""
    found = []
    for scan in (scan for scan, grade in graded(folder, held_out=True) if grade == "normal"):
        image = ScaledImage.of(scan)
        segmentation = segment(scan, image)
        maps = Maps.of(find_levels(image, segmentation.layers).normalise(image), segmentation, None)
        (heights_um,) = drusen_height_um(maps)
        found.append(heights_um[len(heights_um) // 4 : -len(heights_um) // 4].any())
    name = f"{len(found)} normal B-scans of held-out patients: with false drusen (%)"
    return [Figure(name, 100 * np.mean(found), 3)]


def under_wide_detachments(folder):
    """Domes of clear fluid, 300 µm high, painted between the drusen volume's RPE and its BM."""
    whole = drusen_volume(folder)
    scan = Scan(whole.pixels[::6], replace(whole.spacing, bscan_um=6 * whole.spacing.bscan_um))
    spacing, bm = scan.spacing, np.rint(own_layers(scan).bm).astype(int)
    across, along = np.indices(bm.shape) - np.array(bm.shape)[:, None, None] // 2
    radius_mm = np.hypot(across * spacing.bscan_um, along * spacing.lateral_um) / 1000
    above_bm = bm[:, None] - np.arange(scan.pixels.shape[1])[:, None]
    fluid = np.random.default_rng(0).integers(20, 50, scan.pixels.shape, np.uint8)
    figures = []
    for width_mm in (3.5, 5):
        dome_um = 300 * np.maximum(1 - (2 * radius_mm / width_mm) ** 2, 0)
        lift = np.rint(dome_um / spacing.axial_um).astype(int)[:, None]
        sources = bm[:, None] - above_bm + lift * (above_bm >= lift)
        pixels = np.take_along_axis(scan.pixels, sources, axis=1)
        pixels = np.where((above_bm >= 0) & (above_bm < lift), fluid, pixels)
        errors_um = np.abs(own_layers(Scan(pixels, spacing)).bm - bm) * spacing.axial_um
        name = f"Drusen volume: BM under a painted detachment {width_mm} mm wide, mean (µm)"
        figures.append(Figure(name, errors_um[dome_um > 0].mean(), 15))
    return figures


def stability(folder):
    """The largest change in the drusen volume's measurements, over each kind of change to it."""
    scan = drusen_volume(folder)

    def measured(pixels, step=1):
        spacing = replace(scan.spacing, bscan_um=scan.spacing.bscan_um * step)
        retina = analyse(Scan(np.ascontiguousarray(pixels), spacing))
        assert retina.quality.passed, retina.quality.reasons
        return np.array(astuple(retina.measurements)[:2])

    greys = np.arange(256)
    displays = [0.5 * greys, 1.3 * greys, 0.7 * greys + 40]
    displays += [255 * (greys / 255) ** gamma for gamma in (0.6, 1.5)]
    changes = {
        "Every 2nd or 4th B-scan": [
            measured(scan.pixels[first::step], step) for step in (2, 4) for first in range(step)
        ],
        "Gain 0.5 to 1.3, an offset, or gamma 0.6 to 1.5": [
            measured(np.clip(display, 0, 255).astype(np.uint8)[scan.pixels]) for display in displays
        ],
    }
    original, figures = measured(scan.pixels), []
    for change, results in changes.items():
        thickness, drusen = 100 * np.abs(results / original - 1).max(axis=0)
        figures.append(Figure(f"{change}: thickness (%)", thickness, 2))
        figures.append(Figure(f"{change}: drusen volume (%)", drusen, 15))
    return figures


def simulated(protocol, count):
    """The share that passes, and each measurement's correlation with the truth."""
    rng = np.random.default_rng(0)
    passed, measured, true = [], [], []
    for _ in range(count):
        truth = acquire(draw_eye(rng), rng.uniform(0, 36), protocol, rng)
        retina = analyse(truth.scan)
        passed.append(retina.quality.passed)
        if retina.quality.passed:
            measured.append([getattr(retina.measurements, name) for name in truth.measurements])
            true.append(list(truth.measurements.values()))
    pairs = zip(np.transpose(measured), np.transpose(true), strict=True)
    return np.mean(passed), *(np.corrcoef(ours, truth)[0, 1] for ours, truth in pairs)


REAL_FIGURES = (
    against_the_expert,
    under_wide_detachments,
    against_reference_labels,
    against_two_graders,
    against_healthy_labels,
    false_drusen,
    stability,
)


def main():
    if not os.environ.get("AMDPROG_REAL_DATA"):
        sys.exit("Set AMDPROG_REAL_DATA to the folder of real scans.")
    print("| Error or change | Measured | Limit |\n|---|---|---|")
    for figures in REAL_FIGURES:
        for figure in figures(Path(os.environ["AMDPROG_REAL_DATA"])):
            print(f"| {figure.name} | {figure.value:.1f} | {figure.limit or ''} |")
    print(
        "\n| Simulated scans | Passed | Thickness, r | Drusen, r | Foci, r |\n|---|---|---|---|---|"
    )
    for name, protocol, count in (("clinical", CLINICAL, 10), ("coarse", COARSE, 100)):
        passed, *correlations = simulated(protocol, count)
        cells = [f"{count} {name}", f"{passed:.1%}", *(f"{r:.2f}" for r in correlations)]
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
