"""Trains every drafter to give the frozen target's probabilities, on one shared pass of it."""

import torch
from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedModel

from bench.train.block_heads import Dflash, Dspark
from bench.train.chain_heads import Eagle3, HybridMtp, Mtp
from bench.train.dflash2 import Dflash2
from bench.train.draft_model import DraftModel
from bench.train.drafter import DRAFTS, Drafter, from_anchors
from bench.train.hybrid import is_hybrid
from bench.train.llama import mixed_precision, run_target
from bench.train.loop import Figures, Job, optimise

# By output folder.
DRAFTERS: dict[str, type[Drafter]] = {
    "draft": DraftModel,
    "eagle3": Eagle3,
    "mtp": Mtp,
    "dflash": Dflash,
    "dspark": Dspark,
}
HYBRID_DRAFTERS: dict[str, type[Drafter]] = {"mtp": HybridMtp, "dflash2": Dflash2}


def drafters_for(target: PreTrainedConfig) -> dict[str, type[Drafter]]:
    return HYBRID_DRAFTERS if is_hybrid(target) else DRAFTERS


def train(job: Job, target: PreTrainedModel) -> tuple[dict[str, Drafter], Figures]:
    drafters = {
        name: kind.create(job, target) for name, kind in drafters_for(target.config).items()
    }

    def loss_of(windows: Tensor) -> Tensor:
        anchors = _random_anchors(windows)
        with mixed_precision(job.device):
            text = run_target(target, windows)
            wanted = from_anchors(text.logits, anchors).softmax(-1, dtype=torch.float32)
            losses = [drafter.loss(text, anchors, wanted) for drafter in drafters.values()]
        return torch.stack(losses).sum()

    steps = optimise(nn.ModuleDict(drafters), loss_of, job, learning_rate=2.5e-3, max_epochs=30)

    figures: Figures = {"drafter_steps": steps}
    with torch.no_grad(), mixed_precision(job.device):
        text = run_target(target, job.held_out_windows())
        anchors = _random_anchors(text.tokens)
        wanted = from_anchors(text.logits.argmax(-1), anchors)
        for name, drafter in drafters.items():
            agrees = drafter(text, anchors).argmax(-1) == wanted
            figures[f"{name}_held_out_agreement"] = agrees[..., 0].float().mean().item()
    return drafters, figures


def _random_anchors(windows: Tensor) -> Tensor:
    """Distinct positions, whose drafts are together as many as a window's tokens."""
    length = windows.shape[1]
    return 1 + torch.rand(length - DRAFTS, device=windows.device).topk(length // DRAFTS).indices
