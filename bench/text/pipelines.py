"""Tokenizers with the pipelines of Qwen and Mistral, trained on Python's standard library."""

import sysconfig
from pathlib import Path

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

VOCAB_SIZE = 16_000
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]
QWEN_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def train(tokenizer: Tokenizer, first_tokens: list[str], alphabet: list[str]) -> None:
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    trainer = trainers.BpeTrainer(
        vocab_size=VOCAB_SIZE,
        special_tokens=first_tokens,
        initial_alphabet=alphabet,
        show_progress=False,
    )
    tokenizer.train([str(file) for file in files], trainer)


def byte_level() -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.NFC()
    words = pre_tokenizers.Split(Regex(QWEN_WORDS), "isolated")
    spelling = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([words, spelling])
    tokenizer.decoder = decoders.ByteLevel()
    train(tokenizer, ["<|im_start|>"], pre_tokenizers.ByteLevel.alphabet())
    return tokenizer


def sentencepiece_decoder(stripped_spaces: int = 1) -> decoders.Decoder:
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    return decoders.Sequence([*steps, decoders.Strip(" ", left=stripped_spaces)])


def sentencepiece() -> Tokenizer:
    trained = Tokenizer(models.BPE(byte_fallback=True))
    trained.pre_tokenizer = pre_tokenizers.Split(Regex("▁*[^▁]+"), "isolated")
    trained.normalizer = normalizers.Replace(" ", "▁")
    train(trained, BYTE_TOKENS, [])
    tokenizer = Tokenizer(trained.model)  # in which the bytes are not added tokens
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    tokenizer.decoder = sentencepiece_decoder()
    tokenizer.add_special_tokens(["[INST]"])
    return tokenizer
