# MOVED
from amdprog.pretraining.morph_ssl import MorphNetwork as MorphNetwork
