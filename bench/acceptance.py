"""The accepted length of each drafter from bench.train: `outrider serve` beside PyTorch.

Accepted length is tokens per step, in greedy replies to held-out prompts at a fixed draft length.
The server's must be within 2% of PyTorch's for the same weights and tokens, and the tokens must be
those of plain decoding. A cramped server, which chunks every prefill and preempts, must take the
very same steps. Prints flat JSON, and exits with 1 on a miss.
"""

import argparse
import json
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from tokenizers import Tokenizer
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.utils.logging import disable_progress_bar

from bench.client import Client, Reply, Stream
from bench.paths import BUILD_DIR
from bench.server import serve
from bench.train.__main__ import train_all
from bench.train.distil import drafters_for
from bench.train.drafter import DRAFTS, from_anchors
from bench.train.llama import run_target
from bench.train.loop import Figures
from bench.train.sizes import SIZES

TOLERANCE = 0.02
PROMPT_TOKENS = 24
SHARED_GPU_REPLY_TOKENS = 12  # ranks on one GPU take turns, so each collective costs milliseconds
CRAMPED_PROMPTS = 12
CRAMPED_CHUNK_TOKENS = 19


@dataclass(frozen=True, kw_only=True)
class Workload:
    """What each drafter's server is asked at one rank count."""

    build_dir: Path
    models: Path
    device: str
    devices: list[int]  # of each rank; empty on the CPU
    ranks: int
    prompts: list[list[int]]
    reply_tokens: int
    quantization: str | None

    @property
    def context_tokens(self) -> int:
        return PROMPT_TOKENS + self.reply_tokens + DRAFTS + 1

    def run_roomy(self, name: str) -> tuple[list[Reply], list[Reply]]:
        """The replies with speculation and without."""
        requests = 2 * len(self.prompts)
        pool_tokens = 2 * requests * self.context_tokens
        with self._serve(name, requests, requests * PROMPT_TOKENS, pool_tokens) as client:
            streams = [self._send(client, self.prompts, drafts) for drafts in (DRAFTS, 0)]
            drafted, plain = ([Reply.join(stream) for stream in group] for group in streams)
            if client.server_info().load.preemptions:
                raise RuntimeError(f"{name}: the roomy server preempted a request")
            return drafted, plain

    def run_cramped(self, name: str) -> tuple[list[Reply], int]:
        """The replies to the first prompts, and the number of preemptions."""
        pool_tokens = 3 * self.context_tokens // 2
        with self._serve(name, CRAMPED_PROMPTS, CRAMPED_CHUNK_TOKENS, pool_tokens) as client:
            streams = self._send(client, self.prompts[:CRAMPED_PROMPTS], DRAFTS)
            replies = [Reply.join(stream) for stream in streams]
            return replies, client.server_info().load.preemptions

    def _send(self, client: Client, prompts: list[list[int]], drafts: int) -> list[Stream]:
        return [
            client.stream(
                tokens={"ids": prompt},
                sampling={"temperature": 0},
                stopping={"max_tokens": self.reply_tokens, "ignore_eos": True},
                speculation={"max_draft_tokens": drafts},
                timeout=300,
            )
            for prompt in prompts
        ]

    @contextmanager
    def _serve(
        self, name: str, sequences: int, chunk_tokens: int, pool_tokens: int
    ) -> Iterator[Client]:
        native = name == "mtp"
        speculation = {
            **({"method": "mtp"} if native else {"model": str(self.models / name)}),
            "num_speculative_tokens": DRAFTS,
            "adaptive": False,
            "lookup": False,
            "quantization": "none",
        }
        placement: dict[str, str | int] = (
            {"devices": json.dumps(self.devices)}
            if self.device == "cuda"
            else {"dtype": "float32", "cpu-threads": 1}
        )
        settings: dict[str, str | int | Path] = {
            "model": self.models / (name if native else "target"),
            "speculative-config": json.dumps(speculation),
            "device": self.device,
            **placement,
            **({"quantization": self.quantization} if self.quantization else {}),
            "tensor-parallel-size": self.ranks,
            "max-model-len": self.context_tokens,
            "max-num-seqs": sequences,
            "max-num-batched-tokens": chunk_tokens,
            "kv-cache-tokens": pool_tokens,
            "rank-timeout": 120,  # the servers run side by side
        }
        flags = [word for key, value in settings.items() for word in (f"--{key}", value)]
        with serve(self.build_dir, flags) as server:
            yield server.client


class Reference:
    """The same checkpoints in PyTorch, in float32."""

    def __init__(self, models: Path, device: str) -> None:
        target = AutoModelForCausalLM.from_pretrained(models / "target", dtype=torch.float32)
        self._target = target.to(device)
        kinds = drafters_for(target.config)
        self._drafters = {name: kind.load(models / name, target) for name, kind in kinds.items()}

    @torch.no_grad()
    def steps(self, name: str, prompts: list[list[int]], replies: list[Reply]) -> int:
        """How many steps these replies should have taken in all."""
        rows = [[*p, *r.token_ids, *DRAFTS * [0]] for p, r in zip(prompts, replies, strict=True)]
        tokens = torch.tensor(rows, device=self._target.device)
        anchors = torch.arange(PROMPT_TOKENS - 1, len(rows[0]) - DRAFTS - 1, device=tokens.device)
        drafts = self._drafters[name](run_target(self._target, tokens), anchors).argmax(-1)
        accepted = (drafts == from_anchors(tokens[:, 1:], anchors)).cumprod(-1).sum(-1)
        if name != "draft":
            accepted[:, 0] = 0  # a head has none of the target's states before the first step
        return sum(count_steps(row) for row in accepted.tolist())


def count_steps(accepted: Sequence[int]) -> int:
    """A step that starts after i tokens of the reply commits accepted[i] drafts and one token."""
    steps = committed = 0
    while committed < len(accepted):
        committed += accepted[committed] + 1
        steps += 1
    return steps


def compare(drafted: list[Reply], plain: list[Reply], reference_steps: int) -> Figures:
    tokens = sum(len(reply.token_ids) for reply in drafted)
    steps = sum(reply.usage.steps for reply in drafted)
    pairs = zip(drafted, plain, strict=True)
    return {
        "accepted_length": tokens / steps,
        "pytorch_accepted_length": tokens / reference_steps,
        "over_pytorch": reference_steps / steps,
        "replies_unlike_plain": sum(a.token_ids != b.token_ids for a, b in pairs),
    }


def compare_cramped(roomy: list[Reply], cramped: list[Reply], preemptions: int) -> Figures:
    def course(reply: Reply) -> tuple[object, ...]:
        usage = reply.usage
        return reply.token_ids, usage.steps, usage.draft_tokens, usage.accepted_tokens

    pairs = zip(roomy[: len(cramped)], cramped, strict=True)
    changed = sum(course(a) != course(b) for a, b in pairs)
    return {"cramped_replies_changed": changed, "cramped_preemptions": preemptions}


def is_miss(key: str, value: float) -> bool:
    if key.endswith("over_pytorch"):
        return not abs(value - 1) <= TOLERANCE
    if key.endswith(("unlike_plain", "replies_changed")):
        return value > 0
    return key.endswith("preemptions") and value == 0


def measure(workload: Workload, also_cramped: bool) -> tuple[Figures, Reply]:
    """The figures of every drafter, and the reply to the first prompt."""
    names = list(drafters_for(AutoConfig.from_pretrained(workload.models / "target")))
    with ThreadPoolExecutor(2 * len(names)) as pool:
        roomy = {name: pool.submit(workload.run_roomy, name) for name in names}
        cramped = {name: pool.submit(workload.run_cramped, name) for name in names if also_cramped}
        reference = Reference(workload.models, workload.device)
    figures: Figures = {}
    for name in names:
        drafted, plain = roomy[name].result()
        found = compare(drafted, plain, reference.steps(name, workload.prompts, drafted))
        if also_cramped:
            found |= compare_cramped(drafted, *cramped[name].result())
        figures |= {f"{name}_tp{workload.ranks}_{key}": value for key, value in found.items()}
    return figures, drafted[0]


def measure_all(options: argparse.Namespace) -> Figures:
    tokenizer = Tokenizer.from_file(str(options.models / "target" / "tokenizer.json"))
    encodings = tokenizer.encode_batch(json.loads((options.models / "held_out.json").read_text()))
    prompts = [e.ids[-PROMPT_TOKENS:] for e in encodings if len(e.ids) >= PROMPT_TOKENS]
    gpus = torch.cuda.device_count() if options.device == "cuda" else 0
    figures: Figures = {"prompts": len(prompts[: options.prompts]), "drafts": DRAFTS}
    for ranks in options.ranks:
        brief = 0 < gpus < ranks and not options.thorough
        workload = Workload(
            build_dir=options.build_dir,
            models=options.models,
            device=options.device,
            devices=[rank % gpus for rank in range(ranks) if gpus],
            ranks=ranks,
            prompts=prompts[: options.prompts],
            reply_tokens=SHARED_GPU_REPLY_TOKENS if brief else options.tokens,
            quantization=options.quantization,
        )
        if brief:
            print(f"{ranks} ranks share a GPU: short replies, no cramped server", file=sys.stderr)
        found, sample = measure(workload, also_cramped=not brief)
        figures |= {f"tp{ranks}_reply_tokens": workload.reply_tokens, **found}
        if ranks == options.ranks[0]:
            print(f"{tokenizer.decode(prompts[0])}<reply>{sample.text}</reply>", file=sys.stderr)
    return figures


def rank_counts(text: str) -> list[int]:
    return [int(count) for count in text.split(",")]


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.acceptance", description=__doc__)
    parser.add_argument("models", type=Path, help="the output folder of bench.train")
    parser.add_argument("--train", choices=SIZES, help="first run bench.train at this size")
    parser.add_argument("--seconds", type=float, default=50, help="for --train (50)")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--ranks", type=rank_counts, default=[1, 2], help="(1,2)")
    parser.add_argument("--prompts", type=int, default=96, help="at most (96)")
    parser.add_argument("--tokens", type=int, default=64, help="in each reply (64)")
    parser.add_argument(
        "--thorough",
        action="store_true",
        help="whole replies and a cramped server even where ranks share a GPU; takes minutes",
    )
    parser.add_argument(
        "--quantization", choices=("fp8",), help="of the server's models; PyTorch's stay unrounded"
    )
    parser.add_argument("--build-dir", type=Path, default=BUILD_DIR)
    options = parser.parse_args(arguments)
    if min(options.prompts, options.tokens, options.seconds, *options.ranks) <= 0:
        parser.error("--prompts, --tokens, --seconds and --ranks must be positive")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU; --device cpu runs without one")

    disable_progress_bar()
    figures: Figures = {}
    if options.train:
        size, device = SIZES[options.train], torch.device(options.device)
        figures = train_all(options.models, size, device, options.seconds)
        torch.cuda.empty_cache()
    figures |= measure_all(options)
    print(json.dumps({key: round(value, 4) for key, value in figures.items()}))
    misses = {key: value for key, value in figures.items() if is_miss(key, value)}
    for key, value in misses.items():
        print(f"miss: {key} is {value:g}", file=sys.stderr)
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
