# MOVED
from amdprog.training.stage import SCRATCH as SCRATCH
from amdprog.training.stage import training_run as training_run
