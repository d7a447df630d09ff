"""`amdprog compare`."""

import signal
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Set(StrEnum):
    TABLE_1 = "table-1"
    TABLE_2 = "table-2"
    STARTS = "starts"
    ABLATIONS = "ablations"
    VIDEO = "video"
    FROZEN = "frozen"
    SEEDS = "seeds"
    HUB = "hub"


def compare(
    sets: Annotated[
        list[Set] | None,
        typer.Argument(
            metavar="[SET]...",
            help="**table-1** and **table-2**, which are the default. Parts of table I: **starts** "
            "(random, frozen, fine-tuned, our default), **ablations**, **video**. Of table II: "
            "**frozen** (each method, on all the data). **seeds**: frozen Morph-SSL against the "
            "untrained encoder, over three seeds. **hub**: a published encoder against Morph-SSL.",
        ),
    ] = None,
    i3d: Annotated[Path | None, typer.Option(help="I3D's Kinetics weights.")] = None,
    x3d: Annotated[Path | None, typer.Option(help="X3D's Kinetics weights.")] = None,
    hub: Annotated[
        str | None, typer.Option(metavar="NAME", help="A Hugging Face name, or a folder.")
    ] = None,
    jobs: Annotated[int, typer.Option(min=1, help="How many experiments run at once.")] = 1,
) -> None:
    """Run the Morph-SSL paper's comparisons as DVC experiments, and write its tables I and II.

    Stop it at any time: the same command resumes from there.

    Example: amdprog compare starts frozen
    """
    from amdprog.compare.run import compare as run
    from amdprog.study import Study

    study = Study.find()
    study.require_installed_version()
    kinetics = {method: file for method, file in (("i3d", i3d), ("x3d", x3d)) if file}
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        run(study, sets or ([Set.HUB] if hub else [Set.TABLE_1, Set.TABLE_2]), kinetics, jobs, hub)
    except KeyboardInterrupt:
        sys.exit("Stopped. Run the same command to resume.")
