"""Print the tables of docs/evidence.md.

AMDPROG_REAL_DATA=FOLDER python -m benchmarks.layers
"""

import csv
import os
import sys
from dataclasses import astuple, dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from amdprog.retina.analysis import analyse
from amdprog.retina.image import ScaledImage
from amdprog.retina.layers import Layers, segment
from amdprog.retina.lesions import INTRARETINAL, SUBRETINAL
from amdprog.retina.topography import rpe_elevation_um
from amdprog.scans.scan import Scan
from amdprog.simulation.eye import draw_eye
from amdprog.simulation.imaging import CLINICAL, COARSE, acquire
from benchmarks import real_scans
from benchmarks.real_scans import WITHOUT_FLUID, drusen_volume, grey, held_out
from recipes.layers.bscans import HEALTHY_SPACING, HELD_OUT_EYES

LABELLED_BSCANS = 72


@dataclass(frozen=True)
class Figure:
    """`limit` and `least` are the aim. One that is `missed` may not get worse than that value."""

    name: str
    value: float
    limit: float = np.inf
    least: float = -np.inf
    missed: float | None = None

    @property
    def reached(self):
        return self.least <= self.value <= self.limit

    @property
    def holds(self):
        known = [] if self.missed is None else [self.missed]
        return min([self.least, *known]) <= self.value <= max([self.limit, *known])


def own_layers(scan: Scan) -> Layers:
    """Ours alone, without any that the device stored."""
    return segment(scan, ScaledImage.of(scan)).layers


def _labels(path):
    with np.load(path) as labels:
        return dict(labels)


def _drusen_um(scan):
    """(B-scans, A-scans). All of the RPE's elevation, as in `drusen_volume_mm3`."""
    return analyse(scan).topography.elevation_um


def _dice(pairs):
    """Pooled over the pixels of all (found, labelled) pairs."""
    both, total = np.sum([((a & b).sum(), a.sum() + b.sum()) for a, b in pairs], axis=0)
    return 2 * both / total


def _mean_error(found, label):
    return float(np.nanmean(np.abs(found - label)))


def against_the_expert(folder):
    whole, expert = drusen_volume(folder), _labels(folder / "drusen-volume/expert-layers.npz")
    scan, axial_um = replace(whole, pixels=whole.pixels[:LABELLED_BSCANS]), whole.spacing.axial_um
    layers = own_layers(scan)
    true_rpe, true_bm = expert["rpe"][:LABELLED_BSCANS], expert["bm"][:LABELLED_BSCANS]
    rpe, bm = np.abs([layers.rpe - true_rpe, layers.bm - true_bm]) * axial_um
    # The expert's RPE is jagged, which would add drusen.
    true_gap = true_bm - ndimage.gaussian_filter1d(true_rpe, 2, axis=1)
    known = np.isfinite(true_gap)
    ours, theirs = (
        rpe_elevation_um(axial_um * gap, known, ~known).sum()
        for gap in (layers.bm - layers.rpe, true_gap)
    )
    return [
        Figure("Drusen volume: BM, mean (µm)", np.nanmean(bm), 3.0, missed=3.3),
        Figure("Drusen volume: BM, 95th percentile (µm)", np.nanpercentile(bm, 95), 15),
        Figure(
            "Drusen volume: BM, mean of the worst B-scan (µm)", np.nanmean(bm, axis=1).max(), 20
        ),
        Figure("Drusen volume: RPE, mean (µm)", np.nanmean(rpe), 9),
        Figure("Drusen volume: share of the expert's (%)", 100 * ours / theirs, 115, 85),
    ]


def outlined_drusen(folder):
    """A druse is found if any of its A-scans is given one. Touching outlines count as one."""
    drusen = []
    for bscan in held_out(folder, "bscans-outlined"):
        (heights_um,) = _drusen_um(bscan.read())
        for _, span in ndimage.find_objects(ndimage.label(bscan.drusen())[0]):
            width_um = (span.stop - span.start) * bscan.spacing.lateral_um
            drusen.append((width_um, heights_um[span].any()))
    widths_um, found = np.transpose(drusen)
    sizes = np.digitize(widths_um, [125, 250, 500])
    return [
        Figure(
            f"{(sizes == size).sum()} outlined drusen, {name} µm wide: found (%)",
            100 * found[sizes == size].mean(),
        )
        for size, name in enumerate(["under 125", "125 to 250", "250 to 500", "over 500"])
    ]


def fluid_outlines(folder):
    outlined = [(one.read(), one.fluid()) for one in held_out(folder, "bscans-outlined")]
    mixed = []
    for path in sorted((folder / "bscans-mixed").glob("*.png")):
        mask = np.array(Image.open(path.parent / "masks" / path.name))
        labels = np.select([mask == 1, mask == 2], [INTRARETINAL, SUBRETINAL])
        mixed.append((real_scans.bscan(path), labels))
    outlined, mixed = (
        [(analyse(scan).lesions.fluid[0], labels) for scan, labels in bscans]
        for bscans in (outlined, mixed)
    )
    # No held-out patient has an outline of subretinal fluid.
    return [
        Figure(f"{name}, Dice", _dice((a == kind, b == kind) for a, b in pairs), np.inf, *aims)
        for name, pairs, kind, *aims in (
            ("Outlined B-scans of held-out patients: cysts", outlined, INTRARETINAL, 0.7, 0.65),
            ("Another scanner: cysts", mixed, INTRARETINAL, 0.6),
            ("Another scanner: subretinal fluid and holes", mixed, SUBRETINAL, 0.6),
        )
    ]


def false_lesions(folder):
    figures = []
    for name, scan in real_scans.dry_volumes(folder):
        lesions, spacing = analyse(scan).lesions, scan.spacing
        area_mm2 = spacing.lateral_um * spacing.bscan_um / 1e6
        fluid_mm3 = np.count_nonzero(lesions.fluid) * area_mm2 * spacing.axial_um / 1000
        figures.append(Figure(f"Dry volume {name}: fluid (0.001 mm³)", 1000 * fluid_mm3, 2))
        figures.append(
            Figure(f"Dry volume {name}: atrophy (mm²)", lesions.atrophy.sum() * area_mm2, 0.1)
        )
    return figures


def atrophy(folder):
    scans, labels = zip(*real_scans.atrophy_labels(folder), strict=True)
    pairs = [(analyse(s).lesions.atrophy[0], true) for s, true in zip(scans, labels, strict=True)]
    with_it, without = ([a.any() for a, b in pairs if b.any() == has] for has in (True, False))
    drusen = np.concatenate([_drusen_um(s)[0, true] for s, true in zip(scans, labels, strict=True)])
    name = "Model-labelled atrophy"
    return [
        Figure(f"{name}: Dice of A-scans", _dice(pairs), least=0.6),
        Figure(f"{name}: B-scans found, of {len(with_it)}", sum(with_it)),
        Figure(f"{name}: false B-scans, of {len(without)}", sum(without), 2),
        Figure(f"{name}: A-scans with false drusen (%)", 100 * np.mean(drusen > 0), 5),
    ]


def against_reference_labels(folder):
    dry, wet = [], []
    for path in sorted((folder / "bscans-mixed").glob("*.png")):
        layers, labels = own_layers(real_scans.bscan(path)), _labels(path.with_suffix(".npz"))
        errors = [_mean_error(layers.ilm, labels["ilm"]), _mean_error(layers.bm, labels["bm"])]
        (dry if int(path.stem) in WITHOUT_FLUID else wet).append(errors)
    (dry_ilm, dry_bm), (wet_ilm, wet_bm) = np.transpose(dry), np.transpose(wet)
    return [
        Figure(f"{len(dry)} B-scans without fluid: ILM, median (px)", np.median(dry_ilm), 1.5),
        Figure(f"{len(dry)} B-scans without fluid: BM, median (px)", np.median(dry_bm), 2.5),
        Figure(f"{len(dry)} B-scans without fluid: BM, worst (px)", dry_bm.max(), 10),
        Figure(f"{len(wet)} B-scans with fluid or holes: ILM, median (px)", np.median(wet_ilm)),
        Figure(f"{len(wet)} B-scans with fluid or holes: BM, median (px)", np.median(wet_bm)),
    ]


def against_two_graders(folder):
    ratios = {"ilm": [], "bm": []}
    for number in (1, 2, 3):
        layers = own_layers(real_scans.bscan(folder / f"bscans-topcon/{number}.png", 2.6))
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
        found = [own_layers(Scan(grey(path)[None], HEALTHY_SPACING)) for path in paths]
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
    for scan in (one.read() for one in held_out(folder) if one.label == "normal"):
        (heights_um,) = _drusen_um(scan)
        found.append(heights_um[len(heights_um) // 4 : -len(heights_um) // 4].any())
    name = f"{len(found)} normal B-scans of held-out patients: with false drusen (%)"
    return [Figure(name, 100 * np.mean(found), 3, missed=6)]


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
        figures.append(Figure(f"{change}: drusen volume (%)", drusen, 15, missed=20))
    return figures


def position(folder):
    """The largest change in `drusen_volume_mm3`, in every fourth B-scan of the drusen volume.

    The volume within 3 mm leaves out detachments, so it jumps when a mound is just wide enough.
    """
    whole = drusen_volume(folder)
    pixels, spacing = whole.pixels[::4], replace(whole.spacing, bscan_um=4 * whole.spacing.bscan_um)

    def drusen_mm3(pixels):
        return analyse(Scan(np.ascontiguousarray(pixels), spacing)).measurements.drusen_volume_mm3

    def lowered(rows):
        padded = np.pad(pixels, ((0, 0), (64, 64), (0, 0)), mode="reflect")
        pairs = zip(padded, np.broadcast_to(rows, len(pixels)), strict=True)
        return np.stack([bscan[64 - step :][: pixels.shape[1]] for bscan, step in pairs])

    changes = {
        "Moved in depth": [lowered(rows) for rows in (-20, 7, 20, 45)],
        "Jumps between B-scans": [lowered(np.random.default_rng(0).integers(-10, 11, len(pixels)))],
        "Moved sideways": [np.roll(pixels, ascans, axis=2) for ascans in (-13, 2, 7)],
        "Mirrored": [pixels[..., ::-1], pixels[::-1]],
    }
    original = drusen_mm3(pixels)
    return [
        Figure(
            f"{name}: drusen (%)", 100 * max(abs(drusen_mm3(p) / original - 1) for p in moved), 5
        )
        for name, moved in changes.items()
    ]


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
    outlined_drusen,
    fluid_outlines,
    false_lesions,
    atrophy,
    under_wide_detachments,
    against_reference_labels,
    against_two_graders,
    against_healthy_labels,
    false_drusen,
    stability,
    position,
)


def main():
    if not os.environ.get("AMDPROG_REAL_DATA"):
        sys.exit("Set AMDPROG_REAL_DATA to the folder of real scans.")
    # What these functions gave with the segmentation of 0.3.0, which had no lesions.
    with Path(__file__).with_name("layers-0.3.0.csv").open(encoding="utf-8", newline="") as file:
        before = dict(csv.reader(file))
    print("| Result | Now | 0.3.0 | Within its limit |\n|---|---|---|---|")
    for figures in REAL_FIGURES:
        for one in figures(Path(os.environ["AMDPROG_REAL_DATA"])):
            holds = "yes" if one.reached else "NO"
            print(f"| {one.name} | {one.value:.3g} | {before.get(one.name, '')} | {holds} |")
    print(
        "\n| Simulated scans | Passed | Thickness, r | Drusen, r | Foci, r |\n|---|---|---|---|---|"
    )
    for name, protocol, count in (("clinical", CLINICAL, 10), ("coarse", COARSE, 100)):
        passed, *correlations = simulated(protocol, count)
        cells = [f"{count} {name}", f"{passed:.1%}", *(f"{r:.2f}" for r in correlations)]
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
