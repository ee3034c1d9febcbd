"""What `check` says of a card that is not there, and what a server reports of its pools."""

import re

import httpx
import pytest

from bench import probes
from bench.paths import REPOSITORY
from bench.server import serve
from bench.tiny_models import TinyModel, hybrid_model, write_model
from tests.server.harness import run_outrider


def test_check_tells_what_would_fit_a_card(build_dir):
    def check(gigabytes):
        shape = REPOSITORY / "bench/shapes/qwen3.5-27b-fp8"
        flags = ["--load-format", "random", "--gpu-memory-gb", gigabytes]
        return run_outrider(build_dir, "check", shape, *flags)

    fitting = check(48)
    assert fitting.returncode == 0, fitting.stderr
    length = re.search(r"lowered to fit .* max_model_len from 262144 to (\d+)", fitting.stdout)[1]
    assert f"max_model_len={length}\n" in fitting.stdout
    assert re.search(r"expected in the pools: .* \d+ recurrent states", fitting.stdout)
    too_small = check(24)
    assert too_small.returncode != 0
    assert "the weights need 27." in too_small.stderr


def test_every_example_config_names_its_card_and_is_valid(build_dir):
    files = list((REPOSITORY / "configs").glob("*.json"))
    assert files
    for file in files:
        assert "\n// Card: " in file.read_text(), file
        result = run_outrider(build_dir, "check", "--config-only", "--config", file)
        assert result.returncode == 0, result.stderr


def test_a_hybrid_on_two_ranks_reports_its_links_states_and_snapshots(build_dir, device, tmp_path):
    flags = ["--model", write_model(tmp_path, hybrid_model()), "--device", device]
    flags += ["--tensor-parallel-size", 2, "--recurrent-states", 5, "--max-num-seqs", 2]
    flags += ["--devices", "0,0"] if device == "cuda" else []
    with serve(build_dir, flags) as server:
        assert re.search(r"first exchange was correct: an all-reduce takes \d+ us", server.log())
        assert "and 5 recurrent states" in server.log()
        replies = [
            server.client.generate(
                tokens={"ids": [7] * 70 + [last] * 40}, stopping={"max_tokens": 1}
            )
            for last in (1, 2, 3)
        ]
        assert [reply.usage.cached_tokens for reply in replies] == [0, 0, 64]
        metrics = probes.metrics(server)
        assert metrics["prefix_cache_recomputed_tokens_total"] == 64
        assert metrics["prefix_cache_snapshots"] == 4
        assert metrics["recurrent_states"] == 5


def test_a_model_with_windows_reports_its_sliding_pool(build_dir, device, tmp_path):
    model = write_model(tmp_path, TinyModel(architecture="mistral", sliding_window=20))
    flags = ["--model", model, "--device", device, "--max-num-batched-tokens", 32]
    refused = run_outrider(build_dir, "check", *flags, "--sliding-cache-tokens", 100)
    assert "sliding_cache_tokens is 100, but one sequence needs 144" in refused.stderr
    with serve(build_dir, [*flags, "--sliding-cache-tokens", 320]) as server:
        assert "and a sliding pool of 320" in server.log()
        replies = [
            server.client.generate(
                tokens={"ids": [7] * 400 + [last] * 500}, stopping={"max_tokens": 1}
            )
            for last in (1, 2, 3)
        ]
        assert replies[1].usage.cached_tokens < replies[2].usage.cached_tokens == 400
        metrics = probes.metrics(server)
        recomputed = metrics["prefix_cache_recomputed_tokens_total"]
        assert recomputed == 400 - replies[1].usage.cached_tokens
        assert metrics["sliding_cache_usage_perc"] == 0


def test_fp8_kv_changes_the_logprobs_and_so_the_fingerprint(build_dir, device, tmp_path):
    flags = ["--model", write_model(tmp_path, TinyModel()), "--device", device]
    refused = run_outrider(build_dir, "check", *flags, "--kv-cache-dtype", "fp8_e5m2")
    assert "kv_cache_dtype must be one of auto|fp8|fp8_e4m3" in refused.stderr

    def answer(kv_cache_dtype):
        with serve(build_dir, [*flags, "--kv-cache-dtype", kv_cache_dtype]) as server:
            request = {"prompt": [7, 8, 9] * 9, "max_tokens": 1, "temperature": 0, "logprobs": 1}
            reply = httpx.post(f"{server.http_url}/v1/completions", json=request).json()
        return reply["system_fingerprint"], reply["choices"][0]["logprobs"]["token_logprobs"]

    wide, narrow = answer("auto"), answer("fp8")
    assert wide[0] != narrow[0]
    assert wide[1] != narrow[1] == pytest.approx(wide[1], abs=0.1)
