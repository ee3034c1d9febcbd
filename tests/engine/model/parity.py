"""Gets logits from the engine and from Transformers, and measures how far apart they are."""

import math
import random
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM

from tests.support.programs import output_of

# Rounding to nearest changes a value by at most this fraction of itself.
UNIT_ROUNDOFF = {"bfloat16": 2.0**-8, "float16": 2.0**-11, "float32": 2.0**-24}


@dataclass(frozen=True)
class Engine:
    program: Path
    device: str

    def logits(
        self, folder: Path, ids: list[int], dtype: str, ranks: int, quantization="none"
    ) -> np.ndarray:
        """Returns [tokens, vocab_size]."""
        with tempfile.NamedTemporaryFile() as out:
            arguments = [folder, self.device, dtype, ranks, out.name, ",".join(map(str, ids))]
            arguments.append(quantization)
            output_of(self.program, *arguments)
            return np.fromfile(out.name, np.float32).reshape(len(ids), -1)


def load_reference(folder: Path, **config_changes):
    """The checkpoint in float32, which holds 16-bit weights exactly."""
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, **config_changes)


def reference_logits(model, ids: list[int]) -> np.ndarray:
    with torch.no_grad():
        return model(torch.tensor([ids])).logits[0].float().numpy()


def rounding_error(config, dtype: str, tokens: int) -> float:
    """The error that rounding should leave in a logit, over the RMS of that logit's row.

    Storing an activation gives it a relative error that is about uniform within the dtype's unit
    roundoff u, so of RMS u / sqrt(3). A layer stores 12 (norm, QKV, RoPE, attention weights,
    attention, output, residual, norm, gate and up, activation, down, residual), and the last norm
    and the head 2 more. A product with weights keeps relative error as it is, and independent
    errors add in quadrature: n stores leave u sqrt(n / 3).

    Both sides also work in float32 within an op. A sum of k terms is off by about sqrt(k) of its
    roundoffs, and RoPE's angle at position p by about p. That matters only when dtype is float32.
    """
    config = getattr(config, "text_config", config)
    widest = getattr(config, "intermediate_size", config.hidden_size)
    within_op = UNIT_ROUNDOFF["float32"] * (math.sqrt(widest) + tokens)
    stores = 12 * config.num_hidden_layers + 2
    return (UNIT_ROUNDOFF[dtype] + within_op) * math.sqrt(stores / 3)


def fp8_input_error(config) -> float:
    """What Hopper adds to that, by rounding a layer's four GEMM inputs, and the head's, to FP8."""
    config = getattr(config, "text_config", config)
    return 2.0**-4 * math.sqrt((4 * config.num_hidden_layers + 1) / 3) / 2


def routing_margins(model, ids: list[int]) -> torch.Tensor:
    """For each token, the least gap between a chosen expert's score and another's, in spreads."""
    margins = [torch.full((len(ids),), math.inf)]

    def note(router, inputs, outputs):
        if hasattr(router, "per_expert_scale"):  # Gemma's, which norms its input
            scores, top_k = outputs[0].log(), router.config.top_k_experts
            scores = scores - scores.mean(1, keepdim=True)
        else:
            scores = inputs[0].view(len(ids), -1) @ router.weight.T + getattr(router, "bias", 0)
            top_k = model.config.num_experts_per_tok
        ranked = scores.sort(descending=True).values
        margins.append((ranked[:, top_k - 1] - ranked[:, top_k]) / scores.std())

    routers = (module for module in model.modules() if type(module).__name__.endswith("Router"))
    hooks = [router.register_forward_hook(note) for router in routers]
    reference_logits(model, ids)
    for hook in hooks:
        hook.remove()
    return torch.stack(margins).amin(0)


def without_near_ties(model, ids: list[int], fp8_error: float = 0) -> list[int]:
    """Redraws each token whose choice of experts rounding might overturn.

    Either choice would be right, yet the logits would differ by a whole expert. A gap is the
    difference of two scores, so 8 rounding errors are about 6 of its sigmas. Eight of FP8's far
    larger errors would leave too few tokens to draw from.
    """
    error = rounding_error(model.config, "bfloat16", len(ids))
    margin = max(8 * error, 3 * (error + fp8_error))
    dice, choices, ids = random.Random(0), sorted(set(ids)), list(ids)
    for _ in range(500):
        undecided = (routing_margins(model, ids) < margin).nonzero().flatten().tolist()
        if not undecided:
            return ids
        for position in undecided:
            ids[position] = dice.choice(choices)
    raise AssertionError("the routers have too many near ties")


def excess(actual: np.ndarray, expected: np.ndarray, error: float) -> float:
    """How many times the tolerance `actual` is off by: 1 or less passes, and NaN gives infinity.

    Softmax and the gated activation amplify an error, for which the tolerance allows a factor of 2
    on the RMS over all logits. A single logit may be 8 times further out than that: the largest
    of millions of normal errors is under 6 sigma, and rows differ in their sigma.
    """
    assert actual.shape == expected.shape
    relative = (actual - expected) / np.sqrt(np.mean(expected**2, axis=1, keepdims=True))
    if not np.isfinite(relative).all():
        return math.inf
    return float(max(np.sqrt(np.mean(relative**2)), np.abs(relative).max() / 8) / (2 * error))
