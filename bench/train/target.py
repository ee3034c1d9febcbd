"""Trains the target to predict the next token."""

import torch
from transformers import PreTrainedModel

from bench.train.hybrid import new_hybrid
from bench.train.llama import mixed_precision, new_llama
from bench.train.loop import Figures, Job, optimise
from bench.train.sizes import HybridShape


def train(job: Job) -> tuple[PreTrainedModel, Figures]:
    shape = job.size.target
    if isinstance(shape, HybridShape):
        model = new_hybrid(shape, job.size, job.device)
    else:
        model = new_llama(shape, job.size, job.device)

    def loss_of(windows: torch.Tensor) -> torch.Tensor:
        with mixed_precision(job.device):
            logits: torch.Tensor = model(windows, use_cache=False).logits
        predicted = logits.log_softmax(-1, dtype=torch.float32)[:, :-1]
        return -predicted.gather(-1, windows[:, 1:, None]).mean()

    # The limit on epochs keeps it from memorising the files, which no small draft could follow.
    steps = optimise(model, loss_of, job, learning_rate=1.5e-3, max_epochs=10)
    model.requires_grad_(False)
    return model, {"steps": steps, "held_out_loss": loss_of(job.held_out_windows()).item()}
