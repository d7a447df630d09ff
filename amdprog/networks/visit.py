# MOVED
from amdprog.networks.encoder import View as Visit
