"""What a scan's path says, read with a pattern such as `{patient}/{eye}/{date}`."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from string import ascii_lowercase, digits

import pandas as pd

from amdprog.cohort.cells import eye
from amdprog.cohort.covariates import is_personal
from amdprog.cohort.dates import parse_dates, readings_of
from amdprog.cohort.index.rows import Cells
from amdprog.cohort.problems import Findings
from amdprog.cohort.sheet import snake_case
from amdprog.errors import InputError

_TOKEN = re.compile(r"(\{[^{}]*\}|\*\*/|\*+)")
_SUFFIX = re.compile(r"\.[a-z]\w*(\.gz)?$", re.IGNORECASE)
_EYE = r"(?<![a-z])(?P<cell>o[ds]|[rl]e?|(?:right|left)(?:[ _-]?eye)?)"
_DAY_OR_MONTH = r"(?:\d\d?|[a-z]{3,9})"
_DATE = (
    r"\d{8}|\d{4}[-._ ]\d\d?[-._ ]\d\d?|\d\d?[a-z]{3}\d{4}|"
    rf"{_DAY_OR_MONTH}[-._ ]{_DAY_OR_MONTH}[-._ ]\d{{4}}"
)
_TIME = r"(?:[t_ -]?\d\d[-.:]?\d\d(?:[-.:]?\d\d)?)?"
_DATE_FIELDS = {
    "YYYY": ("%Y", r"\d{4}"),
    "YY": ("%y", r"\d\d"),
    "MMM": ("%b", "[a-z]{3}"),
    "MM": ("%m", r"\d\d?"),
    "DD": ("%d", r"\d\d?"),
}
_DATE_FIELD = re.compile(f"({'|'.join(_DATE_FIELDS)})")


@dataclass(frozen=True)
class _Token:
    """A part of a pattern: the text that it fits, and the characters that may not follow it."""

    regex: re.Pattern[str]
    column: str = ""
    not_before: str = ""
    is_free_text: bool = False

    def fits(self, path: str, start: int) -> Iterator[tuple[Cells, int]]:
        """Each way to fit from `start` on: the cell that it gives, and where it ends."""
        for end in range(start, len(path) + 1) if self.regex.match(path, start) else ():
            if (match := self.regex.fullmatch(path, start, end)) and (
                end == len(path) or path[end].lower() not in self.not_before
            ):
                yield ({self.column: match["cell"].strip()} if self.column else {}), end


class PathPattern:
    """Fits the start of a path, in every way that it can."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.columns: list[str] = []
        self._date_format = ""
        parts = _TOKEN.split(text.replace("\\", "/").removeprefix("./").strip("/"))
        self._tokens = [self._translate(part) for part in parts if part]
        if not self.columns:
            raise self._error("it names no column. Write it as '{patient}/{eye}/{date}'")
        if any(a.is_free_text and b.is_free_text for a, b in pairwise(self._tokens)):
            raise self._error("nothing shows where a field ends. Put the text between them in it")

    def read(
        self, paths: list[Path], folder: Path, date_order: str | None
    ) -> dict[Path, list[Cells]]:
        """The readings of each path that fits. A date that is false or in doubt is blank."""
        found = {path: fits for path in paths if (fits := self._readings(path, folder))}
        readings = [cells for fits in found.values() for cells in fits]
        if "date" in self.columns:
            texts = pd.Series([cells["date"] for cells in readings], dtype=object)
            dates = parse_dates(texts, date_order, Findings()).dt.strftime("%Y-%m-%d").fillna("")
            for cells, date in zip(readings, dates, strict=True):
                cells["date"] = date
        return {path: _distinct(fits) for path, fits in found.items()}

    def _readings(self, path: Path, folder: Path) -> list[Cells]:
        whole = path.relative_to(folder).as_posix()
        stem = whole if path.is_dir() else _SUFFIX.sub("", whole)
        readings = self._fit(stem) or self._fit(whole)
        for cells in readings:
            if "eye" in cells:
                cells["eye"] = eye(cells["eye"])
            if "date" in cells:
                cells["date"] = self._date(cells["date"])
        # Digits that only look like a date, as in a date's tail and a time, are no second reading.
        return [cells for cells in readings if _is_date(cells.get("date"))] or readings

    def _fit(self, path: str) -> list[Cells]:
        ends: dict[int, list[Cells]] = {0: [{}]}
        for token in self._tokens:
            starts, ends = ends, defaultdict(list)
            for start, so_far in starts.items():
                for cell, end in token.fits(path, start):
                    ends[end] = _distinct([*ends[end], *(cells | cell for cells in so_far)])
        return [cells for end in ends if path[end : end + 1] in ("", "/") for cells in ends[end]]

    def _date(self, text: str) -> str:
        if self._date_format:
            with suppress(ValueError):
                return datetime.strptime(text, self._date_format).date().isoformat()
            return ""
        # No month is 19 or 20, so the year's place in eight digits is never in doubt.
        return re.sub(r"^(\d\d)(\d\d)((19|20)\d\d)$", r"\1-\2-\3", text.replace("_", "-"))

    def _translate(self, token: str) -> _Token:
        if token == "**/":
            return _Token(_compile("([^/]+/)*"))
        if token.startswith("*"):
            return _Token(_compile("[^/]*"), is_free_text=True)
        if not _TOKEN.fullmatch(token):
            if set(token) & set("{}"):
                raise self._error("a brace has no partner. Write each field as {name}")
            return _Token(_compile(re.escape(token)))
        name, _, form = token[1:-1].partition(":")
        name = snake_case(name)
        if not name.isidentifier() or name in ("scan", "series") or is_personal(name):
            raise self._error(f"{token} cannot be a column of the table. Write * to skip that part")
        if name in self.columns:
            raise self._error(f"{token} stands twice. Write * for one of them")
        self.columns.append(name)
        if name == "date":
            day = self._translate_date(form) if form else _DATE
            return _Token(_compile(rf"(?<!\d)(?P<cell>{day}){_TIME}"), name, digits)
        if form:
            raise self._error(f"only the date takes a form. Write {{{name}}}")
        if name == "eye":
            return _Token(_compile(_EYE), name, ascii_lowercase)
        return _Token(_compile("(?P<cell>[^/]+)"), name, is_free_text=True)

    def _translate_date(self, form: str) -> str:
        tokens = _DATE_FIELD.split(form.upper())
        if sorted(token[0] for token in tokens[1::2]) != list("DMY") or "%" in form:
            raise self._error("write the date's form with YYYY or YY, MM or MMM, and DD")
        codes, regexes = zip(*(_DATE_FIELDS.get(t, (t, re.escape(t))) for t in tokens), strict=True)
        self._date_format = "".join(codes)
        # With no marks between them, 2018111 could be January or November.
        return "".join(regexes) if all(tokens[2:-1:2]) else "".join(regexes).replace(r"\d?", r"\d")

    def _error(self, cause: str) -> InputError:
        return InputError(f"--pattern '{self.text}': {cause}.")


def _compile(regex: str) -> re.Pattern[str]:
    return re.compile(regex, re.IGNORECASE)


def _distinct(readings: list[Cells]) -> list[Cells]:
    return list({tuple(cells.values()): cells for cells in readings}.values())


def _is_date(text: str | None) -> bool:
    return bool(text and readings_of(text))
