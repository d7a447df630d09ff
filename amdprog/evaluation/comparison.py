# MOVED
from amdprog.evaluation.comparisons import compare_predictions as compare_predictions
