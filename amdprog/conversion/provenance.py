"""What a model remembers of its training scans. None of it comes from a patient's ID or site."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from amdprog.conversion.covariates import Range
from amdprog.params import CropParams, Section
from amdprog.retina.crop import Crop
from amdprog.scans.scan import known_make

if TYPE_CHECKING:
    from pandas import DataFrame


class _Tolerance(NamedTuple):
    """A value is far outside past these multiples of the two ends of its range in training."""

    words: str
    below: float
    above: float


# A finer scan than in training is averaged down to the same crop, so only coarser ones are far.
_TOLERANCES = {
    "retinal_thickness_um": _Tolerance("retinal thickness in µm", 0.8, 1.25),
    "drusen_volume_mm3": _Tolerance("drusen volume in mm³", 0, 2),
    "axial_um": _Tolerance("axial spacing in µm", 0, 1.5),
    "lateral_um": _Tolerance("lateral spacing in µm", 0, 2.2),
    "bscan_um": _Tolerance("distance between B-scans in µm", 0, 2.2),
    "retina_grey": _Tolerance("mean brightness of the retina", 0.75, 1.33),
}
# Converted eyes are thicker, so a retina that only looks thick would read as converted.
_DRY_THICKNESS_MARGIN = 0.05


class Provenance(Section):
    """Covers every scan that pretraining, the folds or a recalibration used.

    Attributes:
        scans: Their content hashes.
        scanners: The makes that the heads were fitted on, as far as they are known.
        ranges: As a covariate's `Range`. Files before format 4 have the lowest and highest value.
        dry_thickness_um: The 1st and 99th percentile of `typical_thickness_um` in dry eyes.
    """

    scans: list[str]
    scanners: list[str]
    ranges: dict[str, tuple[float, float]]
    dry_thickness_um: tuple[float, float]

    @classmethod
    def of(
        cls, seen: "DataFrame", graded: "DataFrame", crops: Iterable[Crop], settings: CropParams
    ) -> Self:
        """`seen` is every visit used, and `graded` those that the head was fitted on."""
        greys, thickness_um = np.transpose(
            [(_retina_grey(crop), typical_thickness_um(crop, settings)) for crop in crops]
        )
        graded = graded.assign(retina_grey=greys)
        return cls(
            scans=sorted(set(seen["hash"])),
            scanners=sorted(set(graded["make"].dropna())),
            ranges={name: _range(graded, name) for name in _TOLERANCES},
            dry_thickness_um=tuple(np.percentile(thickness_um[graded["t_minus"] >= 0], [1, 99])),
        )

    @staticmethod
    def from_format_2(stored: Mapping[str, Any]) -> dict[str, Any]:
        """Drop the hashes of IDs and sites, and scanners' names, which the user may have typed."""
        low, high = stored["ranges"]["retinal_thickness_um"]
        return {
            "scans": stored["scans"],
            "scanners": sorted(set(filter(None, map(known_make, stored["scanners"])))),
            "ranges": stored["ranges"],
            # The nearest that these files have. Converted eyes are in it, so it needs no margin.
            "dry_thickness_um": (low, high / (1 + _DRY_THICKNESS_MARGIN)),
        }

    def including(self, visits: "DataFrame") -> Self:
        scans = {*self.scans, *visits["hash"].dropna()}
        # If the training scanners are unknown, naming these would make those seem foreign.
        scanners = self.scanners and {*self.scanners, *visits["make"].dropna()}
        return self.model_copy(update={"scans": sorted(scans), "scanners": sorted(scanners)})

    def describe(self) -> str:
        return "\n".join(
            f"{_TOLERANCES[name].words}: {low:.3g} to {high:.3g}"
            for name, (low, high) in self.ranges.items()
        )

    def far_outside(self, scan: Mapping[str, Any], crop: Crop, settings: CropParams) -> list[str]:
        """In words, each way in which a scan is unlike all the training scans.

        `scan` holds its measurements, its spacing and its scanner's `make`.
        """
        scan = {**scan, "retina_grey": _retina_grey(crop)}
        ways = [
            f"its {tolerance.words} is {value:.3g}, against {low:.3g} to {high:.3g} in training"
            for name, (low, high) in self.ranges.items()
            if (value := scan[name]) is not None
            and not low * (tolerance := _TOLERANCES[name]).below <= value <= high * tolerance.above
        ]
        thickness_um, (low, high) = typical_thickness_um(crop, settings), self.dry_thickness_um
        thick = thickness_um > high * (1 + _DRY_THICKNESS_MARGIN)
        if thick or thickness_um < low * (1 - _DRY_THICKNESS_MARGIN):
            ways.append(
                f"its retina is {'thicker' if thick else 'thinner'} throughout than the dry "
                f"training eyes, at {thickness_um:.0f} µm against {low:.0f} to {high:.0f}, "
                "so check the axial spacing"
            )
        if self.scanners and scan["make"] and scan["make"] not in self.scanners:
            ways.append(
                f"its scanner is made by {scan['make']}, and the model was trained only on "
                + " and ".join(self.scanners)
            )
        return ways


def _range(scans: "DataFrame", name: str) -> tuple[float, float]:
    values = scans[name].dropna().astype(float)
    if values.nunique() < 2:  # Such as a protocol's spacing, which all patients share.
        return values.min(), values.max()
    own = Range.of_patients([list(one) for _, one in values.groupby(scans["patient"])])
    return own.low, own.high


def typical_thickness_um(crop: Crop, settings: CropParams) -> float:
    """The interquartile mean of ILM to BM over a plain crop, which a local lesion hardly moves."""
    tops = np.sort(crop.mask.argmax(axis=1)[crop.mask.any(axis=1)])
    top = tops[len(tops) // 4 : len(tops) - len(tops) // 4].mean()
    masked_um = (1 - top / settings.rows) * settings.depth_um
    return float(masked_um - settings.above_ilm_um - settings.below_bm_um)


def _retina_grey(crop: Crop) -> float:
    return float(crop.volume[crop.mask].mean())
