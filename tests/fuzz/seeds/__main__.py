"""python -m tests.fuzz.seeds FOLDER TARGET... writes each target's seeds into FOLDER/TARGET."""

import sys
from pathlib import Path

from tests.fuzz.seeds import write_seeds

for target in sys.argv[2:]:
    write_seeds(target, Path(sys.argv[1]) / target)
