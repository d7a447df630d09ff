# MOVED
from amdprog.retina.image import Volume as Volume
from amdprog.retina.image import best_path as best_path
from amdprog.retina.image import smooth as smooth
from amdprog.retina.image import sample as sample
