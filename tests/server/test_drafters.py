"""Choosing a drafter, and drafting from a request's prediction."""

import json

import pytest

from bench.server import serve
from tests.server.harness import run_outrider


@pytest.fixture
def check_with_head(build_dir, target, tmp_path):
    """Runs `check` with a z-lab DFlash head of the target's shape and random weights."""
    config = json.loads((target / "config.json").read_text()) | {
        "architectures": ["DFlashDraftModel"],
        "block_size": 6,
        "dflash_config": {"mask_token_id": 0, "target_layer_ids": [0]},
    }
    (tmp_path / "config.json").write_text(json.dumps(config))

    def check(**keys):
        speculation = json.dumps({"model": str(tmp_path)} | keys)
        flags = ["--model", target, "--load-format", "random", "--speculative-config", speculation]
        return run_outrider(build_dir, "check", *flags)

    return check


def test_the_checkpoint_settles_the_method_and_the_drafts(check_with_head):
    result = check_with_head()
    assert result.returncode == 0, result.stderr
    for line in ("method=dflash", "num_speculative_tokens=5", "adaptive=true", "lookup=true"):
        assert f"speculative_config.{line}\n" in result.stdout


@pytest.mark.parametrize(
    "keys", [{"method": "eagle3"}, {"num_speculative_tokens": 6}, {"mtp_after_final_norm": True}]
)
def test_a_setting_that_does_not_suit_the_checkpoint_is_refused(check_with_head, keys):
    result = check_with_head(**keys)
    assert result.returncode == 1
    assert next(iter(keys)) in result.stderr


def test_a_prediction_saves_steps_and_leaves_the_reply_alone(build_dir, config_file, tokenizer):
    lookup = json.dumps({"method": "ngram", "model": None, "lookup": True})
    # Characters that the tokenizer never merges, so the reply's text encodes to the reply's ids.
    bias = {tokenizer.encode(chr(code)).ids[0]: 100 for code in range(14, 28)}
    request = {
        "prompt": "The rider",
        "sampling": {"temperature": 4, "seed": 3, "logit_bias": bias},
        "stopping": {"max_tokens": 64},
    }
    with serve(build_dir, ["--config", config_file, "--speculative-config", lookup]) as server:
        assert server.client.server_info().speculative_config.lookup
        plain = server.client.generate(**request)
        predicted = server.client.generate(**request, speculation={"prediction": plain.text})
    assert predicted.token_ids == plain.token_ids
    assert 3 * predicted.usage.steps < plain.usage.steps
