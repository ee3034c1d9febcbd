"""Starts an Outrider server, and gives a client of it.

with serve(Path("build"), ["--model", folder]) as server:
    reply = server.client.generate(prompt="Hello", stopping={"max_tokens": 8})
"""

import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bench.process import LoggedProcess

if TYPE_CHECKING:
    from bench.client import Client

Flags = Sequence[str | int | float | Path]

LISTENING = r"listening on (\S+)\n"  # the line of the log that has the gRPC address


class Server(LoggedProcess):
    """An `outrider serve` process that listens, and a client of it. serve() makes one."""

    def __init__(
        self, process: subprocess.Popen[bytes], log_file: Path, connect: Callable[[str], "Client"]
    ) -> None:
        super().__init__(process, log_file)
        self.address = self.wait_for_log(LISTENING)[1]
        self.client = connect(self.address)

    @property
    def http_url(self) -> str:
        """Such as "http://127.0.0.1:8000"."""
        if serving := re.search(r"serving HTTP at (\S+)\n", self.log()):
            return serving[1]
        raise RuntimeError(f"the server has no HTTP port:\n{self.log()}")

    @property
    def http_address(self) -> str:
        """HOST:PORT."""
        return self.http_url.partition("://")[2]


@contextmanager
def serve(
    build_dir: Path,
    flags: Flags,
    *,
    ready_timeout: float | None = 600,
    env: Mapping[str, str] | None = None,
    http_port: int | None = 0,
    **client_options: Any,
) -> Iterator[Server]:
    """Runs a server on free ports. With `ready_timeout=None`, yields as soon as it listens.

    `http_port=None` leaves that flag out. `client_options` are those of Client.
    """
    from bench.client import Client  # here, so that the race runs without grpcio

    ports = ("--grpc-port", 0, *(() if http_port is None else ("--http-port", http_port)))
    connect = partial(Client, build_dir=build_dir, **client_options)
    command = [str(word) for word in (build_dir / "outrider", "serve", *ports, *flags)]
    with tempfile.NamedTemporaryFile(prefix="outrider-", suffix=".log") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, env=env)
        try:
            server = Server(process, Path(log.name), connect)
            with server.client:
                if ready_timeout is not None:
                    server.wait_for(server.client.is_ready, ready_timeout)
                yield server
        finally:
            process.terminate()
            try:
                process.wait(timeout=10)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
