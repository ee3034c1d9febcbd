"""What the tests of the running server share."""

import json
import os
import socket
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import grpc
import pytest

from bench.client import Client, Stream
from bench.probes import metrics
from bench.server import Server, serve

# So long that a request which runs to the context limit outlasts any test.
CONTEXT_TOKENS = 1 << 17


def run_outrider(build_dir: Path, *arguments: object) -> subprocess.CompletedProcess[str]:
    command = [build_dir / "outrider", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)


def program_environment() -> dict[str, str]:
    """What a program needs of this process's environment, for tests that give it no more."""
    needed = ("LD_LIBRARY_PATH", "SAN_OPTIONS")
    return {name: value for name, value in os.environ.items() if name.endswith(needed)}


@contextmanager
def stuck_downloading(build_dir: Path, home: Path) -> Iterator[Server]:
    """A server that has called a hub which never answers."""
    with socket.create_server(("127.0.0.1", 0)) as hub:
        hub.settimeout(30)
        endpoint = f"http://127.0.0.1:{hub.getsockname()[1]}"
        env = {"HF_ENDPOINT": endpoint, "HF_HOME": str(home), "HOME": str(home)}
        env |= program_environment()
        with (
            serve(build_dir, ["--model", "some/model"], ready_timeout=None, env=env) as server,
            hub.accept()[0],
        ):
            yield server


def update_json(file: Path, **changes: object) -> None:
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def failure_of(call: Callable[[], object]) -> tuple[grpc.StatusCode, str]:
    with pytest.raises(grpc.RpcError) as caught:
        call()
    return caught.value.code(), caught.value.details()


def start_endless(client: Client, **fields: object) -> Stream:
    """A request that is decoding when this returns, and goes on until something ends it."""
    stream = client.stream(tokens={"ids": [1, 2, 3]}, stopping={"ignore_eos": True}, **fields)
    next(stream)
    return stream


def load_of(client: Client) -> tuple[int, int]:
    load = client.server_info().load
    return load.running_requests, load.waiting_requests


def wait_for_load(server: Server, running: int, waiting: int = 0) -> None:
    server.wait_for(lambda: load_of(server.client) == (running, waiting))


def invalid_requests(server: Server) -> float:
    """How many the server has refused so far, by its metrics."""
    return metrics(server)['request_refused_total{reason="invalid"}']
