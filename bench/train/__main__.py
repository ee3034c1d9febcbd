"""Trains a small target and its drafters on Python's standard library.

Writes OUT/target, a folder for each drafter and OUT/held_out.json, a list of prompts from files
left out of training. A Llama gets OUT/draft, eagle3, mtp, dflash and dspark, and a Qwen3.5 hybrid
OUT/mtp and dflash2. OUT/mtp is a copy of the target with the MTP layer in it. Prints the held-out
figures as flat JSON.
"""

import argparse
import json
import time
from pathlib import Path

import torch
from transformers.utils.logging import disable_progress_bar

from bench.train import distil, target
from bench.train.corpus import load_corpus
from bench.train.llama import save_model
from bench.train.loop import Figures, Job
from bench.train.sizes import SIZES, Size
from bench.train.tokenizer import save_tokenizer

TARGET_TIME_SHARE = 0.45


def train_all(out: Path, size: Size, device: torch.device, seconds: float) -> Figures:
    start = time.monotonic()
    torch.manual_seed(0)
    torch.backends.cuda.enable_cudnn_sdp(False)  # it compiles for each shape, out of our budget
    corpus = load_corpus(vocab_size=size.vocab_size, max_files=size.max_files, device=device)
    out.mkdir(parents=True, exist_ok=True)
    (out / "held_out.json").write_text(json.dumps(corpus.prompts, indent=1))

    def job(name: str, share_of_time_left: float) -> Job:
        now = time.monotonic()
        deadline = now + share_of_time_left * (start + seconds - now)
        return Job(name=name, corpus=corpus, size=size, deadline=deadline)

    model, target_figures = target.train(job("target", TARGET_TIME_SHARE))
    save_model(model, out / "target")
    drafters, drafter_figures = distil.train(job("drafters", 1), model)
    for name, drafter in drafters.items():
        drafter.save(out / name, model)
    for name in {"target", "draft", "mtp"} & {"target", *drafters}:
        save_tokenizer(corpus.tokenizer, out / name)
    return {
        "training_tokens": len(corpus.training),
        **{f"target_{key}": value for key, value in target_figures.items()},
        **drafter_figures,
        "seconds": time.monotonic() - start,
    }


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.train", description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seconds", type=float, default=100, help="for the whole run (100)")
    parser.add_argument("--size", choices=SIZES, default="small", help="tiny ones are smoke tests")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    options = parser.parse_args(arguments)
    if not options.seconds > 0:
        parser.error("--seconds must be positive")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU; --device cpu --size tiny runs without one")

    disable_progress_bar()
    figures = train_all(
        options.out, SIZES[options.size], torch.device(options.device), options.seconds
    )
    print(json.dumps({key: round(value, 3) for key, value in figures.items()}))


if __name__ == "__main__":
    main()
