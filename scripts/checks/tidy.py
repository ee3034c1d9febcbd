"""Runs clang-tidy in parallel on what the build compiles, and remembers what has passed.

A unity batch is checked as one unit, as it is compiled: nearly all of clang-tidy's time goes to
the library headers, which the files of a batch share. Run it from the repository root.
"""

import argparse
import functools
import hashlib
import json
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from scripts.checks.includes import LAYERS

# The wildcards in .clang-tidy mean the checks of version 14, which Debian 12 has. These joined
# them up to version 18, Ubuntu 24.04's, and are left out so that both systems ask the same.
LATER_CHECKS = (
    "bugprone-assignment-in-if-condition",
    "bugprone-casting-through-void",
    "bugprone-chained-comparison",
    "bugprone-compare-pointer-to-member-virtual-function",
    "bugprone-empty-catch",
    "bugprone-inc-dec-in-conditions",
    "bugprone-incorrect-enable-if",
    "bugprone-multi-level-implicit-pointer-conversion",
    "bugprone-multiple-new-in-one-expression",
    "bugprone-non-zero-enum-to-bool-conversion",
    "bugprone-optional-value-conversion",
    "bugprone-shared-ptr-array-mismatch",
    "bugprone-standalone-empty",
    "bugprone-suspicious-realloc-usage",
    "bugprone-switch-missing-default-case",
    "bugprone-unchecked-optional-access",
    "bugprone-unique-ptr-array-mismatch",
    "bugprone-unsafe-functions",
    "bugprone-unused-local-non-trivial-variable",
    "performance-avoid-endl",
    "performance-enum-size",
    "performance-noexcept-destructor",
    "performance-noexcept-swap",
)


class Outcome(Enum):
    PASSED = "passed"
    UNCHANGED = "unchanged since they passed"
    FAILED = "failed"


@dataclass(frozen=True)
class Unit:
    """One entry of the compile database."""

    file: Path
    sources: frozenset[Path]  # the file itself, or those that it includes if it is a unity batch
    directory: Path
    command: tuple[str, ...]  # without its output file

    @property
    def is_batch(self) -> bool:
        return self.file not in self.sources


def read_units(build_dir: Path) -> list[Unit]:
    units = []
    for entry in json.loads((build_dir / "compile_commands.json").read_text()):
        file = Path(entry["file"])
        sources = [file]
        if file.parent.name == "Unity":
            sources = [Path(name) for name in re.findall(r'#include "(.+)"', file.read_text())]
        command = shlex.split(entry["command"])
        output = command.index("-o")
        del command[output : output + 2]
        units.append(Unit(file, frozenset(sources), Path(entry["directory"]), tuple(command)))
    return units


def dependencies(unit: Unit) -> list[Path] | None:
    """Every file that the compiler reads for `unit`, or None if it cannot tell."""
    rule = subprocess.run([*unit.command, "-M"], cwd=unit.directory, capture_output=True, text=True)
    if rule.returncode != 0:
        return None
    _target, *names = shlex.split(rule.stdout.replace("\\\n", " "))
    return [unit.directory / name for name in names]


class Checker:
    def __init__(self, root: Path, build_dir: Path, cache_dir: Path) -> None:
        self._root = root
        self._build_dir = build_dir
        self._cache_dir = cache_dir
        self._digest = functools.cache(self._file_digest)
        version = subprocess.check_output(["clang-tidy", "--version"], text=True)
        self._version = re.findall(r"version \S+", version)

    def check(self, unit: Unit) -> Outcome:
        marker = self._marker(unit)
        if marker and marker.exists():
            return Outcome.UNCHANGED
        result = subprocess.run(self._command(unit), capture_output=True, text=True)
        if result.returncode != 0:
            print(result.stdout + result.stderr, flush=True)
            return Outcome.FAILED
        if marker:
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.touch()
        return Outcome.PASSED

    def _command(self, unit: Unit) -> list[str]:
        disabled = [*LATER_CHECKS, *(["bugprone-suspicious-include"] if unit.is_batch else [])]
        root_pattern = re.sub(r"([^\w/ -])", r"\\\1", str(self._root))
        return [
            "clang-tidy",
            "--quiet",
            f"-p={self._build_dir}",
            f"--config-file={self._root / '.clang-tidy'}",
            f"--checks={','.join(f'-{name}' for name in disabled)}",
            f"--header-filter=^{root_pattern}/({'|'.join(LAYERS)})",
            "--extra-arg=-w",  # compiler warnings are the build's business
            str(unit.file),
        ]

    def _marker(self, unit: Unit) -> Path | None:
        """The file whose existence says that exactly this input has passed."""
        inputs = dependencies(unit)
        if inputs is None:
            return None
        configuration = [self._root / ".clang-tidy", Path(__file__)]
        digests = [self._digest(path) for path in configuration + inputs]
        key = self._relocatable("\n".join([*self._version, *unit.command, *digests]).encode())
        return self._cache_dir / hashlib.sha256(key).hexdigest()

    def _file_digest(self, path: Path) -> str:
        return hashlib.sha256(self._relocatable(path.read_bytes())).hexdigest()

    def _relocatable(self, text: bytes) -> bytes:
        """Drops the checkout's location, so that a result holds for other checkouts too."""
        return text.replace(bytes(self._build_dir), b"<build>").replace(
            bytes(self._root), b"<root>"
        )


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build-dir", type=Path, required=True)
    parser.add_argument("--cache-dir", type=Path, required=True)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("files", nargs="+", type=Path, help="of these, the .cc files are checked")
    options = parser.parse_args(arguments)

    wanted = {file.resolve() for file in options.files if file.suffix == ".cc"}
    units = [unit for unit in read_units(options.build_dir) if unit.sources & wanted]
    if not units:
        parser.error(f"{options.build_dir} compiles none of these files")
    for file in sorted(wanted.difference(*(unit.sources for unit in units))):
        print(f"clang-tidy: SKIPPED {file}: this build does not compile it")

    checker = Checker(Path.cwd(), options.build_dir.resolve(), options.cache_dir)
    units.sort(key=lambda unit: not unit.is_batch)  # the slowest first, so that jobs end together
    with ThreadPoolExecutor(options.jobs) as pool:
        outcomes = list(pool.map(checker.check, units))
    print("clang-tidy units:", ", ".join(f"{outcomes.count(o)} {o.value}" for o in Outcome))
    return 1 if Outcome.FAILED in outcomes else 0


if __name__ == "__main__":
    sys.exit(main())
