# MOVED
from amdprog.pretraining.morph_ssl import MorphObjective as MorphObjective
from amdprog.pretraining.morph_ssl import Pairs as Pairs
