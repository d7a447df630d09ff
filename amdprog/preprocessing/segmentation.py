"""What segmenting a scan found, kept so that the scan need not be segmented again."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import TypeAdapter

from amdprog.files import atomic
from amdprog.preprocessing.named_scan import NamedScan, rasters_in
from amdprog.retina.analysis import Retina
from amdprog.retina.blinks import bridge, brighten, gap_fault
from amdprog.retina.fovea import Fovea
from amdprog.retina.layer_sources import Origin
from amdprog.retina.layers import Layers
from amdprog.retina.lesions import Columns, Lesions
from amdprog.retina.maps import GreyLevels
from amdprog.retina.measurements import BScanMeasurements, Measurements
from amdprog.retina.quality import Quality
from amdprog.retina.resample import Floats
from amdprog.runtime import keys
from amdprog.scans.scan import Flags, Scan
from amdprog.study import PREPARED

FORMAT_VERSION = 2
SEGMENTATIONS = PREPARED / "segmentations"


@dataclass(frozen=True)
class _Findings:
    layers_source: Origin
    fovea: Fovea
    levels: GreyLevels
    measurements: Measurements
    bscan_measurements: BScanMeasurements | None
    quality: Quality


@dataclass(frozen=True)
class StoredSegmentation:
    """A `Retina` without its scan, and so without pixels or anything from the header."""

    layers: Layers
    lesions: Lesions
    visible: Columns
    lost: Flags
    findings: _Findings
    brightening: Floats | None

    @classmethod
    def of(cls, retina: Retina) -> Self:
        findings = _Findings(*(getattr(retina, field.name) for field in fields(_Findings)))
        return cls(
            retina.layers, retina.lesions, retina.visible, retina.lost, findings, retina.brightening
        )

    def restore(self, scan: Scan) -> Retina:
        """What `analyse` gave for this scan, with dim B-scans and short blinks mended again."""
        if self.brightening is not None:
            scan = brighten(scan, self.brightening)
        fovea, quality = self.findings.fovea, self.findings.quality
        if self.lost.any() and (quality.kept or not gap_fault(scan, self.lost, fovea)):
            scan, _ = bridge(scan, self.layers, self.lost)
        return Retina(
            scan,
            self.layers,
            self.lesions,
            self.visible,
            lost=self.lost,
            brightening=self.brightening,
            **vars(self.findings),
        )

    def save(self, path: Path) -> None:
        arrays = vars(self.layers) | self.lesions.packed()
        arrays |= {"visible": self.visible, "lost": self.lost}
        if self.brightening is not None:
            arrays["brightening"] = self.brightening
        findings = json.dumps(asdict(self.findings))
        with atomic(path) as scratch, scratch.open("wb") as file:
            np.savez_compressed(file, version=FORMAT_VERSION, findings=findings, **arrays)

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as stored:
            findings = TypeAdapter(_Findings).validate_python(json.loads(str(stored["findings"])))
            layers = Layers(stored["ilm"], stored["rpe"], stored["bm"])
            lesions = Lesions.unpacked(stored["wet"], stored["fluid"], stored["atrophy"])
            brightening = stored.get("brightening")
            return cls(layers, lesions, stored["visible"], stored["lost"], findings, brightening)


def stored_name(identity: str) -> str:
    """Of a file in `SEGMENTATIONS`. Other code may segment otherwise, so it finds no such file."""
    return keys.digest(FORMAT_VERSION, keys.code_digest("scans", "retina"), identity)


def find_stored(
    study_root: Path, named: NamedScan, hashes: Mapping[str | None, str]
) -> StoredSegmentation | None:
    """What `preprocess` found in this scan, wherever it lay then. `hashes` are by series."""
    if not (folder := study_root / SEGMENTATIONS).is_dir():
        return None
    if not named.eye:  # The study's table gave one, which counts if the header agrees.
        headers = rasters_in(named.full_path, named.series)
        named = replace(named, eye=headers[0].eye if len(headers) == 1 else None)
    for series, scan_hash in hashes.items():
        with suppress(Exception):  # A missing or damaged file only costs the time to segment.
            name = stored_name(replace(named, series=series).identity(scan_hash))
            return StoredSegmentation.load(folder / f"{name}.npz")
    return None
