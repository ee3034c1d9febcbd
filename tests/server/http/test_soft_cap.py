"""Gemma 4's soft cap is the sampler's work, so only a running server shows it."""

import math
import random

import pytest
import torch

from bench.server import serve
from bench.tiny_models import TOKENIZER_SIZE, gemma_model, write_model
from tests.engine.model.parity import load_reference, reference_logits
from tests.server.http.clients import http_client

PROMPT = random.Random(0).choices(range(TOKENIZER_SIZE), k=40)
CAP = 2.0  # the logits would spread over about 20


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    model = gemma_model(with_vision=True, settings={"final_logit_softcapping": CAP})
    return write_model(tmp_path_factory.mktemp("gemma"), model)


@pytest.fixture(scope="module")
def complete(build_dir, device, folder):
    flags = ["--model", folder, "--device", device, "--kv-cache-tokens", 1024]
    fields = {"prompt": PROMPT, "ignore_eos": True, "return_token_ids": True}
    with serve(build_dir, flags) as server, http_client(server) as http:
        yield (
            lambda **body: (
                http.post("/v1/completions", json=fields | body)
                .raise_for_status()
                .json()["choices"][0]
            )
        )


def test_sampling_and_all_logprobs_see_the_cap(complete, folder):
    choice = complete(temperature=1, seed=1, max_tokens=300, echo=True, logprobs=0)
    ids = PROMPT + choice["token_ids"]
    expected = torch.tensor(reference_logits(load_reference(folder), ids[:-1])).log_softmax(-1)
    chosen = expected.gather(1, torch.tensor(ids[1:])[:, None])[:, 0]
    assert choice["logprobs"]["token_logprobs"][1:] == pytest.approx(chosen.tolist(), abs=0.2)

    # Each sampled token's logprob has the mean and variance of its row's distribution.
    rows = expected[len(PROMPT) - 1 :]
    means = (rows.exp() * rows).sum(1)
    variance = ((rows.exp() * rows**2).sum(1) - means**2).sum()
    assert abs(chosen[len(PROMPT) - 1 :].sum() - means.sum()) < 4 * math.sqrt(variance)


def test_a_bias_is_added_after_the_cap(complete):
    """So twice the cap outweighs any logit in greedy decoding."""
    choice = complete(temperature=0, max_tokens=20, logit_bias={7: 2 * CAP})
    assert choice["token_ids"] == 20 * [7]
