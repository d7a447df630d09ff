# MOVED
from amdprog.retina.quality import MAX_APART_UM as MAX_APART_UM
from amdprog.retina.quality import disagreement as disagreement
