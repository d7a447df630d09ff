# MOVED
from amdprog.retina.resample import Matrix as Matrix
from amdprog.retina.resample import gaussian as gaussian
from amdprog.retina.resample import window as window
from amdprog.retina.resample import resizing as resizing
