"""Writes four-bit checkpoints with each format's own package, as fp8_checkpoints.py does FP8 ones.

The packages are imported only where they are needed, since a GPU machine may lack some.
"""

import functools
import importlib
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from bench.compress import compress_matrix, compressed_tensors_config, make_scheme
from tests.engine.model.fp8_checkpoints import KEPT, WEIGHTS, Tensors, copy_with, is_projection


def is_quantized(name: str) -> bool:
    """The LM head is quantised too."""
    return not name.startswith(KEPT) and (is_projection(name) or name == "lm_head.weight")


def write_matrices(
    source: Path,
    folder: Path,
    pack: Callable[[str, torch.Tensor], tuple[Tensors, torch.Tensor] | None],
    config: dict,
) -> Tensors:
    """`pack` gives a matrix's tensors, named within its module, and what they stand for."""
    stored, meant = {}, load_file(source / WEIGHTS)
    for name, tensor in meant.items():
        if packed := is_quantized(name) and pack(name, tensor):
            stored |= {name.removesuffix("weight") + key: part for key, part in packed[0].items()}
            meant[name] = packed[1]
        else:
            stored[name] = tensor
    copy_with(source, folder, stored, quantization_config=config)
    return meant


def write_compressed(source: Path, folder: Path, presets: dict[str, str], **weights) -> Tensors:
    """A matrix takes the first preset whose key is in its name. `weights` change their schemes."""
    schemes = {part: make_scheme(preset, **weights) for part, preset in presets.items()}

    def pack(name, tensor):
        scheme = next((scheme for part, scheme in schemes.items() if part in name), None)
        if scheme is None or tensor.dim() == 2:
            return scheme and compress_matrix(tensor, scheme)
        parts, values = zip(*(compress_matrix(matrix, scheme) for matrix in tensor), strict=True)
        return {key: torch.stack([p[key] for p in parts]) for key in parts[0]}, torch.stack(values)

    return write_matrices(source, folder, pack, compressed_tensors_config([*schemes.values()], []))


def write_gpt_oss(source: Path, folder: Path) -> Tensors:
    """Transformers' quantiser needs a GPU, so compressed-tensors rounds and Transformers reads."""
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    meant = load_file(source / WEIGHTS)
    stored, scheme = dict(meant), make_scheme("MXFP4A16")
    for name in [name for name in meant if name.endswith(("gate_up_proj", "down_proj"))]:
        experts = stored.pop(name).mT.contiguous()
        parts, _ = compress_matrix(experts.flatten(0, 1), scheme)
        blocks = stored[f"{name}_blocks"] = parts["weight_packed"].view(*experts.shape[:2], -1, 16)
        scales = stored[f"{name}_scales"] = parts["weight_scale"].view(blocks.shape[:-1])
        meant[name] = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
    copy_with(source, folder, stored, quantization_config={"quant_method": "mxfp4"})
    return meant


def write_modelopt_nvfp4(source: Path, folder: Path, mixed: bool = False) -> Tensors:
    """Calibrated and exported by ModelOpt. `mixed` is like NVIDIA's Qwen3.6: FP8 attention."""
    import modelopt.torch.quantization as mtq
    from modelopt.torch.export import export_hf_checkpoint
    from modelopt.torch.quantization.qtensor import NVFP4QTensor

    model = AutoModelForCausalLM.from_pretrained(source)
    recipe = dict(mtq.W4A16_NVFP4_CFG if mixed else mtq.NVFP4_DEFAULT_CFG)
    if mixed:
        rules = recipe["quant_cfg"]
        nvfp4 = next(rule for rule in rules if rule["quantizer_name"] == "*weight_quantizer")
        fp8 = {"cfg": {"num_bits": (4, 3), "axis": None}, "enable": True}
        recipe["quant_cfg"] = [
            *rules,
            nvfp4 | {"quantizer_name": "*lm_head.weight_quantizer", "enable": True},
            fp8 | {"quantizer_name": "*self_attn*weight_quantizer"},
            fp8 | {"quantizer_name": "*self_attn*input_quantizer"},
        ]
    mtq.quantize(model, recipe, lambda model: model(torch.arange(64)[None]))
    export_hf_checkpoint(model, export_dir=folder)
    stored, meant = load_file(folder / WEIGHTS), load_file(source / WEIGHTS)

    def dequantized(name: str, shape: torch.Size) -> torch.Tensor:
        if name not in stored:  # stacked experts, which ModelOpt stores one by one
            experts, _, kind = name.rpartition(".")
            parts = kind.removesuffix("_proj").split("_")
            each = torch.Size([shape[1] // len(parts), shape[2]])
            names = (f"{experts}.{i}.{part}_proj.weight" for i in range(shape[0]) for part in parts)
            return torch.cat([dequantized(own, each) for own in names]).view(shape)
        weight = stored[name]
        if weight.dtype == torch.float8_e4m3fn:
            return weight.float() * stored[f"{name}_scale"]
        if weight.dtype != torch.uint8:
            return weight
        return NVFP4QTensor(shape, torch.float32, weight).dequantize(
            scale=stored[f"{name}_scale"],
            double_scale=stored[f"{name}_scale_2"],
            block_sizes={-1: 16},
        )

    return {name: dequantized(name, original.shape) for name, original in meant.items()}


@functools.cache
def _auto_round() -> SimpleNamespace:
    """Its packing modules alone: its packages' own code patches Transformers, and needs more."""
    with patch.dict(sys.modules):
        for name in ("", ".utils", ".export", ".export.export_to_awq"):
            spec = importlib.util.find_spec(f"auto_round{name}")
            sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        sys.modules["auto_round.utils"].get_packing_device = lambda device: "cpu"
        return SimpleNamespace(
            gptq=importlib.import_module("auto_round_extension.torch.qlinear_torch_zp"),
            gptq_v2=importlib.import_module("auto_round_extension.torch.qlinear_torch"),
            awq=importlib.import_module("auto_round.export.export_to_awq.utils"),
        )


def _linear_and_grid(weight: torch.Tensor, group_size: int, symmetric: bool):
    """Scales and zero points are [outputs, groups]. AutoRound's symmetric scales have a sign."""
    linear = torch.nn.Linear(weight.shape[1], len(weight), bias=False)
    linear.weight.data = weight.float()
    groups = linear.weight.data.split(group_size, dim=1)
    low, high = (torch.stack([edge(g, 1) for g in groups], 1) for edge in (torch.amin, torch.amax))
    if symmetric:
        return linear, (torch.where(high > -low, high, low) / -8).half(), torch.full_like(low, 8)
    scales = ((high - low) / 15).half()
    return linear, scales, (-low / scales).round()


def write_gptq(
    source: Path, folder: Path, zeros_format: str, group_size: int, symmetric: bool
) -> Tensors:
    """With the g_idx and the biases of zero that AutoGPTQ wrote."""

    def pack(_, weight):
        outputs, inputs = weight.shape
        size = group_size if group_size > 0 else inputs
        # The package cannot unpack a partial group.
        weight = torch.nn.functional.pad(weight, (0, -inputs % size))
        width = weight.shape[1]
        module = getattr(_auto_round(), zeros_format).QuantLinear(4, size, width, outputs, False)
        module.device = "cpu"
        module.pack(*_linear_and_grid(weight, size, symmetric))
        stored = module.state_dict() | {
            "qweight": module.qweight[: inputs // 8],
            "g_idx": torch.arange(inputs, dtype=torch.int32) // size,
            "bias": torch.zeros(outputs, dtype=torch.float16),
        }
        module.scales = module.scales.float()
        return stored, module(torch.eye(inputs, width)).T

    config = {"quant_method": "gptq", "bits": 4, "group_size": group_size, "desc_act": False}
    config |= {"sym": symmetric, "checkpoint_format": zeros_format, "lm_head": True}
    return write_matrices(source, folder, pack, config)


def write_awq(source: Path, folder: Path, group_size: int) -> Tensors:
    def pack(_, weight):
        awq = _auto_round().awq
        linear, scales, zeros = _linear_and_grid(weight, group_size, symmetric=False)
        stored = awq.WQLinear_GEMM.from_linear(
            linear, 4, group_size, scales=scales.T, zeros=zeros.T
        ).state_dict()
        parts = stored["qweight"], stored["qzeros"], stored["scales"].float()
        return stored, awq.dequantize_gemm(*parts, 4, group_size).T

    config = {"quant_method": "awq", "bits": 4, "group_size": group_size}
    return write_matrices(source, folder, pack, config | {"zero_point": True, "version": "gemm"})
