# MOVED
from amdprog.retina.signs import Picture as Picture
from amdprog.retina.signs import AXIAL_UM as AXIAL_UM
from amdprog.retina.signs import LATERAL_UM as LATERAL_UM
from amdprog.retina.signs import ROWS as ROWS
from amdprog.retina.signs import CENTRE_ROW as CENTRE_ROW
from amdprog.retina.signs import network_input as network_input
from amdprog.retina.signs import rescale as rescale
from amdprog.retina.signs import straighten as straighten
from amdprog.retina.signs import centre_line as centre_line
