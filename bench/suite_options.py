"""The command line of bench/run. Its help needs only the standard library."""

import argparse
import shlex
from collections.abc import Callable, Collection
from pathlib import Path

from bench.paths import REPOSITORY
from bench.race.plan import ENTRANTS, LOADS

DEFAULT_PARTS = ("step", "sampling", "serving")
PARTS = (*DEFAULT_PARTS, "race")
_DESCRIPTION = """Runs the GPU benchmarks and prints their figures as one JSON object.

A measurement that fails is named under "failed" and makes the exit status 1; the others go on.
"""


def _some_of(names: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        if unknown := set(text.split(",")) - set(names):
            raise argparse.ArgumentTypeError(f"{min(unknown)!r} is none of {', '.join(names)}")
        return [name for name in names if name in text.split(",")]

    return parse


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/run", description=_DESCRIPTION)
    add = parser.add_argument
    add("--json", type=Path, metavar="FILE", help="receives the figures as they come")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--only", metavar="NAME", help="one figure, and those behind it")
    choice.add_argument(
        "--parts", type=_some_of(PARTS), help=f"some of {','.join(PARTS)} (all but race)"
    )
    add("--peers", action="store_true", help="time Transformers, and only the --parts named")
    add("--models", type=Path, metavar="DIR", help="for --peers: the output of bench.train")
    add("--wait-for", type=Path, metavar="FILE", help="for --peers: compile, then wait for FILE")
    add("--scratch", type=Path, metavar="DIR", help="for 22 GB of checkpoints (/dev/shm)")
    add("--checkpoints", type=Path, metavar="DIR", help="keeps them there, for the next run too")
    shape = REPOSITORY / "bench/shapes/llama-3.1-8b"
    add("--shape", type=Path, metavar="DIR", default=shape, help="holds a Llama config.json")
    add("--device", choices=("cuda", "cpu"), default="cuda", help="cpu is for smoke tests")
    add = parser.add_argument_group("the race").add_argument
    add("--servers", type=_some_of(ENTRANTS), help=f"some of {', '.join(ENTRANTS)} (all at hand)")
    add("--loads", type=_some_of(LOADS), help=f"some of {', '.join(LOADS)} (all)")
    add("--outrider-flags", type=shlex.split, metavar="FLAGS", help="more flags, as one word")
    options = parser.parse_args()
    if options.peers != bool(options.models) or (options.wait_for and not options.peers):
        parser.error("--peers needs --models, and --models and --wait-for need --peers")
    options.parts = options.parts or ([] if options.peers else DEFAULT_PARTS)
    if "race" not in options.parts and (options.servers or options.loads or options.outrider_flags):
        parser.error("--servers, --loads and --outrider-flags need --parts race")
    return options


if __name__ == "__main__":
    parse_options()
