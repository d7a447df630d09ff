# MOVED
from amdprog.evaluation.bootstrap import Estimate as Estimate
from amdprog.evaluation.bootstrap import Flags as Flags
from amdprog.evaluation.bootstrap import Floats as Floats
from amdprog.evaluation.bootstrap import Resamples as Resamples
from amdprog.evaluation.bootstrap import estimate as estimate
from amdprog.evaluation.bootstrap import p_value as p_value
from amdprog.evaluation.bootstrap import ratio as ratio
