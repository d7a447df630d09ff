# MOVED
from amdprog.simulation.lesions import Signs as Signs
