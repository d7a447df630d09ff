# MOVED
from amdprog.training.storage import Checkpoint as Checkpoint
from amdprog.training.storage import State as State
