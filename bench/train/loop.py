"""The optimisation loop, which fits its schedule to the time that it is given."""

import math
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch

from bench.train.corpus import Corpus, random_windows, spread_windows
from bench.train.sizes import Size

WARMUP_STEPS = 50
MIN_STEPS = 20  # taken even when the time is up, so that a stalled machine still yields a model
DECAY_SHARE = 0.5  # the learning rate falls to zero over this last part of the run

Figures = dict[str, float]


@dataclass(frozen=True, kw_only=True)
class Job:
    """What a trainer is given."""

    name: str  # for the log
    corpus: Corpus
    size: Size
    deadline: float  # on the clock of time.monotonic()

    @property
    def device(self) -> torch.device:
        return self.corpus.training.device

    def held_out_windows(self) -> torch.Tensor:
        return spread_windows(
            self.corpus.held_out, 2 * self.size.batch_rows, self.size.context_tokens
        )


def optimise(
    model: torch.nn.Module,
    loss_of: Callable[[torch.Tensor], torch.Tensor],
    job: Job,
    *,
    learning_rate: float,
    max_epochs: float,
) -> int:
    """Minimises `loss_of(windows)` until the deadline or `max_epochs`, and returns the steps."""
    rows, length = job.size.batch_rows, job.size.context_tokens
    max_steps = max_epochs * len(job.corpus.training) / (rows * length)
    optimiser = _adamw(model)
    model.train()
    start = time.monotonic()
    step, progress = 0, 0.0
    while progress < 1:
        for group in optimiser.param_groups:
            group["lr"] = learning_rate * _rate_factor(step, progress)
        loss = loss_of(random_windows(job.corpus.training, rows, length))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        optimiser.zero_grad()
        if not math.isfinite(value := loss.item()):
            raise FloatingPointError(f"{job.name}: the loss is {value} at step {step}")

        step += 1
        time_used = (time.monotonic() - start) / max(job.deadline - start, 1e-9)
        previous, progress = progress, min(max(time_used, step / max_steps), step / MIN_STEPS)
        if int(5 * progress) > int(5 * previous):
            print(f"{job.name}: step {step}, loss {value:.3f}", file=sys.stderr)
    model.eval()
    return step


def _adamw(model: torch.nn.Module) -> torch.optim.Optimizer:
    groups = [
        {"params": [p for p in model.parameters() if p.dim() > 1], "weight_decay": 0.1},
        {"params": [p for p in model.parameters() if p.dim() <= 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, betas=(0.9, 0.95), fused=True)


def _rate_factor(step: int, progress: float) -> float:
    return min(1.0, (step + 1) / WARMUP_STEPS, (1 - progress) / DECAY_SHARE)
