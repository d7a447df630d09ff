# MOVED
from amdprog.pretraining.pretrained import METHODS as METHODS
