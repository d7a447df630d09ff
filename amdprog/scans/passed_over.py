# MOVED
from amdprog.scans.source import PassedOver as PassedOver
