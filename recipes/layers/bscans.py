"""B-scans to learn from: the simulator's, and those of the sets under CC BY."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from amdprog.retina.evidence import COLUMN_UM, ROW_UM
from amdprog.retina.image import ScaledImage, at_ascans
from amdprog.retina.layers import NAMES
from amdprog.scans.scan import Scan, Spacing
from amdprog.simulation.anatomy import Exudation, Membrane
from amdprog.simulation.eye import draw_eye
from amdprog.simulation.imaging import COARSE, SCANNERS, Protocol, acquire
from recipes.graded import Graded

UNKNOWN = -1
HEALTHY_SPACING = Spacing(3.87, 11.1, None)
TRAINING_EYES, HELD_OUT_EYES = (1, 2, 3), (4, 5)
# From the middle of a healthy RPE to Bruch's membrane.
HEALTHY_GAP_UM = 21.0


@dataclass
class BScan:
    """An image of `ROW_UM` by `COLUMN_UM`, with the RPE at about 1. Labels are NaN where unknown.

    Attributes:
        surfaces: (3, columns). The depths of the ILM, RPE and BM in µm below the first row.
        fluid: (rows, columns). As in `Lesions`, or `UNKNOWN`.
        disc, atrophy: (columns,). 1 where it is, and 0 elsewhere.
    """

    image: np.ndarray
    surfaces: np.ndarray
    fluid: np.ndarray
    disc: np.ndarray
    atrophy: np.ndarray

    @property
    def depths_um(self):
        return ROW_UM * np.arange(len(self.image), dtype=np.float32)[:, None]

    @property
    def x_um(self):
        return COLUMN_UM * np.arange(self.image.shape[1], dtype=np.float32)


def labelled(scan: Scan, rows, *, fluid=0, disc=0.0, atrophy=0.0) -> list[BScan]:
    """A scan's B-scans, with labels that broadcast to its own grid. `rows` has three surfaces."""
    count, height, width = scan.pixels.shape
    image = ScaledImage.of(scan, lateral_um=1).resized(
        round(height * scan.spacing.axial_um / ROW_UM),
        round(width * scan.spacing.lateral_um / COLUMN_UM),
    )
    *depths, disc, atrophy = (
        at_ascans(np.broadcast_to(np.float32(row), (count, width)), np.arange(width), image.ascans)
        for row in (*rows, disc, atrophy)
    )
    depths = (np.stack(depths, axis=1) * scan.spacing.axial_um - image.top_um) / image.axial_um
    down = np.rint(image.depths_um / scan.spacing.axial_um).astype(int)
    fluid = np.broadcast_to(np.int8(fluid), scan.pixels.shape)
    fluid = fluid[:, down, np.rint(image.ascans).astype(int)]
    images = (image.values / np.percentile(image.values[:, ::2, ::4], 99)).astype(np.float16)
    parts = images, np.float32(depths * ROW_UM), fluid, disc, atrophy
    return [BScan(*one) for one in zip(*parts, strict=True)]


def simulated(rng: np.random.Generator, eyes: int) -> list[BScan]:
    """Half of the eyes have converted, half of those subtly, and a fifth have atrophy."""
    bscans = []
    for number in range(eyes):
        fine = Protocol((5, 280, 192), Spacing(ROW_UM, COLUMN_UM, 350.0), rng.uniform(0.03, 0.12))
        protocol = fine if rng.random() < 0.3 else replace(COARSE, shape=(6, *COARSE.shape[1:]))
        month = rng.uniform(0, 48)
        eye = replace(
            draw_eye(rng),
            exudation=Exudation.draw(rng, subtle=rng.random() < 0.5),
            conversion_month=month - rng.uniform(0, 5) if rng.random() < 0.5 else np.inf,
            atrophy_month=month - rng.uniform(0, 80) if rng.random() < 0.2 else np.inf,
            membrane=Membrane.draw(rng) if rng.random() < 0.06 else None,
        )
        truth = acquire(eye, month, protocol, rng, SCANNERS[number % 2])
        rows = [truth.layers[name] for name in NAMES]
        bscans += labelled(truth.scan, rows, fluid=truth.fluid, atrophy=truth.atrophy)
    return bscans


def outlined(bscan: Graded) -> list[BScan]:
    """With its fluid alone."""
    unknown = {"disc": np.nan, "atrophy": np.nan}
    return labelled(bscan.read(), [np.nan] * 3, fluid=bscan.fluid(), **unknown)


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


def _read(path, spacing):
    return Scan(np.array(Image.open(path).convert("L"))[None], spacing)
