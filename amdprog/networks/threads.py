# MOVED
from amdprog.networks.cpu.compiling import configure_threads as settle_threads
