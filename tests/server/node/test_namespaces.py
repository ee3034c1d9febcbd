"""Two hosts that share nothing but a cable: network namespaces with a veth pair."""

import os
import subprocess

import pytest

from bench.server import serve
from tests.server.processes import EXIT_SECONDS, assert_gone, wait_for_ranks
from tests.support.programs import tool

ADDRESSES = ["192.0.2.1", "192.0.2.2"]


def ip(*arguments):
    subprocess.run([tool("ip"), *arguments], check=True, capture_output=True)


@pytest.fixture
def hosts(cluster, device):
    """The names of the namespaces. Each has the interface `cable`."""
    if device != "cpu":
        pytest.skip("namespaces are tested on the CPU back end")
    names = [f"outrider-test-{os.getpid()}-{index}" for index in range(2)]
    try:
        for name in names:
            ip("netns", "add", name)
            cluster.callback(ip, "netns", "delete", name)
        peer = ["peer", "name", "cable", "netns", names[1]]
        ip("-n", names[0], "link", "add", "name", "cable", "type", "veth", *peer)
    except subprocess.CalledProcessError as error:
        pytest.skip(f"two hosts were NOT tested: {error.stderr.decode().strip()}")
    for name, address in zip(names, ADDRESSES, strict=True):
        ip("-n", name, "address", "add", f"{address}/24", "dev", "cable")
        for interface in ("lo", "cable"):
            ip("-n", name, "link", "set", interface, "up")
    return names


def on(host):
    return [tool("ip"), "netns", "exec", host]


def start_nodes(cluster, hosts, *flags):
    flags = ["--master-addr", ADDRESSES[0], *flags]
    return [cluster.start(rank, *flags, prefix=on(host)) for rank, host in enumerate(hosts)]


def generate(build_dir, address, max_tokens):
    flags = ["--temperature", "1", "--seed", "7", "--ignore-eos", "--max-tokens", str(max_tokens)]
    return [build_dir / "outrider", "generate", "--address", address, *flags, "The rider went"]


def test_the_answer_is_that_of_one_host(cluster, hosts, build_dir, config_file):
    four_ranks = ["--tensor-parallel-size", 4]
    with serve(build_dir, ["--config", config_file, *four_ranks]) as one_host:
        expected = subprocess.check_output(generate(build_dir, one_host.address, 64))
    assert len(expected) > 64
    master, node = start_nodes(cluster, hosts, *four_ranks)
    command = generate(build_dir, master.address(), 64)
    assert subprocess.check_output([*on(hosts[0]), *command]) == expected
    assert f"node 1 has joined from {ADDRESSES[1]}" in master.log()
    master.process.terminate()
    master.assert_exits(0, "stopped")
    node.assert_exits(0, "stopped")


def test_the_link_goes_down(cluster, hosts, build_dir):
    master, node = start_nodes(cluster, hosts, "--rank-timeout", 2)
    command = [*on(hosts[0]), *generate(build_dir, master.address(), 100_000)]
    pids = wait_for_ranks(master, 1) + wait_for_ranks(node, 1)
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as client:
        try:
            assert client.stdout.read(1)
            ip("-n", hosts[1], "link", "set", "cable", "down")
            assert b"rank 1 (on node 1)" in client.communicate(timeout=EXIT_SECONDS)[1]
        finally:
            client.kill()
    master.assert_exits(1, r"rank 1 \(on node 1\)")
    node.assert_exits(1, "lost the connection to node 0")
    assert_gone(pids)
