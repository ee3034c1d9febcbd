"""The figures of a benchmark run, kept safe from the failure of any one measurement."""

import json
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

Figure = float | str | Mapping[str, "Figure"]


class Results:
    """Rewrites its file, if it has one, whenever a figure or a failure comes in."""

    def __init__(self, file: Path | None = None) -> None:
        self.figures: dict[str, Figure] = {}
        self.failures: list[str] = []
        self._file = file
        self._lock = threading.Lock()

    def add(self, figures: Mapping[str, Figure]) -> None:
        with self._lock:
            self.figures |= figures
            if self._file:
                self._file.write_text(self.as_json() + "\n")

    def number(self, name: str) -> float:
        figure = self.figures.get(name)
        if not isinstance(figure, int | float):
            raise RuntimeError(f"{name} was not measured")
        return figure

    def as_json(self) -> str:
        return json.dumps(self.figures, indent=2, sort_keys=True)

    @contextmanager
    def attempt(self, label: str) -> Iterator[None]:
        """Reports how long the block took. Its exception is noted as a failure, and ends there."""
        start_s = time.monotonic()
        verdict = "ok"
        try:
            yield
        except Exception as error:
            verdict = f"FAILED: {type(error).__name__}: {error}"
            self.failures.append(label)
            self.add({"failed": "; ".join(self.failures)})
        print(f"==> {label} ({time.monotonic() - start_s:.1f} s): {verdict}", file=sys.stderr)
