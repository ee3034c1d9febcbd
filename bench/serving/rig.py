"""What the serving benchmarks share: the checkpoints, servers on them, and `outrider bench`."""

import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from bench.paths import REPOSITORY
from bench.server import Flags, Server, serve
from bench.serving.shape import Shape

MAX_DRAFTS = 4
MAX_SEQUENCES = 256

_SHARED_MEMORY = Path("/dev/shm")
_CHECKPOINT_BYTES = 36 << 30
_WRITE_TIMEOUT_S = 180
_READY_TIMEOUT_S = 90
_LOAD_TIMEOUT_S = 60

Run = dict[str, Any]  # an entry of "runs" in the JSON of `outrider bench`


@dataclass(frozen=True)
class Rig:
    build_dir: Path
    shape_folder: Path
    device: str
    scratch: Path
    checkpoints: Path

    @cached_property
    def shape(self) -> Shape:
        return Shape.read(self.shape_folder)

    def write_checkpoints(self) -> None:
        """Keeps those that an earlier run has left. They appear whole or not at all."""
        if not (self.checkpoints / "target").exists():
            if any(self.checkpoints.glob("*")):
                raise RuntimeError(f"{self.checkpoints} holds other files than the checkpoints")
            self.checkpoints.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self.checkpoints.parent) as staging:
                partial = Path(staging) / "partial"
                flags: Flags = ["--shape", self.shape_folder, "--out", partial]
                self.run_module("checkpoints", flags, _WRITE_TIMEOUT_S)
                partial.rename(self.checkpoints)
        if not self.shape.config.items() <= Shape.read(self.checkpoints / "target").config.items():
            raise RuntimeError(f"{self.checkpoints} holds checkpoints of another shape")

    def run_module(self, name: str, flags: Flags, timeout_s: float | None = None) -> None:
        """In a process of its own, PyTorch gives all GPU memory back."""
        command = [sys.executable, "-m", f"bench.serving.{name}", "--device", self.device]
        command += map(str, flags)
        subprocess.run(command, cwd=REPOSITORY, timeout=timeout_s, check=True)

    def serve(self, model: Path, flags: Flags) -> AbstractContextManager[Server]:
        flags = ["--model", model, "--device", self.device, *flags]
        return serve(self.build_dir, flags, ready_timeout=_READY_TIMEOUT_S)

    def load(self, server: Server, flags: Flags) -> list[Run]:
        """Runs `outrider bench` with greedy requests whose replies have their full length."""
        report = self.scratch / "load.json"
        command = [self.build_dir / "outrider", "bench", "--address", server.address]
        command += ["--temperature", "0", "--ignore-eos", "--json", report, *map(str, flags)]
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=_LOAD_TIMEOUT_S, check=False
        )
        if done.returncode != 0:
            raise RuntimeError(f"{done.stderr}The server's log:\n{server.log()}")
        runs: list[Run] = json.loads(report.read_text())["runs"]
        return runs


@contextmanager
def open_rig(
    build_dir: Path, shape: Path, device: str, scratch: Path | None, checkpoints: Path | None = None
) -> Iterator[Rig]:
    """A rig whose files lie in a temporary folder: in `scratch`, or in memory if there is room.

    With `checkpoints`, those lie there instead, and stay.
    """
    if not scratch and _SHARED_MEMORY.is_dir():
        has_room = shutil.disk_usage(_SHARED_MEMORY).free > _CHECKPOINT_BYTES
        scratch = _SHARED_MEMORY if has_room else None
    with tempfile.TemporaryDirectory(prefix="outrider-bench-", dir=scratch) as folder:
        scratch = Path(folder).resolve()
        checkpoints = (checkpoints or scratch / "checkpoints").resolve()
        yield Rig(build_dir, shape.resolve(), device, scratch, checkpoints)


def head_flags(
    head: Path, *, adaptive: bool, method: str = "eagle3", drafts: int = MAX_DRAFTS
) -> Flags:
    """Lookup is off, so that every draft is the head's."""
    config = {
        "method": method,
        "model": str(head),
        "num_speculative_tokens": drafts,
        "adaptive": adaptive,
        "lookup": False,
    }
    return ["--speculative-config", json.dumps(config)]
