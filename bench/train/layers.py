"""A decoder layer under the published tensor names, whose rows attend to keys that it is handed."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import LlamaConfig


class Norm(nn.RMSNorm):
    def __init__(self, config: LlamaConfig, width: int | None = None) -> None:
        super().__init__(width or config.hidden_size, config.rms_norm_eps)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.float())


class Rope:
    """Rotates [..., len(positions), head_dim]."""

    def __init__(self, config: LlamaConfig, positions: Tensor) -> None:
        exponents = torch.arange(0, config.head_dim, 2, device=positions.device) / config.head_dim
        angles = positions[:, None] * config.rope_parameters["rope_theta"] ** -exponents
        cos, sin = angles.cos(), angles.sin()
        self._cos, self._sin = torch.cat([cos, cos], -1), torch.cat([-sin, sin], -1)

    def __call__(self, x: Tensor) -> Tensor:
        return x * self._cos + x.roll(x.shape[-1] // 2, -1) * self._sin


class Memory(NamedTuple):
    """Each is [rows, kv_heads, entries, head_dim]."""

    keys: Tensor
    values: Tensor


class Attention(nn.Module):
    def __init__(self, config: LlamaConfig, input_width: int, qk_norm: bool) -> None:
        super().__init__()
        self._head_dim: int = config.head_dim
        self._group: int = config.num_attention_heads // config.num_key_value_heads
        query_width = config.num_attention_heads * config.head_dim
        self.q_proj = nn.Linear(input_width, query_width, bias=False)
        self.k_proj = nn.Linear(input_width, query_width // self._group, bias=False)
        self.v_proj = nn.Linear(input_width, query_width // self._group, bias=False)
        self.o_proj = nn.Linear(query_width, config.hidden_size, bias=False)
        self.q_norm = Norm(config, config.head_dim) if qk_norm else nn.Identity()
        self.k_norm = Norm(config, config.head_dim) if qk_norm else nn.Identity()

    def remember(self, x: Tensor, rope: Rope) -> Memory:
        return Memory(rope(self.k_norm(self._heads(self.k_proj(x)))), self._heads(self.v_proj(x)))

    def forward(self, x: Tensor, rope: Rope, memory: Memory, sees: Tensor) -> tuple[Tensor, Memory]:
        """Appends x to the memory, of which entry i of x attends to those where sees[i] holds."""
        own = self.remember(x, rope)
        memory = Memory(*(torch.cat(pair, 2) for pair in zip(memory, own, strict=True)))
        # The fused kernel that takes a mask does not share KV heads.
        keys, values = (part.repeat_interleave(self._group, 1) for part in memory)
        queries = rope(self.q_norm(self._heads(self.q_proj(x))))
        mixed = functional.scaled_dot_product_attention(queries, keys, values, sees[None, None])
        return self.o_proj(mixed.transpose(1, 2).flatten(2)), memory

    def _heads(self, x: Tensor) -> Tensor:
        return x.view(*x.shape[:2], -1, self._head_dim).transpose(1, 2)


class Mlp(nn.Module):
    def __init__(self, config: LlamaConfig) -> None:
        super().__init__()
        self.gate_proj = nn.Linear(config.hidden_size, config.intermediate_size, bias=False)
        self.up_proj = nn.Linear(config.hidden_size, config.intermediate_size, bias=False)
        self.down_proj = nn.Linear(config.intermediate_size, config.hidden_size, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        out: Tensor = self.down_proj(functional.silu(self.gate_proj(x)) * self.up_proj(x))
        return out


class Layer(nn.Module):
    """The caller applies input_layernorm, since each kind of drafter does so to something else."""

    def __init__(self, config: LlamaConfig, *, inputs: int = 1, qk_norm: bool = False) -> None:
        super().__init__()
        self.input_layernorm = Norm(config)
        self.self_attn = Attention(config, inputs * config.hidden_size, qk_norm)
        self.post_attention_layernorm = Norm(config)
        self.mlp = Mlp(config)

    def forward(
        self, residual: Tensor, x: Tensor, rope: Rope, memory: Memory, sees: Tensor
    ) -> tuple[Tensor, Memory]:
        attended, memory = self.self_attn(x, rope, memory, sees)
        residual = residual.float() + attended
        return residual + self.mlp(self.post_attention_layernorm(residual)), memory
