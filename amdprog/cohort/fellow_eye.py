# MOVED
from amdprog.cohort.history import OTHER_EYE as OTHER_EYE
