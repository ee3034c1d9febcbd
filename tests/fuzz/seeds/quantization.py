"""A config.json for each method of quantisation."""

import json
from collections.abc import Iterator

from compressed_tensors.quantization import preset_name_to_scheme
from transformers import AwqConfig, FineGrainedFP8Config, GPTQConfig

COMPRESSED = {
    "FP8_BLOCK": "float-quantized",
    "FP8_DYNAMIC": "float-quantized",
    "W4A16_ASYM": "pack-quantized",
    "NVFP4": "nvfp4-pack-quantized",
    "MXFP4": "mxfp4-pack-quantized",
}


def _settings() -> Iterator[dict]:
    yield FineGrainedFP8Config().to_dict()
    yield GPTQConfig(bits=4).to_dict() | {"dynamic": {"+:mlp": {"group_size": -1}, "-:head": {}}}
    yield AwqConfig().to_dict()
    yield {"quant_method": "mxfp4"}
    layers = {
        "lm_head": {"quant_algo": "NVFP4", "group_size": 16},
        "a": {"quant_algo": "FP8_PB_WO"},
    }
    yield {"quant_algo": "MIXED_PRECISION", "quantized_layers": layers}
    for preset, stored in COMPRESSED.items():
        groups = {"group_0": preset_name_to_scheme(preset, ["Linear"]).model_dump()}
        yield {"quant_method": "compressed-tensors", "format": stored, "config_groups": groups}


def configs() -> Iterator[bytes]:
    for settings in _settings():
        yield json.dumps({"quantization_config": settings}).encode()
