"""Compares quantised checkpoints with Transformers on the weights that they stand for."""

import functools
import random
from concurrent.futures import ThreadPoolExecutor

import torch
from safetensors.torch import load_file

from bench.tiny_models import TOKENIZER_SIZE, write_model
from tests.engine.model.fp8_checkpoints import WEIGHTS, copy_with
from tests.engine.model.parity import (
    excess,
    fp8_input_error,
    load_reference,
    reference_logits,
    rounding_error,
    without_near_ties,
)

IDS = random.Random(0).choices(range(TOKENIZER_SIZE), k=150)


def by(writer, *arguments, **keywords):
    return lambda source, folder: writer(source, folder, *arguments, **keywords)


class Checkpoints:
    """Writes each once, beside a float32 twin with the same values.

    `cases` has a TinyModel, a writer and rank counts for each name. Quantising may change a tensor
    by `most_change` of its norm.
    """

    def __init__(self, engine, folder, cases, most_change):
        self.engine, self._folder, self._cases = engine, folder, cases
        self._most_change = most_change
        self.dtype = "float32" if engine.device == "cpu" else "bfloat16"
        self.source = functools.cache(lambda model: write_model(folder / str(hash(model)), model))
        self.written = functools.cache(self._write)
        self.ids = functools.cache(self._choose_ids)

    def logits(self, name, ranks, dtype=None, folder=None):
        folder = folder or self.written(name)[0]
        return self.engine.logits(
            folder, self.ids(name), dtype or self.dtype, ranks, self._quantization(name)
        )

    def logits_on_its_ranks(self, name):
        self.ids(name)  # before the threads ask for them
        with ThreadPoolExecutor() as pool:
            return list(pool.map(functools.partial(self.logits, name), self._cases[name][2]))

    def excess(self, name, logits, reference=None, dtype=None):
        reference = reference or load_reference(self.written(name)[1])
        error = rounding_error(reference.config, dtype or self.dtype, len(IDS))
        error += self._fp8_error(name, reference)
        return excess(logits, reference_logits(reference, self.ids(name)), error)

    def _quantization(self, name):
        return "fp8" if name.startswith("while-loading") else "none"

    def _fp8_error(self, name, reference):
        if self.engine.device == "cpu":
            return 0
        types = {tensor.dtype for key, tensor in self._stored(name).items() if "_scale" not in key}
        has_fp8 = torch.float8_e4m3fn in types or self._quantization(name) == "fp8"
        return fp8_input_error(reference.config) if has_fp8 else 0

    def _stored(self, name):
        return load_file(self.written(name)[0] / WEIGHTS)

    def _choose_ids(self, name):
        reference = load_reference(self.written(name)[1])
        return without_near_ties(reference, IDS, self._fp8_error(name, reference))

    def _write(self, name):
        model, writer, _ = self._cases[name]
        source, folder = self.source(model), self._folder / name
        meant = writer(source, folder)
        for key, original in load_file(source / WEIGHTS).items():
            assert (meant[key] - original).norm() <= self._most_change * original.norm(), key
        twin = copy_with(
            source, self._folder / f"{name}-twin", {k: v.float() for k, v in meant.items()}
        )
        return folder, twin
