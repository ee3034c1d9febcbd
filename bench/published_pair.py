"""Accepted length on a published pair, through `outrider serve`. Prints flat JSON.

Accepted length is tokens per step. It depends on the models and the text, not on the hardware.
"""

import argparse
import json
from typing import Any

from bench.client import Client, Reply
from bench.paths import BUILD_DIR
from bench.server import serve

TARGET = "HuggingFaceTB/SmolLM2-360M-Instruct"
DRAFT = "HuggingFaceTB/SmolLM2-135M-Instruct"
PREDICTED_TOKENS = 500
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


def accepted_length(client: Client, sampling: dict[str, float], tokens: int) -> float:
    streams = [
        client.stream(
            prompt=as_chat(question),
            sampling={**sampling, "seed": seed},
            stopping={"max_tokens": tokens},
        )
        for seed, question in enumerate(QUESTIONS)
    ]
    usages = [Reply.join(stream).usage for stream in streams]
    return float(sum(u.completion_tokens for u in usages) / sum(u.steps for u in usages))


def measure_rules(tokens: int) -> dict[str, float]:
    figures = {}
    for rule, keys in RULES.items():
        flags = speculation(model=DRAFT, num_speculative_tokens=4, lookup=False, **keys)
        with serve(BUILD_DIR, ["--model", TARGET, *flags]) as server:
            for name, sampling in SAMPLINGS.items():
                figures[f"{rule}_{name}"] = accepted_length(server.client, sampling, tokens)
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


def measure_prediction() -> dict[str, float]:
    request = {
        "prompt": as_chat(QUESTIONS[0]),
        "sampling": {"temperature": 0},
        "stopping": {"max_tokens": PREDICTED_TOKENS, "min_tokens": PREDICTED_TOKENS},
    }
    flags = speculation(method="ngram", num_speculative_tokens=8)
    with serve(BUILD_DIR, ["--model", TARGET, *flags]) as server:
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
    parser.add_argument("--tokens", type=int, default=64, help="in each reply, for rules (64)")
    options = parser.parse_args()
    figures = measure_rules(options.tokens) if options.part == "rules" else measure_prediction()
    print(json.dumps({name: round(value, 2) for name, value in figures.items()}))


if __name__ == "__main__":
    main()
