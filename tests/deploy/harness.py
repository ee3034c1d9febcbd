"""What the deployment tests share: other people's programs, and plain HTTP."""

import json
import os
import shutil
import subprocess
import tempfile
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.client import HTTPResponse
from pathlib import Path

import pytest

TOOLS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "outrider/tools/bin"


def tool(name: str) -> str:
    found = shutil.which(name, path=f"{TOOLS}:{os.environ['PATH']}:/usr/sbin")
    return found or pytest.skip(f"{name} is missing; scripts/install-tools installs it")


def output_of(*command: object, **options: object) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stdout + done.stderr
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


def fetch(address: str, path: str, body: object = None) -> HTTPResponse:
    """GET, or POST with a JSON body. Raises HTTPError unless it succeeds."""
    data = None if body is None else json.dumps(body).encode()
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(f"http://{address}{path}", data, headers)
    return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60)


def scrape(address: str) -> str:
    with fetch(address, "/metrics") as response:
        return response.read().decode()


def complete(address: str, **fields: object) -> dict:
    body = {"model": "tiny", "prompt": "Hello", "max_tokens": 8, "ignore_eos": True} | fields
    with fetch(address, "/v1/completions", body) as response:
        return json.load(response)
