"""Makes a Qwen3.5: three Gated DeltaNet layers to each layer of gated attention."""

import torch
from transformers import PreTrainedConfig, Qwen3_5ForCausalLM, Qwen3_5TextConfig

from bench.train.llama import common_settings
from bench.train.sizes import HybridShape, Size


def new_hybrid(shape: HybridShape, size: Size, device: torch.device) -> Qwen3_5ForCausalLM:
    config = Qwen3_5TextConfig(
        **common_settings(shape, size),
        head_dim=shape.head_dim,
        linear_num_key_heads=shape.delta_key_heads,
        linear_num_value_heads=shape.delta_value_heads,
    )
    return Qwen3_5ForCausalLM(config).to(device)


def is_hybrid(config: PreTrainedConfig) -> bool:
    return bool(config.model_type == Qwen3_5TextConfig.model_type)
