# MOVED
from amdprog.evaluation.bootstrap import weighted_mean as weighted_mean
from amdprog.evaluation.censoring import FollowUp as FollowUp
