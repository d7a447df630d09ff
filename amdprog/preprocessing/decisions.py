"""What a grader decided about single scans, as a study's `exclusions.txt` records it."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from amdprog.errors import InputError
from amdprog.study import EXCLUSIONS, QUALITY_PAGE

_LINE = re.compile(r"(keep\s+)?([0-9a-f]{64})")


@dataclass(frozen=True)
class Decisions:
    """Sorted content hashes: of scans to leave out, and of refused scans to use all the same."""

    excluded: tuple[str, ...] = ()
    kept: tuple[str, ...] = ()

    @classmethod
    def read(cls, study_root: Path | None) -> Self:
        """Each line is `HASH` or `keep HASH`, and `#` starts a comment."""
        if study_root is None or not (path := study_root / EXCLUSIONS).exists():
            return cls()
        keeps: dict[str, bool] = {}
        for number, line in enumerate(path.read_text("utf-8-sig", "replace").splitlines(), 1):
            if not (entry := line.partition("#")[0].strip().lower()):
                continue
            if not (found := _LINE.fullmatch(entry)):
                raise InputError(
                    f"{path}: line {number} is not a content hash, or `keep` and a hash. Copy the "
                    f"scan's 64 characters from {QUALITY_PAGE}, or start the line with #."
                )
            keep, scan_hash = bool(found[1]), found[2]
            if keeps.setdefault(scan_hash, keep) != keep:
                raise InputError(
                    f"{path}: the scan of line {number} is both kept and excluded. "
                    "Delete one of its lines."
                )
        return cls(
            excluded=tuple(sorted(name for name, keep in keeps.items() if not keep)),
            kept=tuple(sorted(name for name, keep in keeps.items() if keep)),
        )
