"""The table that graders fill in, by hand or on the page."""

from pathlib import Path

import pandas as pd

from amdprog.cohort.queue import COLUMNS
from amdprog.predict.suggest.archive import FollowedEye
from amdprog.predict.suggest.examine import Suggestion
from amdprog.tables import write_table


def queue_row(eye: FollowedEye, found: Suggestion, *, simulated: bool) -> dict[str, str]:
    dating = found.dating
    last_clear, first_flagged = (
        "" if n is None else str(eye.visits[n].date)
        for n in (dating.last_clear, dating.first_converted)
    )
    return dict.fromkeys(COLUMNS, "") | {
        "patient": eye.patient,
        "eye": eye.side,
        "last_clear": last_clear,
        "first_flagged": first_flagged,
        "bscans": " ".join(map(str, found.bscans)),
        "note": dating.note + " Simulated data." * simulated,
        "key": found.key,
    }


def write_queue(path: Path, rows: list[dict[str, str]]) -> None:
    write_table(path, pd.DataFrame(rows, columns=COLUMNS))
