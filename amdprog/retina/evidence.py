# MOVED
from amdprog.retina.layer_network import ROW_UM as ROW_UM
from amdprog.retina.layer_network import COLUMN_UM as COLUMN_UM
from amdprog.retina.layer_network import ROWS_PER_CELL as ROWS_PER_CELL
from amdprog.retina.layer_network import Network as Network
from amdprog.retina.layer_network import SHIPPED as SHIPPED
from amdprog.retina.layer_network import Evidence as Evidence
from amdprog.retina.layer_network import normalised as normalised
