"""Compares our tokenizer with Hugging Face's on the same tokenizer.json."""

import json
import random
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tokenizers import Tokenizer

from tests.server.text.corpus import CORPUS, random_strings


@dataclass
class Parity:
    driver: Path
    folder: Path

    def ours(self, file: Path, requests: Sequence[str | list[int] | dict]) -> list:
        done = subprocess.run(
            [self.driver, file],
            input=json.dumps(requests).encode(),
            capture_output=True,
            timeout=120,
        )
        assert done.returncode == 0, done.stderr.decode()
        return json.loads(done.stdout)

    def save(self, tokenizer: Tokenizer) -> Path:
        file = self.folder / "tokenizer.json"
        tokenizer.save(str(file))
        return file

    def check_ids(self, file: Path, texts: Sequence[str]) -> list[list[int]]:
        """Compares ids without and with special tokens, and returns the latter."""
        reference = Tokenizer.from_file(str(file))
        answers = self.ours(file, texts)
        for text, answer in zip(texts, answers, strict=True):
            encoding = reference.encode(text, add_special_tokens=False)
            same = answer == [encoding.ids, reference.post_process(encoding).ids]
            assert same, f"{text[:300]!a}: {answer[1][:300]} against {encoding.ids[:300]}"
        return [with_special for _, with_special in answers]

    def check_text(self, file: Path, sequences: Sequence[list[int]]) -> None:
        reference = Tokenizer.from_file(str(file))
        for ids, answer in zip(sequences, self.ours(file, sequences), strict=True):
            assert answer == [reference.decode(ids, skip_special_tokens=s) for s in (False, True)]

    def check(self, file: Path, count: int = 300, fragments: tuple[str, ...] = ()) -> None:
        """Compares on the corpus, `count` random strings and `count` random id sequences."""
        encoded = self.check_ids(file, CORPUS + random_strings(count, seed=1, fragments=fragments))
        size = Tokenizer.from_file(str(file)).get_vocab_size()
        rng = random.Random(2)
        # The first ids are single bytes, which seldom form characters. The last are added tokens.
        ranges = [(0, min(300, size)), (0, size), (size - 8, size)]
        scrambled = [
            [rng.randrange(*span) for span in rng.choices(ranges, [6, 3, 1], k=rng.randint(0, 24))]
            for _ in range(count)
        ]
        self.check_text(file, encoded + scrambled)
