# MOVED
from amdprog.conversion.heads import HEADS as HEADS
