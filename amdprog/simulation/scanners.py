# MOVED
from amdprog.simulation.imaging import DEEP as DEEP
from amdprog.simulation.imaging import SCANNERS as SCANNERS
from amdprog.simulation.imaging import SHARP as SHARP
from amdprog.simulation.imaging import Scanner as Scanner
