# MOVED
from amdprog.next_visit.model import NextVisit as Outlook
from amdprog.next_visit.model import check_months_ahead as check_reach
from amdprog.next_visit.model import predict_next_visit as look_ahead
