# MOVED
from amdprog.reporting.generated import MorphPictures as MorphPictures
