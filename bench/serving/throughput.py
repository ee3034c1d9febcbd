"""Steady decoding throughput through gRPC: plain, at each fixed draft length, and adaptive."""

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from bench.results import Results
from bench.server import Flags, Server
from bench.serving.rig import MAX_DRAFTS, MAX_SEQUENCES, Rig, head_flags

PROMPT_TOKENS = 32
ENGINE_FIGURE = "engine_b256_tokens_per_second"  # step_bench's
SERVED_FIGURE = "served_over_engine"
ACCEPTED_LENGTHS = (2.8, 3.2)  # for which spec_b1_speedup is defined

# Reply tokens by concurrency. At 256 the mean context is 128 tokens, as in ENGINE_FIGURE.
Loads = Mapping[int, int]
LOADS: Loads = {1: 384, 8: 256, 64: 192, 256: 192}


@dataclass(frozen=True)
class Setup:
    """One server, and the cases that it serves."""

    drafts_by_case: Mapping[str, int]
    head: str | None = None
    adaptive: bool = False


FIXED_CASES = {f"fixed{drafts}": drafts for drafts in range(1, MAX_DRAFTS + 1)}
SETUPS = (
    Setup({"plain": 0}),
    Setup(FIXED_CASES, "good"),
    Setup({"adaptive": MAX_DRAFTS}, "good", adaptive=True),
    Setup({"useless": MAX_DRAFTS}, "useless", adaptive=True),
)
CASES = tuple(case for setup in SETUPS for case in setup.drafts_by_case)
LONGEST_FIXED = f"fixed{MAX_DRAFTS}"


class Throughput:
    """Adds CASE_bN_tokens_per_second, _accepted_length and _speedup to the results."""

    def __init__(self, rig: Rig, loads: Loads, results: Results) -> None:
        self._rig = rig
        self._loads = loads
        self._results = results
        self._replies: dict[int, str] = {}  # the first case's hash, by concurrency

    def measure(self, cases: Collection[str]) -> None:
        """One server at a time: as it starts, each chooses kernels and lengths by the clock."""
        for setup in SETUPS:
            if wanted := [case for case in setup.drafts_by_case if case in cases]:
                with self._results.attempt(f"server for {', '.join(wanted)}"):
                    self._measure_server(setup, wanted)

    def _measure_server(self, setup: Setup, cases: Sequence[str]) -> None:
        with self._rig.serve(self._rig.checkpoints / "target", self._flags(setup)) as server:
            self._results.add({"gpu": server.client.server_info().device_name})
            for case, concurrency in itertools.product(cases, self._loads):
                with self._results.attempt(f"{case}_b{concurrency}"):
                    self._measure_load(server, case, setup.drafts_by_case[case], concurrency)

    def _flags(self, setup: Setup) -> Flags:
        spare_tokens = 48  # for drafts in flight, and the page that admission keeps free
        lengths = {n: PROMPT_TOKENS + tokens + spare_tokens for n, tokens in self._loads.items()}
        flags: Flags = [
            *("--max-num-seqs", MAX_SEQUENCES),
            *("--max-model-len", max(lengths.values())),
            *("--kv-cache-tokens", max(n * length for n, length in lengths.items())),
        ]
        if not setup.head:
            return flags
        return [*flags, *head_flags(self._rig.checkpoints / setup.head, adaptive=setup.adaptive)]

    def _measure_load(self, server: Server, case: str, drafts: int, concurrency: int) -> None:
        flags: Flags = [
            *("--concurrency", concurrency, "--requests", concurrency),
            *("--prompt-tokens", PROMPT_TOKENS, "--max-tokens", self._loads[concurrency]),
            *("--max-draft-tokens", drafts),
        ]
        (run,) = self._rig.load(server, flags)
        rate = run["steady_tokens_per_second"]
        if rate is None:
            raise RuntimeError("the streams never all decoded at once")
        name = f"{case}_b{concurrency}"
        figures = {f"{name}_tokens_per_second": rate}
        if case != "plain":
            figures[f"{name}_accepted_length"] = run["accepted_length"]
            if f"plain_b{concurrency}_tokens_per_second" in self._results.figures:
                figures[f"{name}_speedup"] = rate / _rate(self._results, "plain", concurrency)
        self._results.add(figures)
        if run["replies_hash"] != self._replies.setdefault(concurrency, run["replies_hash"]):
            raise RuntimeError("the replies differ from those of the first case")
        if server.client.server_info().load.preemptions:
            raise RuntimeError("the KV pool was too small: requests were preempted")


def _rate(results: Results, case: str, concurrency: int) -> float:
    return results.number(f"{case}_b{concurrency}_tokens_per_second")


def _speculation_at_batch_1(results: Results, _: Loads) -> dict[str, float]:
    length = results.number(f"{LONGEST_FIXED}_b1_accepted_length")
    if not ACCEPTED_LENGTHS[0] <= length <= ACCEPTED_LENGTHS[1]:
        raise RuntimeError(f"the accepted length is {length:.2f}, outside {ACCEPTED_LENGTHS}")
    speedup = results.number(f"{LONGEST_FIXED}_b1_speedup")
    return {"spec_b1_speedup": speedup, "spec_b1_accepted_length": length}


def _worst_over_plain(results: Results, loads: Loads) -> dict[str, float]:
    worst = min(results.number(f"useless_b{concurrency}_speedup") for concurrency in loads)
    return {"adaptive_worst_over_plain": worst}


def _worst_over_best_fixed(results: Results, loads: Loads) -> dict[str, float]:
    """Plain decoding competes too, as the fixed length 0."""
    ratios = {
        f"adaptive_b{n}_over_best_fixed": _rate(results, "adaptive", n)
        / max(_rate(results, case, n) for case in ("plain", *FIXED_CASES))
        for n in loads
    }
    return ratios | {"adaptive_worst_over_best_fixed": min(ratios.values())}


def over_engine(results: Results) -> dict[str, float]:
    return {SERVED_FIGURE: _rate(results, "plain", MAX_SEQUENCES) / results.number(ENGINE_FIGURE)}


Derivation = Callable[[Results, Loads], dict[str, float]]
DERIVATIONS: Mapping[str, Derivation] = {
    "spec_b1_speedup": _speculation_at_batch_1,
    "adaptive_worst_over_plain": _worst_over_plain,
    "adaptive_worst_over_best_fixed": _worst_over_best_fixed,
}
