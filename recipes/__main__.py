"""Train the weights that ship in the package again, from random weights."""

from pathlib import Path
from typing import Annotated

import typer

from amdprog.runtime.machine import reuse_freed_memory
from recipes import signs
from recipes.layers import rounds


def main(
    folder: Annotated[Path, typer.Argument(help="The folder that holds the public B-scan sets.")],
) -> None:
    """Train the networks again, and replace the files in amdprog/retina/weights."""
    if not (folder / "bscans-graded" / "labels.csv").is_file():
        raise typer.BadParameter(
            f"{folder} has no bscans-graded/labels.csv. The cards in amdprog/retina/weights "
            "describe the sets that it must hold."
        )
    reuse_freed_memory()
    rounds.main(folder)
    signs.main(folder)


if __name__ == "__main__":
    typer.run(main)
