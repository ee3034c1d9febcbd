"""The measurement of accepted length, on untrained models that agree about half of the time."""

import json
import random

import pytest
import torch
from transformers import AutoModelForCausalLM

from bench import acceptance
from bench.tiny_models import TinyModel, hybrid_model, write_draft, write_model
from bench.train import loop
from bench.train.distil import DRAFTERS, HYBRID_DRAFTERS, drafters_for
from tests.bench.heads import untrained_head

LIKELY_IDS = [40, 300]


def write_models(folder, shape: TinyModel):
    """Laid out as by bench.train. The LM head makes every greedy pick one of two tokens."""
    torch.manual_seed(0)
    target = AutoModelForCausalLM.from_pretrained(write_model(folder / "target", shape))
    head = target.lm_head.weight.data
    head[LIKELY_IDS] = 1000 * torch.stack([head[0], -head[0]])
    target.save_pretrained(folder / "target")
    for name in drafters_for(target.config):
        if name == "draft":
            write_draft(folder / "draft", folder / "target", noise=0.2)
            continue
        drafter = untrained_head(name, target.config)
        if name == "eagle3":
            drafter.lm_head.weight.data.copy_(head[::2])
        if name == "dspark":
            drafter.markov_head["markov_w2"].weight.data[LIKELY_IDS] *= 1000
        drafter.save(folder / name, target)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (folder / "mtp" / name).symlink_to(folder / "target" / name)
    letters = random.Random(0)
    prompts = ["".join(letters.choices("abcdefg hij", k=60)) for _ in range(4)]
    (folder / "held_out.json").write_text(json.dumps(prompts))
    return folder


LLAMA = TinyModel(layers=7, query_heads=2, kv_heads=2, intermediate_size=64)
HYBRID = hybrid_model(
    query_heads=2,
    intermediate_size=64,
    settings={"layer_types": 2 * ["linear_attention", "full_attention"] + ["linear_attention"]},
)


@pytest.mark.parametrize(
    ("shape", "names"), [(LLAMA, DRAFTERS), (HYBRID, HYBRID_DRAFTERS)], ids=["llama", "hybrid"]
)
def test_the_server_takes_the_steps_that_pytorch_predicts(
    shape, names, tmp_path, build_dir, capsys
):
    models = write_models(tmp_path, shape)
    status = acceptance.main([str(models), "--device=cpu", f"--build-dir={build_dir}"])

    output = capsys.readouterr()
    assert status == 0, output.err
    figures = json.loads(output.out)
    for run in (f"{name}_tp{ranks}" for name in names for ranks in (1, 2)):
        assert 1.2 < figures[f"{run}_accepted_length"] < 4.5, run
        assert figures[f"{run}_over_pytorch"] == 1, run  # both sides work in float32
        assert figures[f"{run}_cramped_preemptions"] > 0, run


def test_one_command_trains_a_hybrid_and_measures_its_heads(
    tmp_path, build_dir, monkeypatch, capsys
):
    monkeypatch.setattr(loop, "MIN_STEPS", 2)
    training = ["--train=tiny-hybrid", "--seconds=0.001"]
    serving = [
        "--device=cpu",
        "--ranks=1",
        "--prompts=4",
        "--tokens=40",
        f"--build-dir={build_dir}",
    ]
    status = acceptance.main([str(tmp_path), *training, *serving])

    output = capsys.readouterr()
    assert status == 0, output.err
    figures = json.loads(output.out)
    for name in HYBRID_DRAFTERS:
        assert f"{name}_tp1_over_pytorch" in figures
    assert figures["target_steps"] == figures["drafter_steps"] == 2


@pytest.mark.parametrize(
    ("figure", "status"),
    [
        ({"over_pytorch": 1.019}, 0),
        ({"over_pytorch": 1.021}, 1),
        ({"over_pytorch": 0.979}, 1),
        ({"replies_unlike_plain": 1}, 1),
        ({"cramped_replies_changed": 1}, 1),
        ({"cramped_preemptions": 0}, 1),
    ],
    ids=str,
)
def test_a_miss_fails_the_run(figure, status, monkeypatch, capsys):
    monkeypatch.setattr(acceptance, "measure_all", lambda _: figure)
    assert acceptance.main(["unused", "--device=cpu"]) == status
    assert capsys.readouterr().err.count(f"miss: {next(iter(figure))}") == status
