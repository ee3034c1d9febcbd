"""Who may join node 0, and what the others can learn or spoil."""

import json
import random
import shutil
import socket
import ssl
import struct
import subprocess
import threading
from contextlib import suppress

import pytest

from tests.server.harness import run_outrider, update_json
from tests.server.node.cluster import KEY
from tests.server.processes import EXIT_SECONDS

THREE_NODES = ["--nnodes", 3, "--tensor-parallel-size", 3]


def start_master(cluster, *flags):
    master = cluster.start(0, *flags)
    master.wait_for_log("waiting at 127.0.0.1")
    return master


def connect(cluster):
    address = ("127.0.0.1", cluster.port)
    return cluster.enter_context(socket.create_connection(address, EXIT_SECONDS))


def assert_serves(cluster, master):
    stopping = {"max_tokens": 2, "ignore_eos": True}
    assert len(cluster.client(master).generate(prompt="hi", stopping=stopping).token_ids) == 2


@pytest.fixture
def check(build_dir, target, tmp_path, monkeypatch):
    """Runs `check` on a sound config for two nodes, with some keys changed."""
    monkeypatch.delenv("OUTRIDER_CLUSTER_KEY", raising=False)
    config = {"model": str(target), "nnodes": 2, "tensor_parallel_size": 2, "cluster_key": KEY}

    def run(**changes):
        file = tmp_path / "cluster.json"
        file.write_text(json.dumps(config | {"master_addr": "127.0.0.1"} | changes))
        return run_outrider(build_dir, "check", "--config", file)

    return run


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"cluster_key": None}, "cluster_key or OUTRIDER_CLUSTER_KEY must hold"),
        ({"cluster_key": "too-short"}, "at least 16 characters"),
        ({"master_addr": None}, "master_addr must give node 0's address"),
        ({"node_rank": 2}, "node_rank is 2, but nnodes is 2"),
        ({"tensor_parallel_size": 3}, "must be a multiple of nnodes"),
        ({"device": "cuda", "devices": [0, 1]}, "which puts 1 on this host"),
    ],
)
def test_a_bad_cluster_config(check, changes, cause):
    result = check(**changes)
    assert result.returncode == 1
    assert cause in result.stderr


@pytest.mark.parametrize("key", [f"{KEY} more", f"{KEY}\x1b", f"{KEY}é"], ids=ascii)
def test_a_bad_key_in_the_environment_is_refused_and_not_shown(check, monkeypatch, key):
    monkeypatch.setenv("OUTRIDER_CLUSTER_KEY", key)
    result = check(cluster_key=None)
    assert result.returncode == 1
    assert "OUTRIDER_CLUSTER_KEY: cluster_key must be a string of printable ASCII" in result.stderr
    assert KEY not in result.stdout + result.stderr
    assert check(cluster_key=KEY).returncode == 0


def test_an_empty_key_in_the_environment_counts_as_none(check, monkeypatch):
    monkeypatch.setenv("OUTRIDER_CLUSTER_KEY", "")
    assert "cluster_key or OUTRIDER_CLUSTER_KEY must hold" in check(cluster_key=None).stderr
    assert check(cluster_key=None, nnodes=1, master_addr=None).returncode == 0


def test_a_taken_master_port(cluster):
    with socket.create_server(("127.0.0.1", cluster.port)):
        cause = f"master_port: cannot listen on 127.0.0.1:{cluster.port}: Address already in use"
        cluster.start(0).assert_exits(1, cause)


def test_a_wrong_key(cluster):
    master = start_master(cluster)
    cluster.start(1, key=KEY + "!").assert_exits(1, "cluster_key: .* does not have the same key")
    master.wait_for_log("dropped a connection to master_port: 127.0.0.1 does not have the same key")
    cluster.start(1)
    assert_serves(cluster, master)


def test_a_node_that_differs_is_told_how(cluster, build_dir, target, draft, tmp_path):
    other_build = shutil.copy(build_dir / "outrider", tmp_path / "outrider")
    with other_build.open("ab") as program:
        program.write(b"\0")
    other_config = shutil.copytree(target, tmp_path / "config")
    update_json(other_config / "config.json", rms_norm_eps=0.01)
    other_weights = shutil.copytree(draft, tmp_path / "weights")
    weights = bytearray((other_weights / "model.safetensors").read_bytes())
    weights[-2] ^= 1
    (other_weights / "model.safetensors").write_bytes(weights)

    master = start_master(cluster)
    for flags, program, difference in [
        ([], other_build, "the build of outrider"),
        (["--model", other_config], None, "the model's config.json"),
        (["--speculative-config.model", other_weights], None, "the drafter's weights"),
        (["--max-model-len", 99, "--dtype", "float16"], None, "dtype, max_model_len"),
    ]:
        refusal = f"node 1 differs from node 0 in {difference}"
        cluster.start(1, *flags, program=program).assert_exits(1, refusal + "$")
        master.wait_for_log(refusal)
    cluster.start(1)
    assert_serves(cluster, master)


def test_a_node_rank_is_held_by_one_living_node(cluster):
    master = start_master(cluster, *THREE_NODES)
    first = cluster.start(1, *THREE_NODES)
    master.wait_for_log("node 1 has joined")
    cluster.start(1, *THREE_NODES).assert_exits(1, "node 1 has joined already")
    first.process.terminate()
    first.assert_exits(0, "stopped")
    master.wait_for_log("node 1 has left")
    again = cluster.start(1, *THREE_NODES)
    master.wait_for_log("(?s)has left.*node 1 has joined from")
    master.process.terminate()
    master.assert_exits(0, "stopped")
    again.assert_exits(0, "stopped")


def test_a_signal_ends_the_wait_for_node_0(cluster):
    node = cluster.start(1)
    node.wait_for_log("waiting for node 0: cannot reach .*: Connection refused")
    node.process.terminate()
    node.assert_exits(0, "stopped")


def test_strangers_do_not_hold_up_the_start(cluster):
    master = start_master(cluster)
    noise = random.Random(0)
    unfinished_record = b"\x16\x03\x01\x3f\xff"
    for greeting in [b"GET / HTTP/1.1\r\n\r\n", *(noise.randbytes(500) for _ in range(20))]:
        connect(cluster).sendall(greeting)
    with pytest.raises(ssl.SSLError):
        ssl.create_default_context().wrap_socket(connect(cluster), server_hostname="localhost")
    for index in range(200):  # more than the port attends to at once
        connect(cluster).sendall(unfinished_record if index % 2 else b"")
    cluster.start(1)
    assert_serves(cluster, master)
    assert master.log().count("does not have the same key") == 1
    with pytest.raises(ConnectionRefusedError):
        connect(cluster)


def test_a_silent_connection_is_dropped(cluster):
    master = start_master(cluster)
    assert connect(cluster).recv(1) == b""
    master.wait_for_log("127.0.0.1 showed no key in time")


def test_a_certificate_does_not_stand_in_for_the_key(cluster, tmp_path):
    pem = tmp_path / "server.pem"
    request = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=localhost"]
    subprocess.run([*request, "-keyout", pem, "-out", pem], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    with socket.create_server(("127.0.0.1", cluster.port)) as other_service:
        other_service.settimeout(EXIT_SECONDS)
        node = cluster.start(1)
        with other_service.accept()[0] as connection, pytest.raises(ssl.SSLError):
            context.wrap_socket(connection, server_side=True)
    node.assert_exits(1, "does not have the same key")


def start_recorder(cluster) -> tuple[int, list[bytearray]]:
    """A port that forwards to node 0's, and the bytes of each direction of each connection."""
    listener = cluster.enter_context(socket.create_server(("127.0.0.1", 0)))
    recordings = []

    def forward(source, sink):
        recordings.append(recording := bytearray())
        with suppress(OSError):
            while chunk := source.recv(1 << 16):
                recording += chunk
                sink.sendall(chunk)

    def accept_all():
        with suppress(OSError):
            while True:
                ends = cluster.enter_context(listener.accept()[0]), connect(cluster)
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=forward, args=pair, daemon=True).start()

    threading.Thread(target=accept_all, daemon=True).start()
    return listener.getsockname()[1], recordings


def test_neither_prompt_nor_key_crosses_in_the_clear(cluster):
    master = start_master(cluster)
    port, recordings = start_recorder(cluster)
    cluster.start(1, "--master-port", port)
    prompt = list(range(100, 116))
    cluster.client(master).generate(tokens={"ids": prompt}, stopping={"max_tokens": 1})
    assert len(recordings) == 2 * 3  # the node's link, and its rank's to the server and to rank 0
    for secret in (struct.pack("16i", *prompt), KEY.encode(), b"max_model_len"):
        assert not any(secret in recording for recording in recordings)
