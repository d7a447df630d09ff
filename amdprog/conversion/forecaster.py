# MOVED
from amdprog.conversion.calibration import Forecaster as Forecaster
