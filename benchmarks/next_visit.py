"""The CVAE and the morph against the speckle-free truth, where fresh simulated eyes changed.

    python -m benchmarks.next_visit MODELS [EYES]

MODELS is the `models` folder of a demo study. It also prints the error that no prediction avoids.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import ndimage

from amdprog.next_visit.baselines import at_best_smoothing, mse, smoothed_errors, weighted_average
from amdprog.next_visit.evaluation import Estimates
from amdprog.next_visit.history import ScanHistory
from amdprog.next_visit.model import NextVisitModel
from amdprog.pretraining.morphing import Morphing
from amdprog.pretraining.pretrained import load_morph
from amdprog.reporting.wording import show
from amdprog.retina.analysis import analyse
from amdprog.retina.crop import crop
from amdprog.retina.enface import en_face
from amdprog.retina.registration import register
from amdprog.simulation.eye import draw_eye
from amdprog.simulation.imaging import COARSE, SCANNERS, acquire

MONTHS = np.array([0.0, 6, 12, 18])
# On grey levels from −1 to 1. The vitreous and the RPE are 1.44 apart.
CHANGED = 0.15


class Visits:
    """An eye's four visits, registered to the third."""

    def __init__(self, seed, settings):
        eye = replace(draw_eye(np.random.default_rng([7, seed])), conversion_month=np.inf)
        self.eye, self.seed, self.settings = eye, seed, settings
        self.retinas = [analyse(self._scan(n, month, COARSE)) for n, month in enumerate(MONTHS)]
        fixed = en_face(self.retinas[2])
        self.alignments = [register(fixed, en_face(retina)) for retina in self.retinas]
        self.crops = [self._crop(n, retina.scan) for n, retina in enumerate(self.retinas)]
        self.grey = np.stack([one.volume for one in self.crops]) / np.float32(127.5) - 1

    def truth(self, visit, then, now):
        """A visit without speckle, and where the eye differs between two other visits' dates."""
        quiet = replace(COARSE, speckle=0.0)
        before, after, truth = (
            self._crop(visit, self._scan(visit, MONTHS[n], quiet)).volume / np.float32(127.5) - 1
            for n in (then, now, visit)
        )
        changed = ndimage.binary_dilation(np.abs(after - before) > CHANGED, np.ones((1, 3, 3)))
        return truth, changed & self.crops[visit].mask

    def floor(self):
        """The last visit's variance from speckle, and from all that differs in a repeated scan."""
        last, again = self.crops[3], analyse(self._scan(4, MONTHS[3], COARSE))
        alignment = register(en_face(self.retinas[2]), en_face(again), named_as_one_eye=True)
        repeated = crop(again, self.settings, transform=alignment.transform)
        quiet = self._crop(3, self._scan(3, MONTHS[3], replace(COARSE, speckle=0.0)))
        speckle, both = (
            mse(other.volume[last.mask] / np.float32(127.5) - 1, self.grey[3][last.mask])
            for other in (quiet, repeated)
        )
        return speckle, both / 2 if alignment.ok else np.nan

    def _scan(self, visit, month, protocol):
        """The visit decides the pose, the gain and the speckle."""
        rng = np.random.default_rng([self.seed, visit])
        return acquire(self.eye, month, protocol, rng, SCANNERS[self.seed % 2]).scan

    def _crop(self, visit, scan):
        retina = replace(self.retinas[visit], scan=scan)
        return crop(retina, self.settings, transform=self.alignments[visit].transform)


def errors(guesses, blend, truth, changed):
    """Each is a sum, so that every changed voxel of every eye counts the same."""
    if not changed.any():
        return {}
    plain = {f"mse_{name}": mse(guess[changed], truth[changed]) for name, guess in guesses.items()}
    smoothed = np.array(smoothed_errors(blend, truth, changed))
    return {name: changed.sum() * x for name, x in (plain | {"mse_smoothed": smoothed}).items()}


def next_visit(visits, model):
    volumes, masks = (np.stack([getattr(c, x) for c in visits.crops]) for x in ("volume", "mask"))
    code = model.encode(ScanHistory(MONTHS, volumes, masks, np.zeros((4, 3)))[:3])
    drawn = model.sample(code, MONTHS[3] - MONTHS[2]).mean(dim=1).numpy()
    average = weighted_average(visits.grey[:3], model.card.visit_weights)
    guesses = {"cvae": drawn, "last": visits.grey[2], "average": average}
    return errors(guesses, average, *visits.truth(3, 2, 3))


def halfway(visits, network):
    first, _, last, _ = visits.crops
    there, back = (
        Morphing.between(network, visits.settings, *ends) for ends in ((first, last), (last, first))
    )
    faded = visits.grey[[0, 2]].mean(axis=0)
    guesses = {"morph": there.two_way(back, 0.5), "one_way": there.volume(0.5)}
    guesses |= {"earlier": visits.grey[0], "cross_fade": faded}
    return errors(guesses, faded, *visits.truth(1, 0, 2))


def report(rows, ours, *baselines):
    table = pd.DataFrame(rows).dropna().reset_index(names="patient")
    table["mse_smoothed"] = at_best_smoothing(table["mse_smoothed"])
    ratios = Estimates(table, "", 1000, 0).errors(ours, *baselines)
    for name in baselines:
        print(f"{ours} over {name}, {len(table)} eyes: {show(ratios, f'ratio_to_{name}')}")


def main(folder, count=40):
    model = NextVisitModel.load(folder / "forecast.safetensors")
    _, network = load_morph(folder / "pretrained.safetensors")
    eyes = [Visits(seed, model.card.crop) for seed in range(int(count))]
    eyes = [eye for eye in eyes if all(alignment.ok for alignment in eye.alignments)]
    speckle, floor = np.nanmean([eye.floor() for eye in eyes], axis=0)
    print(f"Error of a perfect prediction over the retina: {floor:.4f} ({speckle:.4f} is speckle)")
    report([next_visit(eye, model) for eye in eyes], "cvae", "last", "average", "smoothed")
    morphs = [halfway(eye, network) for eye in eyes]
    for ours in ("morph", "one_way"):
        report(morphs, ours, "earlier", "cross_fade", "smoothed")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
