"""The command line of bench/run. Its help needs only the standard library."""

import argparse
from pathlib import Path

from bench.paths import REPOSITORY

PARTS = ("step", "sampling", "serving")
_DESCRIPTION = """Runs the GPU benchmarks and prints their figures as one flat JSON object.

A measurement that fails is named under "failed" and makes the exit status 1; the others go on.
"""


def _parse_parts(text: str) -> list[str]:
    if unknown := set(text.split(",")) - set(PARTS):
        raise argparse.ArgumentTypeError(f"{min(unknown)!r} is none of {', '.join(PARTS)}")
    return [part for part in PARTS if part in text.split(",")]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/run", description=_DESCRIPTION)
    add = parser.add_argument
    add("--json", type=Path, metavar="FILE", help="receives the figures as they come")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--only", metavar="NAME", help="one figure, and those behind it")
    choice.add_argument("--parts", type=_parse_parts, help=f"some of {','.join(PARTS)} (all)")
    add("--peers", action="store_true", help="time Transformers, and only the --parts named")
    add("--models", type=Path, metavar="DIR", help="for --peers: the output of bench.train")
    add("--wait-for", type=Path, metavar="FILE", help="for --peers: compile, then wait for FILE")
    add("--scratch", type=Path, metavar="DIR", help="for 17 GB of checkpoints (/dev/shm)")
    shape = REPOSITORY / "bench/shapes/llama-3.1-8b"
    add("--shape", type=Path, metavar="DIR", default=shape, help="holds a Llama config.json")
    add("--device", choices=("cuda", "cpu"), default="cuda", help="cpu is for smoke tests")
    options = parser.parse_args()
    if options.peers != bool(options.models) or (options.wait_for and not options.peers):
        parser.error("--peers needs --models, and --models and --wait-for need --peers")
    options.parts = options.parts or ([] if options.peers else PARTS)
    return options


if __name__ == "__main__":
    parse_options()
