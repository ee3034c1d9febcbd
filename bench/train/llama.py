"""Makes Transformers' Llama, and runs and saves any of its language models."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedModel

from bench.train.sizes import HEAD_DIM, LlamaShape, Size
from bench.train.tokenizer import EOS_TOKEN_ID


def common_settings(shape: LlamaShape, size: Size) -> dict[str, Any]:
    """The keys of a config that every family has."""
    return {
        "vocab_size": size.vocab_size,
        "hidden_size": shape.query_heads * HEAD_DIM,
        "intermediate_size": shape.intermediate_size,
        "num_hidden_layers": shape.layers,
        "num_attention_heads": shape.query_heads,
        "num_key_value_heads": shape.kv_heads,
        "max_position_embeddings": size.context_tokens,
        "tie_word_embeddings": True,
        "bos_token_id": EOS_TOKEN_ID,
        "eos_token_id": EOS_TOKEN_ID,
    }


def new_llama(shape: LlamaShape, size: Size, device: torch.device) -> LlamaForCausalLM:
    config = LlamaConfig(**common_settings(shape, size), head_dim=HEAD_DIM)
    return LlamaForCausalLM(config).to(device)


def mixed_precision(device: torch.device) -> torch.autocast:
    """Products in bfloat16 on a GPU. Most CPUs are faster in float32."""
    return torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda")


@dataclass(frozen=True)
class TargetPass:
    """What the target computes for some text."""

    target: PreTrainedModel
    tokens: torch.Tensor  # [rows, length]
    streams: list[torch.Tensor]  # [rows, length, hidden] after 0, 1, ... layers, none normed
    logits: torch.Tensor  # [rows, length, vocab]

    def tapped(self, taps: Iterable[int]) -> torch.Tensor:
        return torch.cat([self.streams[tap] for tap in taps], -1)


@torch.no_grad()
def run_target(target: PreTrainedModel, tokens: torch.Tensor) -> TargetPass:
    # Transformers' own hidden_states would give the last stream after the final norm.
    streams: list[torch.Tensor] = []
    hooks = [
        module.register_forward_pre_hook(lambda _, inputs: streams.append(inputs[0]))
        for module in (*target.model.layers, target.model.norm)
    ]
    logits = target(tokens, use_cache=False).logits
    for hook in hooks:
        hook.remove()
    return TargetPass(target, tokens, streams, logits)


def save_model(model: PreTrainedModel, folder: Path) -> None:
    copy.deepcopy(model).to("cpu", torch.bfloat16).save_pretrained(folder)
