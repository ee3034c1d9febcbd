"""Two servers behind a real HAProxy, with the config that docs/deployment.md shows."""

import re
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest

from bench.client import Client
from bench.paths import REPOSITORY
from bench.server import Server, serve
from tests.deploy.plain_http import complete, fetch, scrape
from tests.server.harness import start_endless
from tests.support.programs import running, tool


@dataclass(frozen=True)
class Balancer:
    replicas: list[Server]
    http_address: str
    client: Client
    log: Callable[[], str]


def documented_config(addresses: dict[str, str]) -> str:
    manual = (REPOSITORY / "docs/deployment.md").read_text()
    config = re.search(r"```haproxy\n(.*?)```", manual, re.DOTALL)[1]
    # An address that the test does not know fails here, and is never dialled.
    return re.sub(r"\d+\.\d+\.\d+\.\d+:\d+", lambda found: addresses[found[0]], config)


@pytest.fixture
def balancer(build_dir: Path, model_flags: list, tmp_path: Path) -> Iterator[Balancer]:
    haproxy = tool("haproxy")
    with ExitStack() as stack:
        replicas = [stack.enter_context(serve(build_dir, model_flags)) for _ in range(2)]
        http, grpc = (stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(2))
        addresses = {
            "127.0.0.1:8000": f"fd@{http.fileno()}",
            "127.0.0.1:50051": f"fd@{grpc.fileno()}",
        }
        for number, replica in enumerate(replicas, 1):
            addresses[f"10.0.0.{number}:8000"] = replica.http_address
            addresses[f"10.0.0.{number}:50051"] = replica.address
        config = tmp_path / "haproxy.cfg"
        config.write_text(documented_config(addresses))
        sockets = (http.fileno(), grpc.fileno())
        log = stack.enter_context(running(haproxy, "-db", "-f", config, pass_fds=sockets))
        client = stack.enter_context(Client(f"127.0.0.1:{grpc.getsockname()[1]}", build_dir))
        yield Balancer(replicas, f"127.0.0.1:{http.getsockname()[1]}", client, log)


def test_a_replica_drains_while_the_other_takes_new_requests(balancer: Balancer):
    leaving, staying = balancer.replicas
    streams = [start_endless(balancer.client) for _ in balancer.replicas]
    assert [one.client.server_info().load.running_requests for one in balancer.replicas] == [1, 1]
    expected = complete(balancer.http_address, seed=7)["choices"]

    leaving.process.terminate()
    leaving.wait_for(lambda: not leaving.client.is_ready())
    for _ in range(4):
        assert complete(balancer.http_address, seed=7)["choices"] == expected
    staying.wait_for(lambda: "grpc/one is DOWN" in balancer.log())
    for _ in range(4):
        reply = balancer.client.generate(prompt="Hello", stopping={"max_tokens": 1})
        assert len(reply.token_ids) == 1

    endless = {"model": "tiny", "prompt": "Hello", "max_tokens": 100_000, "ignore_eos": True}
    with fetch(balancer.http_address, "/v1/completions", endless | {"stream": True}) as events:
        assert events.readline().startswith(b"data: {")

    metrics = scrape(leaving.http_address)
    assert "\noutrider:ready 0\n" in metrics
    assert '\noutrider:num_requests_running{model_name="tiny"} 1\n' in metrics
    for stream in streams:
        assert stream.cancel(), "the stream had already ended"
    assert leaving.process.wait(timeout=20) == 0
