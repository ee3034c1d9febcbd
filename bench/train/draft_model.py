"""A separate, much smaller Llama: the `draft_model` method."""

from pathlib import Path
from typing import Self

import torch
from torch import Tensor
from transformers import LlamaForCausalLM

from bench.train.drafter import Drafter, from_anchors
from bench.train.llama import TargetPass, new_llama, save_model
from bench.train.loop import Job


class DraftModel(Drafter):
    @classmethod
    def create(cls, job: Job, target: LlamaForCausalLM) -> Self:
        assert job.size.draft is not None
        return cls(new_llama(job.size.draft, job.size, job.device))

    @classmethod
    def load(cls, folder: Path, target: LlamaForCausalLM) -> Self:
        return cls(LlamaForCausalLM.from_pretrained(folder, dtype=torch.float32).to(target.device))

    def __init__(self, llama: LlamaForCausalLM) -> None:
        super().__init__(llama.config)
        self.llama = llama

    def forward(self, text: TargetPass, anchors: Tensor) -> Tensor:
        hidden = self.llama.model(text.tokens, use_cache=False).last_hidden_state
        logits: Tensor = self.llama.lm_head(from_anchors(hidden, anchors))
        return logits

    def save(self, folder: Path, target: LlamaForCausalLM) -> None:
        save_model(self.llama, folder)
