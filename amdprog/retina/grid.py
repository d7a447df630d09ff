# MOVED
from amdprog.retina.image import ScaledImage as Grid
from amdprog.retina.image import at_ascans as resample
