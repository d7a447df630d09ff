# MOVED
from amdprog.conversion.head_training import EndToEndObjective as EndToEndObjective
