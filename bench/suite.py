"""Runs the parts that bench/run was asked for."""

import argparse
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

from bench.paths import BUILD_DIR, REPOSITORY
from bench.race import race
from bench.race.plan import LOADS as RACE_LOADS
from bench.results import Results
from bench.serving import figures as serving
from bench.serving import peers
from bench.serving.rig import Rig, open_rig
from bench.serving.throughput import ENGINE_FIGURE, LOADS, SERVED_FIGURE, over_engine
from bench.suite_options import parse_options

TARGETS = {"step": "step_bench", "sampling": "sampling_bench", "serving": "outrider"}
SAMPLING_FIGURE = re.compile(r"(verify|ratio|controls|correction)_(topp_)?b\d+_")
PROGRAM_TIMEOUT_S = 300


def part_of(figure: str) -> str:
    if figure in serving.plans_by_figure(LOADS):
        return "serving"
    return "sampling" if SAMPLING_FIGURE.match(figure) else "step"


def find_commit() -> str:
    if commit := os.environ.get("OUTRIDER_COMMIT"):
        return commit
    if not (REPOSITORY / ".git").exists():
        raise RuntimeError("this is no git checkout; set OUTRIDER_COMMIT")
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    return subprocess.check_output(command, cwd=REPOSITORY, text=True).strip()


def build(build_dir: Path, part: str) -> None:
    if (build_dir / "CMakeCache.txt").exists():
        command = ["cmake", "--build", str(build_dir), "--target", TARGETS[part]]
        subprocess.run(command, stdout=sys.stderr, check=True)


def run_program(rig: Rig, results: Results, part: str, only: str | None) -> None:
    """Runs step_bench or sampling_bench."""
    build(rig.build_dir, part)
    command = [str(rig.build_dir / "bench" / TARGETS[part])]
    command += [str(rig.shape_folder)] if part == "step" else []
    command += ["--only", only] if only else []
    results.add(json.loads(subprocess.check_output(command, timeout=PROGRAM_TIMEOUT_S)))


def run_serving(rig: Rig, results: Results, only: str | None) -> None:
    build(rig.build_dir, "serving")
    plan = serving.plans_by_figure(LOADS)[only] if only else serving.full_plan(LOADS)
    serving.measure(rig, plan, results)
    if only in (None, SERVED_FIGURE):
        if ENGINE_FIGURE not in results.figures:
            run_program(rig, results, "step", ENGINE_FIGURE)
        results.add(over_engine(results))


def run_race(options: argparse.Namespace, rig: Rig, results: Results) -> None:
    build(rig.build_dir, "serving")
    if rig.device == "cuda":
        command = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
        with results.attempt("the GPU's name"):
            results.add({"gpu": subprocess.check_output(command, text=True).splitlines()[0]})
    servers = options.servers or race.available_servers()
    race.measure(
        rig, results, servers, options.loads or list(RACE_LOADS), options.outrider_flags or ()
    )


def run(options: argparse.Namespace, rig: Rig, results: Results) -> None:
    if options.peers:
        with results.attempt("peers"):
            build(rig.build_dir, "serving")
            peers.measure(rig, options.models, options.wait_for, results)
    for part in [part_of(options.only)] if options.only else options.parts:
        with results.attempt(part):
            if part == "serving":
                run_serving(rig, results, options.only)
            elif part == "race":
                run_race(options, rig, results)
            else:
                run_program(rig, results, part, options.only)
    if options.peers:
        with results.attempt("Outrider beside the peer"):
            peers.compare(rig, results)


def main() -> int:
    options = parse_options()
    results = Results(options.json)
    try:
        results.add({})
        with results.attempt("commit"):
            results.add({"commit": find_commit()})
        with open_rig(
            BUILD_DIR, options.shape, options.device, options.scratch, options.checkpoints
        ) as rig:
            run(options, rig, results)
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    print(results.as_json())
    return 1 if results.failures else 0


if __name__ == "__main__":
    # As an exception, the signal stops the servers and removes the checkpoints.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    sys.exit(main())
