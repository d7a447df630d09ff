# MOVED
from amdprog.training.augmentation import Views as Views
from amdprog.training.augmentation import stack as stack
