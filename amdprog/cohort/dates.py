"""A column of dates in any usual spelling. Day and month are never guessed."""

import re
from collections import defaultdict
from contextlib import suppress
from datetime import date, timedelta
from functools import cache

import pandas as pd

from amdprog.cohort.cells import is_blank
from amdprog.cohort.problems import Findings, setting

_MONTHS = "january february march april may june july august september october november december"
_TIME = re.compile(
    r"(t|[\s,:]+)\d{1,2}:\d\d(:\d\d([.,]\d+)?)?\s*([ap]m)?\s*"
    r"(?P<zone>z|(utc|gmt)?([+-][\d:]+)?)$"
)
_WEEKDAY = r"(mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?\b\.?,?"
_FILLER = re.compile(rf"^{_WEEKDAY}|(?<=\d)(st|nd|rd|th)\b|(?<=\s)of\b")
# One mark between two fields, and none around them: 2020-01-01- is an open range, not a day.
_FIELD, _MARK = r"(\d+(?!\d)|[a-z]+(?![a-z]))", r"\s*(?:\.,|[,./–-])?\s*"
_THREE_FIELDS = re.compile(_MARK.join([_FIELD] * 3))
_ORDINARY_SINCE = pd.Timestamp(2001, 1, 1)
_YEAR = pd.Timedelta(days=365)
_EXCEL_DAY_ZERO = date(1899, 12, 30)
_YEARS = range(1900, 2200)
_ORDER_SETTING = setting("table.date_order", "dmy", "--date-order dmy")

Readings = dict[str, date]
"""The date that a cell would be in each order of fields that fits it; "any" if order is moot."""


def parse_dates(cells: pd.Series, order: str | None, findings: Findings) -> pd.Series:
    """Read a column as timestamps, with NaT for a blank or refused cell.

    Without `order`, 03/04/2021 is read only if the column's other dates of that spelling leave one
    order possible. 13.04.2021 is no evidence about it, as another person may have typed that.
    """
    dates: dict[int, date] = {}
    by_spelling: dict[str, dict[int, Readings]] = defaultdict(dict)
    readings_once = cache(readings_of)
    for row, cell in cells.items():
        if is_blank(cell):
            continue
        readings = readings_once(cell)
        if not readings:
            blank = "" if cells.name == "date" else ", or leave the cell blank if there is none"
            findings.problem(
                row, f"{cells.name} {cell!r} is not a date. Write it as 2021-03-14{blank}."
            )
        elif known := readings.get("any") or readings.get(order or ""):
            dates[row] = known
        elif order:
            findings.problem(
                row,
                f"{cells.name} {cell!r} does not fit the date order that was set, {order}. "
                "Write it as 2021-03-14.",
            )
        else:
            by_spelling[re.sub(r"\d", "", _bare(cell))][row] = readings
    for group in by_spelling.values():
        dates |= _in_one_order(group, cells, findings)
    return pd.Series(dates, index=cells.index, dtype="datetime64[ns]")


def readings_of(cell: str) -> Readings:
    return _readings(_bare(cell))


def has_time_zone(cell: str) -> bool:
    """Such a cell is an instant, often in UTC, and the clinic's day may be the next or the last."""
    time = _TIME.search(cell.casefold())
    return bool(time and time["zone"])


def is_unlikely(dates: pd.Series) -> pd.Series:
    """Whether each date is before volume scans were made, or in the future in any time zone."""
    return (dates < _ORDINARY_SINCE) | (dates > pd.Timestamp.now() + pd.Timedelta(days=1))


def without_placeholders(events: pd.Series, visits: pd.Series, findings: Findings) -> pd.Series:
    """Report and blank the event dates that stand for "none", as 2099-12-31 and 1900-01-01 do."""
    placeholder = is_unlikely(events)
    if _were_moved(visits):
        placeholder &= ~events.between(visits.min() - _YEAR, visits.max() + _YEAR)
    for row, day in events[placeholder].items():
        findings.problem(
            row,
            f"{events.name} {day:%Y-%m-%d} is {_why_unlikely(day)}, so it looks like a "
            "placeholder. Correct it, or leave the cell blank if this has not happened.",
        )
    return events.mask(placeholder)


def without_placeholder_visits(visits: pd.Series, findings: Findings) -> pd.Series:
    """Report and blank the unlikely visit dates that are decades from the rest of the table."""
    far = (visits.dt.year - visits.dropna().dt.year.median()).abs() > 15
    placeholder = is_unlikely(visits) & far & (not _were_moved(visits))
    for row, day in visits[placeholder].items():
        findings.problem(
            row,
            f"date {day:%Y-%m-%d} is {_why_unlikely(day)} and far from the other visits. "
            "Correct it, or delete the row.",
        )
    return visits.mask(placeholder)


def _were_moved(visits: pd.Series) -> bool:
    """Some anonymisers move a whole cohort into another century."""
    return bool(is_unlikely(visits.dropna()).mean() > 0.5)


def _why_unlikely(day: pd.Timestamp) -> str:
    return f"before {_ORDINARY_SINCE.year}" if day < _ORDINARY_SINCE else "in the future"


def report_swaps(cells: pd.Series, findings: Findings) -> None:
    """Spot a workbook's column that Excel imported with day and month the wrong way round.

    It swaps the two wherever the day is 12 or less, and leaves the other dates as text.
    """
    converted = cells.str.extract(r"^\d{4}-\d\d-(\d\d)").dropna().astype(int)[0]
    left = cells.str.extract(r"^(\d\d?)[./-](\d\d?)[./-]\d\d").dropna().astype(int).max(axis=1)
    if len(converted) >= 5 and len(left) >= 5 and converted.max() <= 12 < left.min():
        findings.problem(
            converted.index[0],
            f"Excel seems to have swapped day and month in the column {cells.name}: each date "
            "that could be swapped is a date cell, and each other one is text. "
            "Import the column again from its source, as text.",
        )


def _in_one_order(
    group: dict[int, Readings], cells: pd.Series, findings: Findings
) -> dict[int, date]:
    """Read the dates of one spelling in the order that fits them all, or say why none does."""
    orders = set.intersection(*map(set, group.values()))
    options = {row: {found[order] for order in orders or found} for row, found in group.items()}
    if not orders:
        fits = {o: [row for row in group if o in group[row]] for o in ("dmy", "mdy", "ymd")}
        usual = max(fits, key=lambda order: len(fits[order]))
        for row in group.keys() - fits[usual]:
            findings.problem(
                row,
                f"{cells.name} {cells[row]!r} is not in the order of most of its column, {usual}. "
                "Write it as 2021-03-14, and check the dates that the same person typed.",
            )
    elif unsure := [row for row in group if len(options[row]) > 1]:
        first, second, *_ = sorted(options[unsure[0]])
        findings.problem(
            unsure[0],
            f"{cells.name} {cells[unsure[0]]!r} may be {first:%d %B %Y} or {second:%d %B %Y}, and "
            f"the rest of the column does not show which. Set {_ORDER_SETTING}, or mdy for month "
            "first, or write the dates as 2021-03-14.",
        )
    elif len(orders) == 1:
        findings.note(
            f"Each {cells.name} spelled like {cells[min(group)]!r} is read in the order "
            f"{orders.pop()}, the only one that fits them all"
        )
    return {row: found.pop() for row, found in options.items() if len(found) == 1}


def _bare(cell: str) -> str:
    return _FILLER.sub("", _TIME.sub("", cell.casefold())).strip().removesuffix(".")


def _readings(text: str) -> Readings:
    if re.fullmatch(r"[3-5]\d{4}([.,]\d+)?", text):
        return {"any": _EXCEL_DAY_ZERO + timedelta(days=int(text[:5]))}
    if re.fullmatch(r"\d{8}", text):
        return _fit([text[:4], text[4:6], text[6:]], any="ymd")
    if not (match := _THREE_FIELDS.fullmatch(text)):
        return {}
    fields = list(match.groups())
    if len(fields[0]) == 4 and fields[0].isdigit():
        return _fit(fields, any="ymd")
    if fields[0].isalpha() or fields[1].isalpha():
        return _fit(fields, any="mdy" if fields[0].isalpha() else "dmy")
    readings = _fit(fields, dmy="dmy", mdy="mdy", ymd="ymd")
    # 21-03-14 may start with its year, but 31-03-14 cannot until that year comes.
    if readings.get("ymd", date.min) > date.today():
        del readings["ymd"]
    return readings


def _fit(fields: list[str], **orders: str) -> Readings:
    readings = {}
    for name, order in orders.items():
        year, month, day = (fields[order.index(letter)] for letter in "ymd")
        with suppress(ValueError):
            found = date(_year(year), _month(month), int(day))
            if found.year in _YEARS and len(day) <= 2:
                readings[name] = found
    return readings


def _year(text: str) -> int:
    return int(text) + (0 if len(text) != 2 else 2000 if int(text) < 70 else 1900)


def _month(text: str) -> int:
    named = (n for n, name in enumerate(_MONTHS.split(), 1) if name.startswith(text) and text[2:])
    return next(named, None) or int(text)
