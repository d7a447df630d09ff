# MOVED
from amdprog.scans.scan import known_make as known_make
from amdprog.scans.scan import make_of as make_of
