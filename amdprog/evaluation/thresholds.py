# MOVED
from amdprog.evaluation.discrimination import sensitivity_specificity as sensitivity_specificity
from amdprog.evaluation.discrimination import youden_threshold as youden_threshold
