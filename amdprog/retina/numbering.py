# MOVED
from amdprog.scans.scan import Flags as Flags
from amdprog.scans.scan import runs as runs
from amdprog.scans.scan import name_bscans as name_bscans
from amdprog.scans.scan import name_runs as name_runs
