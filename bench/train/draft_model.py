"""Distils the target into a separate, much smaller Llama: the `draft_model` method."""

import torch
from transformers import LlamaForCausalLM

from bench.train.llama import log_probabilities, new_llama, save_llama
from bench.train.loop import Figures, Job, optimise


def train(job: Job, target: LlamaForCausalLM) -> Figures:
    draft = new_llama(job.size.draft, job.size, job.device)

    def divergence(windows: torch.Tensor) -> torch.Tensor:
        wanted = log_probabilities(target, windows)
        return (wanted.exp() * (wanted - log_probabilities(draft, windows))).sum(-1).mean()

    steps = optimise(draft, divergence, job, learning_rate=3e-3, max_epochs=30)
    draft.requires_grad_(False)
    save_llama(draft, job.corpus.tokenizer, job.folder)

    windows = job.held_out_windows()
    target_ids, draft_ids = (log_probabilities(m, windows).argmax(-1) for m in (target, draft))
    return {
        "steps": steps,
        "held_out_divergence": divergence(windows).item(),
        "held_out_agreement": (target_ids == draft_ids).float().mean().item(),
    }
