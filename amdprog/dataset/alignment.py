from amdprog.preprocessing.alignment import _align_or_recall
from amdprog.runtime.work import Work
from amdprog.study import Study
from amdprog.tables import Row


def align_eye(visits: list[Row], study: Study, work: Work) -> list[Row]:  # OLD
    return list(_align_or_recall(visits[0], visits, study, work))
