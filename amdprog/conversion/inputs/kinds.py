# MOVED
from amdprog.conversion.inputs import INPUTS as INPUTS
from amdprog.conversion.inputs import from_table as from_table
