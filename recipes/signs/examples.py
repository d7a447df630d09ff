"""What the network learns from: graded, painted and simulated B-scans, in fixed shares."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from amdprog.retina.signs import Picture, network_input, straighten
from amdprog.scans.scan import Spacing
from amdprog.simulation.eye import draw_eye
from amdprog.simulation.imaging import COARSE, SCANNERS, Protocol, acquire
from recipes.graded import Graded
from recipes.signs import painting
from recipes.signs.painting import MARGIN

_PAINTED, _SIMULATED_EYES, _NOISE = 2000, 100, 150
_PROTOCOLS = (
    Protocol((7, *COARSE.shape[1:]), replace(COARSE.spacing, bscan_um=350.0), COARSE.speckle),
    Protocol((5, 160, 192), Spacing(7.0, 30.0, 450.0), speckle=0.07),
)
_VISIBLE_FLUID_UM = 22


@dataclass(frozen=True)
class Pool:
    """Pictures of one kind, which get `share` of the training steps between them.

    `anywhere` is how often a crop is taken from anywhere rather than from the middle. Lesions lie
    near the middle, but a dry B-scan's flanks show what the outer B-scans of a volume look like.
    """

    pictures: list[Picture]
    wet: bool
    share: float
    anywhere: float = 0.0


def draw_pools(graded: Sequence[Graded], rng: Generator) -> list[Pool]:
    """Each scanner gets the same share of each grade, so that knowing the scanner is of no use.

    B-scans graded `suspected` are left out, since they are neither wet nor dry.
    """
    sources = sorted({bscan.source for bscan in graded})
    pools = [
        Pool(_read(graded, source, label), label == "neovascular", share / len(sources), anywhere)
        for label, share, anywhere in (
            ("neovascular", 0.35, 0.0),
            ("drusen", 0.27, 0.2),
            ("normal", 0.11, 0.7),
        )
        for source in sources
    ]
    dry = [pool.pictures for pool in pools if not pool.wet]
    return [
        *pools,
        Pool(_found(_painted(dry, painting.WET, rng)), wet=True, share=0.08),
        Pool(_found(_painted(dry, painting.DRY, rng)), wet=False, share=0.14),
        Pool(
            _found(_painted(dry, [painting.outer_retina_unseen], rng, 400)), wet=False, share=0.03
        ),
        Pool(_found(_simulated(rng, wet=True)), wet=True, share=0.02),
        Pool(_found(_simulated(rng, wet=False)), wet=False, share=0.03),
        Pool(_found(_without_retina(rng)), wet=False, share=0.01),
    ]


def _found(pictures: Iterable[Picture | None]) -> list[Picture]:
    return [picture for picture in pictures if picture is not None]


def _read(graded: Sequence[Graded], source: str, label: str) -> list[Picture]:
    return _found(
        network_input(bscan.read().pixels[0], bscan.spacing, MARGIN)
        for bscan in graded
        if (bscan.source, bscan.label) == (source, label)
    )


def _painted(
    groups: Sequence[Sequence[Picture]],
    painters: Sequence[painting.Painter],
    rng: Generator,
    count: int = _PAINTED,
) -> Iterator[Picture | None]:
    for index in range(count):
        group = groups[rng.integers(len(groups))]
        picture = group[rng.integers(len(group))]
        painted = painters[index % len(painters)](picture, painting.find_rpe(picture), rng)
        # A lesion moves the centre line, here as in a real B-scan.
        yield straighten(painted.astype(np.float32), MARGIN)


def _simulated(rng: Generator, *, wet: bool) -> Iterator[Picture | None]:
    for index in range(_SIMULATED_EYES):
        month, months_active = rng.uniform(0, 48), rng.uniform(0, 4) if wet else -np.inf
        eye = draw_eye(rng, severity=rng.normal(0.5, 1))
        eye = replace(eye, conversion_month=month - months_active)
        protocol = _PROTOCOLS[index % len(_PROTOCOLS)]
        visit = acquire(eye, month, protocol, rng, SCANNERS[index // 2 % 2])
        spacing = protocol.spacing
        assert spacing.bscan_um is not None
        along_mm = np.linspace(-1.8, 1.8, 40)
        for number, bscan in enumerate(visit.scan.pixels):
            across_mm = (number - (protocol.shape[0] - 1) / 2) * spacing.bscan_um / 1000
            x, y = visit.pose @ np.stack(np.broadcast_arrays(along_mm, across_mm, 1.0))
            _, fluid_um, _ = eye.exudation.thickness_um(x, y, months_active)
            if not wet or fluid_um.max() >= _VISIBLE_FLUID_UM:
                yield network_input(bscan, spacing, MARGIN)


def _without_retina(rng: Generator) -> Iterator[Picture | None]:
    """Noise that changes with depth, as during a blink."""
    for _ in range(_NOISE):
        noise = ndimage.gaussian_filter(rng.normal(size=(200, 180)), 6 * rng.uniform() ** 3)
        level = ndimage.gaussian_filter1d(rng.normal(size=(200, 1)), rng.uniform(5, 50), axis=0)
        picture = 0.3 + 0.05 * (noise / noise.std() + rng.uniform(0, 3) * level / level.std())
        yield straighten(picture.astype(np.float32), MARGIN)
