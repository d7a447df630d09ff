"""B-scans to learn from: the simulator's, and those of the two sets under CC BY."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from amdprog.retina.image import ScaledImage, at_ascans
from amdprog.retina.layers import COLUMN_UM, NAMES, ROW_UM
from amdprog.scans.scan import Scan, Spacing
from amdprog.simulation.eye import draw_eye
from amdprog.simulation.imaging import COARSE, SCANNERS, Protocol, acquire
from recipes.graded import list_graded

# Half the network's column, so that a steep surface is smeared as it is in a real scan.
STEP_UM = COLUMN_UM / 2
HEALTHY_SPACING = Spacing(3.87, 11.1, None)
TRAINING_EYES, HELD_OUT_EYES = (1, 2, 3), (4, 5)
# From the middle of a healthy RPE to Bruch's membrane.
HEALTHY_GAP_UM = 19.0


@dataclass
class BScan:
    """An image of `ROW_UM` by `STEP_UM`, with the RPE at about 1. Labels are NaN where unknown.

    Attributes:
        surfaces: (3, columns). The depths of the ILM, RPE and BM in µm below the first row.
        disc: (columns,). 1 on the optic disc, and 0 off it.
    """

    image: np.ndarray
    surfaces: np.ndarray
    disc: np.ndarray

    @property
    def depths_um(self):
        return ROW_UM * np.arange(len(self.image), dtype=np.float32)[:, None]

    @property
    def x_um(self):
        return STEP_UM * np.arange(self.image.shape[1], dtype=np.float32)


def labelled(scan: Scan, rows: np.ndarray, disc: np.ndarray | None = None) -> list[BScan]:
    """A scan's B-scans. `rows` is (3, B-scans, A-scans), and `disc` (B-scans, A-scans)."""
    _, height, width = scan.pixels.shape
    image = ScaledImage.of(scan, lateral_um=1).resized(
        round(height * scan.spacing.axial_um / ROW_UM),
        round(width * scan.spacing.lateral_um / STEP_UM),
    )
    disc = np.zeros_like(rows[0]) if disc is None else disc
    *depths, disc = (at_ascans(row, np.arange(width), image.ascans) for row in (*rows, disc))
    depths = (np.stack(depths, axis=1) * scan.spacing.axial_um - image.top_um) / image.axial_um
    images = (image.values / np.percentile(image.values[:, ::2, ::4], 99)).astype(np.float16)
    return [BScan(*parts) for parts in zip(images, np.float32(depths * ROW_UM), disc, strict=True)]


def simulated(rng: np.random.Generator, eyes: int) -> list[BScan]:
    """A third of the eyes have just converted."""
    bscans = []
    for number in range(eyes):
        axial_um = rng.choice([ROW_UM, COARSE.spacing.axial_um])
        shape = 7, round(1200 / axial_um), 224
        protocol = Protocol(shape, Spacing(axial_um, STEP_UM, 350.0), rng.uniform(0.03, 0.1))
        eye = draw_eye(rng)
        month = min(eye.conversion_month, 60) + 2 if rng.random() < 1 / 3 else rng.uniform(0, 36)
        truth = acquire(eye, month, protocol, rng, SCANNERS[number % 2])
        bscans += labelled(truth.scan, np.stack([truth.layers[name] for name in NAMES]))
    return bscans


def healthy(folder: Path) -> list[BScan]:
    bscans = []
    for eye in TRAINING_EYES:
        for path in sorted((folder / "bscans-healthy").glob(f"{eye}-*.jpg")):
            with np.load(path.with_suffix(".npz")) as labels:
                ilm, bm = np.atleast_2d(labels["ilm"], labels["bm"])
            # This set's own RPE takes in the photoreceptors' tips.
            rpe = bm - HEALTHY_GAP_UM / HEALTHY_SPACING.axial_um
            bscans += labelled(_read(path, HEALTHY_SPACING), np.stack([ilm, rpe, bm]))
    return bscans


def graded(folder: Path, *, held_out: bool) -> list[tuple[Scan, str]]:
    """The graded B-scans, each with its grade. A fifth of the patients are held out."""
    return [(one.read(), one.label) for one in list_graded(folder) if one.held_out == held_out]


def _read(path, spacing):
    return Scan(np.array(Image.open(path).convert("L"))[None], spacing)
