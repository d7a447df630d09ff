# MOVED
from amdprog.compare.features import score_features as score_features
