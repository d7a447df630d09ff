# MOVED
from amdprog.next_visit.report import save_next_visit_picture as save_outlook_picture
