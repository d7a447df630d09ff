# MOVED
from amdprog.evaluation.tasks import forecast_auc as forecast_auc
