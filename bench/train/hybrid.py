"""Makes a Qwen3.5: three Gated DeltaNet layers to each layer of gated attention."""

import torch
from transformers import PreTrainedConfig, Qwen3_5ForCausalLM, Qwen3_5TextConfig

from bench.train.sizes import HEAD_DIM, HybridShape, Size
from bench.train.tokenizer import EOS_TOKEN_ID


def new_hybrid(shape: HybridShape, size: Size, device: torch.device) -> Qwen3_5ForCausalLM:
    config = Qwen3_5TextConfig(
        vocab_size=size.vocab_size,
        hidden_size=shape.query_heads * HEAD_DIM,
        intermediate_size=shape.intermediate_size,
        num_hidden_layers=shape.layers,
        num_attention_heads=shape.query_heads,
        num_key_value_heads=shape.kv_heads,
        head_dim=shape.head_dim,
        linear_num_key_heads=shape.delta_key_heads,
        linear_num_value_heads=shape.delta_value_heads,
        max_position_embeddings=size.context_tokens,
        tie_word_embeddings=True,
        bos_token_id=EOS_TOKEN_ID,
        eos_token_id=EOS_TOKEN_ID,
    )
    return Qwen3_5ForCausalLM(config).to(device)


def is_hybrid(config: PreTrainedConfig) -> bool:
    return bool(config.model_type == Qwen3_5TextConfig.model_type)
