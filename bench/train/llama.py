"""Makes and saves Transformers' Llama models."""

import copy
from pathlib import Path

import torch
from tokenizers import Tokenizer
from transformers import LlamaConfig, LlamaForCausalLM

from bench.train.sizes import HEAD_DIM, LlamaShape, Size
from bench.train.tokenizer import EOS_TOKEN_ID, save_tokenizer


def new_llama(shape: LlamaShape, size: Size, device: torch.device) -> LlamaForCausalLM:
    config = LlamaConfig(
        vocab_size=size.vocab_size,
        hidden_size=shape.query_heads * HEAD_DIM,
        intermediate_size=shape.intermediate_size,
        num_hidden_layers=shape.layers,
        num_attention_heads=shape.query_heads,
        num_key_value_heads=shape.kv_heads,
        head_dim=HEAD_DIM,
        max_position_embeddings=size.context_tokens,
        tie_word_embeddings=True,
        bos_token_id=EOS_TOKEN_ID,
        eos_token_id=EOS_TOKEN_ID,
    )
    return LlamaForCausalLM(config).to(device)


def log_probabilities(model: LlamaForCausalLM, windows: torch.Tensor) -> torch.Tensor:
    """[rows, length] tokens -> float32 [rows, length, vocab], computed in bfloat16."""
    with torch.autocast(windows.device.type, torch.bfloat16):
        logits: torch.Tensor = model(windows, use_cache=False).logits
    return logits.log_softmax(-1, dtype=torch.float32)


def save_llama(model: LlamaForCausalLM, tokenizer: Tokenizer, folder: Path) -> None:
    copy.deepcopy(model).to("cpu", torch.bfloat16).save_pretrained(folder)
    save_tokenizer(tokenizer, folder)
