# MOVED
from amdprog.conversion.covariates import FELLOW_EYE as FELLOW_EYE
from amdprog.conversion.covariates import clinical_facts as clinical_facts
from amdprog.conversion.covariates import earlier_visits as earlier_visits
