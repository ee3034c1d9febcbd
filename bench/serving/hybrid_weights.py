"""Random weights for a dense model of the Qwen3.5 family, as its FP8 checkpoints store them."""

import math

import torch

from bench.serving.shape import Shape
from bench.serving.weights import Tensors

BLOCK = 128
DELTA_HEAD_DIM = 128
CONV_TAPS = 4
CODE_DEVIATION = 64.0  # of the FP8 values, whose largest is 448


class RandomHybrid:
    def __init__(self, shape: Shape, device: torch.device) -> None:
        self._shape = shape
        self._text = shape.config["text_config"]
        self._device = device
        self._generator = torch.Generator(device).manual_seed(0)

    def target(self) -> Tensors:
        shape, hidden = self._shape, self._shape.hidden_size
        tensors = {
            "embed_tokens.weight": self._normal(1, shape.vocab_size, hidden),
            "norm.weight": self._normal(0.1, hidden),
        }
        for layer in range(shape.layers):
            attends = (layer + 1) % self._text["full_attention_interval"] == 0
            parts = (self._attention() if attends else self._delta_net()) | self._rest_of_layer()
            tensors |= {f"layers.{layer}.{name}": tensor for name, tensor in parts.items()}
        nested = {f"model.language_model.{name}": tensor for name, tensor in tensors.items()}
        return nested | {"lm_head.weight": self._normal(hidden**-0.5, shape.vocab_size, hidden)}

    def _attention(self) -> Tensors:
        hidden, head_dim = self._shape.hidden_size, self._text["head_dim"]
        queries, keys = self._shape.query_heads * head_dim, self._shape.kv_heads * head_dim
        return {
            **self._fp8("self_attn.q_proj", 2 * queries, hidden),
            **self._fp8("self_attn.k_proj", keys, hidden),
            **self._fp8("self_attn.v_proj", keys, hidden),
            **self._fp8("self_attn.o_proj", hidden, queries),
            "self_attn.q_norm.weight": self._normal(0.1, head_dim),
            "self_attn.k_norm.weight": self._normal(0.1, head_dim),
        }

    def _delta_net(self) -> Tensors:
        hidden, heads = self._shape.hidden_size, self._text["linear_num_value_heads"]
        values = heads * DELTA_HEAD_DIM
        convolved = values + 2 * self._text["linear_num_key_heads"] * DELTA_HEAD_DIM
        tensors = {
            **self._fp8("in_proj_qkv", convolved, hidden),
            **self._fp8("in_proj_z", values, hidden),
            **self._fp8("out_proj", hidden, values),
            "in_proj_a.weight": self._normal(hidden**-0.5, heads, hidden),
            "in_proj_b.weight": self._normal(hidden**-0.5, heads, hidden),
            "conv1d.weight": self._normal(0.5, convolved, 1, CONV_TAPS),
            "A_log": self._normal(2, heads) - 3,
            "dt_bias": self._normal(1, heads),
            "norm.weight": self._normal(0.1, DELTA_HEAD_DIM) + 1,
        }
        return {f"linear_attn.{name}": tensor for name, tensor in tensors.items()}

    def _rest_of_layer(self) -> Tensors:
        hidden, width = self._shape.hidden_size, self._shape.intermediate_size
        return {
            "input_layernorm.weight": self._normal(0.1, hidden),
            "post_attention_layernorm.weight": self._normal(0.1, hidden),
            **self._fp8("mlp.gate_proj", width, hidden),
            **self._fp8("mlp.up_proj", width, hidden),
            **self._fp8("mlp.down_proj", hidden, width),
        }

    def _fp8(self, name: str, outputs: int, inputs: int) -> Tensors:
        """A matrix whose outputs are about the size of its inputs."""
        codes = self._normal(CODE_DEVIATION, outputs, inputs).to(torch.float8_e4m3fn)
        spread = 1 + self._normal(0.1, math.ceil(outputs / BLOCK), math.ceil(inputs / BLOCK))
        scales = spread / (CODE_DEVIATION * math.sqrt(inputs))
        return {f"{name}.weight": codes, f"{name}.weight_scale_inv": scales}

    def _normal(self, deviation: float, *size: int) -> torch.Tensor:
        tensor = torch.empty(size, dtype=torch.bfloat16, device=self._device)
        return tensor.normal_(std=deviation, generator=self._generator)
