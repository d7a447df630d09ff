"""Where a table's files are, and which of them DVC sees."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

import pandas as pd

from amdprog.cohort.cells import is_blank
from amdprog.cohort.keys import look_alike_key
from amdprog.cohort.problems import Findings, Problem
from amdprog.errors import printable
from amdprog.study import Study

_DRIVE_OR_SHARE = re.compile(r"[A-Za-z]:/|//[^/]")


def locate_column(cells: pd.Series, folder: Path, findings: Findings) -> pd.Series:
    """The path that each cell means, for a table in `folder`. Blank and refused cells become NaN.

    A path that leads nowhere stays as it is. Links stay links, as a format goes by its name.
    """
    typed = {row: c.strip('"').replace("\\", "/") for row, c in cells.items() if not is_blank(c)}
    paths = {row: _as_typed(folder, text) for row, text in typed.items()}
    lost = {row: typed[row] for row, path in paths.items() if not os.path.lexists(path)}
    search = _Search(folder, list(lost.values()))
    matches = {row: search.matches(text) for row, text in lost.items()}
    claims = Counter(file for _, file in {(_fold(lost[r]), f) for r in lost for f in matches[r]})
    found = []
    for row, files in matches.items():
        if len(files) == 1 and claims[files[0]] == 1:
            paths[row] = files[0]
            found.append(row)
        elif files:
            doubt = f"and also {files[1]}" if files[1:] else "which fits another path too"
            findings.problem(
                row,
                f"{cells.name} {typed[row]} fits {files[0]}, {doubt}. "
                "Write the exact path from the table's folder.",
                kind=f"{cells.name} has two matches",
            )
            del paths[row]
    findings.note(
        f"The {cells.name} is found under another drive, letter case or coding of accents", found
    )
    return pd.Series(paths, index=cells.index, dtype=object)


def why_missing(path: str) -> str:
    """What to tell the user about a path from `locate_column` that leads nowhere."""
    if _DRIVE_OR_SHARE.match(Path(path).as_posix()):
        return (
            "Its Windows drive or share is not on this computer or lacks the file, and the rest "
            "of the path is not beside the table. Write the path from the table's folder"
        )
    return "Correct the path"


def _as_typed(folder: Path, text: str) -> str:
    return os.path.normpath(text if _DRIVE_OR_SHARE.match(text) else folder / text)


def _fold(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()


class _Search:
    """Looks for paths as Windows and macOS do, for which letter case and accents' coding are moot.

    The start of a path on a drive or share may stand for the table's folder. Most paths on that
    drive must have the same start, or it may be what tells one patient from another.
    """

    def __init__(self, folder: Path, texts: list[str]) -> None:
        self._folder = folder
        self._entries: Callable[[Path], dict[str, list[Path]]] = cache(_entries)
        paths = [_parts(text) for text in texts if _DRIVE_OR_SHARE.match(text)]
        self._starts = Counter(parts[:n] for parts in paths for n in range(1, len(parts)))

    def matches(self, text: str) -> list[str]:
        if not _DRIVE_OR_SHARE.match(text):
            path = Path(_as_typed(self._folder, text))
            start = self._folder if path.is_relative_to(self._folder) else Path(path.anchor)
            return self._under(start, _parts(path.relative_to(start).as_posix()))
        parts = _parts(text)
        files = set()
        for n in range(1, len(parts)):
            if 2 * self._starts[parts[:n]] > self._starts[parts[:1]]:
                above = [up for up in self._folder.parents if _fold(up.name) == parts[n - 1]]
                for start in (self._folder, *above):
                    files.update(self._under(start, parts[n:]))
        return sorted(files)

    def _under(self, start: Path, parts: tuple[str, ...]) -> list[str]:
        found = [start]
        for part in parts:
            found = [entry for folder in found for entry in self._entries(folder).get(part, ())]
        return sorted(map(str, found))


def _parts(text: str) -> tuple[str, ...]:
    return tuple(filter(None, _fold(text).split("/")))


def _entries(folder: Path) -> dict[str, list[Path]]:
    entries: dict[str, list[Path]] = {}
    try:
        for entry in folder.iterdir():
            entries.setdefault(_fold(entry.name), []).append(entry)
    except OSError:  # A file, or a folder that may not be listed.
        return {}
    return entries


def linked_folders(visits: pd.DataFrame, scans: Path, study_root: Path) -> list[Path]:
    """The folders that DVC must watch besides `scans`, to see the files behind its links.

    Their paths go into Git. So for a link to one patient's scans it is a folder above that
    patient's, and none if that would hold the study.
    """
    folders = set()
    for link, own in _behind_links(visits, scans).items():
        if own["patient"].nunique() > 1:
            folders.add(link)
            continue
        target, patient = link.resolve(), look_alike_key(own["patient"].iloc[0])
        named = [path for path in target.parents if patient in look_alike_key(path.name)]
        if not study_root.is_relative_to(above := [target, *named][-1].parent):
            folders.add(above)
    return sorted(folders)


def dvc_problems(visits: pd.DataFrame, study: Study) -> list[Problem]:
    """The links behind which DVC would miss a corrected scan, and the files that would stop it."""
    if (dependencies := study.dependencies("preprocess")) is None:
        return []
    scans = Path(os.path.normpath(study.root / study.params.data.scans))
    folders = [path for path in dict.fromkeys([scans, *dependencies]) if path.is_dir()]
    watched = [path.resolve() for path in folders]
    unwatched = [
        Problem(
            int(own["row"].iloc[0]),
            f"{link} is a link, and DVC would not see a scan change behind it. Add it, or a folder "
            f"that holds {link.resolve()}, to the `deps` of the stage preprocess in dvc.yaml. "
            "That file is in Git, so choose a folder whose path names no patient.",
            stops=False,
            kind="a link",
        )
        for link, own in _behind_links(visits, scans).items()
        if not any(map(link.resolve().is_relative_to, watched))
    ]
    return [*unwatched, *dict.fromkeys(problem for f in folders for problem in _obstacles(f))]


def _obstacles(folder: Path) -> Iterator[Problem]:
    """The files under a watched folder at which DVC would stop, whether or not they are scans."""
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in sorted(names)):
            if cause := _why_not_hashed(path):
                yield Problem(None, f"{printable(path)} would stop `dvc repro`, as {cause}.")


def _why_not_hashed(path: Path) -> str | None:
    if printable(path) != str(path):
        return "its path is not valid UTF-8. Rename it"
    if not path.exists():
        return "it is a link to nothing. Remove it, or restore what it pointed to"
    if not os.access(path, os.R_OK):
        return "you may not read it. Move it out of the folder, or ask for access"
    return None


def _behind_links(visits: pd.DataFrame, scans: Path) -> dict[Path, pd.DataFrame]:
    """The visits behind each link to a folder inside `scans`. Of two, the inner one counts."""
    rows = defaultdict(list)
    for column in ("scan", "layers"):
        for index, path in visits[column].dropna().map(Path).items():
            inside = [p for p in (path, *path.parents) if p != scans and p.is_relative_to(scans)]
            if link := next((p for p in inside if p.is_symlink() and p.is_dir()), None):
                rows[link].append(index)
    return {link: visits.loc[own] for link, own in rows.items()}
