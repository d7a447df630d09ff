# MOVED
from amdprog.preprocessing.worst_scans import WorstScans as WorstScans
