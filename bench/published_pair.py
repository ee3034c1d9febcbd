"""Accepted length on a published pair, through `outrider serve`. Prints flat JSON.

Accepted length is tokens per step. It depends on the models and the text, not on the hardware.
"""

import argparse
import json
import math
import statistics
from collections import deque
from typing import Any

from bench.client import Client
from bench.paths import BUILD_DIR
from bench.server import serve

TARGET = "HuggingFaceTB/SmolLM2-360M-Instruct"
DRAFT = "HuggingFaceTB/SmolLM2-135M-Instruct"
PREDICTED_TOKENS = 500
OPEN_REQUESTS = 768  # within the default queue
QUESTIONS = (
    "Explain how a hash table works.",
    "Write a Python class for a bounded queue, with docstrings.",
    "Tell a story about a lighthouse keeper.",
    "What causes the seasons on Earth?",
    "Write a polite email that asks for a deadline to be moved.",
    "A train travels 180 km in 2.5 hours. Work out its speed step by step.",
    "Give a recipe for lentil soup.",
    "Compare renting and buying a home.",
    "Write a SQL query that finds duplicate email addresses, and explain it.",
    "Summarise the causes of the First World War.",
    "Plan a three-day visit to Lisbon.",
    "Write a short poem about winter.",
)
RULES: dict[str, dict[str, str]] = {
    "coupled": {},
    "ratio": {"verification": "ratio"},
    "argmax": {"verification": "ratio", "draft_sample_method": "greedy"},
}
SAMPLINGS: dict[str, dict[str, float]] = {
    "t0": {"temperature": 0},
    "t0.6": {"temperature": 0.6},
    "t1": {"temperature": 1},
    "t1_k20_p0.95": {"temperature": 1, "top_k": 20, "top_p": 0.95},
}


def as_chat(question: str) -> str:
    return f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n"


def speculation(**keys: Any) -> list[str]:
    return ["--speculative-config", json.dumps({"adaptive": False, **keys})]


def tokens_and_steps(
    client: Client, sampling: dict[str, float], seeds: range, tokens: int
) -> list[tuple[int, int]]:
    """Of one reply for each seed. The seeds take the questions in turn."""
    streams = [
        client.stream(
            prompt=as_chat(QUESTIONS[seed % len(QUESTIONS)]),
            sampling={**sampling, "seed": seed},
            stopping={"max_tokens": tokens},
        )
        for seed in seeds
    ]
    usages = [deque(stream, maxlen=1)[0].usage for stream in streams]
    return [(usage.completion_tokens, usage.steps) for usage in usages]


def accepted_length(replies: list[tuple[int, int]]) -> dict[str, float]:
    """Tokens over steps, and the standard error of that ratio for these questions.

    A reply's steps depend on each other, so the error comes from the spread between whole replies
    to the same question.
    """
    steps = sum(own_steps for _, own_steps in replies)
    length = sum(tokens for tokens, _ in replies) / steps
    surplus = [tokens - length * own_steps for tokens, own_steps in replies]
    questions = (surplus[first :: len(QUESTIONS)] for first in range(len(QUESTIONS)))
    variance = sum(len(own) * statistics.variance(own) for own in questions if len(own) > 1)
    return {"length": length, "error": math.sqrt(variance) / steps, "steps": steps}


def measure_rules(options: argparse.Namespace) -> dict[str, float]:
    figures: dict[str, float] = {}
    for rule in options.rule or RULES:
        drafter = {"model": options.draft, "num_speculative_tokens": 4, "lookup": False}
        flags = [
            *("--model", options.target, *speculation(**drafter, **RULES[rule])),
            *("--max-model-len", "512", "--kv-cache-tokens", str(512 * min(options.replies, 256))),
        ]
        with serve(BUILD_DIR, flags) as server:
            for name, sampling in SAMPLINGS.items():
                seeds = range(options.replies if sampling["temperature"] else len(QUESTIONS))
                replies = []
                for first in seeds[::OPEN_REQUESTS]:
                    wave = seeds[first : first + OPEN_REQUESTS]
                    replies += tokens_and_steps(server.client, sampling, wave, options.tokens)
                figures |= {f"{rule}_{name}_{k}": v for k, v in accepted_length(replies).items()}
    return figures


def edit_in_five_places(text: str) -> str:
    """Changes a word, drops three, adds a sentence, swaps two and rewrites four."""
    words = text.split(" ")
    at = [len(words) * sixth // 6 for sixth in range(1, 6)]
    words[at[4] : at[4] + 4] = ["something", "else"]
    words[at[3] : at[3] + 2] = words[at[3] + 1], words[at[3]]
    words[at[2] : at[2]] = ["This", "sentence", "was", "added", "later", "on."]
    del words[at[1] : at[1] + 3]
    words[at[0]] = "changed"
    return " ".join(words)


def measure_prediction(target: str) -> dict[str, float]:
    request = {
        "prompt": as_chat(QUESTIONS[0]),
        "sampling": {"temperature": 0},
        "stopping": {"max_tokens": PREDICTED_TOKENS, "min_tokens": PREDICTED_TOKENS},
    }
    flags = speculation(method="ngram", num_speculative_tokens=8)
    with serve(BUILD_DIR, ["--model", target, *flags]) as server:
        unaided = server.client.generate(**request, timeout=None)
        prediction = {"prediction": edit_in_five_places(unaided.text)}
        predicted = server.client.generate(**request, speculation=prediction, timeout=None)
    if predicted.token_ids != unaided.token_ids:
        raise RuntimeError("the prediction changed the reply")
    return {
        "lookup_without_prediction": PREDICTED_TOKENS / unaided.usage.steps,
        "lookup_with_edited_prediction": PREDICTED_TOKENS / predicted.usage.steps,
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.published_pair", description=__doc__)
    parser.add_argument("part", choices=("rules", "prediction"))
    parser.add_argument("--target", default=TARGET, help="a folder in its place")
    parser.add_argument("--draft", default=DRAFT, help="a folder in its place")
    add = parser.add_argument_group("rules").add_argument
    add("--rule", choices=RULES, action="append", help="only this one; may be repeated")
    add("--replies", type=int, default=1536, help="for each sampled figure; fewer on a CPU (1536)")
    add("--tokens", type=int, default=128, help="in each reply (128)")
    options = parser.parse_args()
    is_rules = options.part == "rules"
    figures = measure_rules(options) if is_rules else measure_prediction(options.target)
    print(json.dumps({name: round(value, 4) for name, value in figures.items()}))


if __name__ == "__main__":
    main()
