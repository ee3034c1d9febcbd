"""The text: the source files of the running interpreter's standard library."""

import re
import sysconfig
from dataclasses import dataclass
from pathlib import Path

import torch
from tokenizers import Tokenizer

from bench.train.tokenizer import EOS_TOKEN_ID, train_tokenizer

# Third-party code, test suites that only some systems install, and generated tables.
SKIPPED_FOLDERS = frozenset(
    {"site-packages", "dist-packages", "test", "tests", "idle_test", "encodings", "pydoc_data"}
)
HOLD_OUT_EVERY = 20  # files
PROMPT_LINES = 16
PROMPTS_PER_FILE = 6


@dataclass(frozen=True)
class Corpus:
    tokenizer: Tokenizer
    training: torch.Tensor  # [tokens], each file followed by EOS
    held_out: torch.Tensor  # the same, of files that neither tokenizer nor models learn from
    prompts: list[str]  # from the held-out files


def load_corpus(*, vocab_size: int, max_files: int | None, device: torch.device) -> Corpus:
    texts = _read_standard_library(max_files)
    held_out = texts[HOLD_OUT_EVERY - 1 :: HOLD_OUT_EVERY]
    del texts[HOLD_OUT_EVERY - 1 :: HOLD_OUT_EVERY]
    tokenizer = train_tokenizer(texts, vocab_size)
    return Corpus(
        tokenizer=tokenizer,
        training=_encode(tokenizer, texts).to(device),
        held_out=_encode(tokenizer, held_out).to(device),
        prompts=_prompts_from(held_out),
    )


def random_windows(tokens: torch.Tensor, rows: int, length: int) -> torch.Tensor:
    """Returns [rows, length] tokens from random places."""
    starts = torch.randint(len(tokens) - length + 1, (rows,), device=tokens.device)
    return tokens.unfold(0, length, 1)[starts]


def spread_windows(tokens: torch.Tensor, rows: int, length: int) -> torch.Tensor:
    """Returns [rows, length] tokens from evenly spaced places."""
    starts = torch.arange(rows, device=tokens.device) * ((len(tokens) - length) // rows)
    return tokens.unfold(0, length, 1)[starts]


def _read_standard_library(max_files: int | None) -> list[str]:
    root = Path(sysconfig.get_path("stdlib"))
    files = [
        file
        for entry in root.iterdir()
        if entry.name not in SKIPPED_FOLDERS
        for file in (entry.rglob("*.py") if entry.is_dir() else [entry])
        if file.suffix == ".py"
        and file.is_file()
        and SKIPPED_FOLDERS.isdisjoint(file.relative_to(root).parts)
    ]
    if len(files) < 2 * HOLD_OUT_EVERY:
        raise FileNotFoundError(f"{root} holds only {len(files)} Python source files")
    return [file.read_text("utf-8", errors="replace") for file in sorted(files)[:max_files]]


def _encode(tokenizer: Tokenizer, texts: list[str]) -> torch.Tensor:
    encodings = tokenizer.encode_batch_fast(texts)
    return torch.cat([torch.tensor([*encoding.ids, EOS_TOKEN_ID]) for encoding in encodings])


def _prompts_from(texts: list[str]) -> list[str]:
    """The lines that lead up to the bodies of evenly spaced functions. The files take turns."""
    headers = [list(re.finditer(r"^ *def .*:$", text, re.MULTILINE)) for text in texts]
    chosen = (
        found[len(found) * (2 * turn + 1) // (2 * PROMPTS_PER_FILE)]
        for turn in range(PROMPTS_PER_FILE)
        for found in headers
        if found
    )
    leads = (header.string[: header.end()].split("\n")[-PROMPT_LINES:] for header in chosen)
    return list(dict.fromkeys("\n".join(lines) for lines in leads))
