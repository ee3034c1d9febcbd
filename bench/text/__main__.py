"""Measures how the work on a request's text grows: python -m bench.text [BUILD_DIR].

It trains two tokenizers on Python's standard library, with the pipelines of Qwen (byte-level) and
Mistral (SentencePiece-style), and runs text_bench on them. That takes any tokenizer.json as well.
"""

import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from bench.paths import BUILD_DIR

VOCAB_SIZE = 16_000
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


def sentencepiece() -> Tokenizer:
    trained = Tokenizer(models.BPE(byte_fallback=True))
    trained.pre_tokenizer = pre_tokenizers.Split(Regex("▁*[^▁]+"), "isolated")
    trained.normalizer = normalizers.Replace(" ", "▁")
    train(trained, [f"<0x{byte:02X}>" for byte in range(256)], [])
    tokenizer = Tokenizer(trained.model)  # in which the bytes are not added tokens
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", left=1)])
    tokenizer.add_special_tokens(["[INST]"])
    return tokenizer


def main() -> int:
    program = (Path(sys.argv[1]) if len(sys.argv) > 1 else BUILD_DIR) / "bench" / "text_bench"
    with tempfile.TemporaryDirectory() as folder:
        files = [f"{folder}/byte-level.json", f"{folder}/SentencePiece.json"]
        for file, tokenizer in zip(files, [byte_level(), sentencepiece()], strict=True):
            tokenizer.save(file)
        return subprocess.run([program, *files], check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
