# MOVED
from amdprog.retina.sequence import MAX_SEARCH_UM as MAX_SEARCH_UM
from amdprog.retina.sequence import roughness_um as roughness_um
from amdprog.retina.sequence import sideways_jump as sideways_jump
