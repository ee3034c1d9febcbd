"""Trains a small Llama target and its drafters on Python's standard library.

Writes OUT/target, a folder for each drafter (OUT/draft) and OUT/held_out.json, a list of prompts
from files left out of training. Prints the held-out figures as flat JSON.
"""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path

import torch
from transformers import LlamaForCausalLM
from transformers.utils.logging import disable_progress_bar

from bench.train import draft_model, target
from bench.train.corpus import load_corpus
from bench.train.loop import Figures, Job
from bench.train.sizes import SIZES, Size

# By output folder. A trainer is given the frozen target, saves its drafter and returns figures.
DRAFTERS: dict[str, Callable[[Job, LlamaForCausalLM], Figures]] = {"draft": draft_model.train}
TARGET_TIME_SHARE = 0.55


def train_all(out: Path, size: Size, device: torch.device, seconds: float) -> Figures:
    start = time.monotonic()
    corpus = load_corpus(vocab_size=size.vocab_size, max_files=size.max_files, device=device)
    out.mkdir(parents=True, exist_ok=True)
    (out / "held_out.json").write_text(json.dumps(corpus.prompts, indent=1))

    def job(name: str, share_of_time_left: float) -> Job:
        now = time.monotonic()
        deadline = now + share_of_time_left * (start + seconds - now)
        return Job(corpus=corpus, size=size, folder=out / name, deadline=deadline)

    model, target_figures = target.train(job("target", TARGET_TIME_SHARE))
    figures = {"target": target_figures}
    for done, (name, train) in enumerate(DRAFTERS.items()):
        figures[name] = train(job(name, 1 / (len(DRAFTERS) - done)), model)
    return {
        "training_tokens": len(corpus.training),
        **{f"{name}_{key}": value for name in figures for key, value in figures[name].items()},
        "seconds": time.monotonic() - start,
    }


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.train", description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seconds", type=float, default=100, help="for the whole run (100)")
    parser.add_argument("--size", choices=SIZES, default="small", help="tiny is for smoke tests")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    options = parser.parse_args(arguments)
    if not options.seconds > 0:
        parser.error("--seconds must be positive")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU; --device cpu --size tiny runs without one")

    disable_progress_bar()
    torch.manual_seed(0)
    torch.backends.cuda.enable_cudnn_sdp(False)  # it compiles for each shape, out of our budget
    figures = train_all(
        options.out, SIZES[options.size], torch.device(options.device), options.seconds
    )
    print(json.dumps({key: round(value, 3) for key, value in figures.items()}))


if __name__ == "__main__":
    main()
