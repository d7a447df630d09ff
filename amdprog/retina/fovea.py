"""Finding the fovea, and the shape of its pit."""

from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from amdprog.errors import InputError
from amdprog.retina.maps import Maps
from amdprog.scans.scan import Scan, Surface

# A healthy fovea gives about 1 for each of its three signs.
MIN_EVIDENCE = 0.8
CLEAR_PIT = 1.5
MIN_FAR_SIGN = 0.6
# Operators aim at the fovea, and seldom miss it by more than this.
AIM_UM = 750.0
_PIT_REACH_UM = 1300

FoveaOrigin = Literal["found", "centre", "user"]


@dataclass(frozen=True)
class Fovea:
    """Fractional indices into the scan's pixels: the scan's centre unless `found`.

    One that the user has `given` counts as found.
    """

    bscan: float
    ascan: float
    found: bool
    given: bool = field(default=False, kw_only=True)

    @classmethod
    def given_at(cls, scan: Scan, bscan: float, ascan: float) -> Self:
        """From numbers as the user's viewer counts them: from 1, in the order of the file."""
        bscans, _, ascans = scan.pixels.shape
        if not (0.5 <= bscan <= bscans + 0.5 and 0.5 <= ascan <= ascans + 0.5):
            raise InputError(
                f"the given fovea, B-scan {bscan:g} and A-scan {ascan:g}, is outside its {bscans} "
                f"B-scans of {ascans} A-scans. Give the B-scan first, and count both from 1."
            )
        return cls(bscan - 1, ascan - 1, found=True, given=True).reordered(scan)

    @property
    def source(self) -> FoveaOrigin:
        return "user" if self.given else "found" if self.found else "centre"

    def reordered(self, scan: Scan) -> Self:
        """From the order of `scan.pixels` to that of the scan's file, or back."""
        bscans, _, ascans = scan.pixels.shape
        return replace(
            self,
            bscan=bscans - 1 - self.bscan if scan.bscans_reversed else self.bscan,
            ascan=ascans - 1 - self.ascan if scan.ascans_reversed else self.ascan,
        )


def find_fovea(maps: Maps) -> Fovea:
    thinning, darkening, tent = _thinning(maps), _darkening(maps), _tent(maps)
    distance_um = np.hypot(*maps.offsets_um(*maps.centre))
    # Disease can mimic each sign, so far from the centre it takes two, unless fluid hides one.
    second = (np.maximum(thinning, tent) > MIN_FAR_SIGN) | _over_fluid(maps)
    # A cyst is dark too, and so mimics two at once.
    far = second & (darkening > MIN_FAR_SIGN) & ((thinning > MIN_FAR_SIGN) | ~_over_cyst(maps))
    possible = (distance_um < AIM_UM) | far
    prior = _clear_of_disc(maps) / (1 + (distance_um / 2500) ** 2)
    evidence = (thinning + darkening) * prior
    if (evidence * possible).max() < CLEAR_PIT:
        evidence += tent * prior
    bscan, column = np.unravel_index((evidence * possible).argmax(), evidence.shape)
    best = float(evidence[bscan, column] * possible[bscan, column])
    if best < MIN_EVIDENCE:
        return Fovea(*maps.centre, found=False)

    near = np.hypot(*maps.offsets_um(float(bscan), float(maps.image.ascans[column]))) < 600
    weights = near * np.maximum(evidence - best / 2, 0)
    return Fovea(
        float(np.average(np.arange(len(weights)), weights=weights.sum(axis=1))),
        float(np.average(maps.image.ascans, weights=weights.sum(axis=0))),
        found=True,
    )


def pit_evidence(maps: Maps) -> Surface:
    return np.asarray((_thinning(maps) + _darkening(maps)) * _clear_of_disc(maps))


def pit_aspect(maps: Maps, fovea: Fovea) -> float:
    """The pit's extent across the B-scans over that along them; 1 if it has no clear shape.

    It is that of the ellipses along which the thickness is most nearly constant.
    """
    across_um, along_um = np.broadcast_arrays(*maps.offsets_um(fovea.bscan, fovea.ascan))
    near = (np.hypot(across_um, along_um) < _PIT_REACH_UM) & maps.visible
    across_um, along_um, thickness_um = across_um[near], along_um[near], maps.thickness_um[near]

    def misfit_um(aspect: float) -> float:
        squared_radius = across_um**2 / aspect + along_um**2 * aspect
        bowls = (np.exp(-squared_radius / width**2) for width in (250, 400, 650, 1000, 1600))
        basis = np.column_stack([across_um, along_um, np.ones(near.sum()), *bowls])
        return float(np.linalg.norm(thickness_um - basis @ np.linalg.lstsq(basis, thickness_um)[0]))

    best = min(2 ** np.linspace(-1.5, 1.5, 25), key=misfit_um)
    return float(best) if misfit_um(best) < 0.9 * misfit_um(1) else 1.0


def _dip(maps: Maps, values: Surface) -> Surface:
    return maps.blurred(values, 600) - maps.blurred(values, 170)


def _thinning(maps: Maps) -> Surface:
    """The retina thins over a druse but its surface rises; between two drusen it is the reverse."""
    dip_um = np.minimum(_dip(maps, maps.thickness_um), _dip(maps, maps.rpe_um - maps.ilm_um))
    return np.maximum(dip_um / 50, 0)


def _darkening(maps: Maps) -> Surface:
    """The bright inner layers are missing. Drusen and fluid fill the pit, but leave this sign."""
    dip = _dip(maps, maps.inner_brightness) / 0.12
    # What runs the whole length of a B-scan is its exposure, and no pit.
    return np.asarray(dip - np.maximum(np.median(dip, axis=1, keepdims=True), 0))


def _tent(maps: Maps) -> Surface:
    """The dark outer nuclear layer rises into the middle of the retina, even under a membrane."""
    image, height_um = maps.image, maps.rpe_um - maps.ilm_um
    middle = np.mean(
        [image.mean_along(maps.ilm_um + share * height_um, -20, 20) for share in (0.4, 0.5, 0.6)],
        axis=0,
    )
    # A shadow, a dim B-scan or fluid under the retina darkens the photoreceptors too.
    photoreceptors = image.mean_along(maps.rpe_um, -70, 0)
    darker, shaded = (
        _dip(maps, grey) / np.maximum(maps.blurred(grey, 600), 0.1)
        for grey in (middle, photoreceptors)
    )
    return np.asarray(np.maximum(darker - np.maximum(shaded, 0), 0) / 0.2)


def _over_fluid(maps: Maps) -> NDArray[np.bool_]:
    """Where it is dark just above the RPE, in the place of the bright photoreceptors."""
    above, rpe = (maps.image.mean_along(maps.rpe_um, *slab) for slab in ((-70, -25), (-10, 10)))
    return maps.blurred(above, 170) < 0.25 * maps.blurred(rpe, 170)


def _over_cyst(maps: Maps) -> NDArray[np.bool_]:
    return maps.nearby(maps.cysts, 170) > 0.1


def _clear_of_disc(maps: Maps) -> Surface:
    """The cup of the optic disc is a deeper pit than the fovea, which lies over 4 mm away."""
    clear = (maps.nearby(maps.disc, 500) < 0.05) & (maps.nearby(maps.disc, 1800) < 0.025)
    return np.asarray(clear, np.float32)
