# MOVED
from amdprog.retina.layer_network import Surfaces as Surfaces
from amdprog.retina.layer_network import trace as trace
