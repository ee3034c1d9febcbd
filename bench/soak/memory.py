"""Judges whether memory stayed flat."""

from bench.results import Results
from bench.soak.failure import expect

Memory = dict[str, float]  # MiB, by its holder

MAX_GROWTH_MIB = 4


def check_flat(rounds: list[Memory], results: Results) -> None:
    """The first half warms up: allocators reach their working size, and the graph cache fills."""
    expect(len(rounds) >= 2, "too few rounds to judge memory by")
    warm, last = rounds[(len(rounds) - 1) // 2], rounds[-1]
    for holder in last:
        results.add({f"{holder} MiB at half time": round(warm[holder], 1)})
        results.add({f"{holder} MiB at the end": round(last[holder], 1)})
    grown = [holder for holder in last if last[holder] - warm[holder] > MAX_GROWTH_MIB]
    expect(not grown, f"memory grew by more than {MAX_GROWTH_MIB} MiB: {', '.join(grown)}")
