"""Signs of risk from the AMD literature that amdprog's measurements do not see."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from amdprog.simulation.anatomy import Array, Waves
from amdprog.simulation.lesions import dome


@dataclass(frozen=True)
class Signs:
    """
    Attributes:
        dark_cores: From 0 to 1. How much darker the inside of tall drusen is.
        deposits: From 0 to 1. The density of subretinal drusenoid deposits.
        layer_month: When the double-layer sign appears: new vessels that do not leak yet, in a
            shallow sheet between the RPE and Bruch's membrane.
    """

    dark_cores: float
    deposits: float
    deposit_pattern: Waves
    layer_month: float
    layer_centre: Array
    layer_radius_mm: float

    @classmethod
    def draw(cls, rng: np.random.Generator, severity: float) -> "Signs":
        cores, deposits = expit(2 * (0.25 * severity + rng.normal(-0.5, 1, 2)))
        return cls(
            dark_cores=cores,
            deposits=deposits,
            deposit_pattern=Waves.draw(rng, wavelength_mm=0.3),
            layer_month=rng.normal(55 - 8 * severity, 40),
            layer_centre=np.clip(rng.normal(0, 0.45, (2, 1)), -0.9, 0.9),
            layer_radius_mm=rng.uniform(0.7, 1.2),
        )

    def deposit_cover(self, x: Array, y: Array) -> Array:
        """From 0 to 1. The deposits spare the fovea."""
        spared = np.exp(-((np.hypot(x, y) / 0.6) ** 2))
        return np.asarray(self.deposits * (1 - spared) * np.clip(self.deposit_pattern(x, y), 0, 1))

    def double_layer(self, month: float) -> float:
        """How far it has grown, from 0 to 1."""
        return float(expit((month - self.layer_month) / 3))

    def double_layer_um(self, x: Array, y: Array, month: float) -> Array:
        plateau = np.minimum(3 * dome(x, y, self.layer_centre, self.layer_radius_mm)[..., 0], 1)
        return np.asarray(17 * self.double_layer(month) * plateau)
