"""Where the sources and the built programs are, for the benchmarks and the tests."""

import os
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[1]
BUILD_DIR = Path(os.environ.get("OUTRIDER_BUILD_DIR") or REPOSITORY / "build").resolve()
