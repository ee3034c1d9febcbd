"""Gemma 4 and gpt-oss to the server: a published template, and a tokenizer like theirs."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path

from transformers import PreTrainedTokenizerBase

from tests.server.text.byte_level import o200k_harmony
from tests.server.text.sentencepiece_style import gemma4

TRL = Path(distribution("trl").locate_file("trl"))
TEMPLATES = TRL / "chat_templates"


@dataclass(frozen=True)
class Family:
    make_tokenizer: Callable[[], PreTrainedTokenizerBase]
    template: str  # the newest
    parsers: tuple[str, str]  # vLLM's names, for calls and for reasoning
    stops: tuple[str, ...]  # generation_config.json's; the last ends a turn with calls


GEMMA = Family(gemma4, "gemma4_v10", ("gemma4", "gemma4"), ("<eos>", "<turn|>", "<|tool_response>"))
HARMONY = Family(
    o200k_harmony,
    "gptoss",
    ("openai", "openai_gptoss"),
    ("<|endoftext|>", "<|return|>", "<|call|>"),
)
FAMILIES = {"gemma4": GEMMA, "gptoss": HARMONY}
