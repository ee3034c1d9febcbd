"""Fills the queue with open streams, behind one request that does not end."""

import resource
import time
from contextlib import ExitStack, closing

from bench import probes
from bench.results import Results
from bench.server import Flags, Server
from bench.soak.clients import Clients
from bench.soak.failure import expect
from bench.soak.rig import LONGEST_CONTEXT_TOKENS, Rig
from bench.soak.transcript import TIMEOUT_S
from bench.soak.workload import Request, Visit

# gRPC grows and shrinks its own pools a little.
MAX_NEW_THREADS = 32


def run(rig: Rig, streams: int, results: Results) -> None:
    """Opens `streams` on each protocol."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    flags: Flags = [
        *("--max-num-seqs", 1, "--max-num-queued-reqs", 2 * streams),
        *("--kv-cache-tokens", LONGEST_CONTEXT_TOKENS),
    ]
    with rig.serve(flags) as server, Clients(server, rig.build_dir) as clients:
        descriptors = probes.descriptor_count(server)
        with ExitStack() as calls:
            calls.enter_context(closing(clients.send(_endless(over_grpc=True)))).read_part()
            for filled, protocol in enumerate(("grpc", "http"), start=1):
                threads = probes.thread_count(server)
                for _ in range(streams):
                    calls.enter_context(closing(clients.send(_endless(protocol == "grpc"))))
                _await_waiting(server, filled * streams)
                added = probes.thread_count(server) - threads
                results.add({f"threads added by {streams} {protocol} streams": added})
                expect(added <= MAX_NEW_THREADS, f"{protocol} streams added {added} threads")
            _check_refusals(clients, results)
            _await_waiting(server, 2 * streams)  # so the refusals did not wait for room
        probes.await_idle(server, TIMEOUT_S)
        server.wait_for(lambda: probes.descriptor_count(server) <= descriptors, TIMEOUT_S)


def _check_refusals(clients: Clients, results: Results) -> None:
    for status in ("RESOURCE_EXHAUSTED", "429"):
        start_s = time.monotonic()
        refusal = clients.ask(_endless(over_grpc=status != "429")).refusal
        results.add({f"ms to refuse with {status}": round(1e3 * (time.monotonic() - start_s), 1)})
        expect(refusal and refusal.status == status, f"a full queue answered with {refusal}")


def _await_waiting(server: Server, count: int) -> None:
    server.wait_for(lambda: server.client.server_info().load.waiting_requests == count, TIMEOUT_S)


def _endless(over_grpc: bool) -> Visit:
    options = {"ignore_eos": True, "max_tokens": LONGEST_CONTEXT_TOKENS - 3}
    request = Request(over_grpc=over_grpc, prompt=[1, 2, 3], options=options)
    return Visit(request=request, streams=True)
