"""The training script, at its tiny size on the CPU."""

import json
import math

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from bench.train import loop
from bench.train.__main__ import main
from bench.train.sizes import SIZES


def test_trains_a_pair_that_transformers_loads(tmp_path, monkeypatch, capsys):
    # With no time at all, the run takes its minimum of steps however fast the machine is.
    monkeypatch.setattr(loop, "MIN_STEPS", 60)
    main([f"--out={tmp_path}", "--size=tiny", "--device=cpu", "--seconds=0.001"])

    figures = json.loads(capsys.readouterr().out)
    assert figures["target_steps"] == figures["draft_steps"] == 60
    assert figures["target_held_out_loss"] < math.log(SIZES["tiny"].vocab_size) - 0.5
    assert figures["draft_held_out_agreement"] > 0.3

    prompt = json.loads((tmp_path / "held_out.json").read_text())[0]
    assert "def " in prompt.splitlines()[-1]
    for name in ("target", "draft"):
        tokenizer = AutoTokenizer.from_pretrained(tmp_path / name)
        model = AutoModelForCausalLM.from_pretrained(tmp_path / name)
        ids = tokenizer(prompt, return_tensors="pt").input_ids
        assert tokenizer.decode(ids[0]) == prompt
        assert model.dtype == torch.bfloat16
        assert model(ids, labels=ids).loss < math.log(model.config.vocab_size) - 0.25
