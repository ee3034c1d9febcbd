"""Times Transformers' greedy decoding at batch 1: one model compiled, and a pair assisted."""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.utils.logging import disable_progress_bar

from bench.results import Results
from bench.serving.throughput import PROMPT_TOKENS

COMPILED_REPLIES = 2  # to warm up, and as many to time
# Each reply gets a new static cache, for which its first steps record a graph again.
UNTIMED_TOKENS = 8


class Streamer:
    """Notes when tokens arrive from generate(), which sends the prompt first."""

    def __init__(self) -> None:
        self.arrivals: list[tuple[float, int]] = []  # the time, and the tokens so far

    def put(self, ids: torch.Tensor) -> None:
        tokens = self.arrivals[-1][1] + ids.numel() if self.arrivals else 0
        self.arrivals.append((time.perf_counter(), tokens))

    def end(self) -> None:
        pass

    def tokens_per_second(self) -> float:
        first_s, first_tokens = next(entry for entry in self.arrivals if entry[1] >= UNTIMED_TOKENS)
        last_s, tokens = self.arrivals[-1]
        return (tokens - first_tokens) / (last_s - first_s)


def load(folder: Path, device: str) -> Any:
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16).to(device)
    model.generation_config.eos_token_id = None
    return model


def median_speed(model: Any, prompts: Sequence[list[int]], tokens: int, **settings: Any) -> float:
    speeds = []
    for prompt in prompts:
        ids = torch.tensor([prompt], device=model.device)
        streamer = Streamer()
        model.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            do_sample=False,
            max_new_tokens=tokens,
            streamer=streamer,
            **settings,
        )
        speeds.append(streamer.tokens_per_second())
    return statistics.median(speeds)


def warm_compiled(options: argparse.Namespace) -> Callable[[], float]:
    """Returns the measurement. On a GPU, a static cache makes generate() compile its step."""
    model = load(options.model, options.device)
    prompts = [list(range(1, PROMPT_TOKENS + 1))] * COMPILED_REPLIES
    measure = partial(median_speed, model, prompts, options.tokens, cache_implementation="static")
    measure()
    return measure


def time_pair(options: argparse.Namespace, results: Results) -> None:
    # cuDNN's attention would build a plan for every new length of a growing cache.
    torch.backends.cuda.enable_cudnn_sdp(False)
    target, draft = (load(options.pair / name, options.device) for name in ("target", "draft"))
    texts = json.loads((options.pair / "held_out.json").read_text())[: options.prompts]
    prompts = AutoTokenizer.from_pretrained(options.pair / "target")(texts)["input_ids"]
    for name, settings in (("plain", {}), ("assisted", {"assistant_model": draft})):
        median_speed(target, prompts[:1], options.tokens, **settings)
        speed = median_speed(target, prompts, options.tokens, **settings)
        results.add({f"pair_transformers_{name}_tokens_per_second": speed})


def run(options: argparse.Namespace, results: Results) -> None:
    measure = None
    with results.attempt("Transformers: compiling"):
        measure = warm_compiled(options)
    while options.wait_for and not options.wait_for.exists():
        time.sleep(0.05)
    if measure is not None:
        with results.attempt("Transformers: compiled"):
            results.add({"transformers_b1_tokens_per_second": measure()})
    with results.attempt("Transformers: the pair"):
        time_pair(options, results)


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m bench.serving.transformers_peer", description=__doc__
    )
    parser.add_argument("--model", type=Path, required=True, help="to compile")
    parser.add_argument("--pair", type=Path, required=True, help="the output of bench.train")
    parser.add_argument("--prompts", type=int, required=True, help="how many of the held-out ones")
    parser.add_argument("--tokens", type=int, required=True, help="for each reply")
    parser.add_argument("--json", type=Path, required=True, help="receives the figures")
    parser.add_argument("--wait-for", type=Path, help="time nothing until this file exists")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    options = parser.parse_args()
    disable_progress_bar()
    results = Results(options.json)
    run(options, results)
    return 1 if results.failures else 0


if __name__ == "__main__":
    sys.exit(main())
