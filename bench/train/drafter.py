"""What every kind of drafter offers to training and to the measurement of accepted length."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedModel

from bench.train.llama import TargetPass
from bench.train.loop import Job

DRAFTS = 4  # for each step


class Drafter(nn.Module, ABC):
    @classmethod
    def create(cls, job: Job, target: PreTrainedModel) -> Self:
        """One that is ready to train."""
        return cls(target.config).to(job.device)

    @classmethod
    def load(cls, folder: Path, target: PreTrainedModel) -> Self:
        """Reads what save() wrote, in float32."""
        drafter = cls(target.config)
        stored = load_file(folder / "model.safetensors")
        for name, tensor in drafter.published_tensors().items():
            tensor.copy_(stored[name])
        return drafter.to(target.device)

    def __init__(self, config: PreTrainedConfig) -> None:
        super().__init__()
        self.config = config  # a head's layers have the shape of the target's

    @abstractmethod
    def forward(self, text: TargetPass, anchors: Tensor) -> Tensor:
        """The logits [rows, anchors, DRAFTS, vocab] of a step that starts from each anchor.

        An anchor is the position of the newest committed token, from 1 to the length less DRAFTS.
        Each draft sees the text's own tokens in place of the drafts before it, which is all the
        same for as long as those are accepted.
        """

    @abstractmethod
    def save(self, folder: Path, target: PreTrainedModel) -> None: ...

    def published_tensors(self) -> dict[str, Tensor]:
        """Its own tensors, by their names in its checkpoint."""
        return self.state_dict()

    def loss(self, text: TargetPass, anchors: Tensor, wanted: Tensor) -> Tensor:
        """`wanted` holds the target's probabilities, in the shape of the logits."""
        return cross_entropy(self(text, anchors), wanted)


def from_anchors(x: Tensor, anchors: Tensor) -> Tensor:
    """[rows, length, ...] -> [rows, anchors, DRAFTS, ...]: the places that predict each draft."""
    places = anchors[:, None] + torch.arange(DRAFTS, device=anchors.device)
    return x.index_select(1, places.flatten()).view(len(x), *places.shape, *x.shape[2:])


def cross_entropy(logits: Tensor, wanted: Tensor) -> Tensor:
    # The clamp keeps the tokens outside a reduced vocabulary from making it infinite.
    return -(wanted * logits.log_softmax(-1, dtype=torch.float32).clamp(min=-100)).sum(-1).mean()


def write_checkpoint(
    folder: Path,
    shape: PreTrainedConfig,
    settings: Mapping[str, Any],
    tensors: Mapping[str, Tensor],
) -> None:
    """Writes bfloat16 tensors, and a config.json of `shape` with `settings` laid over it."""
    copied = (
        *("vocab_size", "hidden_size", "intermediate_size", "hidden_act", "rms_norm_eps"),
        *("num_hidden_layers", "num_attention_heads", "num_key_value_heads", "head_dim"),
        *("max_position_embeddings", "bos_token_id", "eos_token_id"),
    )
    config = {
        **{key: getattr(shape, key) for key in copied},
        "rope_theta": shape.rope_parameters["rope_theta"],
        "tie_word_embeddings": False,
        "torch_dtype": "bfloat16",
        **settings,
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    stored = {
        name: tensor.to("cpu", torch.bfloat16 if tensor.is_floating_point() else None, copy=True)
        for name, tensor in tensors.items()
    }
    save_file(stored, folder / "model.safetensors", {"format": "pt"})
