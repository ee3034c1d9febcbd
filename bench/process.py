"""Watches a process through its log."""

import re
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")


class LoggedProcess:
    default_timeout_s: float = 60

    def __init__(self, process: subprocess.Popen[bytes], log_file: Path) -> None:
        self.process = process
        self._log_file = log_file

    def log(self) -> str:
        return self._log_file.read_text(errors="replace")

    def wait_for(self, probe: Callable[[], T | None], timeout: float | None = None) -> T:
        """Polls until `probe` gives a true value. Raises, with the log, if the process exits."""
        timeout = self.default_timeout_s if timeout is None else timeout
        deadline = time.monotonic() + timeout
        while True:
            status = self.process.poll()  # first, so that the probe sees its last words
            if found := probe():
                return found
            if status is not None:
                raise RuntimeError(f"the process exited with {status}:\n{self.log()}")
            if time.monotonic() > deadline:
                raise TimeoutError(f"still waiting after {timeout} s:\n{self.log()}")
            time.sleep(0.01)

    def wait_for_log(self, pattern: str) -> re.Match[str]:
        return self.wait_for(lambda: re.search(pattern, self.log()))
