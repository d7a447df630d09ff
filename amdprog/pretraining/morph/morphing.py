# MOVED
from amdprog.pretraining.morphing import Frames as Frames
from amdprog.pretraining.morphing import Morphing as Morphing
from amdprog.pretraining.morphing import Volume as Volume
