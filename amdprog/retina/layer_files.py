# MOVED
from amdprog.retina.layer_sources import FORMAT_VERSION as FORMAT_VERSION
from amdprog.retina.layer_sources import save_layers as save_layers
from amdprog.retina.layer_sources import load_layers as load_layers
