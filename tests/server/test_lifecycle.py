"""Starting, stopping and losing ranks. Each test ends a server of its own."""

import os
import re
import shutil
import signal
import socket
import time
from contextlib import suppress
from pathlib import Path

import pytest
from grpc import StatusCode

from bench.client import Reply, Server, serve
from tests.server.harness import failure_of, run_outrider, start_endless, update_json

EXIT_SECONDS = 30


def live_processes() -> dict[int, tuple[int, list[str]]]:
    """The parent and arguments of each process. One that has exited has no arguments."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            parent = int(
                (folder / "stat").read_text(errors="replace").rpartition(")")[2].split()[1]
            )
            if arguments := (folder / "cmdline").read_text(errors="replace"):
                found[int(folder.name)] = (parent, arguments.split("\0"))
    return found


def wait_for_two_ranks(server: Server) -> list[int]:
    def pids() -> list[int] | None:
        by_rank = {
            arguments[2]: pid
            for pid, (parent, arguments) in live_processes().items()
            if parent == server.process.pid and arguments[1] == "rank"
        }
        return [by_rank["0"], by_rank["1"]] if len(by_rank) == 2 else None

    return server.wait_for(pids)


def assert_gone(pids: list[int]) -> None:
    deadline = time.monotonic() + EXIT_SECONDS
    while left := live_processes().keys() & pids:
        assert time.monotonic() < deadline, f"processes {left} outlived the server"
        time.sleep(0.05)


@pytest.fixture
def two_ranks(config_file, device):
    gpus = ["--devices", "0,0"] if device == "cuda" else []
    return ["--config", config_file, "--tensor-parallel-size", 2, "--rank-timeout", 3, *gpus]


@pytest.fixture
def bare_model(target, tmp_path):
    """A folder with nothing but a config.json."""
    shutil.copy(target / "config.json", tmp_path)
    return tmp_path


@pytest.fixture
def slow_to_load(two_ranks, bare_model):
    shape = {"hidden_size": 1024, "intermediate_size": 8192, "num_hidden_layers": 24}
    update_json(bare_model / "config.json", max_position_embeddings=64, **shape)
    model = ["--model", bare_model, "--load-format", "random", "--kv-cache-tokens", 64]
    return [*two_ranks, *model, "--speculative-config.method", "none"]


def test_sigterm_lets_open_requests_finish(build_dir, config_file):
    with serve(build_dir, ["--config", config_file, "--max-num-seqs", 1]) as server:
        client = server.client
        running = start_endless(client)
        queued = client.stream(prompt="hi", stopping={"max_tokens": 20, "ignore_eos": True})
        server.wait_for(lambda: client.server_info().load.waiting_requests == 1)
        server.process.terminate()
        server.wait_for(lambda: not client.is_ready())
        refusal = failure_of(lambda: client.generate(prompt="hi"))
        assert refusal == (StatusCode.UNAVAILABLE, "the server is stopping")
        running.cancel()
        assert len(Reply.join(queued).token_ids) == 20
        assert server.process.wait(EXIT_SECONDS) == 0


@pytest.mark.parametrize(("timeout", "signals"), [(0.2, 1), (3600, 2)])
def test_draining_ends_at_the_timeout_or_a_second_signal(
    build_dir, bare_model, device, timeout, signals
):
    flags = ["--model", bare_model, "--load-format", "random", "--device", device]
    flags += ["--max-num-seqs", 2, "--kv-cache-tokens", 1 << 17, "--shutdown-timeout", timeout]
    with serve(build_dir, flags) as server:
        assert "needs a tokenizer" in failure_of(lambda: server.client.generate(prompt="hi"))[1]
        stream = start_endless(server.client)
        for _ in range(signals):
            server.process.send_signal(signal.SIGINT)
            server.wait_for(lambda: not server.client.is_ready())
        assert failure_of(lambda: list(stream)) == (
            StatusCode.UNAVAILABLE,
            "the server is stopping",
        )
        assert server.process.wait(EXIT_SECONDS) == 0


def test_sigterm_while_downloading(build_dir, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent_hub:
        silent_hub.settimeout(EXIT_SECONDS)
        endpoint = f"http://127.0.0.1:{silent_hub.getsockname()[1]}"
        env = {"HF_ENDPOINT": endpoint, "HF_HOME": str(tmp_path), "HOME": str(tmp_path)}
        env["LD_LIBRARY_PATH"] = os.environ.get("LD_LIBRARY_PATH", "")
        with (
            serve(build_dir, ["--model", "some/model"], ready_timeout=None, env=env) as server,
            silent_hub.accept()[0],
        ):
            assert run_outrider(build_dir, "health", "--address", server.address).returncode == 1
            refusal = failure_of(server.client.server_info)
            assert refusal == (StatusCode.UNAVAILABLE, "the server is starting")
            server.process.terminate()
            assert server.process.wait(5) == 0


def test_sigterm_while_loading(build_dir, slow_to_load):
    with serve(build_dir, slow_to_load, ready_timeout=None) as server:
        ranks = wait_for_two_ranks(server)
        server.process.terminate()
        assert server.process.wait(EXIT_SECONDS) == 0
        assert "ready after" not in server.log()
        assert_gone(ranks)


FAULTS = [(signal.SIGKILL, "rank 1 .*killed"), (signal.SIGSTOP, "rank 1 .*not responded")]


@pytest.mark.parametrize(("fault", "cause"), FAULTS, ids=["killed", "paused"])
def test_a_rank_fails_while_loading(build_dir, slow_to_load, fault, cause):
    with serve(build_dir, slow_to_load, ready_timeout=None) as server:
        ranks = wait_for_two_ranks(server)
        os.kill(ranks[1], fault)
        assert server.process.wait(EXIT_SECONDS) == 1
        assert re.search(cause, server.log())
        assert "ready after" not in server.log()
        assert_gone(ranks)


@pytest.mark.parametrize(("fault", "cause"), FAULTS, ids=["killed", "paused"])
def test_a_rank_fails_while_decoding(build_dir, two_ranks, fault, cause):
    with serve(build_dir, two_ranks) as server:
        ranks = wait_for_two_ranks(server)
        stream = start_endless(server.client, timeout=EXIT_SECONDS)
        os.kill(ranks[1], fault)
        code, message = failure_of(lambda: list(stream))
        assert code == StatusCode.UNAVAILABLE
        assert re.search(cause, message)
        assert server.process.wait(EXIT_SECONDS) == 1
        assert re.search(cause, server.log())
        assert_gone(ranks)


def test_no_rank_outlives_a_killed_server(build_dir, two_ranks):
    with serve(build_dir, two_ranks) as server:
        ranks = wait_for_two_ranks(server)
        stream = start_endless(server.client)
        os.kill(ranks[0], signal.SIGSTOP)  # so that it cannot notice by itself
        server.process.kill()
        assert failure_of(lambda: list(stream))[0] == StatusCode.UNAVAILABLE
        assert_gone(ranks)
