"""DFlash 2: DFlash with convolutions around each sublayer, and a selector over its candidates."""

import math
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedConfig, PreTrainedModel, Qwen3Config

from bench.train.block_heads import LAYERS, BlockHead
from bench.train.drafter import DRAFTS, cross_entropy, from_anchors, write_checkpoint
from bench.train.layers import Layer, Memory, Rope
from bench.train.llama import TargetPass
from bench.train.sizes import HEAD_DIM

BLOCK_SIZE = DRAFTS + 1
CONVOLUTION_TAPS = 2
GROUP_SIZE = 16
SELECTOR_RANK = 64
CANDIDATES = 16
WINDOW = 48  # short enough to matter in the replies of bench.acceptance


class Convolutions(nn.Module):
    """The two around one sublayer. They start as the identity."""

    def __init__(self, hidden_size: int) -> None:
        super().__init__()
        self.base_kernel = nn.Parameter(torch.zeros(2, CONVOLUTION_TAPS, hidden_size))
        self.base_kernel.data[:, 0] = 1
        outputs = 2 * CONVOLUTION_TAPS * hidden_size // GROUP_SIZE
        self.kernel_projection = nn.Linear(hidden_size, outputs, bias=False)
        self.kernel_projection.weight.data.zero_()

    def forward(self, normed: Tensor) -> tuple[Tensor, ...]:
        """The filters for the sublayer's input and output, each [rows, positions, taps, hidden]."""
        delta: Tensor = self.kernel_projection(normed).unflatten(-1, (2, CONVOLUTION_TAPS, -1, 1))
        filters: Tensor = self.base_kernel.unflatten(-1, (-1, GROUP_SIZE)) + delta
        return filters.flatten(-2).unbind(2)


def convolve(x: Tensor, filters: Tensor) -> Tensor:
    """x is [rows, positions, hidden], where the positions are whole blocks."""
    padded = functional.pad(x.unflatten(1, (-1, BLOCK_SIZE)), (0, 0, CONVOLUTION_TAPS - 1, 0))
    history = padded.unfold(2, CONVOLUTION_TAPS, 1).flip(-1).flatten(1, 2)
    return (history.mT * filters).sum(2)


class ConvolvedLayer(Layer):
    def __init__(self, config: PreTrainedConfig) -> None:
        super().__init__(config, qk_norm=True)
        self.attention_conv = Convolutions(config.hidden_size)
        self.mlp_conv = Convolutions(config.hidden_size)

    def forward(
        self, residual: Tensor, x: Tensor, rope: Rope, memory: Memory, sees: Tensor
    ) -> tuple[Tensor, Memory]:
        before, after = self.attention_conv(x)
        attended, memory = self.self_attn(convolve(x, before), rope, memory, sees)
        residual = residual.float() + convolve(attended, after)
        x = self.post_attention_layernorm(residual)
        before, after = self.mlp_conv(x)
        return residual + convolve(self.mlp(convolve(x, before)), after), memory


class Selector(nn.Module):
    def __init__(self, config: PreTrainedConfig) -> None:
        super().__init__()
        self.predecessor_codebook = nn.Parameter(torch.randn(config.vocab_size, SELECTOR_RANK))
        self.successor_codebook = nn.Parameter(torch.zeros(config.vocab_size, SELECTOR_RANK))
        self.hidden_projection = nn.Linear(config.hidden_size, SELECTOR_RANK, bias=False)

    def forward(self, hidden: Tensor, previous: Tensor) -> Tensor:
        """What each token's logit gains after the token `previous`."""
        predecessor = functional.embedding(previous, self.predecessor_codebook)
        return functional.linear(
            predecessor * self.hidden_projection(hidden), self.successor_codebook
        )


class Dflash2(BlockHead):
    """In z-lab's layout, with Qwen3 layers whatever the target. They slide, and are not causal."""

    block_size = BLOCK_SIZE
    window = WINDOW

    def __init__(self, target: PreTrainedConfig) -> None:
        shared = (
            *("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers"),
            *("num_attention_heads", "num_key_value_heads", "max_position_embeddings"),
        )
        config = Qwen3Config(**{key: getattr(target, key) for key in shared}, head_dim=HEAD_DIM)
        super().__init__(config)
        self.layers = nn.ModuleList(ConvolvedLayer(config) for _ in range(LAYERS))
        self.candidate_selector = Selector(config)

    def _logits_and_scores(self, text: TargetPass, anchors: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.blocks(text, anchors)[:, :, 1:]
        logits = text.target.lm_head(hidden)
        return logits, logits + self.candidate_selector(hidden, from_anchors(text.tokens, anchors))

    def forward(self, text: TargetPass, anchors: Tensor) -> Tensor:
        logits, scores = self._logits_and_scores(text, anchors)
        ids = logits.topk(CANDIDATES).indices
        return torch.full_like(scores, -math.inf).scatter(-1, ids, scores.gather(-1, ids))

    def loss(self, text: TargetPass, anchors: Tensor, wanted: Tensor) -> Tensor:
        logits, scores = self._logits_and_scores(text, anchors)
        return cross_entropy(logits, wanted) + cross_entropy(scores, wanted)

    def save(self, folder: Path, target: PreTrainedModel) -> None:
        settings = {
            "architectures": ["DFlash2DraftModel"],
            **self._body_settings(),
            "layer_types": LAYERS * ["sliding_attention"],
            "use_sliding_window": True,
            "sliding_window": WINDOW,
            "is_causal": False,
            "dflash_config": {
                **self._input_settings(),
                "conv_kernel_size": CONVOLUTION_TAPS,
                "conv_group_size": GROUP_SIZE,
                "selector_rank": SELECTOR_RANK,
                "selector_top_k": CANDIDATES,
            },
        }
        write_checkpoint(folder, self.config, settings, self.published_tensors())
