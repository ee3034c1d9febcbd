"""Several nodes on loopback: their answers, and how they stop and fail."""

import os
import re
import shutil
import signal

import pytest
from grpc import StatusCode

from bench.client import Reply
from bench.server import serve
from tests.server.harness import failure_of, start_endless
from tests.server.node.cluster import KEY
from tests.server.processes import EXIT_SECONDS, assert_gone, wait_for_ranks


def answers(client):
    """Logprobs show any bit that differs in the logits."""
    stopping = {"max_tokens": 20, "ignore_eos": True}
    streams = [
        client.stream(prompt="The rider went", sampling=sampling, stopping=stopping, logprobs=0)
        for sampling in ({"temperature": 0}, {"temperature": 1, "top_p": 0.9, "seed": 7})
    ]
    replies = map(Reply.join, streams)
    return [[(entry.token_id, entry.logprob) for entry in reply.logprobs] for reply in replies]


@pytest.mark.parametrize(("nodes", "ranks"), [(2, 2), (4, 4)])
def test_the_answers_are_those_of_one_host(
    cluster, build_dir, config_file, device, target, draft, tmp_path, nodes, ranks
):
    if device == "cuda" and ranks > 2:
        pytest.skip("four ranks on one GPU are too slow")
    gpus = ["--devices", "0,0"] if device == "cuda" else []
    flags = ["--config", config_file, "--tensor-parallel-size", ranks, *gpus]
    with serve(build_dir, flags) as one_host:
        expected = answers(one_host.client)
    assert [len(reply) for reply in expected] == [20, 20]

    shape = ["--nnodes", nodes, "--tensor-parallel-size", ranks]
    copies = ["--model", shutil.copytree(target, tmp_path / "target")]
    copies += ["--speculative-config.model", shutil.copytree(draft, tmp_path / "draft")]
    others = [cluster.start(node, *shape, *copies) for node in range(1, nodes)]
    others[0].wait_for_log("waiting for node 0")
    master = cluster.start(0, *shape, "--cluster-key", KEY, key="the flag overrides this")
    assert answers(cluster.client(master)) == expected

    pids = [pid for node in (master, *others) for pid in wait_for_ranks(node, ranks // nodes)]
    master.process.terminate()
    for node in (master, *others):
        node.assert_exits(0, "stopped")
        assert KEY not in node.log()
    assert_gone(pids)


def test_a_signal_to_all_hosts_lets_open_requests_finish(cluster):
    master, node = (cluster.start(rank, "--max-num-seqs", 1) for rank in range(2))
    client = cluster.client(master)
    running = start_endless(client)
    queued = client.stream(prompt="hi", stopping={"max_tokens": 20, "ignore_eos": True})
    master.wait_for(lambda: client.server_info().load.waiting_requests == 1)
    for host in (node, master):
        host.process.terminate()
        host.wait_for_log("stopping")
    running.cancel()
    assert len(Reply.join(queued).token_ids) == 20
    master.assert_exits(0, "stopped")
    node.assert_exits(0, "stopped")


@pytest.mark.parametrize(
    ("victim", "fault", "cause"),
    [
        ("rank", signal.SIGKILL, r"on node 1, rank 1 \(process \d+\) was killed by signal 9"),
        ("rank", signal.SIGSTOP, r"rank 1 \(on node 1\) has not responded"),
        ("node", signal.SIGKILL, r"rank 1 \(on node 1\): lost the connection"),
    ],
    ids=["killed rank", "paused rank", "killed node"],
)
def test_a_fault_on_another_node(cluster, victim, fault, cause):
    master, node = (cluster.start(rank, "--rank-timeout", 2) for rank in range(2))
    stream = start_endless(cluster.client(master), timeout=EXIT_SECONDS)
    pids = wait_for_ranks(master, 1) + wait_for_ranks(node, 1)
    os.kill(pids[1] if victim == "rank" else node.process.pid, fault)
    code, message = failure_of(lambda: list(stream))
    assert code == StatusCode.UNAVAILABLE
    assert re.search(cause, message)
    master.assert_exits(1, cause)
    if victim == "rank":
        node.assert_exits(1, f"node 0 reports: {cause}")
    assert_gone(pids)


def test_a_node_ends_with_a_killed_master(cluster):
    master, node = cluster.start(0), cluster.start(1)
    master.address()
    pids = wait_for_ranks(master, 1) + wait_for_ranks(node, 1)
    master.process.kill()
    node.assert_exits(1, "lost the connection to node 0")
    assert_gone(pids)
