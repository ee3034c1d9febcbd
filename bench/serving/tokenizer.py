"""A byte-level BPE tokenizer of any size, written without the tokenizers package."""

import itertools
import json
import string
from pathlib import Path

EOS_TOKEN = "<|endoftext|>"
# The characters that stand for the 256 bytes: the visible ones of Latin-1, then 68 from U+0100.
_ALPHABET = [chr(code) for code in (*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x144))]


def write_tokenizer(folder: Path, size: int) -> None:
    """Bytes, then ever longer strings of letters: as many merges to load as a real one has."""
    tokens = [EOS_TOKEN, *_ALPHABET]
    words = (
        "".join(letters)
        for length in itertools.count(2)
        for letters in itertools.product(string.ascii_lowercase, repeat=length)
    )
    merged = list(itertools.islice(words, size - len(tokens)))
    plain = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [{"id": 0, "content": EOS_TOKEN, "special": True, **plain}],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {
            "type": "BPE",
            "vocab": {token: number for number, token in enumerate(tokens + merged)},
            "merges": [[word[:-1], word[-1]] for word in merged],
        },
    }
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": EOS_TOKEN}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(json.dumps(settings, indent=2))
