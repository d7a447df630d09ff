# MOVED
from amdprog.networks.weights import opened as opened
