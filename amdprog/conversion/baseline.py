# MOVED
from amdprog.conversion.baselines import BASELINE_SIZE as BASELINE_SIZE
from amdprog.conversion.baselines import baseline_vectors as baseline_vectors
