"""DFlash and DSpark: layers that fill in a block of masked tokens in one pass."""

from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedConfig, PreTrainedModel

from bench.train.drafter import DRAFTS, Drafter, cross_entropy, from_anchors, write_checkpoint
from bench.train.layers import Layer, Norm, Rope
from bench.train.llama import TargetPass
from bench.train.loop import Job
from bench.train.tokenizer import EOS_TOKEN_ID

LAYERS = 2
MASK_TOKEN_ID = EOS_TOKEN_ID
MARKOV_RANK = 64


class BlockHead(Drafter):
    block_size: int
    window: int | None = None  # of every layer, back from each row's own position

    def __init__(self, config: PreTrainedConfig) -> None:
        super().__init__(config)
        self.taps = (2, config.num_hidden_layers // 2 + 1, config.num_hidden_layers - 1)
        self.fc = nn.Linear(len(self.taps) * config.hidden_size, config.hidden_size, bias=False)
        self.hidden_norm = Norm(config)
        self.layers = nn.ModuleList(Layer(config, qk_norm=True) for _ in range(LAYERS))
        self.norm = Norm(config)

    def blocks(self, text: TargetPass, anchors: Tensor) -> Tensor:
        """[rows, anchors, block_size, hidden]. A block sees itself and what precedes its anchor."""
        rows, length = text.tokens.shape
        positions = torch.arange(length, device=anchors.device)
        starts = anchors.repeat_interleave(self.block_size)
        offsets = positions[: self.block_size].repeat(len(anchors))
        context_seen = positions < starts[:, None]
        if self.window is not None:
            context_seen &= positions > (starts + offsets)[:, None] - self.window
        sees = torch.cat([context_seen, starts == starts[:, None]], 1)
        context_rope, rope = Rope(self.config, positions), Rope(self.config, starts + offsets)

        context = self.hidden_norm(self.fc(text.tapped(self.taps)))
        tokens = text.tokens[:, starts].masked_fill(offsets > 0, MASK_TOKEN_ID)
        x = text.target.model.embed_tokens(tokens)
        for layer in self.layers:
            assert isinstance(layer, Layer)
            memory = layer.self_attn.remember(context, context_rope)
            x, _ = layer(x, layer.input_layernorm(x), rope, memory, sees)
        normed: Tensor = self.norm(x)
        return normed.view(rows, len(anchors), self.block_size, -1)

    def _body_settings(self) -> dict[str, Any]:
        return {
            "model_type": "qwen3",
            "num_hidden_layers": LAYERS,
            "layer_types": LAYERS * ["full_attention"],
            "num_target_layers": self.config.num_hidden_layers,
            "block_size": self.block_size,
        }

    def _input_settings(self) -> dict[str, Any]:
        """Both layouts name a tap by the layer that puts it out."""
        return {"mask_token_id": MASK_TOKEN_ID, "target_layer_ids": [tap - 1 for tap in self.taps]}


class Dflash(BlockHead):
    """In z-lab's layout. A row predicts the token at its own position, so the anchor's is spare."""

    block_size = DRAFTS + 1

    def forward(self, text: TargetPass, anchors: Tensor) -> Tensor:
        logits: Tensor = text.target.lm_head(self.blocks(text, anchors)[:, :, 1:])
        return logits

    def save(self, folder: Path, target: PreTrainedModel) -> None:
        settings = {
            "architectures": ["DFlashDraftModel"],
            **self._body_settings(),
            "dflash_config": self._input_settings(),
        }
        write_checkpoint(folder, self.config, settings, self.published_tensors())


class Dspark(BlockHead):
    """In DeepSpec's layout. A row predicts the next token, helped by the draft before it."""

    block_size = DRAFTS

    @classmethod
    def create(cls, job: Job, target: PreTrainedModel) -> Self:
        head = super().create(job, target)
        head.get_parameter("markov_head.markov_w2.weight").data.zero_()  # no noise to unlearn
        return head

    def __init__(self, config: PreTrainedConfig) -> None:
        super().__init__(config)
        self.markov_head = nn.ModuleDict(
            {
                "markov_w1": nn.Embedding(config.vocab_size, MARKOV_RANK),
                "markov_w2": nn.Linear(MARKOV_RANK, config.vocab_size, bias=False),
            }
        )
        self.confidence_head = nn.ModuleDict(
            {"proj": nn.Linear(config.hidden_size + MARKOV_RANK, 1)}
        )

    def forward(self, text: TargetPass, anchors: Tensor) -> Tensor:
        return self.logits_and_confidence(text, anchors)[0]

    def logits_and_confidence(self, text: TargetPass, anchors: Tensor) -> tuple[Tensor, Tensor]:
        """The confidence [rows, anchors, DRAFTS] is the log odds that a draft is accepted."""
        hidden = self.blocks(text, anchors)
        previous = self.markov_head["markov_w1"](from_anchors(text.tokens, anchors))
        logits = text.target.lm_head(hidden) + self.markov_head["markov_w2"](previous)
        return logits, self.confidence_head["proj"](torch.cat([hidden, previous], -1))[..., 0]

    def loss(self, text: TargetPass, anchors: Tensor, wanted: Tensor) -> Tensor:
        logits, confidence = self.logits_and_confidence(text, anchors)
        chance = wanted.minimum(logits.detach().softmax(-1, dtype=torch.float32)).sum(-1)
        miscalibration = functional.binary_cross_entropy_with_logits(confidence.float(), chance)
        return cross_entropy(logits, wanted) + miscalibration

    def save(self, folder: Path, target: PreTrainedModel) -> None:
        settings = {
            "architectures": ["Qwen3DSparkModel"],
            **self._body_settings(),
            **self._input_settings(),
            "markov_rank": MARKOV_RANK,
            "markov_head_type": "vanilla",
            "enable_confidence_head": True,
            "confidence_head_with_markov": True,
        }
        copies = {
            "embed_tokens.weight": target.model.embed_tokens.weight,
            "lm_head.weight": target.lm_head.weight,
        }
        write_checkpoint(folder, self.config, settings, self.published_tensors() | copies)
