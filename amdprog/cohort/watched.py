"""What DVC sees of a cohort's scans. It hashes a folder, but follows no link to a folder."""

import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from amdprog.cohort.keys import look_alike_key
from amdprog.cohort.problems import Problem
from amdprog.errors import printable
from amdprog.study import Study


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
