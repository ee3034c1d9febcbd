"""FP8 checkpoints give the logits of Transformers on the weights that they stand for."""

import json
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file
from transformers import FineGrainedFP8Config

from bench.tiny_models import TinyModel, gemma_model, hybrid_model
from tests.engine.model.fp8_checkpoints import (
    WEIGHTS,
    compress,
    copy_with,
    is_projection,
    write_blocks,
    write_compressed_tensors,
    write_modelopt,
)
from tests.engine.model.parity import Engine, load_reference
from tests.engine.model.quantized_parity import IDS, Checkpoints, by

# Ranks cut an MLP of three blocks unevenly. With heads of 64, four ranks also cut inside blocks.
DENSE = TinyModel(
    architecture="qwen3", query_heads=8, kv_heads=4, head_dim=64, intermediate_size=384
)
RAGGED = TinyModel(architecture="qwen2", query_heads=6, kv_heads=3, intermediate_size=328)
EXPERTS = {
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 256,
    "decoder_sparse_step": 2,
}
MOE = replace(DENSE, architecture="qwen3_moe", settings=tuple(EXPERTS.items()))
GRANITE_KEYS = {"num_local_experts": 3, "num_experts_per_tok": 2, "attention_multiplier": 0.125}
GRANITE = TinyModel(architecture="granitemoe", layers=1, settings=tuple(GRANITE_KEYS.items()))
HYBRID = hybrid_model(
    with_vision=True, head_dim=256, settings={"layer_types": ["linear_attention", "full_attention"]}
)
HYBRID_EXPERTS = {
    "layer_types": ["linear_attention", "full_attention"],
    "num_experts": 3,
    "moe_intermediate_size": 128,
    "shared_expert_intermediate_size": 128,
}
HYBRID_MOE = hybrid_model(
    "qwen3_5_moe_text", with_vision=True, head_dim=128, settings=HYBRID_EXPERTS
)
NEXT = hybrid_model("qwen3_next", head_dim=128, settings=HYBRID_EXPERTS)
GEMMA_KEYS = {"enable_moe_block": True, "num_experts": 3, "top_k_experts": 2}
GEMMA_KEYS |= {"moe_intermediate_size": 80, "hidden_size_per_layer_input": 32}
GEMMA = gemma_model(settings=GEMMA_KEYS)


def quantized_while_loading(source, folder):
    """Its promised values are those of compressed-tensors' FP8_DYNAMIC, with float32 scales."""
    from compressed_tensors.quantization import preset_name_to_scheme

    scheme = preset_name_to_scheme("FP8_DYNAMIC", ["Linear"])
    meant = load_file(source / WEIGHTS)
    copy_with(source, folder, meant)
    for name in filter(is_projection, meant):
        rows = meant[name].float().flatten(0, -2)
        meant[name] = compress(rows, scheme)[1].view_as(meant[name])
    return meant


# Each with the rank counts to run it at.
CHECKPOINTS = {
    "blocks": (DENSE, write_blocks, [1, 2, 4]),
    "blocks-ue8m0": (DENSE, by(write_blocks, "ue8m0"), [1]),
    "blocks-experts": (MOE, write_blocks, [1, 2, 4]),
    "blocks-stacked-experts": (replace(MOE, original_names=False), write_blocks, [2]),
    "blocks-granite": (GRANITE, write_blocks, [1]),
    "blocks-qwen3.5": (HYBRID, write_blocks, [1, 2, 4]),
    "blocks-qwen3.5-experts": (HYBRID_MOE, write_blocks, [1, 2]),
    "blocks-qwen3-next": (NEXT, write_blocks, [1, 4]),
    "while-loading-qwen3.5": (HYBRID, quantized_while_loading, [1]),
    "compressed-tensor": (RAGGED, by(write_compressed_tensors, "FP8"), [1]),
    "compressed-channel": (RAGGED, by(write_compressed_tensors, "FP8_DYNAMIC"), [1, 2]),
    "compressed-partial-blocks": (RAGGED, by(write_compressed_tensors, "FP8_BLOCK"), [1, 2]),
    "compressed-channel-granite": (GRANITE, by(write_compressed_tensors, "FP8_DYNAMIC"), [2]),
    "compressed-channel-gemma4": (GEMMA, by(write_compressed_tensors, "FP8_DYNAMIC"), [1, 2]),
    "modelopt-experts": (MOE, by(write_modelopt, "FP8_DEFAULT_CFG"), [1, 2]),
    "modelopt-channel": (DENSE, by(write_modelopt, "FP8_PER_CHANNEL_PER_TOKEN_CFG"), [1]),
    "modelopt-own-file-blocks": (
        DENSE,
        by(write_modelopt, "FP8_2D_BLOCKWISE_WEIGHT_ONLY_CFG", True),
        [2],
    ),
    "while-loading": (RAGGED, quantized_while_loading, [1]),
    "while-loading-granite": (GRANITE, quantized_while_loading, [1]),
}


@pytest.fixture(scope="module")
def checkpoints(build_dir, device, tmp_path_factory):
    engine = Engine(build_dir / "tests" / "dump_logits", device)
    return Checkpoints(engine, tmp_path_factory.mktemp("fp8"), CHECKPOINTS, most_change=0.04)


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_logits_match_those_of_the_dequantised_weights(name, checkpoints):
    for logits in checkpoints.logits_on_its_ranks(name):
        assert checkpoints.excess(name, logits) <= 1


@pytest.mark.parametrize("name", ["blocks", "blocks-experts"])
def test_transformers_reads_the_checkpoint_itself_as_we_do(name, checkpoints):
    folder, _ = checkpoints.written(name)
    config = json.loads((folder / "config.json").read_text())["quantization_config"]
    reference = load_reference(
        folder, quantization_config=FineGrainedFP8Config.from_dict(config | {"dequantize": True})
    )
    assert (
        checkpoints.excess(name, checkpoints.logits(name, 1, "bfloat16"), reference, "bfloat16")
        <= 1
    )


@pytest.mark.parametrize("name", ["blocks", "while-loading"])
def test_the_weights_before_quantising_would_show(name, checkpoints, device):
    if device == "cuda":
        pytest.skip("on a GPU the rounding of activations is as large")
    reference = load_reference(checkpoints.source(CHECKPOINTS[name][0]))
    assert checkpoints.excess(name, checkpoints.logits(name, 1), reference) > 100


def test_a_block_with_twice_its_scale_would_show(checkpoints):
    reference = load_reference(checkpoints.written("blocks")[1])
    reference.get_parameter("model.layers.0.self_attn.v_proj.weight").data[128:, :128] *= 2
    assert checkpoints.excess("blocks", checkpoints.logits("blocks", 1), reference) > 1


@pytest.mark.parametrize("ranks", [1, 2])
def test_fused_projections_keep_scales_that_are_far_apart(ranks, checkpoints, tmp_path):
    """Queries and keys are normed, and so their scales cancel."""
    folder, _ = checkpoints.written("modelopt-channel")
    tensors = load_file(folder / WEIGHTS)
    for layer in range(DENSE.layers):
        tensors[f"model.layers.{layer}.self_attn.q_proj.weight_scale"] *= 128
        tensors[f"model.layers.{layer}.self_attn.k_proj.weight_scale"] *= 128**2
    logits = checkpoints.logits(
        "modelopt-channel", ranks, folder=copy_with(folder, tmp_path, tensors)
    )
    assert checkpoints.excess("modelopt-channel", logits) <= 1


SCALE = "model.layers.1.self_attn.q_proj.weight_scale_inv"


@pytest.mark.parametrize(
    ("scale", "message"),
    [
        (None, f"q_proj.weight in model.safetensors is FP8, but .* nor {SCALE}"),
        (torch.ones(3, 2), rf"{SCALE} in model.safetensors has the shape \[3, 2\]"),
        (torch.ones(4, 2, dtype=torch.int8), "has the unsupported type I8"),
        (torch.full((4, 2), torch.inf), f"{SCALE} in model.safetensors holds the scale inf"),
    ],
    ids=["missing", "shape", "type", "infinite"],
)
def test_a_faulty_scale_is_refused_by_name(scale, message, checkpoints, tmp_path):
    folder, _ = checkpoints.written("blocks")
    tensors = load_file(folder / WEIGHTS) | {SCALE: scale}
    copy_with(folder, tmp_path, {k: v for k, v in tensors.items() if v is not None})
    with pytest.raises(AssertionError, match=message):
        checkpoints.engine.logits(tmp_path, IDS, checkpoints.dtype, 1)
