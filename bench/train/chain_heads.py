"""EAGLE-3 and MTP: one layer that drafts a token for each pass, fed with its own output."""

import json
import math
from abc import abstractmethod
from pathlib import Path
from typing import Self

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedModel

from bench.train.drafter import DRAFTS, Drafter, write_checkpoint
from bench.train.layers import Layer, Norm, Rope
from bench.train.llama import TargetPass, save_model
from bench.train.loop import Job


class ChainLayer(Layer):
    @abstractmethod
    def enter(self, features: Tensor, embeddings: Tensor) -> tuple[Tensor, Tensor]:
        """The start of the residual stream, and the input of attention."""

    def leave(self, residual: Tensor) -> Tensor:
        """The features for the next pass."""
        return residual

    def unroll(
        self, config: PreTrainedConfig, features: Tensor, embeddings: Tensor, anchors: Tensor
    ) -> Tensor:
        """The outputs [rows, anchors, DRAFTS, hidden].

        Position t holds the target's features of t and the embedding of token t + 1, so a step's
        first pass lies just before its anchor. A pass sees the context before that, and the passes
        of its own step.
        """
        positions = torch.arange(features.shape[1], device=anchors.device)
        _, context = self.enter(features, embeddings)
        memory = self.self_attn.remember(context, Rope(config, positions))
        first = anchors - 1
        sees = positions < first[:, None]
        own_step = torch.eye(len(anchors), dtype=torch.bool, device=anchors.device)
        outputs = [features.index_select(1, first)]
        for depth in range(DRAFTS):
            sees = torch.cat([sees, own_step], 1)
            residual, x = self.enter(outputs[-1], embeddings.index_select(1, first + depth))
            residual, memory = self(residual, x, Rope(config, first + depth), memory, sees)
            outputs.append(self.leave(residual))
        return torch.stack(outputs[1:], 2)


class Eagle3Layer(ChainLayer):
    def __init__(self, config: PreTrainedConfig) -> None:
        super().__init__(config, inputs=2)
        self.hidden_norm = Norm(config)

    def enter(self, features: Tensor, embeddings: Tensor) -> tuple[Tensor, Tensor]:
        joined = torch.cat([self.input_layernorm(embeddings), self.hidden_norm(features)], -1)
        return features, joined


class Eagle3(Drafter):
    """In the authors' layout, with the more frequent half of the vocabulary."""

    d2t: Tensor  # what to add to a draft id for the target's
    t2d: Tensor  # which of the target's ids have a draft id

    @classmethod
    def create(cls, job: Job, target: PreTrainedModel) -> Self:
        head = super().create(job, target)
        counts = job.corpus.training.bincount(minlength=len(head.t2d))
        ids = counts.topk(len(head.d2t)).indices.sort().values
        head.d2t = ids - torch.arange(len(ids), device=ids.device)
        head.t2d[ids] = True
        head.lm_head.weight.data.copy_(target.lm_head.weight[ids])
        return head

    def __init__(self, config: PreTrainedConfig) -> None:
        super().__init__(config)
        self.taps = (2, config.num_hidden_layers // 2, config.num_hidden_layers - 3)
        self.fc = nn.Linear(len(self.taps) * config.hidden_size, config.hidden_size, bias=False)
        self.midlayer = Eagle3Layer(config)
        self.norm = Norm(config)
        self.lm_head = nn.Linear(config.hidden_size, config.vocab_size // 2, bias=False)
        self.register_buffer("d2t", torch.zeros(config.vocab_size // 2, dtype=torch.int64))
        self.register_buffer("t2d", torch.zeros(config.vocab_size, dtype=torch.bool))

    def forward(self, text: TargetPass, anchors: Tensor) -> Tensor:
        features = self.fc(text.tapped(self.taps)[:, :-1])
        hidden = self.midlayer.unroll(self.config, features, text.streams[0][:, 1:], anchors)
        logits: Tensor = self.lm_head(self.norm(hidden))
        ids = self.d2t + torch.arange(len(self.d2t), device=anchors.device)
        return logits.new_full((*logits.shape[:-1], len(self.t2d)), -math.inf).index_copy(
            -1, ids, logits
        )

    def save(self, folder: Path, target: PreTrainedModel) -> None:
        settings = {
            "architectures": ["LlamaForCausalLM"],
            "model_type": "llama",
            "num_hidden_layers": 1,
            "draft_vocab_size": len(self.d2t),
        }
        write_checkpoint(folder, self.config, settings, self.published_tensors())


class MtpLayer(ChainLayer):
    def __init__(self, config: PreTrainedConfig) -> None:
        super().__init__(config)
        self.hidden_layernorm = Norm(config)
        self.token_layernorm = Norm(config)
        self.input_proj = nn.Linear(2 * config.hidden_size, config.hidden_size, bias=False)
        self.final_layernorm = Norm(config)

    def enter(self, features: Tensor, embeddings: Tensor) -> tuple[Tensor, Tensor]:
        joined = torch.cat([self.hidden_layernorm(features), self.token_layernorm(embeddings)], -1)
        residual = self.input_proj(joined)
        return residual, self.input_layernorm(residual)

    def leave(self, residual: Tensor) -> Tensor:
        normed: Tensor = self.final_layernorm(residual)
        return normed


class Mtp(Drafter):
    """Saved inside a copy of the target, as MiMo ships it. MiMo is a Qwen2, so it has biases."""

    def __init__(self, config: PreTrainedConfig) -> None:
        super().__init__(config)
        self.layer = MtpLayer(config)

    def published_tensors(self) -> dict[str, Tensor]:
        return self.layer.state_dict(prefix="model.mtp_layers.0.")

    def forward(self, text: TargetPass, anchors: Tensor) -> Tensor:
        embeddings = text.streams[0][:, 1:].clone()
        embeddings[:, 0] = 0  # MiMo's position 0 takes no token
        hidden = self.layer.unroll(self.config, text.streams[-1][:, :-1], embeddings, anchors)
        logits: Tensor = text.target.lm_head(hidden)
        return logits

    def save(self, folder: Path, target: PreTrainedModel) -> None:
        tensors = dict(target.named_parameters()) | self.published_tensors()
        for name, weight in list(tensors.items()):
            if name.endswith(("q_proj.weight", "k_proj.weight", "v_proj.weight")):
                tensors[name.removesuffix("weight") + "bias"] = torch.zeros(len(weight))
        settings = {
            "architectures": ["MiMoForCausalLM"],
            "model_type": "mimo",
            "num_nextn_predict_layers": 1,
            "tie_word_embeddings": self.config.tie_word_embeddings,
        }
        write_checkpoint(folder, self.config, settings, tensors)


class HybridMtpLayer(ChainLayer):
    def __init__(self, config: PreTrainedConfig) -> None:
        super().__init__(config, qk_norm=True)
        self.pre_fc_norm_embedding = Norm(config)
        self.pre_fc_norm_hidden = Norm(config)
        self.fc = nn.Linear(2 * config.hidden_size, config.hidden_size, bias=False)
        self.norm = Norm(config)

    def enter(self, features: Tensor, embeddings: Tensor) -> tuple[Tensor, Tensor]:
        parts = [self.pre_fc_norm_embedding(embeddings), self.pre_fc_norm_hidden(features)]
        residual = self.fc(torch.cat(parts, -1))
        return residual, self.input_layernorm(residual)

    def leave(self, residual: Tensor) -> Tensor:
        normed: Tensor = self.norm(residual)
        return normed


class HybridMtp(Drafter):
    """Saved inside a copy of the target, as Qwen3.5 ships it."""

    def __init__(self, config: PreTrainedConfig) -> None:
        super().__init__(config)
        self.layer = HybridMtpLayer(config)

    def published_tensors(self) -> dict[str, Tensor]:
        outside_the_layer = ("pre_fc_norm_", "fc.", "norm.")
        return {
            ("mtp." if name.startswith(outside_the_layer) else "mtp.layers.0.") + name: tensor
            for name, tensor in self.layer.state_dict().items()
        }

    def forward(self, text: TargetPass, anchors: Tensor) -> Tensor:
        features = text.target.model.norm(text.streams[-1][:, :-1])
        hidden = self.layer.unroll(self.config, features, text.streams[0][:, 1:], anchors)
        logits: Tensor = text.target.lm_head(hidden)
        return logits

    def save(self, folder: Path, target: PreTrainedModel) -> None:
        save_model(target, folder)
        weights, config = folder / "model.safetensors", folder / "config.json"
        own = {name: t.to("cpu", torch.bfloat16) for name, t in self.published_tensors().items()}
        save_file(load_file(weights) | own, weights, {"format": "pt"})
        settings = json.loads(config.read_text()) | {"mtp_num_hidden_layers": 1}
        config.write_text(json.dumps(settings, indent=2))
