"""Soaks a server in mixed traffic, then fills its queue. Exits with 1 if a check fails."""

import argparse
import sys
import tempfile
from pathlib import Path

from bench.paths import BUILD_DIR
from bench.results import Results
from bench.soak import crowd, memory, mixed
from bench.soak.rig import Rig


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.soak", description=__doc__)
    parser.add_argument("--build-dir", type=Path, default=BUILD_DIR)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--ranks", type=int, default=1)
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument("--hybrid", action="store_true", help="a target with recurrent layers")
    kind.add_argument("--window", action="store_true", help="models with a sliding layer")
    parser.add_argument("--requests", type=int, default=10_000)
    parser.add_argument("--streams", type=int, default=1000, help="to hold open on each protocol")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
    options = parser.parse_args()

    results = Results(options.json)
    with tempfile.TemporaryDirectory(prefix="outrider-soak-") as models:
        rig = Rig(
            build_dir=options.build_dir,
            models=Path(models),
            device=options.device,
            ranks=options.ranks,
            is_hybrid=options.hybrid,
            has_window=options.window,
        )
        rig.write_models()
        with results.attempt("mixed traffic"):
            memory.check_flat(mixed.run(rig, options.requests, options.seed, results), results)
        with results.attempt("a full queue"):
            crowd.run(rig, options.streams, results)
    print(results.as_json())
    return 1 if results.failures else 0


if __name__ == "__main__":
    sys.exit(main())
