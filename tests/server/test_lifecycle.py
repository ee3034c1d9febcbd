"""Starting, stopping and losing ranks. Each test ends a server of its own."""

import os
import re
import shutil
import signal
import time
from functools import partial

import pytest
from grpc import StatusCode

from bench.client import Reply
from bench.server import serve
from tests.server.harness import (
    failure_of,
    run_outrider,
    start_endless,
    stuck_downloading,
    update_json,
)
from tests.server.processes import (
    EXIT_SECONDS,
    assert_gone,
    main_thread_held,
    wait_for_heartbeat,
    wait_for_ranks,
)


@pytest.fixture(params=[1, 2], ids=["1 rank", "2 ranks"])
def ranks(request):
    return request.param


@pytest.fixture
def watched(config_file, device, ranks):
    """The flags of a server that soon gives up on a rank."""
    gpus = ["--devices", ",".join("0" * ranks)] if device == "cuda" else []
    return ["--config", config_file, "--tensor-parallel-size", ranks, "--rank-timeout", 2, *gpus]


@pytest.fixture
def bare_model(target, tmp_path):
    """A folder with nothing but a config.json."""
    shutil.copy(target / "config.json", tmp_path)
    return tmp_path


@pytest.fixture
def slow_to_load(watched, bare_model):
    shape = {"hidden_size": 1024, "intermediate_size": 8192, "num_hidden_layers": 24}
    update_json(bare_model / "config.json", max_position_embeddings=64, **shape)
    model = ["--model", bare_model, "--load-format", "random", "--kv-cache-tokens", 64]
    return [*watched, *model, "--speculative-config.method", "none"]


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
    with stuck_downloading(build_dir, tmp_path) as server:
        assert run_outrider(build_dir, "health", "--address", server.address).returncode == 1
        refusal = failure_of(server.client.server_info)
        assert refusal == (StatusCode.UNAVAILABLE, "the server is starting")
        server.process.terminate()
        assert server.process.wait(5) == 0


def test_sigterm_while_loading(build_dir, slow_to_load, ranks):
    with serve(build_dir, slow_to_load, ready_timeout=None) as server:
        pids = wait_for_ranks(server, ranks)
        server.process.terminate()
        assert server.process.wait(EXIT_SECONDS) == 0
        assert "ready after" not in server.log()
        assert_gone(pids)


FAULTS = [(signal.SIGKILL, "was killed by signal 9"), (signal.SIGSTOP, "has not responded for 2.")]


def assert_server_fails(server, cause, pids):
    assert server.process.wait(EXIT_SECONDS) == 1
    assert cause in server.log()
    assert_gone(pids)


@pytest.mark.parametrize(("fault", "effect"), FAULTS, ids=["killed", "paused"])
def test_a_rank_fails_while_loading(build_dir, slow_to_load, ranks, fault, effect):
    with serve(build_dir, slow_to_load, ready_timeout=None) as server:
        pids = wait_for_ranks(server, ranks)
        wait_for_heartbeat(server, pids[-1])
        os.kill(pids[-1], fault)
        assert_server_fails(server, f"rank {ranks - 1} (process {pids[-1]}) {effect}", pids)
        assert "ready after" not in server.log()


@pytest.mark.parametrize(("fault", "effect"), FAULTS, ids=["killed", "paused"])
def test_a_rank_fails_while_decoding(build_dir, watched, ranks, fault, effect):
    with serve(build_dir, watched) as server:
        pids = wait_for_ranks(server, ranks)
        streams = [start_endless(server.client, timeout=EXIT_SECONDS) for _ in range(2)]
        streams.append(server.client.stream(prompt="queued", timeout=EXIT_SECONDS))
        server.wait_for(lambda: server.client.server_info().load.waiting_requests == 1)
        os.kill(pids[-1], fault)
        cause = f"rank {ranks - 1} (process {pids[-1]}) {effect}"
        for stream in streams:
            code, message = failure_of(partial(list, stream))
            assert code == StatusCode.UNAVAILABLE
            assert cause in message
        assert_server_fails(server, cause, pids)


def test_a_step_hangs_while_heartbeats_go_on(build_dir, watched, ranks):
    """With two ranks, the other one is left in a collective that never returns."""
    with serve(build_dir, watched) as server:
        pids = wait_for_ranks(server, ranks)
        stream = start_endless(server.client, timeout=EXIT_SECONDS)
        with main_thread_held(pids[-1]):
            code, message = failure_of(lambda: list(stream))
            assert code == StatusCode.UNAVAILABLE
            limit = r"2\.0" if ranks == 1 else r"2\.\d"  # several get their time on the links too
            assert re.match(rf"a step has made no progress for {limit} s on .*{pids[-1]}", message)
            assert_server_fails(server, message, pids)


def test_a_slow_step_is_not_taken_for_a_hung_one(build_dir, bare_model):
    timeout = 0.5
    shape = {"hidden_size": 512, "intermediate_size": 2048, "num_hidden_layers": 8}
    update_json(bare_model / "config.json", max_position_embeddings=1 << 15, **shape)
    flags = ["--model", bare_model, "--load-format", "random", "--device", "cpu"]
    flags += ["--max-num-batched-tokens", 1 << 15, "--max-num-seqs", 1, "--cpu-threads", 1]
    with serve(build_dir, [*flags, "--rank-timeout", timeout]) as server:
        # Each prompt is one step. They grow until one outlasts the timeout on this machine.
        for doublings in range(9, 15):
            started = time.monotonic()
            prompt = {"ids": [doublings] * (1 << doublings)}
            server.client.generate(tokens=prompt, stopping={"max_tokens": 1})
            if time.monotonic() - started > 2 * timeout:
                return
    pytest.fail("no step was slow enough to show anything")


def test_no_rank_outlives_a_killed_server(build_dir, watched, ranks):
    with serve(build_dir, watched) as server:
        pids = wait_for_ranks(server, ranks)
        stream = start_endless(server.client)
        os.kill(pids[0], signal.SIGSTOP)  # so that it cannot notice by itself
        server.process.kill()
        assert failure_of(lambda: list(stream))[0] == StatusCode.UNAVAILABLE
        assert_gone(pids)


def test_no_rank_outlives_a_server_killed_while_loading(build_dir, slow_to_load, ranks):
    with serve(build_dir, slow_to_load, ready_timeout=None) as server:
        pids = wait_for_ranks(server, ranks)
        os.kill(pids[0], signal.SIGSTOP)
        server.process.kill()
        assert_gone(pids)


@pytest.mark.parametrize(
    ("shape", "flags", "cause"),
    [
        ({"intermediate_size": 1 << 20, "hidden_size": 8192}, [], "or take FP8 weights"),
        ({}, ["--kv-cache-tokens", 1 << 30], "the cache for 1073741824 tokens"),
        ({}, ["--kv-cache-tokens", 1 << 30, "--gpu-memory-gb", 65536], "rank 0: out of GPU memory"),
        ({}, ["--gpu-memory-utilization", 0.01], "raise gpu_memory_utilization"),
    ],
    ids=["weights", "a fixed pool", "a card that is smaller than said", "the pool that is left"],
)
def test_too_little_gpu_memory(build_dir, bare_model, device, shape, flags, cause):
    if device != "cuda":
        pytest.skip("needs OUTRIDER_TEST_DEVICE=cuda")
    update_json(bare_model / "config.json", num_hidden_layers=64, **shape)
    model = ["--model", bare_model, "--load-format", "random", "--device", device]
    with serve(build_dir, [*model, *flags], ready_timeout=None) as server:
        assert server.process.wait(4 * EXIT_SECONDS) == 1
        assert cause in server.log()
