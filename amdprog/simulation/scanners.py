"""Two simulated makes of scanner, which show the same eye differently."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Scanner:
    """
    Attributes:
        vitreous: The grey level without signal, from 0 to 1.
        gamma: The display's curve. Under 1, dim layers look brighter.
        reach_um: The depth under Bruch's membrane at which the signal has fallen to 1/e.
        speckle: A multiple of the protocol's.
    """

    name: str
    vitreous: float
    gamma: float
    axial_blur_um: float
    reach_um: float
    speckle: float


SHARP = Scanner("Simulated sharp", 0.07, gamma=1.0, axial_blur_um=3.5, reach_um=260, speckle=1.0)
DEEP = Scanner("Simulated deep", 0.13, gamma=0.75, axial_blur_um=6.5, reach_um=520, speckle=1.25)
SCANNERS = SHARP, DEEP
