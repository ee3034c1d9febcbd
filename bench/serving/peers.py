"""Outrider beside Transformers at batch 1: on the constructed target, and on a trained pair."""

import json
from pathlib import Path

from bench.results import Results
from bench.server import Flags
from bench.serving.rig import Rig
from bench.serving.throughput import LOADS, Throughput

REPLY_TOKENS = 128
PAIR_PROMPTS = 5


def measure(rig: Rig, pair: Path, wait_for: Path | None, results: Results) -> None:
    """Until `wait_for` exists, nothing is timed and `pair` is not read."""
    pair = pair.resolve()
    rig.write_checkpoints()
    with results.attempt("Transformers"):
        _measure_transformers(rig, pair, wait_for, results)
    with results.attempt("Outrider on the pair"):
        _measure_pair(rig, pair, results)


def compare(rig: Rig, results: Results) -> None:
    ours = "plain_b1_tokens_per_second"
    if ours not in results.figures:
        Throughput(rig, {1: LOADS[1]}, results).measure(["plain"])
    ratio = results.number(ours) / results.number("transformers_b1_tokens_per_second")
    results.add({"plain_b1_over_transformers": ratio})


def _measure_transformers(rig: Rig, pair: Path, wait_for: Path | None, results: Results) -> None:
    report = rig.scratch / "transformers.json"
    flags: Flags = [
        *("--model", rig.checkpoints / "target", "--pair", pair, "--json", report),
        *("--prompts", PAIR_PROMPTS, "--tokens", REPLY_TOKENS),
        *(("--wait-for", wait_for.resolve()) if wait_for else ()),
    ]
    try:
        rig.run_module("transformers_peer", flags)
    finally:
        if report.exists():
            results.add(json.loads(report.read_text()))


def _measure_pair(rig: Rig, pair: Path, results: Results) -> None:
    flags: Flags = ["--max-num-seqs", 1, "--speculative-config.model", pair / "draft"]
    load: Flags = [
        *("--prompts", pair / "held_out.json", "--requests", PAIR_PROMPTS),
        *("--concurrency", 1, "--max-tokens", REPLY_TOKENS),
    ]
    with rig.serve(pair / "target", flags) as server:
        results.add({"gpu": server.client.server_info().device_name})
        plain, drafted = rig.load(server, load)
    results.add(
        {
            "pair_plain_tokens_per_second": 1000 / plain["per_token_median_ms"],
            "pair_speculative_tokens_per_second": 1000 / drafted["per_token_median_ms"],
            "pair_accepted_length": drafted["accepted_length"],
        }
    )
    if drafted["same_replies"] != drafted["requests"]:
        raise RuntimeError("speculation changed a reply")
