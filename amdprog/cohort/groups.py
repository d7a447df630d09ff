# MOVED
from amdprog.cohort.splits import group_of_patient as group_of_patient
from amdprog.cohort.splits import group_of_visit as group_of_visit
