"""A decoder layer under the published tensor names, whose rows attend to keys that it is handed.

For a hybrid's config it is Qwen3.5's: norms scale by 1 + w, and attention has an output gate.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedConfig

from bench.train.hybrid import is_hybrid


class Norm(nn.RMSNorm):
    def __init__(self, config: PreTrainedConfig, width: int | None = None) -> None:
        super().__init__(width or config.hidden_size, config.rms_norm_eps)
        self._offset = float(is_hybrid(config))
        self.weight.data -= self._offset

    def forward(self, x: Tensor) -> Tensor:
        return functional.rms_norm(x.float(), x.shape[-1:], self.weight + self._offset, self.eps)


class Rope:
    """Rotates [..., len(positions), head_dim], or the leading part of each head."""

    def __init__(self, config: PreTrainedConfig, positions: Tensor) -> None:
        self._width = int(config.head_dim * config.rope_parameters.get("partial_rotary_factor", 1))
        exponents = torch.arange(0, self._width, 2, device=positions.device) / self._width
        angles = positions[:, None] * config.rope_parameters["rope_theta"] ** -exponents
        cos, sin = angles.cos(), angles.sin()
        self._cos, self._sin = torch.cat([cos, cos], -1), torch.cat([-sin, sin], -1)

    def __call__(self, x: Tensor) -> Tensor:
        turning, rest = x[..., : self._width], x[..., self._width :]
        turned = turning * self._cos + turning.roll(self._width // 2, -1) * self._sin
        return torch.cat([turned, rest], -1) if rest.numel() else turned


class Memory(NamedTuple):
    """Each is [rows, kv_heads, entries, head_dim]."""

    keys: Tensor
    values: Tensor


class Attention(nn.Module):
    def __init__(self, config: PreTrainedConfig, input_width: int, qk_norm: bool) -> None:
        super().__init__()
        self._head_dim: int = config.head_dim
        self._group: int = config.num_attention_heads // config.num_key_value_heads
        query_width = config.num_attention_heads * config.head_dim
        self._is_gated = is_hybrid(config)
        self.q_proj = nn.Linear(input_width, query_width * (1 + self._is_gated), bias=False)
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
        projected = self._heads(self.q_proj(x))  # with a gate, each head is followed by its own
        queries = rope(self.q_norm(projected[:, ::2] if self._is_gated else projected))
        mixed = functional.scaled_dot_product_attention(queries, keys, values, sees[None, None])
        if self._is_gated:
            mixed = mixed * projected[:, 1::2].sigmoid()
        return self.o_proj(mixed.transpose(1, 2).flatten(2)), memory

    def _heads(self, x: Tensor) -> Tensor:
        return x.view(*x.shape[:2], -1, self._head_dim).transpose(1, 2)


class Mlp(nn.Module):
    def __init__(self, config: PreTrainedConfig) -> None:
        super().__init__()
        self.gate_proj = nn.Linear(config.hidden_size, config.intermediate_size, bias=False)
        self.up_proj = nn.Linear(config.hidden_size, config.intermediate_size, bias=False)
        self.down_proj = nn.Linear(config.intermediate_size, config.hidden_size, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        out: Tensor = self.down_proj(functional.silu(self.gate_proj(x)) * self.up_proj(x))
        return out


class Layer(nn.Module):
    """The caller applies input_layernorm, since each kind of drafter does so to something else."""

    def __init__(self, config: PreTrainedConfig, *, inputs: int = 1, qk_norm: bool = False) -> None:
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
