# MOVED
from amdprog.cohort.keys import read_keyed_table as read_keyed_table
