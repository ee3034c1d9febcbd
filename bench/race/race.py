"""Runs the loads on one server after another."""

import json
import shutil
import sys
import time
from collections.abc import Sequence

from bench.race import servers
from bench.race.plan import ENTRANTS, LOADS, WARM_UP
from bench.race.traffic import run_load
from bench.results import Figure, Results
from bench.serving.rig import Rig


def available_servers() -> list[str]:
    has_vllm = shutil.which("vllm") is not None
    return [name for name, entrant in ENTRANTS.items() if has_vllm or entrant.program != "vllm"]


def measure(
    rig: Rig,
    results: Results,
    names: Sequence[str],
    loads: Sequence[str],
    outrider_flags: Sequence[str] = (),
) -> None:
    """Adds an object of figures under each server's name."""
    rig.write_checkpoints()
    for name in names:
        with results.attempt(name):
            flags = outrider_flags if ENTRANTS[name].program == "outrider" else ()
            _measure_server(rig, results, name, loads, flags)


def _measure_server(
    rig: Rig, results: Results, name: str, loads: Sequence[str], flags: Sequence[str]
) -> None:
    figures: dict[str, Figure] = {}

    def record(key: str, figure: Figure) -> None:
        figures[key] = figure
        results.add({name: figures})
        print(name, key, json.dumps(figure), file=sys.stderr, flush=True)

    port = servers.free_port()
    command = [*servers.launch_line(ENTRANTS[name], rig, port), *flags]
    start_s = time.perf_counter()
    with servers.running(command, rig, port) as server:
        record("startup_seconds", round(time.perf_counter() - start_s, 1))
        try:
            for load in WARM_UP:
                run_load(load, port, rig.shape.vocab_size)
            for key in loads:
                earlier = servers.draft_counts(port)
                timings = run_load(LOADS[key], port, rig.shape.vocab_size)
                length = servers.accepted_length(port, earlier)
                record(key, timings | ({"accepted_length": length} if length else {}))
        except (RuntimeError, OSError) as error:
            raise RuntimeError(f"{error!r}\nThe log ends:\n{server.log()[-2500:]}") from error
        if length := servers.accepted_length(port):
            record("accepted_length", length)
