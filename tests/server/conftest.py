"""One pair of tiny models and one server, for the tests that do not end a server."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path

import pytest
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from transformers import AutoTokenizer

from bench.client import Client
from bench.probes import await_idle
from bench.server import Server, serve
from bench.tiny_models import TOKENIZER_SIZE, TinyModel, write_model
from tests.server.harness import CONTEXT_TOKENS, update_json


@pytest.fixture(scope="session")
def target(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """Its vocabulary is padded, and its three files name different end-of-sequence tokens."""
    model = TinyModel(vocab_size=TOKENIZER_SIZE + 64, max_positions=CONTEXT_TOKENS)
    folder = write_model(tmp_path_factory.mktemp("target"), model)
    update_json(folder / "generation_config.json", eos_token_id=[5, 6], do_sample=False)
    update_json(folder / "tokenizer_config.json", eos_token="~")
    return folder


@pytest.fixture(scope="session")
def draft(target: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The target with less padding, so that whole blocks of drafts are accepted."""
    folder = shutil.copytree(target, tmp_path_factory.mktemp("draft"), dirs_exist_ok=True)
    rows = TOKENIZER_SIZE + 16
    tensors = load_file(target / "model.safetensors")
    for name in ("model.embed_tokens.weight", "lm_head.weight"):
        tensors[name] = tensors[name][:rows].clone()
    save_file(tensors, folder / "model.safetensors")
    update_json(folder / "config.json", vocab_size=rows)
    return folder


@pytest.fixture(scope="session")
def tokenizer(target: Path) -> Tokenizer:
    """With the special token that tokenizer_config.json adds."""
    return AutoTokenizer.from_pretrained(target).backend_tokenizer


@pytest.fixture(scope="session")
def config_file(
    target: Path, draft: Path, device: str, tmp_path_factory: pytest.TempPathFactory
) -> Path:
    config = {
        "model": f"../{target.name}",
        "served_model_name": "tiny",
        "device": device,
        "cpu_threads": 1,
        "max_num_seqs": 2,
        "max_num_queued_reqs": 2,
        "max_num_batched_tokens": 16,
        "kv_cache_tokens": 2 * CONTEXT_TOKENS,
        # Every step takes eight drafts from the model, so that tests can count steps.
        "speculative_config": {
            "model": str(draft),
            "num_speculative_tokens": 8,
            "adaptive": False,
            "lookup": False,
        },
    }
    file = tmp_path_factory.mktemp("config") / "outrider.json"
    file.write_text(json.dumps(config, indent=2))
    return file


@pytest.fixture(scope="session")
def server(build_dir: Path, config_file: Path) -> Iterator[Server]:
    with serve(build_dir, ["--config", config_file]) as running:
        yield running


@pytest.fixture
def client(server: Server, build_dir: Path) -> Iterator[Client]:
    """A connection for one test. Closing it must free whatever the test left running."""
    with Client(server.address, build_dir) as connection:
        yield connection
    await_idle(server, timeout_s=20)
