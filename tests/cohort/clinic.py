"""A clinic's folder of tiny scans, its grades, and the table that `index` makes of them."""

import csv
from dataclasses import dataclass
from pathlib import Path

from amdprog.cohort.index import index_visits
from amdprog.params import TableParams
from amdprog.scans.write import write_nrrd
from tests.cohort.sheets import small_scan, write

PER_VISIT = "patient,eye,date,diagnosis"


@dataclass
class Clinic:
    folder: Path

    @property
    def table(self):
        return self.folder / "visits.csv"

    def scan(self, *visits, name="v", **header):
        for visit in visits:
            write_nrrd(self.folder / f"exports/{visit}/{name}.nrrd", small_scan(0, **header))

    def grade(self, *lines):
        write(self.folder, *lines, name="grades.csv")

    def index(self, pattern="{patient}/{eye}/{date}", within=7, keep=(), **settings):
        grades = sorted([*self.folder.glob("grades.*"), *self.folder.glob("queue*")])
        return index_visits(
            self.folder / "exports",
            self.table,
            TableParams(**settings),
            pattern=pattern,
            grades=grades,
            within_days=within,
            keep=keep,
        ).report

    def rows(self, columns="patient date diagnosis"):
        with self.table.open(encoding="utf-8") as file:
            rows = list(csv.DictReader(file))
        return [" ".join(row[name] or "-" for name in columns.split()) for row in rows]

    def edit(self, *replacements):
        text = self.table.read_text(encoding="utf-8")
        for old, new in replacements:
            assert old in text
            text = text.replace(old, new)
        self.table.write_text(text, encoding="utf-8")

    def delete(self, start):
        lines = self.table.read_text().splitlines(keepends=True)
        self.table.write_text("".join(line for line in lines if not line.startswith(start)))
