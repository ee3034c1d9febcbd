"""The training script, at its tiny size on the CPU."""

import json
import math

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from bench.tiny_models import TOKENIZER_SIZE, TinyModel, hybrid_model, write_model
from bench.train import loop
from bench.train.__main__ import main
from bench.train.distil import DRAFTERS, HYBRID_DRAFTERS
from bench.train.drafter import DRAFTS
from bench.train.llama import run_target
from bench.train.sizes import SIZES
from tests.bench.heads import HEADS, untrained_head
from tests.engine.model.parity import excess, load_reference, rounding_error


def test_trains_a_target_and_every_drafter(tmp_path, monkeypatch, capsys):
    # With no time at all, the run takes its minimum of steps however fast the machine is.
    monkeypatch.setattr(loop, "MIN_STEPS", 30)
    monkeypatch.setattr(loop, "WARMUP_STEPS", 1)
    main([f"--out={tmp_path}", "--size=tiny", "--device=cpu", "--seconds=0.001"])

    figures = json.loads(capsys.readouterr().out)
    assert figures["target_steps"] == figures["drafter_steps"] == 30
    assert figures["target_held_out_loss"] < math.log(SIZES["tiny"].vocab_size) - 0.5

    prompt = json.loads((tmp_path / "held_out.json").read_text())[0]
    assert "def " in prompt.splitlines()[-1]
    for name in ("target", "draft"):
        tokenizer = AutoTokenizer.from_pretrained(tmp_path / name)
        model = AutoModelForCausalLM.from_pretrained(tmp_path / name)
        ids = tokenizer(prompt, return_tensors="pt").input_ids
        assert tokenizer.decode(ids[0]) == prompt
        assert model.dtype == torch.bfloat16
        assert model(ids, labels=ids).loss < math.log(model.config.vocab_size) - 0.25

    text = run_target(load_reference(tmp_path / "target"), ids)
    anchors = torch.arange(1, ids.shape[1] - DRAFTS)
    # So young a target's best tokens are nearly tied, and which one leads depends on the machine's
    # standard library. A draft must be about as likely as the best; a random one is far from it.
    probabilities = text.logits[:, anchors].softmax(-1)
    bar = 0.4 * probabilities.amax(-1).mean()
    assert bar > 3 / probabilities.shape[-1]
    for name, kind in DRAFTERS.items():
        assert f"{name}_held_out_agreement" in figures
        drafts = kind.load(tmp_path / name, text.target)(text, anchors)[:, :, 0].argmax(-1)
        assert probabilities.gather(-1, drafts[..., None]).mean() > bar, name


@pytest.fixture(scope="module")
def references():
    from tests.support import reference_drafters

    return reference_drafters


@pytest.fixture(scope="module")
def target_folder(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("target"), TinyModel(layers=7, intermediate_size=64))


def as_speculator(references, name, ours, target_folder):
    """The speculators package's model with our weights, and how it computes a step."""
    tensors = ours.published_tensors()
    shape = {
        key: getattr(ours.config, key)
        for key in ("intermediate_size", "head_dim", "rope_parameters", "rms_norm_eps")
    }
    if name == "eagle3":
        tensors = {key.replace("midlayer.", "layers.0."): value for key, value in tensors.items()}
        layers = references.layer_config(ours.config, "llama", **shape)
        settings = {"draft_vocab_size": len(ours.d2t)}
    elif name == "mtp":
        tensors = {key.removeprefix("model."): value for key, value in tensors.items()}
        joiner = "mtp_layers.0.input_proj.weight"  # the package joins the embedding first
        tensors[joiner] = tensors[joiner].roll(ours.config.hidden_size, 1)
        layers, settings = references.layer_config(ours.config, "qwen2", **shape), {}
    else:
        layers = references.layer_config(ours.config, "qwen3", num_hidden_layers=2, **shape)
        settings = {
            "draft_vocab_size": TOKENIZER_SIZE,
            "block_size": ours.block_size,
            "mask_token_id": 0,
            "aux_hidden_state_layer_ids": list(ours.taps),
            **({"markov_rank": 64} if name == "dspark" else {}),
        }
    model = references.new_speculator(name, target_folder, layers, DRAFTS, **settings)
    assert not model.load_state_dict(tensors, strict=False).unexpected_keys
    model.load_verifier_weights()
    if name == "mtp":
        return model, references.mtp_logits(model, blanks_first_embedding=True)
    kind = references.eagle3_logits if name == "eagle3" else references.block_logits
    return model, kind(model, ours.taps)


@pytest.mark.parametrize("name", HEADS)
def test_our_heads_give_the_logits_of_the_speculators_package(name, references, target_folder):
    target = load_reference(target_folder)
    ours = untrained_head(name, target.config).requires_grad_(False)
    references.randomise(ours)
    model, reference = as_speculator(references, name, ours, target_folder)

    tokens = torch.randint(TOKENIZER_SIZE, (1, 24), generator=torch.Generator().manual_seed(0))
    text, anchors = run_target(target.requires_grad_(False), tokens), torch.tensor([9, 1, 10, 19])
    steps = [(p + 1, tokens[0, p + 1 : p + 1 + DRAFTS].tolist()) for p in anchors.tolist()]
    expected = torch.cat([references.evaluate(reference, text, *step) for step in steps])
    actual = ours(text, anchors).flatten(0, 2)

    known = expected[0].isfinite()
    assert actual[:, ~known].isneginf().all()
    error = rounding_error(target.config, "float32", tokens.shape[1])
    assert excess(actual[:, known].numpy(), expected[:, known].numpy(), error) <= 1
    if name == "dspark":
        confidences = references.block_confidences(model, ours.taps)
        expected = torch.stack([references.evaluate(confidences, text, *step) for step in steps])
        torch.testing.assert_close(ours.logits_and_confidence(text, anchors)[1][0], expected)


@pytest.mark.parametrize("name", HYBRID_DRAFTERS)
def test_a_hybrids_heads_give_the_logits_of_their_makers_code(name, references, tmp_path):
    types = 3 * ["linear_attention", "full_attention"]
    folder = write_model(tmp_path / "target", hybrid_model(settings={"layer_types": types}))
    target = load_reference(folder).requires_grad_(False)
    ours = HYBRID_DRAFTERS[name](target.config).requires_grad_(False)
    references.randomise(ours)
    ours.save(tmp_path / name, target)
    if name == "mtp":
        model = references.new_speculator(name, folder, target.config, DRAFTS)
        tensors = references.mtp_converter.MTPConverter().convert_to_state_dict(tmp_path / name)
        assert not model.load_state_dict(tensors, strict=False).unexpected_keys
        model.load_verifier_weights()
        reference = references.mtp_logits(model, reads_normed=True)
    else:
        reference = references.zlab_dflash2_logits(tmp_path / name)

    tokens = torch.randint(TOKENIZER_SIZE, (1, 64), generator=torch.Generator().manual_seed(0))
    text, anchors = run_target(target, tokens), torch.tensor([9, 1, 10, 57])
    steps = [(p + 1, tokens[0, p + 1 : p + 1 + DRAFTS].tolist()) for p in anchors.tolist()]
    expected = torch.cat([references.evaluate(reference, text, *step) for step in steps])
    torch.testing.assert_close(ours(text, anchors).flatten(0, 2), expected, atol=1e-4, rtol=1e-4)
