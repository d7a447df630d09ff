"""The study's own run, whose finished stages its experiments start from."""

import os
import subprocess
import sys
from pathlib import Path

from amdprog.errors import InputError
from amdprog.study import Study

# Studies made by 0.1.0 keep these out of DVC's cache, and DVC shares no stage that does so.
_ONCE_UNCACHED = ("reports/pretrain", "reports/forecast.json")


def finish_baseline(study: Study) -> None:
    # DVC starts `dvc`, and the stages `python`, by name.
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    _run(study, "dvc", "repro")
    _require_shareable(study)
    # Results that came through `dvc pull` are not yet in DVC's record of finished runs.
    _run(study, "dvc", "commit", "--quiet", "--force")


def renew_report(study: Study) -> None:
    _run(study, "dvc", "repro", "--quiet", "--force", "--single-item", "evaluate")


def _require_shareable(study: Study) -> None:
    pipeline = study.root / "dvc.yaml"
    text = pipeline.read_text(encoding="utf-8")
    if paths := [path for path in _ONCE_UNCACHED if f"{path}: {{cache: false}}" in text]:
        raise InputError(
            f"{pipeline}: every experiment would again make {' and '.join(paths)}. "
            "There, delete `: {cache: false}` after those names. Then run:\n"
            f"  git rm -r --cached --ignore-unmatch {' '.join(paths)}\n"
            "  dvc commit --force\n"
            '  git commit --all --message "Let experiments share stages"'
        )


def _run(study: Study, *command: str) -> None:
    if subprocess.run(command, cwd=study.root).returncode:
        raise InputError(
            f"`{' '.join(command[:2])}` failed. Mend what it says above, and run the same command."
        )
