"""The graded and the outlined B-scans, and which of their patients are held out."""

import csv
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from amdprog.retina.lesions import INTRARETINAL, SUBRETINAL
from amdprog.scans.scan import Scan, Spacing


@dataclass(frozen=True)
class Graded:
    """`source` is `kermany` (Spectralis) or `octdl` (Optovue). Outlined B-scans have a `mask`."""

    path: Path
    source: str
    patient: str
    label: str
    spacing: Spacing
    cropped: bool
    mask: Path | None

    @property
    def held_out(self) -> bool:
        return zlib.crc32(self.patient.encode()) % 5 == 0

    def read(self) -> Scan:
        with Image.open(self.path) as image:
            return Scan(np.array(image.convert("L"))[None], self.spacing, pattern="line")

    def fluid(self) -> np.ndarray:
        """(depth, A-scans), labelled as in `Lesions`."""
        outlines = self._outlines()
        return np.select([outlines == 1, outlines == 2], [INTRARETINAL, SUBRETINAL])

    def drusen(self) -> np.ndarray:
        """(depth, A-scans). Each outline takes in the RPE."""
        return self._outlines() == 3

    def _outlines(self):
        with Image.open(self.mask) as image:
            return np.array(image)


def list_graded(real_folder: Path, name: str = "bscans-graded") -> list[Graded]:
    """`bscans-outlined` names its patients in the same way, so both sets are split alike."""
    folder = real_folder / name
    with (folder / "labels.csv").open(encoding="utf-8", newline="") as file:
        return [
            Graded(
                path=folder / row["file"],
                source=row["patient"].split("-")[0],
                patient=row["patient"],
                label=row["label"],
                spacing=Spacing(float(row["axial_um"]), float(row["lateral_um"]), None),
                cropped=row.get("cropped") == "yes",
                mask=folder / row["mask"] if "mask" in row else None,
            )
            for row in csv.DictReader(file)
        ]
