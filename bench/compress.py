"""Rounds a published model to four bits with compressed-tensors, without calibration.

python -m bench.compress HuggingFaceTB/SmolLM2-360M-Instruct /tmp/smol-nvfp4 --scheme NVFP4A16
"""

import argparse
import json
import shutil
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

Tensors = dict[str, torch.Tensor]

WEIGHTS = "model.safetensors"
_SMALL_FILES = ("*.json", "*.jinja")
_PROJECTIONS = ("_proj.weight", "put_linear.weight")


def make_scheme(preset: str, **weights: Any) -> Any:
    """One of the package's presets, with changes to how it treats weights."""
    from compressed_tensors.compressors.format import infer_module_format
    from compressed_tensors.quantization import preset_name_to_scheme

    scheme = preset_name_to_scheme(preset, ["Linear"])
    scheme.weights = type(scheme.weights).model_validate(scheme.weights.model_dump() | weights)
    scheme.format = infer_module_format(torch.nn.Linear, scheme).value
    return scheme


def compressed_tensors_config(schemes: list[Any], ignore: list[str]) -> dict[str, Any]:
    from compressed_tensors.quantization import QuantizationConfig

    config = QuantizationConfig(
        config_groups={f"group_{index}": scheme for index, scheme in enumerate(schemes)},
        format=schemes[0].format if len(schemes) == 1 else "mixed-precision",
        quantization_status="compressed",
        ignore=ignore,
    )
    return dict(config.model_dump(mode="json"))


def compress_matrix(weight: torch.Tensor, scheme: Any) -> tuple[Tensors, torch.Tensor]:
    """Its tensors, named within its module, and what they stand for."""
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    state = {"weight": weight}
    if scheme.weights.strategy == "tensor_group":
        state["weight_global_scale"] = generate_gparam(weight.min().float(), weight.max().float())
    groups = weight.view(len(weight), -1, scheme.weights.group_size or weight.shape[1])
    state["weight_scale"], state["weight_zero_point"] = calculate_qparams(
        groups.amin(2), groups.amax(2), scheme.weights, state.get("weight_global_scale")
    )
    stored = BaseCompressor.get_value_from_registry(scheme.format).compress(state, scheme)
    return stored, decompress_matrix(stored, scheme)


def decompress_matrix(stored: Tensors, scheme: Any) -> torch.Tensor:
    """In float32. The package would round to bfloat16, so NVFP4's global scale is applied here."""
    from compressed_tensors.compressors import BaseCompressor

    state = dict(stored)
    divisor = state.pop("weight_global_scale", 1)
    if state["weight_scale"].element_size() > 1:
        state["weight_scale"] = state["weight_scale"].float()
    values = BaseCompressor.get_value_from_registry(scheme.format).decompress(state, scheme)
    weight: torch.Tensor = values["weight"].float() / divisor
    return weight


def compress_checkpoint(source: Path, folder: Path, scheme: Any) -> None:
    """Quantises the layers' projections, and each matrix of stacked experts on its own."""
    stored = {}
    for file in sorted(source.glob("*.safetensors")):
        for name, tensor in load_file(file).items():
            if not name.endswith(_PROJECTIONS):
                stored[name] = tensor
                continue
            parts = [compress_matrix(m, scheme)[0] for m in tensor.view(-1, *tensor.shape[-2:])]
            for key, first in parts[0].items():
                joined = torch.stack([part[key] for part in parts]) if tensor.dim() > 2 else first
                stored[name.removesuffix("weight") + key] = joined.contiguous()
    config = compressed_tensors_config([scheme], ["lm_head"])
    _write_beside(source, folder, stored, config)


def decompress_checkpoint(source: Path, folder: Path) -> None:
    """Writes the float32 weights that one of compress_checkpoint()'s folders stands for."""
    from compressed_tensors.quantization import QuantizationScheme

    config = json.loads((source / "config.json").read_text())["quantization_config"]
    scheme = QuantizationScheme.model_validate(config["config_groups"]["group_0"])
    tensors = load_file(source / WEIGHTS)
    for module in [n.removesuffix("weight_packed") for n in tensors if n.endswith("_packed")]:
        own = [name for name in tensors if name.startswith(f"{module}weight_")]
        stored = {name.removeprefix(module): tensors.pop(name) for name in own}
        if stored["weight_packed"].dim() == 2:
            tensors[f"{module}weight"] = decompress_matrix(stored, scheme)
            continue
        experts = range(len(stored["weight_packed"]))
        tensors[f"{module}weight"] = torch.stack(
            [decompress_matrix({k: v[e] for k, v in stored.items()}, scheme) for e in experts]
        )
    _write_beside(source, folder, tensors, None)


def _write_beside(
    source: Path, folder: Path, tensors: Tensors, quantization: dict[str, Any] | None
) -> None:
    """With the config, tokenizer and chat template of `source`."""
    folder.mkdir(parents=True, exist_ok=True)
    for file in (file for pattern in _SMALL_FILES for file in source.glob(pattern)):
        if not file.name.endswith(".index.json"):
            shutil.copyfile(file, folder / file.name)
    config = json.loads((source / "config.json").read_text())
    config.pop("quantization_config", None)
    config |= {"quantization_config": quantization} if quantization else {}
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    save_file(tensors, folder / WEIGHTS, {"format": "pt"})


def main() -> None:
    from huggingface_hub import snapshot_download

    parser = argparse.ArgumentParser(prog="python -m bench.compress", description=__doc__)
    parser.add_argument("model", help="a folder or a Hugging Face name")
    parser.add_argument("folder", type=Path, help="for the result")
    parser.add_argument(
        "--scheme", choices=("NVFP4A16", "MXFP4A16", "W4A16", "W4A16_ASYM"), default="NVFP4A16"
    )
    parser.add_argument("--group-size", type=int, help="of W4A16 (128)")
    options = parser.parse_args()

    source = options.model
    if not Path(source).is_dir():
        source = snapshot_download(source, allow_patterns=[*_SMALL_FILES, "model*.safetensors"])
    changes = {"group_size": options.group_size} if options.group_size else {}
    compress_checkpoint(Path(source), options.folder, make_scheme(options.scheme, **changes))


if __name__ == "__main__":
    main()
