# MOVED
from amdprog.runtime.machine import reuse_freed_memory as reuse_freed_memory
