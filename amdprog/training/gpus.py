# MOVED
from amdprog.training.devices import gpu_count as gpu_count
from amdprog.training.devices import own_gpu as own_gpu
from amdprog.training.devices import why_unusable as why_unusable
