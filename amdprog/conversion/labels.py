# MOVED
from amdprog.conversion.likelihood import HORIZONS as HORIZONS
from amdprog.conversion.likelihood import INNER_FOLDS as INNER_FOLDS
from amdprog.conversion.likelihood import Labels as Labels
