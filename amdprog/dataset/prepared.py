# MOVED
from amdprog.preprocessing.study_data import pretraining_visits as pretraining_visits
from amdprog.preprocessing.study_data import read_visits_with_crops as read_visits_with_crops
from amdprog.preprocessing.study_data import refuse_if_seen as refuse_if_seen
from amdprog.preprocessing.study_data import trained_on as trained_on
from amdprog.preprocessing.study_data import visits_with_roles as visits_with_roles
