"""Gets logits from the engine and from Transformers, and measures how far apart they are."""

import math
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

    def logits(self, folder: Path, ids: list[int], dtype: str, ranks: int) -> np.ndarray:
        """Returns [tokens, vocab_size]."""
        with tempfile.NamedTemporaryFile() as out:
            arguments = [folder, self.device, dtype, ranks, out.name, ",".join(map(str, ids))]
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
    within_op = UNIT_ROUNDOFF["float32"] * (math.sqrt(config.intermediate_size) + tokens)
    stores = 12 * config.num_hidden_layers + 2
    return (UNIT_ROUNDOFF[dtype] + within_op) * math.sqrt(stores / 3)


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
