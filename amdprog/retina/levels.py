# MOVED
from amdprog.retina.maps import GreyLevels as Levels
from amdprog.retina.maps import find_levels as grey_levels
