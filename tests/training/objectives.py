"""Each real objective at a tiny size, with a way to draw examples for it."""

import torch

from amdprog.conversion.head_training import EndToEndObjective
from amdprog.networks.encoder import Encoder, feature_shape
from amdprog.next_visit.cvae import Cvae, CvaeObjective
from amdprog.params import (
    CropParams,
    CvaeParams,
    NetworkParams,
    NextVisitParams,
    PretrainParams,
    ResNetParams,
    Schedule,
    TtcParams,
)
from amdprog.pretraining.genesis import GenesisObjective
from amdprog.pretraining.interval import IntervalObjective
from amdprog.pretraining.morph_ssl import MorphNetwork, MorphObjective
from amdprog.pretraining.twins import TwinsObjective, barlow_loss, vicreg_loss
from amdprog.training.loop import seeded
from amdprog.training.steps import Job
from tests.conversion.heads import build_head

CROP = CropParams(bscans=4, rows=16, ascans=16)
NETWORK = NetworkParams(channels=4, blocks=2, features=4)
SCHEDULE = Schedule(
    epochs=1, steps_per_epoch=3, batch_size=4, min_rate=1e-4, max_rate=1e-3, weight_decay=0
)


def visit(rng):
    volume = torch.tensor(rng.uniform(-1, 1, (1, *CROP.shape))).float()
    return volume, (volume > -0.8).float()


def pair(rng):
    return *visit(rng), *visit(rng)


def graded_visit(rng):
    t_minus = torch.tensor(rng.uniform(0, 12), dtype=torch.float64)
    return *visit(rng), t_minus, t_minus + 3


def patches(rng):
    images, mask = visit(rng)
    return images[0], mask[0, :1], torch.tensor(rng.uniform(1, 9, 3)).float()


def volumes(rng):
    return visit(rng)[0], visit(rng)[0]


def timed_volumes(rng):
    return *volumes(rng), torch.tensor(rng.normal())


def bscans(rng):
    return tuple(volume[:, :1] for volume in volumes(rng))


RESNET = ResNetParams(depth=18, channels=2)
OTHER_METHODS = {
    "genesis": lambda: (GenesisObjective(NetworkParams(channels=4, blocks=3), None), volumes),
    "interval": lambda: (IntervalObjective(NETWORK, None), timed_volumes),
    "barlow": lambda: (TwinsObjective(barlow_loss, RESNET, 8, None), bscans),
    "vicreg": lambda: (TwinsObjective(vicreg_loss, RESNET, 8, None), bscans),
}


def job(name):
    with seeded(0):
        if name == "morph":
            return Job(
                MorphObjective(MorphNetwork(NETWORK), PretrainParams(), None), pair, SCHEDULE, 0
            )
        if name == "cvae":
            network = Cvae(CvaeParams(channels=4, levels=2, latent=1))
            return Job(CvaeObjective(network, NextVisitParams(), None), patches, SCHEDULE, 0)
        if name in OTHER_METHODS:
            return Job(*OTHER_METHODS[name](), SCHEDULE, 0)
        head = build_head(feature_shape(CROP, NETWORK), TtcParams(head=name, hidden=8))
        if name == "survival":
            torch.nn.init.normal_(head.regression.weight, std=0.1)
        return Job(EndToEndObjective(Encoder(NETWORK), head, None), graded_visit, SCHEDULE, 0)


def gradient(stepper):
    return torch.cat([w.grad.flatten() for w in stepper.weights if w.grad is not None])
