# MOVED
from amdprog.networks.encoder import Pooling as Pooling
from amdprog.networks.encoder import Shape as Shape
