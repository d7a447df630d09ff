# MOVED
from amdprog.preprocessing.study_data import with_relative_paths as with_relative_paths
