# MOVED
from amdprog.conversion.heads.head import Scoring as Scoring
