"""Measures how the work on a request's text grows: python -m bench.text [BUILD_DIR].

It trains two tokenizers on Python's standard library, with the pipelines of Qwen (byte-level) and
Mistral (SentencePiece-style), and runs text_bench on them. That takes any tokenizer.json as well.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from bench.paths import BUILD_DIR
from bench.text.pipelines import byte_level, sentencepiece


def main() -> int:
    program = (Path(sys.argv[1]) if len(sys.argv) > 1 else BUILD_DIR) / "bench" / "text_bench"
    with tempfile.TemporaryDirectory() as folder:
        files = [f"{folder}/byte-level.json", f"{folder}/SentencePiece.json"]
        for file, tokenizer in zip(files, [byte_level(), sentencepiece()], strict=True):
            tokenizer.save(file)
        return subprocess.run([program, *files], check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
