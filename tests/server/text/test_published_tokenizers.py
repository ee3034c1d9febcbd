"""Published tokenizers, as they download and as Transformers writes them again."""

from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download

from tests.server.text.corpus import CORPUS

pytestmark = [
    pytest.mark.published,
    pytest.mark.parametrize(
        "name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"]
    ),
]


def test_published_file(parity, name):
    parity.check(Path(hf_hub_download(name, "tokenizer.json")), count=3000)


def test_file_saved_by_transformers(parity, name, tmp_path):
    from transformers import AutoTokenizer

    reference = AutoTokenizer.from_pretrained(name)
    reference.save_pretrained(tmp_path)
    encoded = parity.check_ids(tmp_path / "tokenizer.json", CORPUS)
    assert encoded == [reference.encode(text) for text in CORPUS]
