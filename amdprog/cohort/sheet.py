"""The table in a CSV file or a workbook as people save it: its sheet, header and cells as text."""

import csv
import datetime
import io
import math
import posixpath
import re
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from string import digits
from xml.etree import ElementTree

import pandas as pd
from charset_normalizer import from_bytes
from python_calamine import CalamineError, CalamineWorkbook, CellError

from amdprog.cohort.cells import NOT_COMPUTED, eye
from amdprog.cohort.dates import report_swaps
from amdprog.cohort.problems import Findings, count, refuse, setting
from amdprog.errors import InputError
from amdprog.params import TableParams

KEYS = ["patient", "eye", "date"]
EYE_DATES = ["conversion_date", "first_injection"]
LAST_GRADED = "last_graded"
# In a table that `index` made, the date of the grade that a scan was given.
GRADE_DATE = "date_in_grades"
# In such a table, whether `amdprog suggest` had flagged the eye.
FLAGGED_IN_QUEUE = "flagged_in_queue"
OUTCOME_DATES = [*EYE_DATES, LAST_GRADED, "death_date"]
# What a sheet with a row for each eye may call that column.
LAST_GRADED_NAMES = re.compile(
    r"(date_(of_)?)?(last(_?(graded|visit|seen|follow_?up|fu|exam|dry|iamd))+|censor(ing)?)(_date)?"
)
_USUAL_NAMES = {
    "patient": "patient_id",
    "eye": "laterality",
    "date": "visit_date",
    "sex": "gender",
    "death_date": "date_of_death",
}
_DELIMITERS = ",;\t|"
_HEADER_WITHIN_ROWS = 50
_LINE_BREAK = re.compile(r"\r\n?|\n")
_FORMULA = re.compile(rb"<(\w+:)?f[ >/]")
MAX_TABLE_MB = 200
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
TextRows = list[list[str]]


def read_sheet(
    path: Path,
    settings: TableParams,
    findings: Findings,
    required: Iterable[str] = (),
    *,
    keys: list[str] = KEYS,
) -> pd.DataFrame:
    """Read every cell as text. The index is the row's number, as a spreadsheet shows it.

    Columns take our names where they have one, and otherwise their own in snake case.
    """
    lines, top = read_text_rows(path, settings, keys)
    header = lines[top]
    names = _name_columns(header, settings)
    _check_header(path, top + 1, header, names, [*keys, *required])

    first = next(index for index, name in enumerate(names) if name)
    rows, remarks = {}, []
    for number, cells in enumerate(lines[top + 1 :], top + 2):
        cells += [""] * (len(header) - len(cells))
        filled = sum(map(bool, cells))
        if filled == 1 and cells[first] and names[first] != "scan":
            remarks.append(number)
        elif set(cells[len(header) :]) - {"", NOT_COMPUTED}:
            findings.problem(
                number,
                f"has {len(cells)} cells under a header of {len(header)}. "
                "Put quotation marks around any cell that holds the separator.",
            )
        elif filled and cells != header:
            rows[number] = cells[: len(header)]
    if not rows:
        refuse(path, findings.in_order())
        raise InputError(f"{path}: has no rows under its header. Add one row a visit.")
    findings.note("Skipped as remarks, since only one cell is filled", remarks)
    sheet = pd.DataFrame(list(rows.values()), pd.Index(rows, name="row"), names, dtype=object)
    if path.suffix.lower() in _WORKBOOKS:
        for name, column in sheet.items():
            if name in ("date", *OUTCOME_DATES):
                report_swaps(column, findings)
    return sheet.loc[:, sheet.columns != ""]


def read_text_rows(
    path: Path, settings: TableParams, keys: list[str] = KEYS
) -> tuple[TextRows, int]:
    """All the rows of the sheet that holds the table, and the index of its header."""
    lines = _text_rows(path, settings, keys)
    if not any(map(any, lines)):
        raise InputError(f"{path}: is empty. It needs a header row, then one row a visit.")
    return lines, _find_header(lines, settings)[1]


def settings_that_fit(path: Path, settings: TableParams) -> TableParams:
    """The settings, less a sheet or columns that they name and this file lacks."""
    _check_size(path)
    sheets = _read_workbook(path) if settings.sheet and path.suffix.lower() in _WORKBOOKS else {}
    if str(settings.sheet).casefold() not in map(str.casefold, sheets):
        settings = settings.model_copy(update={"sheet": None})
    lines, top = read_text_rows(path, settings, KEYS[:2])
    header = set(map(snake_case, lines[top]))
    columns = {ours: name for ours, name in settings.columns.items() if snake_case(name) in header}
    return settings.model_copy(update={"columns": columns})


def _text_rows(path: Path, settings: TableParams, keys: list[str]) -> TextRows:
    _check_size(path)
    try:
        if path.suffix.lower() in _WORKBOOKS:
            return _choose_sheet(path, _read_workbook(path), settings, keys)
        text = _read_text(path)
    except OSError as error:
        raise InputError(f"{path}: cannot be opened ({error}). Check who may read it.") from error

    def keys_found(delimiter: str) -> tuple[int, int]:
        lines = _split_text(path, text[:100_000], delimiter, strict=False)
        keys, top = _find_header(_tidied(lines), settings)
        return keys, len(lines[top]) if lines else 0

    delimiter = max(_DELIMITERS, key=keys_found)
    as_written = _split_text(path, text, delimiter)
    lines = _tidied(as_written)
    names = _name_columns(lines[_find_header(lines, settings)[1]], settings) if lines else []
    if "eye" in names:
        _refuse_swallowed_rows(path, as_written, delimiter, names.index("eye"))
    return lines


def _check_size(path: Path) -> None:
    if not path.is_file():
        cause = "is a folder" if path.is_dir() else "no such file"
        raise InputError(f"{path}: {cause}. Name a CSV or Excel table.")
    if path.stat().st_size > MAX_TABLE_MB * 1e6:
        raise InputError(
            f"{path}: larger than the limit of {MAX_TABLE_MB} MB for a table. "
            "Check that it is the right file, or remove the columns that are not needed."
        )


def _read_text(path: Path) -> str:
    # A table of IDs and numbers is not prose, so the library's sense of language gets no vote.
    matches = from_bytes(path.read_bytes(), cp_isolation=_ENCODINGS, threshold=math.inf)
    match = min(matches, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
    if match is None or "\0" in str(match):
        raise InputError(f"{path}: not a text table. Save it as CSV (UTF-8) or as .xlsx.")
    return str(match)


def _split_text(path: Path, text: str, delimiter: str, *, strict: bool = True) -> TextRows:
    """Split CSV text. Unless `strict`, a quote that is never closed swallows the rows below."""
    lines: TextRows = []
    try:
        for row in csv.reader(
            io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=strict
        ):
            lines.append(row)
    except csv.Error as error:
        raise InputError(
            f"{path}: row {len(lines) + 1} is not valid CSV ({error}). Fix its quotation marks."
        ) from error
    return lines


def _refuse_swallowed_rows(path: Path, lines: TextRows, delimiter: str, eye_column: int) -> None:
    """Two stray quotation marks make one cell of all the rows between them."""
    for number, cells in enumerate(lines, 1):
        if long_cell := next((cell for cell in cells if _LINE_BREAK.search(cell)), None):
            plain = [c if _LINE_BREAK.search(c) else c.replace(delimiter, " ") for c in cells]
            inner = [line.split(delimiter) for line in _LINE_BREAK.split(delimiter.join(plain))]
            rows = sum(len(line) > eye_column and _is_eye(line[eye_column]) for line in inner)
            if rows > 1:
                start = _LINE_BREAK.split(f'"{long_cell}')[0][:30]
                raise InputError(
                    f"{path}: in row {number}, the cell that starts with {start} spans "
                    f"{rows} rows of the table, as its quotation mark is closed only "
                    f"{count(len(inner) - 1, 'line')} below. Remove both marks."
                )


def _is_eye(cell: str) -> bool:
    with suppress(ValueError):
        return bool(eye(_tidy(cell).strip('"')))
    return False


def _read_workbook(path: Path) -> dict[str, TextRows]:
    try:
        with CalamineWorkbook.from_path(path) as book:
            merges = path.suffix.lower() != ".ods"  # The library cannot tell them there.
            sheets = {name: _sheet_rows(book, name, merges) for name in book.sheet_names}
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            for name, row, column in _formulas_without_result(path):
                lines = sheets[name]
                lines += [[] for _ in range(row + 1 - len(lines))]
                lines[row] += [""] * (column + 1 - len(lines[row]))
                lines[row][column] = NOT_COMPUTED
        return sheets
    except (CalamineError, zipfile.BadZipFile, ElementTree.ParseError, KeyError) as error:
        raise InputError(
            f"{path}: cannot be read as a workbook ({error}). "
            "Save it again without a password, as .xlsx or as CSV."
        ) from error


def _sheet_rows(book: CalamineWorkbook, name: str, merges: bool) -> TextRows:
    sheet = book.get_sheet_by_name(name, load_merged_cells=merges)
    rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    lines = [[_text(cell) for cell in row] for row in rows]
    # A cell merged down several rows, such as a patient's ID, holds for each of them.
    for (top, left), (bottom, _) in (merges and sheet.merged_cell_ranges) or ():
        for row in lines[top + 1 : bottom + 1]:
            if left < len(row):
                row[left] = lines[top][left]
    return lines


def _formulas_without_result(path: Path) -> Iterator[tuple[str, int, int]]:
    """The sheet, row and column of each, from zero. The library would read them as blanks.

    A script stores no result for a formula, or a zero and a request to compute it on opening.
    """
    with zipfile.ZipFile(path) as archive:
        book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        files = {link.attrib["Id"]: link.attrib["Target"] for link in links}
        is_stale = any(c.get("fullCalcOnLoad") in ("1", "true") for c in book.iterfind("{*}calcPr"))
        for sheet in book.iterfind("{*}sheets/{*}sheet"):
            link = next(value for key, value in sheet.items() if key.endswith("}id"))
            xml = archive.read(posixpath.join("xl", files[link]).lstrip("/"))
            if not _FORMULA.search(xml):
                continue
            for cell in ElementTree.fromstring(xml).iterfind(".//{*}c[@r]"):
                result = cell.findtext("{*}v")
                is_text = cell.get("t") == "inlineStr" or (cell.get("t") == "str" and result == "")
                missing = (not result and not is_text) or (is_stale and result == "0")
                if missing and cell.find("{*}f") is not None:
                    yield sheet.attrib["name"], *_position(cell.attrib["r"])


def _position(reference: str) -> tuple[int, int]:
    """The row and column of a cell such as AB12, from zero."""
    letters = reference.rstrip(digits)
    column = sum(26**n * (ord(letter) - ord("A") + 1) for n, letter in enumerate(letters[::-1]))
    return int(reference[len(letters) :]) - 1, column - 1


def _choose_sheet(
    path: Path, book: dict[str, TextRows], settings: TableParams, keys: list[str]
) -> TextRows:
    if settings.sheet is None:
        found = {name: _find_header(lines, settings)[0] for name, lines in book.items()}
        chosen = [name for name in book if found[name] == max(len(keys), *found.values())]
        chosen = chosen or [max(book, key=lambda name: (found[name], bool(book[name])))]
        cause = "several sheets hold such a table"
    else:
        chosen = [name for name in book if name.casefold() == settings.sheet.casefold()]
        cause = f"has no sheet '{settings.sheet}'"
    if len(chosen) != 1:
        raise InputError(
            f"{path}: {cause}. Save one of {', '.join(map(repr, chosen or book))} by itself, or, "
            f"for the visits table, name it with {setting('table.sheet', 'NAME', '--sheet NAME')}."
        )
    return book[chosen[0]]


def _text(cell: object) -> str:
    if isinstance(cell, CellError):
        return cell.value
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return cell.isoformat() if isinstance(cell, datetime.date) else _tidy(str(cell))


def _tidied(lines: TextRows) -> TextRows:
    return [[_tidy(cell) for cell in line] for line in lines]


def _tidy(cell: str) -> str:
    """Drop padding, invisible marks, and the two wrappers that make a spreadsheet keep text."""
    cell = cell.replace("\u200b", "").replace("\ufeff", "").strip()
    if cell.startswith('="') and cell.endswith('"'):
        return cell[2:-1]
    return cell.removeprefix("'")


def _find_header(lines: TextRows, settings: TableParams) -> tuple[int, int]:
    """The most key columns that one row names, and that row's index."""
    scores = [
        (len(set(KEYS) & set(_name_columns(row, settings))), sum(map(bool, row)) > 2, -index)
        for index, row in enumerate(lines[:_HEADER_WITHIN_ROWS])
    ]
    keys, _, index = max(scores, default=(0, False, 0))
    return keys, -index


def _name_columns(header: list[str], settings: TableParams) -> list[str]:
    names = [snake_case(cell) for cell in header]
    mapped = {snake_case(theirs): ours for ours, theirs in settings.columns.items()}
    # A mapped column displaces one that happens to bear our name.
    taken = {ours for theirs, ours in mapped.items() if theirs in names}
    names = [mapped.get(name, "" if name in taken else name) for name in names]
    usual = {theirs: ours for ours, theirs in _USUAL_NAMES.items() if ours not in names}
    return [usual.get(name, name) for name in names]


def _check_header(
    path: Path, row: int, header: list[str], names: list[str], required: list[str]
) -> None:
    if missing := [name for name in required if name not in names]:
        shown = ", ".join(repr(cell[:30]) for cell in header[:20] if cell)
        raise InputError(
            f"{path}: no column for {', '.join(missing)}; row {row} has {shown}. "
            f"Add or rename it, or map its name with {mapping_hint(missing[0])}."
        )


def snake_case(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.casefold().replace("μ", "u")).strip("_")


def column_named(name: str, sheet: pd.DataFrame, settings: TableParams) -> str:
    """What `read_sheet` calls the column that a user calls `name`, by their name for it or ours."""
    name = snake_case(name)
    mapped = {
        snake_case(n): ours for ours, theirs in settings.columns.items() for n in (ours, theirs)
    }
    usual = {theirs: ours for ours, theirs in _USUAL_NAMES.items()}
    return name if name in sheet else mapped.get(name) or usual.get(name, name)


def mapping_hint(column: str) -> str:
    return setting("table.columns", f"{{{column}: NAME}}", f"--column {column}=NAME")


def refuse_repeats(path: Path, sheet: pd.DataFrame, used: Iterable[str]) -> None:
    if twice := sorted(set(sheet.columns[sheet.columns.duplicated()]) & set(used)):
        raise InputError(f"{path}: two columns are named '{twice[0]}'. Rename or remove one.")


def with_repeats_numbered(sheet: pd.DataFrame) -> pd.DataFrame:
    """A second column named comment becomes comment_2."""
    repeat = sheet.columns.to_series().groupby(level=0).cumcount()
    return sheet.set_axis([f"{name}_{n + 1}" if n else name for name, n in repeat.items()], axis=1)
