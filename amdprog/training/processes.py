# MOVED
from amdprog.training.distributed import process_count as count
from amdprog.training.distributed import rank as rank
