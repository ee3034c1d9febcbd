"""Writes drafters in each published layout, and gives the reference for each one's logits."""

import json
import random
import shutil
import warnings
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig

from bench.tiny_models import TOKENIZER_SIZE, TinyModel, write_draft, write_model
from tests.engine.model.parity import load_reference
from tests.support import reference_drafters as references
from tests.support.reference_drafters import StepLogits

DRAFTS = 3
FAVOURED_IDS = [40, 300]  # one for each of two ranks
MASK_TOKEN_ID = 333
REDUCED_VOCAB_SIZE = 101

TARGET = TinyModel(layers=8, intermediate_size=64)  # EAGLE-3's default taps are 2, 4 and 5
# Every expert is chosen, since rounding could overturn a choice and so change the reply.
TARGET_SETTINGS = {
    "qwen3_moe": {"num_experts": 3, "num_experts_per_tok": 3, "moe_intermediate_size": 32},
    "granitemoe": {
        "num_local_experts": 2,
        "num_experts_per_tok": 2,
        "embedding_multiplier": 3.0,
        "residual_multiplier": 0.5,
        "attention_multiplier": 0.125,
    },
}
PROMPT_IDS = random.Random(0).choices(range(TOKENIZER_SIZE), k=21)
# The draft model keeps to the first id, so runs of each length give it each accepted length. For a
# head, dump_drafts sets the accepted lengths.
REPLY_IDS = [FAVOURED_IDS[int(digit)] for digit in "01001100011100001111010"]


def write_target(folder: Path, architecture: str) -> Path:
    """A random model, but for the one row of its LM head that makes it reply with REPLY_IDS."""
    settings = tuple(TARGET_SETTINGS.get(architecture, {}).items())
    tiny = replace(TARGET, architecture=architecture, settings=settings)
    model = load_reference(write_model(folder, tiny))
    with torch.no_grad():
        hidden = model.model(torch.tensor([PROMPT_IDS + REPLY_IDS[:-1]])).last_hidden_state
        first, second = FAVOURED_IDS
        signs = torch.where(torch.tensor(REPLY_IDS) == second, 1.0, -1.0)
        direction = hidden[0, -len(REPLY_IDS) :].pinverse() @ signs
        model.lm_head.weight[second] = model.lm_head.weight[first] + direction / direction.norm()
    model.bfloat16().save_pretrained(folder)
    return folder


@dataclass(frozen=True)
class Written:
    target: Path
    drafter: str  # as dump_drafts takes it
    reference: StepLogits
    model: Any = None  # the speculators package's


@dataclass(frozen=True)
class Head:
    """A random head of the speculators package, and the layout to write its weights in."""

    method: str
    layout: str = "speculators"
    settings: dict[str, Any] = field(default_factory=dict)  # of the package's config
    layer_type: str = "qwen3"
    layers: int = 1
    taps: list[int] | None = None  # None leaves them to the layout's default
    reduced: bool = False
    own_embedding: bool = False

    def but(self, **changes):
        return replace(self, **changes)

    def write(self, folder: Path, target: Path) -> Written:
        folder.mkdir()
        return LAYOUTS[self.layout](self, self._build(target), folder, target)

    def reference(self, model, target: Path) -> StepLogits:
        taps = self.taps or _default_eagle3_taps(target)
        if self.method == "mtp":
            return references.mtp_logits(model, blanks_first_embedding=self.layout == "mimo")
        kind = references.eagle3_logits if self.method == "eagle3" else references.block_logits
        return kind(model, taps)

    def _build(self, target: Path):
        target_config = AutoConfig.from_pretrained(target, attn_implementation="sdpa")
        vocab_size = target_config.vocab_size
        layers = references.layer_config(
            target_config, self.layer_type, num_hidden_layers=self.layers
        )
        settings = {"draft_vocab_size": REDUCED_VOCAB_SIZE if self.reduced else vocab_size}
        if self.method == "mtp":
            layers, settings = target_config, {}
        elif self.method == "eagle3":
            settings["eagle_aux_hidden_state_layer_ids"] = self.taps
        else:
            settings |= {"aux_hidden_state_layer_ids": self.taps, "mask_token_id": MASK_TOKEN_ID}
        model = references.new_speculator(
            self.method, target, layers, DRAFTS, **settings, **self.settings
        )
        references.randomise(model)
        if self.reduced:
            model.load_vocab_mappings(*_reduced_vocabulary(vocab_size))
        if not self.own_embedding:
            model.embed_tokens.weight.data.fill_(torch.nan)  # which the package then borrows
        model.load_verifier_weights()
        return model


@dataclass(frozen=True)
class DraftModel:
    """The target with noise on its weights. Transformers is the reference."""

    method = "draft_model"
    layers = TARGET.layers

    def write(self, folder: Path, target: Path) -> Written:
        model = load_reference(write_draft(folder, target, noise=0.1))
        # The tie makes it keep to the first id, so what is accepted does not hang on rounding.
        model.lm_head.weight.data[FAVOURED_IDS[1]] = model.lm_head.weight.data[FAVOURED_IDS[0]]
        model.bfloat16().save_pretrained(folder)
        model = load_reference(folder)

        def logits(text, drafts):
            ids = torch.tensor([text.tokens[0].tolist() + drafts[:-1]])
            return model(ids, logits_to_keep=len(drafts)).logits[0]

        return Written(target, str(folder), logits)


def _default_eagle3_taps(target: Path) -> list[int]:
    with warnings.catch_warnings(action="ignore"):  # that it falls back to its default
        return references.speculators.models.utils.resolve_target_layer_ids(None, str(target))


def _reduced_vocabulary(vocab_size: int) -> tuple[torch.Tensor, torch.Tensor]:
    """t2d, which the references read, and d2t, which the engine does."""
    others = [id_ for id_ in range(vocab_size) if id_ not in FAVOURED_IDS]
    t2d = torch.zeros(vocab_size, dtype=torch.bool)
    t2d[FAVOURED_IDS + random.Random(0).sample(others, REDUCED_VOCAB_SIZE - len(FAVOURED_IDS))] = 1
    return t2d, t2d.nonzero()[:, 0] - torch.arange(REDUCED_VOCAB_SIZE)


def _tensors(model, *, without: tuple[str, ...] = ()) -> dict[str, torch.Tensor]:
    return {
        name: tensor.bfloat16() if tensor.is_floating_point() else tensor
        for name, tensor in model.state_dict().items()
        if not name.startswith(("verifier_", *without))
    }


def _write(folder: Path, config: dict[str, Any], tensors: dict[str, torch.Tensor]) -> None:
    (folder / "config.json").write_text(json.dumps(config))
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def _flat_config(model, target: Path, architecture: str) -> dict[str, Any]:
    return model.config.transformer_layer_config.to_diff_dict() | {
        "architectures": [architecture],
        "num_target_layers": AutoConfig.from_pretrained(target).num_hidden_layers,
    }


def _as_speculators(head: Head, model, folder: Path, target: Path) -> Written:
    model.save_pretrained(folder)
    return Written(target, str(folder), head.reference(model, target), model)


def _as_original_eagle3(head: Head, model, folder: Path, target: Path) -> Written:
    config = model.config.transformer_layer_config.to_diff_dict()
    config["rope_theta"] = config.pop("rope_parameters")["rope_theta"]
    config |= {"architectures": ["LlamaForCausalLM"], "draft_vocab_size": model.draft_vocab_size}
    tensors = {name.replace("layers.0.", "midlayer."): t for name, t in _tensors(model).items()}
    stored = {n: t for n, t in tensors.items() if head.own_embedding or "embed_tokens" not in n}
    _write(folder, config, stored)
    if head.layout == "original-pickle":
        (folder / "model.safetensors").unlink()
        torch.save(stored, folder / "pytorch_model.bin")
    if head.layout != "specforge":
        return Written(target, str(folder), head.reference(model, target), model)
    theirs = references.specforge.LlamaForCausalLMEagle3(AutoConfig.from_pretrained(folder))
    theirs.load_state_dict(tensors)
    theirs.save_pretrained(folder)
    reference = references.specforge_eagle3_logits(theirs, _default_eagle3_taps(target))
    return Written(target, str(folder), reference)


def _as_deepspec(head: Head, model, folder: Path, target: Path) -> Written:
    if head.method == "eagle3":
        config = _flat_config(model, target, "Qwen3Eagle3Model") | {"ttt_length": 7}
    else:
        config = _flat_config(model, target, "Qwen3DSparkModel") | {
            "block_size": model.block_size,
            "mask_token_id": MASK_TOKEN_ID,
            "markov_rank": head.settings.get("markov_rank", 0),
            "markov_head_type": "vanilla",
            "enable_confidence_head": head.method == "dspark",
            "confidence_head_with_markov": head.method == "dspark",
        }
    _write(folder, config | {"target_layer_ids": [tap - 1 for tap in head.taps]}, _tensors(model))
    return Written(target, str(folder), head.reference(model, target), model)


def _as_zlab(head: Head, model, folder: Path, target: Path) -> Written:
    config = _flat_config(model, target, "DFlashDraftModel")
    options = config["dflash_config"] = {"mask_token_id": MASK_TOKEN_ID}
    if head.layout == "z-lab-default-taps":
        options["block_size"] = model.block_size  # where newer files keep it
    else:
        config["block_size"] = model.block_size
        options["target_layer_ids"] = [tap - 1 for tap in head.taps]
    _write(folder, config, _tensors(model, without=("embed_tokens", "lm_head")))
    return Written(target, str(folder), references.zlab_logits(folder), model)


def _as_mimo(head: Head, model, folder: Path, target: Path) -> Written:
    shutil.copytree(target, folder, dirs_exist_ok=True)
    tensors = load_file(target / "model.safetensors")
    for name, tensor in _tensors(model, without=("embed_tokens", "lm_head")).items():
        # MiMo joins the hidden state first, and the package the embedding.
        swap = name.endswith("input_proj.weight")
        tensors[f"model.{name}"] = tensor.roll(len(tensor), 1) if swap else tensor
    config = json.loads((target / "config.json").read_text()) | {
        "architectures": ["MiMoForCausalLM"],
        "model_type": "mimo",
        "num_nextn_predict_layers": 1,
    }
    _write(folder, config, tensors)
    return Written(folder, "mtp", head.reference(model, target), model)


LAYOUTS = {
    "speculators": _as_speculators,
    "original": _as_original_eagle3,
    "original-pickle": _as_original_eagle3,
    "specforge": _as_original_eagle3,
    "deepspec": _as_deepspec,
    "z-lab": _as_zlab,
    "z-lab-default-taps": _as_zlab,
    "mimo": _as_mimo,
}
