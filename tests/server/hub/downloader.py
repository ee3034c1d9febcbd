"""Runs our download in a home folder and an environment of its own."""

import random
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.server.hub.mock_hub import MODEL, checksum

WEIGHTS = "model.safetensors"
SMALL_FILES = {
    "config.json": b'{"model_type": "llama"}',
    "generation_config.json": b"{}",
    "tokenizer.json": b'{"model": {}}',
    "tokenizer_config.json": b"{}",  # shares a blob
    "chat_template.jinja": b"",
    "chat_template.json": b'{"chat_template": ""}',
}
NEEDED = SMALL_FILES | {WEIGHTS: random.Random(0).randbytes(300_000)}
FILES = NEEDED | {"README.md": b"a", "pytorch_model.bin": b"b", "original/model.safetensors": b"c"}
WEIGHTS_CHECKSUM = checksum(WEIGHTS, FILES[WEIGHTS])


def contents(folder: Path) -> dict[str, bytes]:
    files = (path for path in folder.rglob("*") if not path.is_dir())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


@dataclass
class Downloader:
    driver: Path
    home: Path
    environment: dict[str, str]
    log: str = ""  # of the last run

    @property
    def cache(self) -> Path:
        return self.home / ".cache/huggingface/hub"

    @property
    def model_cache(self) -> Path:
        return self.cache / "models--owner--model"

    @property
    def partial(self) -> Path:
        return self.model_cache / "blobs" / f"{WEIGHTS_CHECKSUM}.incomplete"

    def start(self, *arguments: str, **options) -> subprocess.Popen:
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
        command = [self.driver, *(arguments or [MODEL])]
        return subprocess.Popen(command, env=self.environment, cwd=self.home, **options)

    def finish(self, process: subprocess.Popen, status: int) -> str:
        try:
            output, self.log = process.communicate(timeout=60)
        finally:
            process.kill()
        assert process.returncode == status, self.log
        return output

    def folder(self, *arguments: str) -> Path:
        return Path(self.finish(self.start(*arguments), status=0))

    def error(self, *arguments: str, **options) -> str:
        self.finish(self.start(*arguments, **options), status=1)
        return self.log.splitlines()[-1]

    def assert_no_weights_entry(self) -> None:
        assert not list(self.model_cache.glob(f"snapshots/*/{WEIGHTS}"))
        assert not (self.model_cache / "blobs" / WEIGHTS_CHECKSUM).exists()
        assert not (self.model_cache / "refs").exists()
