"""Print the metrics of amdprog/retina/weights/signs.md.

AMDPROG_REAL_DATA=FOLDER python -m benchmarks.signs [--across-scanners]

`--across-scanners` trains a network on each scanner alone instead, which takes minutes.
"""

import os
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy.stats import rankdata
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from amdprog.retina.analysis import analyse
from amdprog.retina.signs import (
    AXIAL_UM,
    CUT,
    ROWS,
    agreed_signs,
    bscan_scores,
    centre_line,
    classifier_signs,
    find_signs,
    network_input,
    rescale,
    with_lesions,
)
from amdprog.runtime.machine import reuse_freed_memory
from amdprog.scans.scan import Scan
from amdprog.simulation.anatomy import Exudation
from amdprog.simulation.eye import draw_eye
from amdprog.simulation.imaging import COARSE, acquire
from benchmarks import real_scans
from benchmarks.real_scans import dry_volumes
from recipes.graded import list_graded
from recipes.signs.examples import draw_pools
from recipes.signs.training import train

SOURCES = ("kermany", "octdl")
ONE_SCANNER_STEPS = 1000


def auc(wet, scores):
    cases, controls = wet.sum(), (~wet).sum()
    return (rankdata(scores)[wet].sum() - cases * (cases + 1) / 2) / (cases * controls)


def auc_text(table, column="score", case="neovascular", control="drusen"):
    """With a 95% bootstrap interval by patient."""
    table = table[table.label.isin([case, control])]
    wet, scores = (table.label == case).to_numpy(), table[column].to_numpy()
    patients = list(table.groupby("patient").indices.values())
    rng = np.random.default_rng(0)
    draws = (
        np.concatenate([patients[i] for i in rng.integers(len(patients), size=len(patients))])
        for _ in range(1000)
    )
    aucs = [auc(wet[rows], scores[rows]) for rows in draws if 0 < wet[rows].sum() < len(rows)]
    low, high = np.percentile(aucs, [2.5, 97.5])
    return (
        f"{auc(wet, scores):.3f} ({low:.3f}–{high:.3f}), "
        f"{wet.sum()} and {(~wet).sum()} B-scans of {len(patients)} patients"
    )


def graded_table(graded):
    table = pd.DataFrame([vars(bscan) | {"held_out": bscan.held_out} for bscan in graded])
    table["scan"] = [bscan.read() for bscan in graded]
    table["picture"] = [network_input(s.pixels[0], s.spacing) for s in table.scan]
    return table


def depth_profile(picture):
    """The baseline's input: five percentiles of each row."""
    if picture is None:
        return np.zeros(5 * ROWS)
    return np.percentile(picture, [2, 10, 50, 90, 98], axis=1).ravel()


def baseline(known, tested):
    known = known[known.label.isin(["neovascular", "drusen"])]
    model = make_pipeline(StandardScaler(), LogisticRegression(C=0.01, max_iter=1000))
    model.fit([depth_profile(p) for p in known.picture], known.label == "neovascular")
    return model.decision_function([depth_profile(p) for p in tested.picture])


def _from_centre_line_um(scan):
    """How far each pixel lies under the retina's centre line."""
    _, rows, columns = scan.pixels.shape
    line = centre_line(rescale(scan.pixels[0], scan.spacing))
    line = np.interp(np.linspace(0, 1, columns), np.linspace(0, 1, len(line)), line)
    return np.arange(rows)[:, None] * scan.spacing.axial_um - line * AXIAL_UM


def bordered(scan):
    pixels = np.pad(scan.pixels, ((0, 0), (40, 40), (0, 0)), mode="reflect")
    rows, columns = np.indices(pixels.shape[1:])
    wedge = 40 * columns / columns.max()
    pixels[:, (rows < 40 + wedge / 4) | (rows > rows.max() - 40 - wedge / 4) | (columns < 8)] = 255
    return replace(scan, pixels=pixels)


def cropped(scan):
    depth_um = _from_centre_line_um(scan)
    return replace(scan, pixels=scan.pixels[:, ((depth_um > -330) & (depth_um < 220)).any(axis=1)])


def without_retina(scan):
    """Borders, size, vitreous and sclera stay."""
    pixels = scan.pixels.copy()
    pixels[:, np.abs(_from_centre_line_um(scan) + 50) < 400] = np.percentile(pixels, 25)
    return replace(scan, pixels=pixels)


def held_out_patients(table):
    tested = table[table.held_out].copy()
    tested["score"] = [classifier_signs(scan).score for scan in tested.scan]
    tested["flag"] = [find_signs(scan).score for scan in tested.scan]
    tested["baseline"] = baseline(table[~table.held_out], tested)
    for source, rows in tested.groupby("source"):
        print(f"{source}: AUC {auc_text(rows)}; baseline {auc_text(rows, 'baseline')}")
        print(f"  with the segmentation: AUC {auc_text(rows, 'flag')}")
        for label, some in rows.groupby("label"):
            both, alone = (some[["flag", "score"]] >= CUT).sum()
            print(f"  {label}: {both} of {len(some)} flagged; {alone} by the classifier alone")
    print(
        "suspected against drusen:", auc_text(tested.query("source == 'octdl'"), case="suspected")
    )
    for was_cropped, rows in tested.query("source == 'kermany'").groupby("cropped"):
        print(f"kermany, cropped {was_cropped}: AUC {auc_text(rows)}")
    for label, rows in tested.query("label != 'suspected'").groupby("label"):
        by_scanner = auc_text(rows.assign(label=rows.source), "score", *SOURCES)
        print(f"{label}: the score tells kermany from octdl with AUC {by_scanner}")
    for change in (bordered, cropped, without_retina):
        tested["changed"] = [classifier_signs(change(scan)).score for scan in tested.scan]
        moved = (tested.changed - tested.score).abs().mean()
        flipped = ((tested.changed >= CUT) != (tested.score >= CUT)).sum()
        print(
            f"{change.__name__}: scores move {moved:.3f}; {flipped} of {len(tested)} flags change"
        )
        for source, rows in tested.groupby("source"):
            print(f"  {source}: {auc_text(rows, 'changed')}; {(rows.changed >= CUT).sum()} flagged")


def across_scanners(graded, table):
    reuse_freed_memory()
    for source in SOURCES:
        pools = draw_pools([b for b in graded if b.source == source], np.random.default_rng(0))
        network = train(pools, ONE_SCANNER_STEPS)
        tested = table[table.source != source].copy()
        with torch.no_grad():
            tested["score"] = [
                -np.inf if picture is None else network(torch.tensor(picture)[None, None])[0].item()
                for picture in tested.picture
            ]
        tested["baseline"] = baseline(table[table.source == source], tested)
        print(f"trained on {source}: {auc_text(tested)}; baseline {auc_text(tested, 'baseline')}")


def painted_volumes(real, whole):
    """Fluid in every third B-scan of the half of the drusen volume that has expert layers."""
    with np.load(real / "drusen-volume/expert-layers.npz") as layers:
        floors = {"detachment": layers["bm"][:72:3], "subretinal fluid": layers["rpe"][:72:3] - 4}
    pixels, spacing = whole.pixels[:72:3], replace(whole.spacing, bscan_um=3 * 29.82)
    bscan, row, ascan = np.indices(pixels.shape, sparse=True)
    radius_um = np.hypot((bscan - 16) * spacing.bscan_um, (ascan - 256) * spacing.lateral_um)
    fluid = np.random.default_rng(0).normal(35, 8, pixels.shape).clip(0, 255).astype(np.uint8)
    for kind, width_um, height_um in (
        ("detachment", 1500, 150),
        ("detachment", 3500, 300),
        ("detachment", 5000, 300),
        ("subretinal fluid", 700, 40),
        ("subretinal fluid", 1000, 60),
        ("subretinal fluid", 2000, 120),
    ):
        floor = np.nan_to_num(floors[kind])[:, None]
        rise = (height_um / spacing.axial_um * (1 - (2 * radius_um / width_um) ** 2)).clip(0)
        source = np.where(row > floor, row, row + rise.round().astype(int))
        painted = np.take_along_axis(pixels, source.clip(max=row.max()), axis=1)
        painted = np.where((row <= floor) & (source > floor), fluid, painted)
        yield f"{kind}, {width_um} × {height_um} µm", Scan(painted, spacing)


def volumes(real):
    dry = dict(dry_volumes(real))
    for name, scan in dry.items():
        scores, step_um = with_lesions(bscan_scores(scan), analyse(scan)), scan.spacing.bscan_um
        samplings = [
            agreed_signs(scores[first::every], every * step_um)
            for every in range(1, int(260 / step_um) + 1)
            for first in range(every)
        ]
        print(
            f"{name}: {(scores >= CUT).sum()} of {len(scores)} B-scans over the cut; score "
            f"{samplings[0].score:.2f}, at most {max(s.score for s in samplings):.2f}; "
            f"{sum(s.flagged for s in samplings)} of {len(samplings)} samplings flagged"
        )
    for name, scan in painted_volumes(real, dry["drusen-volume"]):
        print(f"{name}: {find_signs(scan).describe()}")


def simulated_eyes(count=100):
    rng = np.random.default_rng(1)
    for name, month in (("dry", np.inf), ("wet", 10), ("subtle", 10)):
        fluids = (Exudation.draw(rng, subtle=name == "subtle") for _ in range(count))
        eyes = (replace(draw_eye(rng), conversion_month=month, exudation=one) for one in fluids)
        _count(f"simulated, {name}", [acquire(eye, 12, COARSE, rng).scan for eye in eyes])


def _count(name, scans):
    both, alone = (
        sum(find(scan).flagged for scan in scans) for find in (find_signs, classifier_signs)
    )
    print(f"{name}: {both} of {len(scans)} flagged; {alone} by the classifier alone")


def other_bscans(real):
    _count("dry atrophy", [scan for scan, true in real_scans.atrophy_labels(real) if true.any()])
    mixed = {int(p.stem): real_scans.bscan(p) for p in sorted(real.glob("bscans-mixed/*.png"))}
    _count("bscans-mixed without fluid", [mixed.pop(n) for n in real_scans.WITHOUT_FLUID])
    _count("bscans-mixed with fluid or holes", list(mixed.values()))


def main():
    real = Path(os.environ["AMDPROG_REAL_DATA"])
    graded = list_graded(real)
    if "--across-scanners" in sys.argv:
        across_scanners(graded, graded_table(graded))
    else:
        held_out_patients(graded_table(graded))
        other_bscans(real)
        volumes(real)
        simulated_eyes()


if __name__ == "__main__":
    main()
