# MOVED
from amdprog.runtime.parallel import Task as Task
from amdprog.runtime.parallel import Result as Result
from amdprog.runtime.parallel import on_cluster as on_cluster
