"""Finds other people's programs, and runs any program."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

# Where scripts/install-tools puts them.
_TOOLS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "outrider/tools/bin"


def find_tool(name: str) -> str | None:
    return shutil.which(name, path=f"{_TOOLS}:{os.environ['PATH']}:/usr/sbin")


def tool(name: str) -> str:
    """The program's path. Skips the test if there is none."""
    return find_tool(name) or pytest.skip(f"{name} is not installed; see docs/development.md")


def package_folder(name: str) -> Path:
    """For PYTHONPATH. Skips the test if scripts/install-tools has not made it."""
    folder = _TOOLS.parent / name
    return folder if folder.is_dir() else pytest.skip(f"{name} is not installed")


def output_of(*command: object, **options: object) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, f"{' '.join(words)}\n{done.stdout}{done.stderr}"
    return done.stdout


@contextmanager
def running(*command: object, **options: object) -> Iterator[Callable[[], str]]:
    """Runs a daemon, and yields a function that returns its log, or fails if it has exited."""
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, **options)

        def read_log() -> str:
            text = Path(log.name).read_text()
            assert process.poll() is None, text
            return text

        try:
            yield read_log
        finally:
            process.kill()
            process.wait()
