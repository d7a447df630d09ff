"""A cohort made from three real volumes, warped and painted. It uses none of the simulator's code.

The hazard hangs on the signs of `painted_signs`, on how fast they grow, and on age and smoking. The
drusen, real and painted, have no part in it.
"""

import datetime
from dataclasses import dataclass

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import ndimage

from amdprog.params import DAYS_PER_MONTH
from amdprog.retina.analysis import analyse
from amdprog.scans.read import read_scan
from amdprog.scans.scan import Scan, Spacing
from amdprog.scans.write import write_nrrd
from benchmarks.painted_signs import PIXEL_UM, Canvas, between, smooth_noise, spot

SOURCES = {
    "drusen-volume/bscans": Spacing(3.872, 11.182, 29.82),
    "xml-exports/drusen": None,
    "xml-exports/healthy-noisy": None,
}
SPACING, SHAPE = Spacing(PIXEL_UM, 44.0, 250.0), (17, 112, 96)
HEIGHTS_UM = np.arange(-450.0, 700.0, SPACING.axial_um)
MONTHS = np.arange(0.0, 121.0)


@dataclass(frozen=True)
class Tissue:
    """A real volume by height over Bruch's membrane, with the vitreous at 0 and the RPE at 1."""

    grey: np.ndarray
    rpe_um: np.ndarray
    fovea: np.ndarray
    pitch_mm: np.ndarray

    @classmethod
    def read(cls, path, spacing):
        retina = analyse(read_scan(path, spacing=spacing))
        scan, layers, levels = retina.scan, retina.layers, retina.levels
        blurred = ndimage.gaussian_filter(scan.pixels.astype(np.float32), (0, 0.8, 1.2))
        bscans, _, ascans = np.indices(scan.pixels.shape, sparse=True)
        rows = layers.bm[:, None] - HEIGHTS_UM[:, None] / scan.spacing.axial_um
        places = np.broadcast_arrays(bscans, rows, ascans)
        grey = ndimage.map_coordinates(blurred, places, order=1, cval=levels.dark)
        return cls(
            (grey - levels.dark) / (levels.bright - levels.dark),
            (layers.bm - layers.rpe) * scan.spacing.axial_um,
            np.array([retina.fovea.bscan, retina.fovea.ascan]),
            np.array([scan.spacing.bscan_um, scan.spacing.lateral_um]) / 1000,
        )

    def at(self, place_mm, heights_um):
        """Grey levels (B-scans, rows, A-scans) and the RPE's height, for (2, B-scans, A-scans)."""
        place = place_mm / self.pitch_mm[:, None, None] + self.fovea[:, None, None]
        rows = np.interp(heights_um, HEIGHTS_UM, np.arange(len(HEIGHTS_UM)))
        places = np.broadcast_arrays(place[0, :, None], rows, place[1, :, None])
        return (
            ndimage.map_coordinates(self.grey, places, order=1, mode="mirror"),
            ndimage.map_coordinates(self.rpe_um, place, order=1, mode="mirror")[:, None],
        )


class Eye:
    def __init__(self, rng, tissue, signs, clinical_risk):
        self.tissue, self.signs, self.seed = tissue, signs, rng.integers(2**63)
        self.start, pace = rng.normal(size=len(signs.weights)), rng.normal()
        self.growth = 0.012 * np.exp(0.8 * pace) * np.array(signs.grows)
        log_hazard = [self.strengths(month) @ signs.weights for month in MONTHS[:-1] + 0.5]
        hazard = 0.0042 * np.exp(np.array(log_hazard) + 0.35 * pace + clinical_risk)
        self.cumulative_hazard = np.r_[0, np.cumsum(hazard)]
        self.conversion = np.interp(rng.exponential(), self.cumulative_hazard, MONTHS, right=np.inf)

    def strengths(self, month):
        return self.start + np.minimum(self.growth * month, 2)

    def chance(self, month, ahead):
        now, later = np.interp([month, month + ahead], MONTHS, self.cumulative_hazard)
        return -np.expm1(now - later)

    def scan(self, month, rng):
        own = np.random.default_rng(self.seed)
        bscans, rows, ascans = (np.arange(size) - (size - 1) / 2 for size in SHAPE)
        field = np.stack(np.meshgrid(0.25 * bscans, 0.044 * ascans, indexing="ij"))
        place = _turned(field, rng.normal(0, 0.025)) + rng.normal(0, 0.1, (2, 1, 1))
        tilt = np.tensordot(rng.uniform(-20, 20, 2), field, 1)
        height = (220 + rng.uniform(-25, 25) + tilt)[:, None] - SPACING.axial_um * rows[:, None]

        source = _turned(place, own.uniform(0, 2 * np.pi)) * own.uniform(0.85, 1.15, (2, 1, 1))
        source += 0.12 * np.stack([smooth_noise(own, place, 3.0)[:, 0] for _ in range(2)])
        drusen = np.maximum(smooth_noise(own, place, 1.0) - own.uniform(0.6, 2) + month / 200, 0)
        drusen = 80 * np.tanh(drusen)
        fluid = own.uniform(20, 110) * spot(place, own.normal(0, 0.4, 2), own.uniform(0.35, 0.7))
        fluid *= month >= self.conversion
        stretch = own.uniform(0.9, 1.1)
        _, rpe = self.tissue.at(source, height[:, :1])
        floor = rpe + drusen + 14
        lowered = height - np.clip(height - 4, 0, drusen) - np.clip(height - floor, 0, fluid)
        grey, _ = self.tissue.at(
            source, np.where(lowered > 60, 60 + (lowered - 60) / stretch, lowered)
        )
        canvas = Canvas(grey, height, height - fluid - floor, place, own)
        canvas.fill(between(height, 4, 4 + drusen), own.uniform(0.45, 0.65))
        canvas.fill(between(height, floor, floor + fluid), 0.05)
        self.signs.paint(canvas, self.strengths(month))

        grey *= 1 + 0.05 * np.sin(height / own.uniform(25, 80) + own.uniform(0, 6.3))
        grey = np.maximum(grey, 0) ** rng.uniform(0.92, 1.08)
        level = (22 + rng.uniform(150, 195) * grey) * rng.gamma(250, 1 / 250, SHAPE)
        return np.clip(level + rng.normal(0, 2, SHAPE), 0, 255).astype(np.uint8)


def _turned(place, angle):
    cos, sin = np.cos(angle), np.sin(angle)
    return np.tensordot([[cos, -sin], [sin, cos]], place, 1)


def _follow(number, rng, tissue, signs, graded, folder, horizons):
    age, smokes, side = rng.normal(76, 6), rng.random() < 0.2, rng.choice(["OD", "OS"])
    eye = Eye(rng, tissue, signs, 0.04 * (age - 76) + 0.6 * smokes)
    months = np.cumsum([0, *rng.uniform(3, 9, 12)])
    visits, truths = [], []
    for day in np.rint(months[months < rng.uniform(24, 40)] * DAYS_PER_MONTH):
        month, date = day / DAYS_PER_MONTH, datetime.date(2019, 1, 1) + datetime.timedelta(day)
        key = {"patient": f"RT{number:04d}", "eye": side, "date": date}
        scan = Scan(eye.scan(month, rng), SPACING, eye=str(side), date=date, simulated=True)
        write_nrrd(folder / (path := f"scans/{key['patient']}-{date}.nrrd"), scan)
        grade = "nAMD" if month >= eye.conversion else "iAMD"
        facts = {"age": int(age + month / 12), "smoking": "yes" if smokes else "no"}
        visits.append(key | {"scan": path, "diagnosis": grade if graded else None} | facts)
        truths.append(key | {f"p_{ahead}m": eye.chance(month, ahead) for ahead in horizons})
        if grade == "nAMD":
            break
    dates = [visit["date"] for visit in visits]
    if grade != "nAMD":
        dates.append(None)
    ends = {"patient": key["patient"], "eye": side, "graded": graded}
    ends |= {"last_clear": dates[-2], "first_converted": dates[-1]}
    return pd.DataFrame(visits), pd.DataFrame(truths), pd.DataFrame([ends])


def write_cohort(folder, real_folder, params, signs):
    """Lay it out as the `simulate` stage does, so that `evaluate` finds its true hazard."""
    tissues = [Tissue.read(real_folder / name, spacing) for name, spacing in SOURCES.items()]
    graded, horizons = params.simulate.graded_eyes, params.outcome.months[1:]
    rngs = np.random.default_rng(params.seed).spawn(graded + params.simulate.ungraded_eyes)
    for part in ("scans", "truth"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    eyes = Parallel(n_jobs=-1)(
        delayed(_follow)(n, rng, tissues[n % len(tissues)], signs, n < graded, folder, horizons)
        for n, rng in enumerate(rngs)
    )
    names = "visits", "truth/oracle", "truth/eyes"
    for name, tables in zip(names, zip(*eyes, strict=True), strict=True):
        pd.concat(tables).to_csv(folder / f"{name}.csv", index=False)
