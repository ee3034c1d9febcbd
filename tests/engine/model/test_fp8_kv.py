"""With FP8 KV, the logits are those of Transformers with a cache that PyTorch rounds to E4M3."""

import random

import numpy as np
import pytest
import torch
from transformers import DynamicCache

from bench.tiny_models import TOKENIZER_SIZE, TinyModel, gemma_model, write_model
from tests.engine.model.parity import Engine, load_reference, reference_logits

IDS = random.Random(0).choices(range(TOKENIZER_SIZE), k=150)
MODELS = {"llama": TinyModel(layers=1), "gemma4": gemma_model(layers=2)}


class RoundingCache(DynamicCache):
    def update(self, keys, values, *others, **named):
        keys, values = (states.to(torch.float8_e4m3fn).float() for states in (keys, values))
        return super().update(keys, values, *others, **named)


@pytest.mark.parametrize(("name", "ranks"), [("llama", 1), ("llama", 2), ("gemma4", 1)])
def test_logits_are_those_of_a_rounded_cache(name, ranks, build_dir, device, tmp_path):
    """Any other rounding can tip a key to the next FP8 value, so the measure is FP8's own effect.

    In float16 a few in a thousand tip over, each by about three times the usual error.
    """
    dtype, allowed = ("float32", 0.15) if device == "cpu" else ("float16", 0.5)
    folder = write_model(tmp_path, MODELS[name])
    model = load_reference(folder)
    with torch.no_grad():
        rounded = model(torch.tensor([IDS]), past_key_values=RoundingCache(config=model.config))
    expected = rounded.logits[0].numpy()
    effect = np.linalg.norm(reference_logits(model, IDS) - expected)

    def distance(rounding):
        engine = Engine(build_dir / "tests" / "dump_logits", device)
        return np.linalg.norm(engine.logits(folder, IDS, dtype, ranks, rounding) - expected)

    assert distance("fp8_kv") < allowed * effect < distance("none")
