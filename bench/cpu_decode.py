"""Greedy decoding speed on the CPU: `outrider serve` through gRPC, beside Transformers.

Both get the same prompts and threads, and are timed alike: from the arrival of a reply's first
tokens to that of its last, which leaves prefill out. Prints flat JSON.
"""

import argparse
import json
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from bench.client import Client
from bench.paths import BUILD_DIR
from bench.published_pair import DRAFT, TARGET
from bench.server import serve

QUESTIONS = (
    "Explain in detail how a hash table works.",
    "Write a Python class for a bounded queue, with docstrings.",
    "Tell a long story about a lighthouse keeper.",
)
WARMUP_TOKENS = 4


@dataclass
class TimedReply:
    ids: list[int] = field(default_factory=list)
    first_ids: int = 0  # how many came with the first delivery
    first_s: float = 0
    last_s: float = 0

    def add(self, ids: list[int]) -> None:
        if not ids:
            return
        self.last_s = time.perf_counter()
        if not self.ids:
            self.first_ids, self.first_s = len(ids), self.last_s
        self.ids += ids


class Streamer:
    """Receives what Transformers' generate() streams: the prompt, then each token."""

    def __init__(self) -> None:
        self.reply = TimedReply()

    def put(self, ids: torch.Tensor) -> None:
        if ids.dim() == 1:  # the prompt alone comes as [1, tokens]
            self.reply.add(ids.tolist())

    def end(self) -> None:
        pass


def decode_with_transformers(model: Any, prompt: list[int], tokens: int) -> TimedReply:
    streamer = Streamer()
    ids = torch.tensor([prompt])
    model.generate(
        ids,
        attention_mask=torch.ones_like(ids),
        do_sample=False,
        min_new_tokens=tokens,
        max_new_tokens=tokens,
        streamer=streamer,
    )
    return streamer.reply


def decode_with_outrider(client: Client, prompt: list[int], tokens: int) -> TimedReply:
    reply = TimedReply()
    for response in client.stream(
        tokens={"ids": prompt},
        sampling={"temperature": 0},
        stopping={"max_tokens": tokens, "ignore_eos": True},
    ):
        reply.add(list(response.token_ids))
    return reply


@dataclass(frozen=True)
class Workload:
    prompts: list[list[int]]
    tokens: int

    def run(self, decode: Callable[[list[int], int], TimedReply]) -> list[TimedReply]:
        decode(self.prompts[0], WARMUP_TOKENS)
        replies = [decode(prompt, self.tokens) for prompt in self.prompts]
        if any(len(reply.ids) != self.tokens for reply in replies):
            raise RuntimeError(f"a reply does not have the {self.tokens} tokens asked for")
        return replies


def tokens_per_s(replies: list[TimedReply]) -> float:
    tokens = sum(len(reply.ids) - reply.first_ids for reply in replies)
    return tokens / sum(reply.last_s - reply.first_s for reply in replies)


def measure_transformers(model_name: str, dtype: str, workload: Workload) -> float:
    model = AutoModelForCausalLM.from_pretrained(model_name, dtype=getattr(torch, dtype))
    return tokens_per_s(workload.run(partial(decode_with_transformers, model)))


def measure(options: argparse.Namespace) -> dict[str, float | str]:
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    chats = [[{"role": "user", "content": question}] for question in QUESTIONS]
    prompts = tokenizer.apply_chat_template(chats, add_generation_prompt=True)["input_ids"]
    workload = Workload(prompts, options.tokens)

    flags = ["--model", options.model, "--device", "cpu", "--cpu-threads", options.threads]
    with serve(options.build_dir, flags) as server:
        served_dtype = server.client.server_info().dtype
        plain = workload.run(partial(decode_with_outrider, server.client))
    speculation = {"model": options.draft, "num_speculative_tokens": options.draft_tokens}
    flags += ["--speculative-config", json.dumps(speculation)]
    with serve(options.build_dir, flags) as server:
        drafted = workload.run(partial(decode_with_outrider, server.client))
    if [reply.ids for reply in drafted] != [reply.ids for reply in plain]:
        raise RuntimeError("speculation changed the answer")

    torch.set_num_threads(options.threads)
    baselines = {
        f"transformers_{dtype}_tokens_per_s": measure_transformers(options.model, dtype, workload)
        for dtype in ("bfloat16", "float32")
    }
    return {
        "model": options.model,
        "dtype": served_dtype,
        "threads": options.threads,
        **baselines,
        "plain_tokens_per_s": tokens_per_s(plain),
        "plain_over_transformers": tokens_per_s(plain) / max(baselines.values()),
        "draft_tokens_per_s": tokens_per_s(drafted),
        "draft_over_plain": tokens_per_s(drafted) / tokens_per_s(plain),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.cpu_decode", description=__doc__)
    parser.add_argument("--model", default=TARGET)
    parser.add_argument("--draft", default=DRAFT)
    parser.add_argument("--draft-tokens", type=int, default=2, help="for each step (2)")
    parser.add_argument("--tokens", type=int, default=96, help="for each of three prompts (96)")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--build-dir", type=Path, default=BUILD_DIR)
    options = parser.parse_args()
    if options.tokens <= options.draft_tokens + 1:
        parser.error("--tokens must be more than one step can give")
    figures = measure(options)
    print(json.dumps({k: round(v, 2) if isinstance(v, float) else v for k, v in figures.items()}))


if __name__ == "__main__":
    main()
