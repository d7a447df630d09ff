"""python -m recipes.layers FOLDER, where FOLDER holds the three sets that `layers.md` names."""

import sys
from pathlib import Path

from recipes.layers.rounds import main

if len(sys.argv) != 2:
    sys.exit(__doc__)
main(Path(sys.argv[1]))
