# MOVED
from amdprog.evaluation.risks import EVENT_WORDS as EVENT_WORDS
from amdprog.evaluation.risks import EventWords as EventWords
