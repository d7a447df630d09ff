"""The choices of `pretrain.method`."""

from amdprog.params import MethodName
from amdprog.pretraining.genesis import GENESIS
from amdprog.pretraining.hub import HUB
from amdprog.pretraining.interval import INTERVAL
from amdprog.pretraining.method import Method
from amdprog.pretraining.morph.method import MORPH
from amdprog.pretraining.twins import BARLOW, VICREG
from amdprog.pretraining.video import I3D, X3D

METHODS: dict[MethodName, Method] = {
    "morph": MORPH,
    "genesis": GENESIS,
    "interval": INTERVAL,
    "barlow": BARLOW,
    "vicreg": VICREG,
    "i3d": I3D,
    "x3d": X3D,
    "hub": HUB,
}
