# MOVED
from amdprog.retina.measurements import MIN_DRUSEN_HEIGHT_UM as MIN_DRUSEN_HEIGHT_UM
from amdprog.retina.measurements import MAX_HEALTHY_GAP_UM as MAX_HEALTHY_GAP_UM
from amdprog.retina.measurements import MAX_FOCUS_WIDTH_UM as MAX_FOCUS_WIDTH_UM
from amdprog.retina.measurements import drusen_height_um as drusen_height_um
from amdprog.retina.measurements import foci_height_um as foci_height_um
