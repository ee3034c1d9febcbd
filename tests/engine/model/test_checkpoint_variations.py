"""What published repositories hold loads to the same logits; what is broken is refused by name."""

import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from bench.tiny_models import TinyModel, write_model
from tests.engine.model.parity import Engine

IDS = list(range(1, 20))
INDEX = "model.safetensors.index.json"
EMBEDDING = "model.embed_tokens.weight"
HEAD = "lm_head.weight"
NORM = "model.norm.weight"
QUERY = "model.layers.1.self_attn.q_proj.weight"


@pytest.fixture(scope="module")
def logits_of(build_dir):
    engine = Engine(build_dir / "tests" / "dump_logits", "cpu")
    return lambda folder: engine.logits(folder, IDS, "bfloat16", ranks=1)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("original"), TinyModel(tied=True, sharded=True))


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "model")


def shard_of(folder: Path, tensor: str) -> Path:
    return folder / json.loads((folder / INDEX).read_text())["weight_map"][tensor]


def config_with(**changes):
    def change(folder):
        file = folder / "config.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | changes))

    return change


def tensors_with(beside, changes_of):
    """Changes the shard that holds `beside`, and the index to match. None removes a tensor."""

    def change(folder):
        shard = shard_of(folder, beside)
        tensors = load_file(shard)
        tensors |= changes_of(tensors[beside].clone())
        tensors = {name: tensor for name, tensor in tensors.items() if tensor is not None}
        save_file(tensors, shard)
        index = json.loads((folder / INDEX).read_text())
        elsewhere = {name: file for name, file in index["weight_map"].items() if file != shard.name}
        index["weight_map"] = elsewhere | dict.fromkeys(tensors, shard.name)
        (folder / INDEX).write_text(json.dumps(index))

    return change


def add_other_formats(folder):
    save_file({"tok_embeddings.weight": torch.zeros(2)}, folder / "consolidated.safetensors")
    (folder / "params.json").write_text("{}")
    (folder / "pytorch_model.bin").write_text("version https://git-lfs.github.com/spec/v1\n")


def merge_shards_and_leave_the_index(folder):
    tensors = {}
    for shard in folder.glob("model-*.safetensors"):
        tensors |= {name: tensor.clone() for name, tensor in load_file(shard).items()}
        shard.unlink()
    save_file(tensors, folder / "model.safetensors")


def save_on_windows(folder):
    for file in (folder / "config.json", folder / INDEX):
        file.write_text(file.read_text(), encoding="utf-8-sig", newline="\r\n")


VARIATIONS = {
    "rope_buffers": tensors_with(
        QUERY,
        lambda _: {
            "model.rotary_emb.inv_freq": torch.ones(16),
            "model.layers.1.self_attn.rotary_emb.inv_freq": torch.ones(16),
            "model.layers.1.self_attn.rotary_emb.cos_cached": torch.ones(4, 32),
            "model.layers.1.self_attn.rotary_emb.sin_cached": torch.ones(4, 32),
        },
    ),
    "tied_with_both_tensors": tensors_with(EMBEDDING, lambda weight: {HEAD: weight}),
    "tied_with_only_the_head": tensors_with(
        EMBEDDING, lambda weight: {HEAD: weight, EMBEDDING: None}
    ),
    "float32_norm": tensors_with(NORM, lambda weight: {NORM: weight.float()}),
    "float32_matrix": tensors_with(QUERY, lambda weight: {QUERY: weight.float()}),
    "torch_dtype": config_with(dtype=None, torch_dtype="bfloat16"),
    "qualified_dtype": config_with(dtype="torch.bfloat16"),
    "nulls": config_with(
        dtype=None,
        head_dim=None,
        rope_scaling=None,
        sliding_window=None,
        attention_bias=None,
        quantization_config=None,
        eos_token_id=None,
        pad_token_id=None,
    ),
    "numbers_that_json_lacks": config_with(limits=[-math.inf, math.inf], loss=math.nan),
    "whole_numbers_as_floats": config_with(max_position_embeddings=1024.0),
    "swish": config_with(hidden_act="swish"),
    "eos_list": config_with(eos_token_id=[0, 5, 7]),
    "other_formats_beside_the_shards": add_other_formats,
    "stale_index": merge_shards_and_leave_the_index,
    "saved_on_windows": save_on_windows,
}


@pytest.mark.parametrize("name", VARIATIONS)
def test_a_variation_changes_nothing(logits_of, original, folder, name):
    VARIATIONS[name](folder)
    assert np.array_equal(logits_of(folder), logits_of(original))


def test_a_head_that_differs_is_used_though_the_config_ties_it(logits_of, original, folder):
    tensors_with(EMBEDDING, lambda weight: {HEAD: 2 * weight})(folder)
    assert np.array_equal(logits_of(folder), 2 * logits_of(original))


def truncate(file: Path) -> None:
    file.write_bytes(file.read_bytes()[:-10])


# Each with its message, in which SHARD stands for the file that holds QUERY.
FAULTS = {
    "missing_shard": (lambda folder: shard_of(folder, QUERY).unlink(), "SHARD is missing.*tensor"),
    "truncated_shard": (
        lambda folder: truncate(shard_of(folder, QUERY)),
        'SHARD: tensor "model.* truncated',
    ),
    "truncated_index": (lambda folder: truncate(folder / INDEX), f"{INDEX}: parse error at line"),
    "missing_tensor": (tensors_with(QUERY, lambda _: {QUERY: None}), f"no tensor {QUERY}"),
    "untied_without_a_head": (config_with(tie_word_embeddings=False), f"no tensor {HEAD}"),
    "wrong_shape": (
        tensors_with(QUERY, lambda weight: {QUERY: weight[:64]}),
        rf"{QUERY} in SHARD has the shape \[64, 128\], but config.json implies \[128, 128\]",
    ),
    "quantised_tensor": (
        tensors_with(QUERY, lambda weight: {QUERY: weight.to(torch.int8)}),
        f"{QUERY} in SHARD has the unsupported type I8",
    ),
    "tensor_without_a_place": (
        tensors_with(QUERY, lambda _: {f"{QUERY}_scale": torch.ones(1)}),
        f"{QUERY}_scale in SHARD has no place",
    ),
    "too_few_layers": (config_with(num_hidden_layers=1), r"model.layers.1\S+ in \S+ has no place"),
    "infinite_theta": (config_with(rope_theta=math.inf), 'config.json: rope_theta is "Infinity"'),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_named(logits_of, original, folder, name):
    damage, message = FAULTS[name]
    damage(folder)
    with pytest.raises(
        AssertionError, match=message.replace("SHARD", shard_of(original, QUERY).name)
    ):
        logits_of(folder)
