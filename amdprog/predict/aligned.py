# MOVED
from amdprog.preprocessing.alignment import align_scans as align  # noqa: F401
from amdprog.preprocessing.prepare import PreparedScan as GivenScan  # noqa: F401
