"""Rounds of mixed traffic against a server whose KV pool is far too small for it."""

import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from bench import probes
from bench.results import Results
from bench.server import Flags, Server
from bench.soak.clients import Clients
from bench.soak.failure import expect
from bench.soak.memory import Memory
from bench.soak.rig import Rig
from bench.soak.transcript import TIMEOUT_S, Call, Transcript, read_to_the_end
from bench.soak.workload import CONTEXT_TOKENS, MAX_DRAFTS, Conduct, Request, Visit, Workload

CLIENTS = 48
REQUESTS_PER_ROUND = 400
LONGEST_STALL_S = 40  # the server drops an HTTP client that stalls for over a minute
HYBRID_STATES = 8  # about as many requests as the KV pool can hold, so that both run short
SLIDING_TOKENS = 256  # likewise

_POOL: Flags = [
    *("--max-model-len", CONTEXT_TOKENS, "--kv-cache-tokens", CONTEXT_TOKENS),
    *("--max-num-seqs", 32, "--max-num-batched-tokens", 64),
]
# The traffic must really have done these. Each is a metric.
_EVENTS = {
    "preemptions": "num_preemptions_total",
    "prefix_hit_tokens": "prefix_cache_hits_total",
    "accepted_drafts": "spec_decode_num_accepted_tokens_total",
    "verified_drafts": "spec_decode_num_draft_tokens_total",
    "cut_short": 'request_success_total{finished_reason="abort"}',
    "refused_as_invalid": 'request_refused_total{reason="invalid"}',
    "tokens": "generation_tokens_total",
}
_RESUME_EVENTS = {"tokens_recomputed": "prefix_cache_recomputed_tokens_total"}

References = dict[Request, Transcript]


def run(rig: Rig, requests: int, seed: int, results: Results) -> list[Memory]:
    """Raises at the first wrong reply. Returns the memory in use after each round."""
    workload = Workload(max(requests // 10, 1), seed)
    references = ask_alone(rig, workload.requests)
    drafter: Flags = [
        *("--speculative-config.model", rig.models / "draft"),
        *("--speculative-config.num-speculative-tokens", MAX_DRAFTS),
        "--speculative-config.adaptive=false",  # which would soon see that drafts do not pay here
    ]
    if rig.is_hybrid:
        drafter = [*drafter, "--recurrent-states", HYBRID_STATES]
    if rig.has_window:
        drafter = [*drafter, "--sliding-cache-tokens", SLIDING_TOKENS]
    memory = []
    with rig.serve([*_POOL, *drafter]) as server, Clients(server, rig.build_dir) as clients:
        soak = Soak(server, clients, references)
        start_s = time.monotonic()
        for done in range(0, requests, REQUESTS_PER_ROUND):
            soak.run_round(workload.visits(min(REQUESTS_PER_ROUND, requests - done)))
            memory.append(probes.memory_mib(server, rig.device))
            sizes = ", ".join(f"{holder} {mib:.1f} MiB" for holder, mib in memory[-1].items())
            print(f"round {len(memory)}: {sizes}", file=sys.stderr)
        metrics = probes.metrics(server)
    results.add({"requests": requests, "seconds": round(time.monotonic() - start_s, 1)})
    results.add(soak.tally)
    events = _EVENTS | (_RESUME_EVENTS if rig.is_hybrid or rig.has_window else {})
    for event, name in events.items():
        results.add({event: int(metrics[name])})
        expect(metrics[name] > 0, f"the traffic caused no {event}")
    return memory


def ask_alone(rig: Rig, requests: list[Request]) -> References:
    """What each request gets by itself, with no drafter and no prefix cache."""
    flags = [*_POOL, "--no-enable-prefix-caching"]
    with rig.serve(flags) as server, Clients(server, rig.build_dir) as clients:
        references = {request: clients.ask(Visit(request=request)) for request in requests}
    for request, reference in references.items():
        status = reference.refusal.status if reference.refusal else None
        expected = (None,) if request.is_valid else ("INVALID_ARGUMENT", "400")
        expect(status in expected, f"by itself, {request} gets {reference}")
    return references


class Soak:
    def __init__(self, server: Server, clients: Clients, references: References) -> None:
        self._server = server
        self._clients = clients
        self._references = references
        self._stalled: list[tuple[float, Visit, Call]] = []  # each with the time when it began
        self._stalled_lock = threading.Lock()
        self.tally: Counter[str] = Counter()

    def run_round(self, visits: list[Visit]) -> None:
        """Clients stall until the engine has emptied, or on a slow machine for LONGEST_STALL_S."""
        self._cached_marker_tokens()
        expect(self._cached_marker_tokens() > 0, "the marker did not enter the prefix cache")
        with ThreadPoolExecutor(CLIENTS) as pool:
            list(pool.map(self._begin, visits))
        probes.await_idle(self._server, TIMEOUT_S)
        stalls = sum(visit.conduct.stalls for visit in visits)
        self.tally["stalls ended early"] += stalls - len(self._stalled)
        self._end_stalls(longer_than_s=0)
        self.tally.update(f"clients that {visit.conduct.value}" for visit in visits)
        expect(self._cached_marker_tokens() == 0, "the traffic evicted nothing from the cache")
        self.tally["rounds that evicted a cached prompt"] += 1
        probes.await_idle(self._server, TIMEOUT_S)

    def _begin(self, visit: Visit) -> None:
        call = self._clients.send(visit)
        if visit.conduct is not Conduct.READS:
            for _ in range(visit.parts_to_read):
                if not call.read_part():
                    break
        if visit.conduct.stalls:
            with self._stalled_lock:
                self._stalled.append((time.monotonic(), visit, call))
        else:
            self._end(visit, call)
        self._end_stalls(LONGEST_STALL_S)

    def _end_stalls(self, longer_than_s: float) -> None:
        with self._stalled_lock:
            latest_s = time.monotonic() - longer_than_s
            due = [stall for stall in self._stalled if stall[0] <= latest_s]
            del self._stalled[: len(due)]
        for _, visit, call in due:
            self._end(visit, call)

    def _end(self, visit: Visit, call: Call) -> None:
        reference = self._references[visit.request]
        if visit.conduct.reads_to_the_end:
            is_right = read_to_the_end(call) == reference
        else:
            is_right = call.transcript.begins(reference)
        call.close()
        expect(is_right, f"{visit}\ngot {call.transcript}\nand by itself {reference}")

    def _cached_marker_tokens(self) -> int:
        """Sends a prompt that is no part of the traffic. No metric counts evictions."""
        reply = self._server.client.generate(tokens={"ids": [7] * 40}, stopping={"max_tokens": 1})
        return int(reply.usage.cached_tokens)
