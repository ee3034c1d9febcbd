"""Four-bit checkpoints give the logits of Transformers on the weights that they stand for."""

import json
import re
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

from bench.tiny_models import TinyModel, gemma_model, gpt_oss_model, hybrid_model
from tests.engine.model.four_bit_checkpoints import (
    write_awq,
    write_compressed,
    write_gpt_oss,
    write_gptq,
    write_modelopt_nvfp4,
)
from tests.engine.model.fp8_checkpoints import WEIGHTS, copy_with
from tests.engine.model.parity import Engine, load_reference
from tests.engine.model.quantized_parity import IDS, Checkpoints, by
from tests.support.programs import output_of

# Four ranks leave one without a part of the MLP, and with heads of 32 they cut inside groups.
DENSE = TinyModel(architecture="qwen3", query_heads=8, kv_heads=4, intermediate_size=384)
# No width fills its last tile.
RAGGED = TinyModel(query_heads=6, kv_heads=3, intermediate_size=352)
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 128}
MOE = TinyModel(architecture="qwen3_moe", settings=(*EXPERTS.items(), ("decoder_sparse_step", 2)))
GRANITE_KEYS = {"num_local_experts": 3, "num_experts_per_tok": 2, "attention_multiplier": 0.125}
GRANITE = TinyModel(architecture="granitemoe", layers=1, settings=tuple(GRANITE_KEYS.items()))
TWO_LAYERS = {"layer_types": ["linear_attention", "full_attention"]}
HYBRID = hybrid_model(with_vision=True, settings=TWO_LAYERS)
SHARED = {"num_experts": 3, "moe_intermediate_size": 64, "shared_expert_intermediate_size": 64}
NEXT = hybrid_model("qwen3_next", settings=TWO_LAYERS | SHARED)
GEMMA_KEYS = {"enable_moe_block": True, "num_experts": 3, "top_k_experts": 2}
GEMMA_KEYS |= {"moe_intermediate_size": 96, "hidden_size_per_layer_input": 32}
GEMMA = gemma_model(settings=GEMMA_KEYS)


def compressed(preset, **weights):
    return by(write_compressed, {"": preset}, **weights)


# Each with the rank counts to run it at.
CHECKPOINTS = {
    "compressed-int4": (DENSE, compressed("W4A16"), [1, 2, 4]),
    "compressed-zero-points": (RAGGED, compressed("W4A16_ASYM", group_size=32), [1, 2]),
    "compressed-channel": (
        replace(RAGGED, intermediate_size=328),
        compressed("W4A16", strategy="channel", group_size=None),
        [2],
    ),
    "compressed-nvfp4": (RAGGED, compressed("NVFP4A16"), [1, 4]),
    "compressed-mxfp4": (MOE, compressed("MXFP4A16"), [1, 2]),
    "compressed-stacked-int4": (GRANITE, compressed("W4A16_ASYM", group_size=64), [2]),
    "compressed-stacked-nvfp4": (GRANITE, compressed("NVFP4A16"), [1]),
    "compressed-qwen3.5": (HYBRID, compressed("W4A16_ASYM", group_size=64), [1, 2, 4]),
    "compressed-qwen3-next": (NEXT, compressed("NVFP4A16"), [1, 4]),
    "compressed-mixed": (
        DENSE,
        by(write_compressed, {"v_proj": "W4A16", "attn": "FP8_DYNAMIC", "": "NVFP4A16"}),
        [2],
    ),
    "compressed-only-routed-experts": (
        NEXT,
        by(write_compressed, {".experts.": "NVFP4A16"}),
        [1, 2],
    ),
    "gpt-oss": (gpt_oss_model(legacy_rope_keys=True), write_gpt_oss, [1, 2, 4]),
    "modelopt-experts": (MOE, write_modelopt_nvfp4, [1, 2, 4]),
    "modelopt-gemma4": (GEMMA, write_modelopt_nvfp4, [1, 2]),
    "modelopt-mixed": (DENSE, by(write_modelopt_nvfp4, mixed=True), [1, 2]),
    "gptq": (RAGGED, by(write_gptq, "gptq", 128, symmetric=False), [1, 2, 4]),
    "gptq-v2": (RAGGED, by(write_gptq, "gptq_v2", 128, symmetric=False), [1]),
    "gptq-experts": (MOE, by(write_gptq, "gptq", -1, symmetric=True), [2]),
    "awq": (DENSE, by(write_awq, 128), [1, 2, 4]),
    "awq-experts": (MOE, by(write_awq, 32), [2]),
}


@pytest.fixture(scope="module")
def checkpoints(build_dir, device, tmp_path_factory):
    engine = Engine(build_dir / "tests" / "dump_logits", device)
    return Checkpoints(engine, tmp_path_factory.mktemp("four_bit"), CHECKPOINTS, most_change=0.16)


def changed(checkpoints, name, folder, tensors=None, **config_keys):
    """A copy with other tensors, of which None removes one, and other quantisation keys."""
    source, _ = checkpoints.written(name)
    config = json.loads((source / "config.json").read_text())["quantization_config"]
    tensors = load_file(source / WEIGHTS) | (tensors or {})
    kept = {key: tensor for key, tensor in tensors.items() if tensor is not None}
    return copy_with(source, folder, kept, quantization_config=config | config_keys)


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_logits_match_those_of_the_dequantised_weights(name, checkpoints):
    for logits in checkpoints.logits_on_its_ranks(name):
        assert checkpoints.excess(name, logits) <= 1


@pytest.mark.parametrize("name", ["compressed-nvfp4", "gptq"])
def test_logits_match_in_float16(name, checkpoints):
    assert checkpoints.excess(name, checkpoints.logits(name, 1, "float16"), dtype="float16") <= 1


@pytest.mark.parametrize("name", ["compressed-int4", "gpt-oss"])
def test_the_weights_before_quantising_would_show(name, checkpoints):
    reference = load_reference(checkpoints.source(CHECKPOINTS[name][0]))
    assert checkpoints.excess(name, checkpoints.logits(name, 1), reference) > 2


def test_one_group_of_inputs_with_twice_its_scales_would_show(checkpoints):
    name = "compressed-nvfp4"
    reference = load_reference(checkpoints.written(name)[1])
    reference.get_parameter("model.layers.0.mlp.down_proj.weight").data[:, -16:] *= 2
    assert checkpoints.excess(name, checkpoints.logits(name, 1), reference) > 1


def test_both_ways_to_store_gptq_zeros_give_equal_logits(checkpoints, tmp_path):
    assert (checkpoints.logits("gptq", 1) == checkpoints.logits("gptq-v2", 1)).all()
    mislabelled = changed(checkpoints, "gptq", tmp_path, checkpoint_format="gptq_v2")
    assert checkpoints.excess("gptq", checkpoints.logits("gptq", 1, folder=mislabelled)) > 1


def test_a_gptq_zero_point_of_0_borrows_from_its_neighbour(checkpoints, tmp_path):
    """GPTQModel makes the old form by subtracting from whole words."""
    stored = load_file(checkpoints.written("gptq-v2")[0] / WEIGHTS)
    zeros = {key: words & ~0xF0 for key, words in stored.items() if key.endswith("qzeros")}
    new = changed(checkpoints, "gptq-v2", tmp_path / "new", zeros)
    less_one = {key: words - 0x11111111 for key, words in zeros.items()}
    old = changed(checkpoints, "gptq", tmp_path / "old", less_one)
    assert (
        checkpoints.logits("gptq", 1, folder=old) == checkpoints.logits("gptq", 1, folder=new)
    ).all()


def test_fp4_keeps_scales_that_are_zero_negative_or_far_apart(checkpoints, tmp_path):
    """Every finite E4M3 value is a scale here, and the rows of one tile differ in their largest."""
    name, module = "compressed-nvfp4", "model.layers.0.mlp.down_proj."
    folder, twin = checkpoints.written(name)
    old = load_file(folder / WEIGHTS)[f"{module}weight_scale"]
    generator = torch.Generator().manual_seed(0)
    codes = torch.randint(0, 127, old.shape, generator=generator) >> torch.arange(192)[:, None] % 3
    codes += 128 * torch.randint(0, 2, old.shape, generator=generator)
    new = codes.to(torch.uint8).view(torch.float8_e4m3fn)
    reference = load_reference(twin)
    ratios = (new.float() / old.float()).repeat_interleave(16, dim=1)
    reference.get_parameter(f"{module}weight").data *= ratios
    folder = changed(checkpoints, name, tmp_path, {f"{module}weight_scale": new})
    assert checkpoints.excess(name, checkpoints.logits(name, 2, folder=folder), reference) <= 1


@pytest.mark.parametrize(
    ("name", "formats"),
    [
        ("awq-experts", r"\d+% INT4, \d+% bfloat16$"),
        ("compressed-only-routed-experts", r"\d+% FP4, \d+% bfloat16$"),
        ("modelopt-mixed", r"\d+% FP4, \d+% FP8, \d+% bfloat16$"),
        ("compressed-mixed", r"such as model.layers.0.self_attn.q_proj.weight were widened"),
    ],
)
def test_check_tells_the_formats_in_memory(name, formats, checkpoints, build_dir):
    folder, _ = checkpoints.written(name)
    report = output_of(build_dir / "outrider", "check", "--model", folder, "--device", "cpu")
    assert re.search(f"(?m)the target's weights in memory are .*{formats}", report)


UP = "model.layers.0.mlp.up_proj."


@pytest.mark.parametrize(
    ("name", "tensor", "value", "message"),
    [
        ("gptq", "g_idx", torch.arange(192).int() % 2, r"g_idx in .* order \(desc_act\)"),
        ("gptq", "qzeros", None, f"in four bits, but the checkpoint has no tensor {UP}qzeros"),
        ("gptq", "qweight", torch.ones(48, 352).int(), r"\[48, 352\], .* implies \[24, 352\]"),
        ("gptq", "scales", torch.ones(3, 352), r"scales in .* \[3, 352\], .* implies \[2, 352\]"),
        ("gptq", "scales", torch.full((2, 352), 1e6), r"scales in .* holds the scale 1e\+06"),
        ("gptq", "bias", torch.ones(352), f"{UP}bias in model.safetensors has no place"),
        ("compressed-zero-points", "weight_zero_point", None, f"no tensor {UP}weight_zero_point"),
        ("compressed-int4", "weight_packed", torch.ones(384, 32), "the unsupported type F32"),
        ("compressed-nvfp4", "weight_global_scale", torch.zeros(1), "holds the scale 0"),
        ("compressed-nvfp4", "weight_scale", torch.ones(352, 6).byte(), "does not name"),
        ("compressed-mxfp4", "weight_scale", torch.full((256, 4), 255).byte(), "the scale inf"),
    ],
    ids=lambda value: value if isinstance(value, str) and " " not in value else "",
)
def test_a_faulty_tensor_is_refused_by_name(name, tensor, value, message, checkpoints, tmp_path):
    folder = changed(checkpoints, name, tmp_path, {UP + tensor: value})
    with pytest.raises(AssertionError, match=message):
        checkpoints.engine.logits(folder, IDS, checkpoints.dtype, 1)
