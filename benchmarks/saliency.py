"""How much of a model's map lies on the signs of fresh eyes, and how much would by chance?

    python -m benchmarks.saliency models/model.safetensors
    AMDPROG_REAL_DATA=FOLDER python -m benchmarks.saliency MODEL --cohort held-out --signs-seed 0

The map is the one on the risk page, within the crop. The simulator knows its lesions only by
A-scan, so there the map is summed down each. A painted sign is known voxel by voxel.

Signs and maps both favour some places, so beating an even spread proves little. The stricter
control lays each eye's map over the other eyes' signs. A diffuse sign lies at the same depth in
every eye, so for such a sign that control is no lower. Intervals come from resampling eyes.
"""

import argparse
import os
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import torch

from amdprog.conversion.explanation import DETECTION, FORECAST, MONTHS, explain, heat_map
from amdprog.conversion.inputs.input import ScanData
from amdprog.conversion.model import Model
from amdprog.retina.analysis import analyse
from amdprog.retina.crop import (
    RPE_GREY,
    VITREOUS_GREY,
    crop,
    field_pitch_um,
    fovea_position,
    uncrop,
)
from amdprog.scans.scan import Scan
from amdprog.simulation.eye import draw_eye
from amdprog.simulation.imaging import CLINICAL, COARSE, acquire
from benchmarks import real_tissue
from benchmarks.studies import PAINTED

GRID = 48
RESAMPLES = 2000
# Of the step from the vitreous to the RPE. A smaller change is lost in the speckle.
VISIBLE = 0.05


class Traced:
    """Paints as `signs` does, and keeps the `mask` of what that changed.

    Painting draws random numbers, so a second scan without signs would differ everywhere.
    """

    def __init__(self, signs):
        self.signs, self.weights, self.grows = signs, signs.weights, signs.grows

    def paint(self, canvas, strengths):
        before = canvas.grey.copy()
        self.signs.paint(canvas, strengths)
        self.mask = np.abs(canvas.grey - before) > VISIBLE


def map_of(model, retina, answer):
    scan = ScanData(crop(retina, model.card.crop), asdict(retina.measurements))
    features = model.encode(scan.crop)
    curves = model.fold_curves(scan, features, torch.tensor([MONTHS], dtype=torch.float64))
    _, part = explain(model, scan, features, curves.numpy(), answer)
    return heat_map(model, scan.crop, features, part)


def simulated_eye(model, protocol, converted, rng):
    """Its map and its lesions, on an en-face grid over the crop. None if it cannot be judged."""
    eye, settings = draw_eye(rng), model.card.crop
    if converted and not np.isfinite(eye.conversion_month):
        return None
    shot = acquire(eye, eye.conversion_month + 1.5 if converted else 0.0, protocol, rng)
    retina = analyse(shot.scan)
    if not retina.quality.passed:
        return None
    heat = map_of(model, retina, DETECTION if converted else FORECAST)
    heat = uncrop(heat, retina, settings).sum(axis=1)
    offsets_um = ((np.arange(GRID) + 0.5) / GRID - 0.5) * settings.width_mm * 1000
    axes = zip(fovea_position(retina), field_pitch_um(shot.scan), heat.shape, strict=True)
    nearest = np.ix_(
        *(np.rint(at + offsets_um / pitch).astype(int).clip(0, n - 1) for at, pitch, n in axes)
    )
    return heat[nearest], shot.lesions[nearest]


def painted_eye(model, tissue, signs, rng):
    """Its map, and how much of each of the crop's voxels is a sign. None if it fails quality."""
    traced = Traced(signs)
    pixels = real_tissue.Eye(rng, tissue, traced, 0).scan(0, rng)
    retina = analyse(Scan(pixels, real_tissue.SPACING, simulated=True))
    if not retina.quality.passed:
        return None
    grey = np.where(traced.mask, retina.levels.bright, retina.levels.dark).round().astype(np.uint8)
    mask = crop(replace(retina, scan=replace(retina.scan, pixels=grey)), model.card.crop).volume
    shares = (mask.astype(float) - VITREOUS_GREY) / (RPE_GREY - VITREOUS_GREY)
    return map_of(model, retina, FORECAST), shares.clip(0, 1)


def report(label, eyes, rng):
    """Each eye is a map and its signs, on one grid. An eye that lacks either is left out."""
    judged = [(heat, signs) for heat, signs in filter(None, eyes) if heat.any() and signs.any()]
    print(f"{label}: {len(judged)} of {len(eyes)} eyes have a map, and a sign in the crop")
    if len(judged) < 2:
        return
    heat, signs = (np.reshape(part, (len(judged), -1)) for part in zip(*judged, strict=True))
    heat, signs = heat / heat.sum(axis=1, keepdims=True), signs.astype(float)
    even = signs.mean(axis=1)
    others = 1 - np.eye(len(heat))
    weights = rng.multinomial(len(heat), np.full(len(heat), 1 / len(heat)), RESAMPLES)
    weights = np.vstack([np.ones(len(heat)), weights]) / len(heat)

    def show(name, draws):
        low, high = np.percentile(draws[1:], [2.5, 97.5])
        print(f"  {name:<44}{draws[0]:6.1%}  ({low:.1%} to {high:.1%})")

    brightest = heat * (heat >= np.quantile(heat, 0.99, axis=1, keepdims=True))
    brightest /= brightest.sum(axis=1, keepdims=True)
    by_pair = {
        "Share of the map on signs": heat @ signs.T,
        "Brightest 1% of the map on signs": brightest @ signs.T,
    }
    for name, hits in by_pair.items():
        own = weights @ hits.diagonal()
        pairs = ((weights @ others) * weights).sum(axis=1)
        swapped = ((weights @ (hits * others)) * weights).sum(axis=1) / pairs
        show(name, own)
        show("  by chance: spread evenly", weights @ even)
        show("  by chance: another eye's map", swapped)
        show("  lead over another eye's, in points", own - swapped)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path)
    parser.add_argument("--cohort", choices=["simulated", *PAINTED], default="simulated")
    parser.add_argument("--signs-seed", type=int, default=0, help="that of the model's study")
    parser.add_argument("--eyes", type=int, default=100, help="drawn for each state")
    parser.add_argument("--clinical", action="store_true", help="full-size scans, not coarse ones")
    # Not a study's usual seed, so that these eyes are new to the model.
    parser.add_argument("--seed", type=int, default=90210)
    options = parser.parse_args()
    model, rng = Model.load(options.model), np.random.default_rng(options.seed)
    if options.cohort in PAINTED:
        real, signs = (
            Path(os.environ["AMDPROG_REAL_DATA"]),
            PAINTED[options.cohort](options.signs_seed),
        )
        tissues = [
            real_tissue.Tissue.read(real / n, step) for n, step in real_tissue.SOURCES.items()
        ]
        eyes = [
            painted_eye(model, tissues[n % len(tissues)], signs, rng) for n in range(options.eyes)
        ]
        report("Painted signs", eyes, rng)
        return
    protocol = CLINICAL if options.clinical else COARSE
    for label, converted in (("Intermediate AMD", False), ("Just converted", True)):
        eyes = [simulated_eye(model, protocol, converted, rng) for _ in range(options.eyes)]
        report(label, eyes, rng)


if __name__ == "__main__":
    main()
