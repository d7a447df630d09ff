# MOVED
from amdprog.conversion.covariates import FELLOW_EYE as FELLOW_EYE
from amdprog.conversion.covariates import clinical_facts as clinical_facts
from amdprog.conversion.covariates import earlier_visits as earlier_visits
from amdprog.conversion.covariates import table_data_of as records_of  # noqa: F401
