# MOVED
from amdprog.training.stage import live_curves as live_curves
