"""The promise at the full shape: load and speculation change no token and no logprob.

The weights are plain random ones. Their logits lie close together, so one wrong bit would show.
"""

import random
from typing import Any

from bench.results import Results
from bench.server import Flags
from bench.serving.rig import Rig, head_flags

REQUESTS = 64
REPLY_TOKENS = 8
TIMEOUT_S = 60


def check(rig: Rig, results: Results) -> None:
    from bench.client import Reply  # here, so that the race runs without grpcio

    head = rig.scratch / "random-head"
    rig.shape.write_head_config(head)
    flags: Flags = [
        *("--load-format", "random", "--max-num-seqs", REQUESTS),
        *("--max-model-len", 128, "--kv-cache-tokens", 128 * REQUESTS),
        *head_flags(head, adaptive=False),
    ]
    requests = [_request(seed, rig.shape.vocab_size) for seed in range(REQUESTS)]
    with rig.serve(rig.shape_folder, flags) as server:
        client = server.client
        results.add({"gpu": client.server_info().device_name})
        streams = [client.stream(**request) for request in requests]
        together = [Reply.join(stream) for stream in streams]
        alone = [client.generate(**r, speculation={"max_draft_tokens": 0}) for r in requests]

    same = sum(
        (one.token_ids, one.logprobs) == (other.token_ids, other.logprobs)
        for one, other in zip(together, alone, strict=True)
    )
    results.add({"promise_requests": REQUESTS, "promise_same_replies": same})
    if same < REQUESTS:
        raise RuntimeError(f"{REQUESTS - same} of {REQUESTS} replies changed")
    if not all(reply.usage.draft_tokens and reply.logprobs for reply in together):
        raise RuntimeError("a reply had no drafts or no logprobs, so it proves nothing")


def _request(seed: int, vocab_size: int) -> dict[str, Any]:
    dice = random.Random(seed)
    return {
        "tokens": {"ids": dice.choices(range(vocab_size), k=dice.randint(1, 48))},
        "sampling": {"temperature": 1, "seed": seed},
        "stopping": {"max_tokens": REPLY_TOKENS, "ignore_eos": True},
        "logprobs": 2,
        "timeout": TIMEOUT_S,
    }
