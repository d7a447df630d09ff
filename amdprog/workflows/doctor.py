# MOVED
from amdprog.doctor import machine_facts as machine_facts
