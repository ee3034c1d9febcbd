"""Starts the nodes of a cluster, each as an operator would."""

import os
import re
import socket
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from bench.client import Client
from bench.process import LoggedProcess
from bench.server import LISTENING
from tests.server.processes import EXIT_SECONDS

KEY = "a-made-up-key-for-the-tests"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Node(LoggedProcess):
    """An `outrider serve` process."""

    default_timeout_s = 4 * EXIT_SECONDS

    def __init__(self, command: Sequence[object], env: dict[str, str], log_file: Path) -> None:
        with log_file.open("w") as log:
            process = subprocess.Popen([*map(str, command)], stdout=log, stderr=log, env=env)
        super().__init__(process, log_file)

    def address(self) -> str:
        """Where it serves gRPC, once it is ready."""
        self.wait_for_log("ready after")
        return self.wait_for_log(LISTENING)[1]

    def assert_exits(self, status: int, saying: str) -> None:
        assert self.process.wait(EXIT_SECONDS) == status, self.log()
        assert re.search(saying, self.log().splitlines()[-1]), self.log()


class Cluster(ExitStack):
    """Two nodes of one rank each on loopback, unless flags say otherwise. Closing ends them."""

    def __init__(self, build_dir: Path, config_file: Path, device: str, folder: Path) -> None:
        super().__init__()
        self.port = free_port()
        self._build_dir = build_dir
        self._device = device
        self._folder = folder
        self._started = 0
        self._flags = ["--config", config_file, "--grpc-port", 0, "--http-port", 0]
        self._flags += ["--nnodes", 2, "--tensor-parallel-size", 2]
        self._flags += ["--master-addr", "127.0.0.1", "--master-port", self.port]

    def start(
        self,
        node_rank: int,
        *flags: object,
        key: str = KEY,
        prefix: Sequence[str] = (),
        program: Path | None = None,
    ) -> Node:
        env = os.environ | {"OUTRIDER_CLUSTER_KEY": key}
        if self._device == "cuda":
            # NCCL lets two ranks share a GPU only if it takes them for different hosts.
            env |= {"NCCL_HOSTID": f"node-{node_rank}", "NCCL_IB_DISABLE": "1"}
            env |= {"NCCL_SOCKET_IFNAME": "lo"}
        command = [*prefix, program or self._build_dir / "outrider", "serve", *self._flags]
        self._started += 1
        log_file = self._folder / f"{self._started}-node-{node_rank}.log"
        node = Node([*command, "--node-rank", node_rank, *flags], env, log_file)
        self.callback(node.process.wait)
        self.callback(node.process.kill)
        return node

    def client(self, master: Node) -> Client:
        return self.enter_context(Client(master.address(), self._build_dir))
