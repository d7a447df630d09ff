# MOVED
from amdprog.runtime.work import JOURNAL_VERSION as JOURNAL_VERSION
from amdprog.runtime.work import Journal as Journal
