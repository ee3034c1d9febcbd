"""Serves a published model, and checks it through gRPC. Prints flat JSON.

A 16-bit model runs as it is, in FP8, and with FP8 KV. A folder from bench.compress runs in its four
bits.
"""

import argparse
import json
import math
import statistics
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from bench.client import Client, Reply
from bench.compress import decompress_checkpoint
from bench.paths import BUILD_DIR
from bench.published_pair import QUESTIONS
from bench.server import serve

CHATS = 48
PASSAGES = 4
PASSAGE_TOKENS = 1024
# Prose with a little code, from the Python language reference.
TEXT = "\n".join(topics[name] for name in ("execmodel", "exceptions", "objects", "types"))

Text = tuple[list[int], int]  # ids, and how many of the first are not scored


def score(client: Client, ids: list[int]) -> list[float]:
    stream = client.stream(tokens={"ids": ids}, prompt_logprobs=0, stopping={"max_tokens": 0})
    return [entry.logprob for part in stream for entry in part.prompt_logprobs]


def passages_of(client: Client) -> list[list[int]]:
    ids = client.tokenize(TEXT)[: PASSAGES * PASSAGE_TOKENS]
    return [ids[first : first + PASSAGE_TOKENS] for first in range(0, len(ids), PASSAGE_TOKENS)]


def chat_request(number: int, reply_tokens: int) -> dict[str, Any]:
    """Each question once greedily, and then with seeds."""
    temperature = 0 if number < len(QUESTIONS) else 0.8
    return {
        "chat": {"messages": [{"role": "user", "content": QUESTIONS[number % len(QUESTIONS)]}]},
        "sampling": {"temperature": temperature, "seed": number},
        "stopping": {"max_tokens": reply_tokens},
        "logprobs": 2,
        "return_prompt_token_ids": True,
    }


def check_server(
    client: Client, options: argparse.Namespace
) -> tuple[dict[str, Any], list[Text], list[float]]:
    """Returns the figures, the chats with their replies, and the replies' logprobs."""
    requests = [chat_request(number, options.tokens) for number in range(options.chats)]
    responses = [list(stream) for stream in [client.stream(**request) for request in requests]]
    together = [Reply.join(parts) for parts in responses]
    alone = [client.generate(**r, speculation={"max_draft_tokens": 0}) for r in requests]
    prompts = [[token for part in parts for token in part.prompt_token_ids] for parts in responses]
    texts = [
        (ids + reply.token_ids, len(ids)) for ids, reply in zip(prompts, together, strict=True)
    ]
    logprobs = [[entry.logprob for entry in reply.logprobs] for reply in together]
    scores = [value for ids in passages_of(client) for value in score(client, ids)]
    figures = {
        "same_replies": sum(
            (one.token_ids, one.logprobs) == (other.token_ids, other.logprobs)
            for one, other in zip(together, alone, strict=True)
        ),
        "same_scores": sum(
            score(client, ids)[given - 1 :] == own
            for (ids, given), own in zip(texts, logprobs, strict=True)
        ),
        "accepted_drafts": sum(reply.usage.accepted_tokens for reply in together),
        "scored_tokens": len(scores),
        "perplexity": math.exp(-statistics.fmean(scores)),
        "first_reply": together[0].text,
    }
    return figures, texts, [value for own in logprobs for value in own]


@torch.no_grad()
def reference_logprobs(
    name: str, device: str, dtype: torch.dtype, texts: list[Text]
) -> torch.Tensor:
    model = AutoModelForCausalLM.from_pretrained(name, dtype=dtype).to(device)
    chosen = []
    for ids, given in texts:
        tokens = torch.tensor(ids, device=device)
        rows = model(tokens[None]).logits[0, given - 1 : -1].float().log_softmax(-1)
        chosen.append(rows.gather(1, tokens[given:, None]).flatten().cpu())
    return torch.cat(chosen)


def is_compressed(model: str) -> bool:
    config = Path(model) / "config.json"
    return config.exists() and "quantization_config" in json.loads(config.read_text())


def compare(options: argparse.Namespace, texts: list[Text], own: list[float]) -> dict[str, float]:
    """Mean and largest distances from the logprobs of Transformers in float32."""
    with tempfile.TemporaryDirectory() as widened:
        reference = options.model
        if is_compressed(reference):
            decompress_checkpoint(Path(reference), Path(widened))
            reference = widened
        exact = reference_logprobs(reference, options.device, torch.float32, texts)
        peer = reference_logprobs(reference, options.device, torch.bfloat16, texts)
    figures = {"compared_tokens": float(len(own))}
    for name, logprobs in (("outrider", torch.tensor(own)), ("transformers", peer)):
        figures[f"{name}_mean_error"] = (logprobs - exact).abs().mean().item()
        figures[f"{name}_max_error"] = (logprobs - exact).abs().max().item()
    return figures


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.published_model", description=__doc__)
    parser.add_argument("model", help="a folder or a Hugging Face name")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--chats", type=int, default=CHATS)
    parser.add_argument("--tokens", type=int, default=128, help="in each reply")
    options = parser.parse_args()

    figures: dict[str, Any] = {}
    runs = {"bfloat16": [], "fp8": ["--quantization", "fp8"], "fp8_kv": ["--kv-cache-dtype", "fp8"]}
    if is_compressed(options.model):
        runs = {"four_bit": []}
    for name, rounding in runs.items():
        flags = [
            *("--model", options.model, "--device", options.device, "--dtype", "bfloat16"),
            *(*rounding, "--speculative-config.method", "ngram"),
            *("--speculative-config.adaptive", "false"),  # or so many chats would get no drafts
            *("--max-model-len", "2048", "--max-num-seqs", str(options.chats)),
            *("--kv-cache-tokens", str(2048 + options.chats * (options.tokens + 128))),
        ]
        with serve(BUILD_DIR, flags) as server:
            found, texts, logprobs = check_server(server.client, options)
        if not rounding:
            found |= compare(options, texts, logprobs)
        figures |= {f"{name}_{key}": value for key, value in found.items()}
    print(json.dumps(figures, indent=1))
    return int(any(value != options.chats for key, value in figures.items() if "_same_" in key))


if __name__ == "__main__":
    sys.exit(main())
