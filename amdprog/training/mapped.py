# MOVED
from amdprog.training.storage import mapped_array as mapped_array
