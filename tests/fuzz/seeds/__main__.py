"""python -m tests.fuzz.seeds FOLDER TARGET... writes each target's seeds into FOLDER/TARGET."""

import sys
from pathlib import Path

from tests.fuzz.seeds import SEEDS

for target in sys.argv[2:]:
    folder = Path(sys.argv[1]) / target
    folder.mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(SEEDS[target]()):
        (folder / f"seed-{index}").write_bytes(seed)
