# MOVED
from amdprog.retina.measurements import Shares as Shares
from amdprog.retina.measurements import Side as Side
from amdprog.retina.measurements import SIDES as SIDES
from amdprog.retina.measurements import RINGS_MM as RINGS_MM
from amdprog.retina.measurements import FundusView as Field
from amdprog.retina.measurements import Area as Area
from amdprog.retina.measurements import ring as ring
from amdprog.retina.measurements import CENTRAL_SQUARE as CENTRAL_SQUARE
