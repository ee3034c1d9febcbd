"""Writes FP8 checkpoints with each format's own package.

A writer takes a 16-bit checkpoint and a new folder. It returns the weights that the package says
the new checkpoint stands for, by the names of the old one's tensors.
"""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, FineGrainedFP8Config
from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize

Tensors = dict[str, torch.Tensor]

WEIGHTS = "model.safetensors"
# What each writer leaves in 16 bits besides embeddings and routers: a whole layer's projection,
# and a part of one that the engine fuses.
KEPT = ("model.layers.0.self_attn.o_proj", "model.layers.1.mlp.up_proj")


def copy_with(source: Path, folder: Path, tensors: Tensors, **config_keys) -> Path:
    shutil.copytree(source, folder, dirs_exist_ok=True)
    save_file({k: v.contiguous() for k, v in tensors.items()}, folder / WEIGHTS, {"format": "pt"})
    config = json.loads((source / "config.json").read_text()) | config_keys
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def is_projection(name: str) -> bool:
    if any(part in name for part in ("in_proj_a", "in_proj_b", ".visual.")):  # as Qwen leaves them
        return False
    return ("_proj" in name or "put_linear" in name) and not name.endswith(("bias", "norm.weight"))


def write_blocks(source: Path, folder: Path, scale_fmt: str = "float") -> Tensors:
    """Blocks of 128 x 128, by Transformers. It leaves alone a matrix that they do not tile."""
    config = FineGrainedFP8Config(scale_fmt=scale_fmt, modules_to_not_convert=["lm_head", *KEPT])
    quantizer = SimpleNamespace(quantization_config=config)
    stored, meant = {}, load_file(source / WEIGHTS)
    for name, tensor in meant.items():
        kept = name.startswith(KEPT) or not is_projection(name)
        made = {name: tensor} if kept else Fp8Quantize(quantizer).convert({name: tensor})
        stored |= made
        if len(made) > 1:
            meant[name] = Fp8Dequantize(quantizer)._dequantize_one(*made.values(), torch.float32)
    copy_with(source, folder, stored, quantization_config=config.to_dict())
    return meant


def compress(weight: torch.Tensor, scheme) -> tuple[Tensors, torch.Tensor]:
    """One matrix as compressed-tensors stores it, and what that stands for."""
    from compressed_tensors.compressors import FloatQuantizationCompressor as Compressor
    from compressed_tensors.quantization.utils import calculate_qparams

    rows, cols = weight.shape
    block = {"tensor": (rows, cols), "channel": (1, cols), "block": (128, 128)}
    height, width = block[scheme.weights.strategy]
    padded = torch.nn.functional.pad(weight, (0, -cols % width, 0, -rows % height))
    blocks = padded.view(len(padded) // height, height, -1, width)
    scale, _ = calculate_qparams(blocks.amin((1, 3)), blocks.amax((1, 3)), scheme.weights)
    if scheme.weights.strategy == "tensor":
        scale = scale.flatten()
    stored = Compressor.compress({"weight": weight, "weight_scale": scale}, scheme)
    widened = stored | {"weight_scale": stored["weight_scale"].float()}
    return stored, Compressor.decompress(widened, scheme)["weight"]


def write_compressed_tensors(source: Path, folder: Path, preset: str) -> Tensors:
    """The LM head is quantised too."""
    from compressed_tensors.quantization import QuantizationConfig, preset_name_to_scheme

    scheme = preset_name_to_scheme(preset, ["Linear"])
    meant = load_file(source / WEIGHTS)
    stored = dict(meant)
    for name, tensor in meant.items():
        if name.startswith(KEPT) or not (is_projection(name) or name == "lm_head.weight"):
            continue
        matrices = [compress(matrix, scheme) for matrix in tensor.view(-1, *tensor.shape[-2:])]
        join = torch.stack if tensor.dim() > 2 else torch.cat
        stored[name] = join([parts["weight"] for parts, _ in matrices])
        stored[f"{name}_scale"] = join([parts["weight_scale"] for parts, _ in matrices])
        if not scheme.input_activations.dynamic:
            stored[name.removesuffix("weight") + "input_scale"] = torch.ones(1)
        meant[name] = join([values for _, values in matrices])
    config = QuantizationConfig(
        config_groups={"group_0": scheme},
        format="float-quantized",
        quantization_status="compressed",
        ignore=list(KEPT),
    )
    copy_with(source, folder, stored, quantization_config=config.model_dump(mode="json"))
    return meant


def write_modelopt(source: Path, folder: Path, preset: str, own_file_only: bool = False) -> Tensors:
    """Calibrated and exported by ModelOpt, with scales for the KV cache."""
    import modelopt.torch.quantization as mtq
    from modelopt.torch.export import export_hf_checkpoint
    from modelopt.torch.export.quant_utils import from_quantized_weight

    model = AutoModelForCausalLM.from_pretrained(source)
    recipe = dict(getattr(mtq, preset))
    kept = {"quantizer_name": f"{KEPT[0]}*", "enable": False}
    recipe["quant_cfg"] = [*recipe["quant_cfg"], *mtq.FP8_KV_CFG["quant_cfg"], kept]
    mtq.quantize(model, recipe, lambda model: model(torch.arange(64)[None]))
    export_hf_checkpoint(model, export_dir=folder)
    if own_file_only:
        shutil.copy(source / "config.json", folder)
    stored, meant = load_file(folder / WEIGHTS), load_file(source / WEIGHTS)
    for name in meant:
        meant[name] = weight = stored[name]
        if weight.dtype == torch.float8_e4m3fn:
            scale = stored[f"{name}_scale"]
            down, across = len(scale.view(-1, *scale.shape[1:])), scale.shape[2:3].numel()
            blocks = weight.view(down, len(weight) // down, across, -1)
            scale = scale.view(down, 1, across, 1)
            meant[name] = from_quantized_weight(blocks, scale, "fp8", torch.float32).view_as(weight)
    return meant
