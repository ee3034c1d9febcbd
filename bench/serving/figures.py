"""Which measurements each serving figure needs, and the order in which they run."""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from bench.results import Results
from bench.serving import footprint, promise
from bench.serving.rig import MAX_SEQUENCES, Rig
from bench.serving.throughput import (
    CASES,
    DERIVATIONS,
    LONGEST_FIXED,
    SERVED_FIGURE,
    Loads,
    Throughput,
)


@dataclass(frozen=True, kw_only=True)
class Plan:
    promise: bool = False
    footprint: bool = False
    cases: Collection[str] = ()
    loads: Loads = field(default_factory=dict)
    derived: Collection[str] = ()


def full_plan(loads: Loads) -> Plan:
    return Plan(promise=True, footprint=True, cases=CASES, loads=loads, derived=tuple(DERIVATIONS))


def plans_by_figure(loads: Loads) -> dict[str, Plan]:
    def at(concurrency: int, *cases: str, derived: Collection[str] = ()) -> Plan:
        return Plan(cases=cases, loads={concurrency: loads[concurrency]}, derived=derived)

    def worst(name: str, cases: Collection[str]) -> dict[str, Plan]:
        return {name: Plan(cases=cases, loads=loads, derived=[name])}

    plans = {f"plain_b{n}_tokens_per_second": at(n, "plain") for n in loads}
    for case in set(CASES) - {"plain"}:
        for kind in ("tokens_per_second", "accepted_length", "speedup"):
            plans |= {f"{case}_b{n}_{kind}": at(n, "plain", case) for n in loads}
    batch_1 = at(1, "plain", LONGEST_FIXED, derived=["spec_b1_speedup"])
    return plans | {
        **dict.fromkeys(("spec_b1_speedup", "spec_b1_accepted_length"), batch_1),
        **dict.fromkeys(("startup_seconds", "overhead_gib"), Plan(footprint=True)),
        **worst("adaptive_worst_over_plain", ("plain", "useless")),
        **worst("adaptive_worst_over_best_fixed", set(CASES) - {"useless"}),
        SERVED_FIGURE: at(MAX_SEQUENCES, "plain"),
        "promise_same_replies": Plan(promise=True),
    }


def measure(rig: Rig, plan: Plan, results: Results) -> None:
    def check_promise() -> None:
        with results.attempt("promise"):
            promise.check(rig, results)

    # Neither of these two is timed, so they can share the GPU.
    with ThreadPoolExecutor(1) as background:
        if plan.promise:
            background.submit(check_promise)
        if plan.footprint or plan.cases:
            with results.attempt("checkpoints"):
                rig.write_checkpoints()
    if "checkpoints" in results.failures:
        return
    if plan.footprint:
        with results.attempt("start-up and memory"):
            footprint.measure(rig, results)
    if plan.cases:
        Throughput(rig, plan.loads, results).measure(plan.cases)
    for name in plan.derived:
        with results.attempt(name):
            results.add(DERIVATIONS[name](results, plan.loads))
