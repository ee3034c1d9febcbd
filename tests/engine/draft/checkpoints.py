"""Writes drafters in each published layout, and gives the reference for each one's logits."""

import json
import random
import re
import shutil
import warnings
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, Qwen3Config

from bench.tiny_models import (
    TOKENIZER_SIZE,
    TinyModel,
    gemma_model,
    gpt_oss_model,
    write_draft,
    write_model,
)
from tests.engine.model import fp8_checkpoints
from tests.engine.model.parity import load_reference
from tests.support import reference_drafters as references
from tests.support.reference_drafters import StepLogits

DRAFTS = 3
FAVOURED_IDS = [40, 300]  # one for each of two ranks
MASK_TOKEN_ID = 333
REDUCED_VOCAB_SIZE = 101
BORROWED = ("embed_tokens", "lm_head")
WINDOW = 6  # far shorter than the prompt

TARGET = TinyModel(layers=8, intermediate_size=64)  # EAGLE-3's default taps are 2, 4 and 5
# Every expert is chosen, since rounding could overturn a choice and so change the reply.
HYBRID = {"linear_num_key_heads": 2, "linear_num_value_heads": 2}
HYBRID_EXPERTS = HYBRID | {
    "num_experts": 2,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 128,
    "shared_expert_intermediate_size": 128,
}
TARGET_SETTINGS = {
    "qwen3_5_text": HYBRID,
    "qwen3_5_moe_text": HYBRID_EXPERTS,
    "qwen3_next": HYBRID_EXPERTS,
    "qwen3_moe": {"num_experts": 3, "num_experts_per_tok": 3, "moe_intermediate_size": 32},
    "granitemoe": {
        "num_local_experts": 2,
        "num_experts_per_tok": 2,
        "embedding_multiplier": 3.0,
        "residual_multiplier": 0.5,
        "attention_multiplier": 0.125,
    },
}
GEMMA = {"sliding_window": WINDOW, "num_kv_shared_layers": 2, "hidden_size_per_layer_input": 16}
PROMPT_IDS = random.Random(0).choices(range(TOKENIZER_SIZE), k=21)
# The draft model keeps to the first id, so runs of each length give it each accepted length. For a
# head, dump_drafts sets the accepted lengths.
REPLY_IDS = [FAVOURED_IDS[int(digit)] for digit in "01001100011100001111010"]


def is_hybrid(architecture: str) -> bool:
    return HYBRID.keys() <= TARGET_SETTINGS.get(architecture, {}).keys()


def write_target(folder: Path, architecture: str) -> Path:
    """A random model, but for the one row of its LM head that makes it reply with REPLY_IDS."""
    settings = tuple(TARGET_SETTINGS.get(architecture, {}).items())
    tiny = replace(TARGET, architecture=architecture, settings=settings)
    if is_hybrid(architecture):
        tiny = replace(tiny, head_dim=64)
    if architecture == "gpt_oss":
        own = {"num_local_experts": 2, "sliding_window": WINDOW}
        sizes = {"layers": TARGET.layers, "intermediate_size": TARGET.intermediate_size}
        tiny = gpt_oss_model(settings=own, **sizes)
    if architecture.startswith("gemma"):
        own = GEMMA if architecture == "gemma4_text" else {"sliding_window": WINDOW}
        sizes = {"layers": TARGET.layers, "intermediate_size": TARGET.intermediate_size}
        tiny = gemma_model(architecture, tied=False, settings=own, **sizes)
    model = load_reference(write_model(folder, tiny))
    with torch.no_grad():
        if is_hybrid(architecture):
            # Beside a small embedding, each of so many gated blocks multiplies the rounding errors,
            # until even Transformers' own bfloat16 takes up most of the tolerance.
            model.model.embed_tokens.weight *= 16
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
    activation: str = "silu"
    attention_bias: bool = False
    layers: int = 1
    taps: list[int] | None = None  # None leaves them to the layout's default
    reduced: bool = False
    own_embedding: bool = False
    own_lm_head: bool = True  # for EAGLE-3
    sliding: tuple[int, ...] = ()  # the layers that have a window
    keys: dict[str, Any] = field(default_factory=dict)  # laid over a z-lab config
    fp8_target: bool = False  # by its config; only the tensors of an MTP layer are quantised

    def but(self, **changes):
        return replace(self, **changes)

    def write(self, folder: Path, target: Path) -> Written:
        folder.mkdir()
        written = LAYOUTS[self.layout](self, self._build(target), folder, target)
        return (
            _beside_fp8_target(written, folder.with_name(f"{folder.name}-target"))
            if self.fp8_target
            else written
        )

    def reference(self, model, target: Path) -> StepLogits:
        taps = self.taps or _default_eagle3_taps(target)
        if self.method == "mtp":
            return references.mtp_logits(
                model,
                blanks_first_embedding=self.layout == "mimo",
                reads_normed=is_hybrid(model.config.transformer_layer_config.model_type),
            )
        kinds = {"eagle3": references.eagle3_logits, "dflash2": references.dflash2_logits}
        return kinds.get(self.method, references.block_logits)(model, taps)

    def _window_settings(self) -> dict[str, Any]:
        """As the package's trainer writes them."""
        kinds = ["sliding" if i in self.sliding else "full" for i in range(self.layers)]
        types = [f"{kind}_attention" for kind in kinds]
        settings = {"sliding_window": WINDOW, "use_sliding_window": True, "layer_types": types}
        return settings if self.sliding else {}

    def _build(self, target: Path):
        target_config = AutoConfig.from_pretrained(target, attn_implementation="sdpa")
        vocab_size = target_config.vocab_size
        layers = references.layer_config(
            target_config,
            self.layer_type,
            num_hidden_layers=self.layers,
            hidden_act=self.activation,
            attention_bias=self.attention_bias,
            **self._window_settings(),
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
        if not self.own_lm_head:
            model.lm_head.weight.data.fill_(torch.nan)
        model.load_verifier_weights()
        return model


@dataclass(frozen=True)
class DraftModel:
    """The target with noise on its weights. Transformers is the reference."""

    method = "draft_model"
    layers = TARGET.layers
    fp8_target = False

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
    if not head.own_lm_head:
        save_file(_tensors(model, without=("lm_head",)), folder / "model.safetensors")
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


def _zlab_config(head: Head, model, target: Path, architecture: str) -> dict[str, Any]:
    config = _flat_config(model, target, architecture)
    options = config["dflash_config"] = {"mask_token_id": MASK_TOKEN_ID}
    if head.layout == "z-lab-default-taps":
        options["block_size"] = model.block_size  # where newer files keep it
    else:
        config["block_size"] = model.block_size
        options["target_layer_ids"] = [tap - 1 for tap in head.taps]
    options |= head.keys.get("dflash_config", {})
    return config | head.keys | {"dflash_config": options}


def _as_zlab(head: Head, model, folder: Path, target: Path) -> Written:
    config = _zlab_config(head, model, target, "DFlashDraftModel")
    _write(folder, config, _tensors(model, without=BORROWED))
    return Written(target, str(folder), references.zlab_logits(folder), model)


def _as_zlab_dflash2(head: Head, model, folder: Path, target: Path) -> Written:
    config = _zlab_config(head, model, target, "DFlash2DraftModel")
    for key in ("conv_kernel_size", "conv_group_size", "selector_rank", "selector_top_k"):
        config["dflash_config"][key] = getattr(model.config, key)
    _write(folder, config, _tensors(model, without=BORROWED))
    return Written(target, str(folder), references.zlab_dflash2_logits(folder), model)


def _saved_by(kind, config: dict[str, Any], model, folder: Path):
    """The same weights in another package's class, which writes the folder."""
    theirs = kind(Qwen3Config(**config, attn_implementation="sdpa")).eval()
    theirs.load_state_dict(_tensors(model, without=BORROWED))
    theirs.save_pretrained(folder)
    return theirs


def _as_angelslim(head: Head, model, folder: Path, target: Path) -> Written:
    config = _zlab_config(head, model, target, "QwenDFlashDraftModel")
    theirs = _saved_by(references.angelslim_dflash().QwenDFlashDraftModel, config, model, folder)
    return Written(target, str(folder), references.angelslim_logits(theirs))


def _as_specforge_dspark(head: Head, model, folder: Path, target: Path) -> Written:
    config = _zlab_config(head, model, target, "DSparkDraftModel")
    config["dflash_config"] |= {
        "markov_rank": head.settings["markov_rank"],
        "confidence_head_alpha": 1.0,
        "confidence_head_with_markov": True,
    }
    theirs = _saved_by(references.specforge.DSparkDraftModel, config, model, folder)
    return Written(target, str(folder), references.specforge_dspark_logits(theirs))


def _as_mimo(head: Head, model, folder: Path, target: Path) -> Written:
    shutil.copytree(target, folder, dirs_exist_ok=True)
    tensors = load_file(target / "model.safetensors")
    for name, tensor in _tensors(model, without=BORROWED).items():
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


QWEN_MTP_NAMES = {
    "mtp_layers.0.input_proj.": "mtp.fc.",
    "mtp_layers.0.final_layernorm.": "mtp.norm.",
    "mtp_layers.0.hidden_layernorm.": "mtp.pre_fc_norm_hidden.",
    "mtp_layers.0.token_layernorm.": "mtp.pre_fc_norm_embedding.",
    "mtp_layers.0.": "mtp.layers.0.",
}


def _one_by_one(tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Gives each expert tensors of its own."""
    split = {}
    for name, tensor in tensors.items():
        prefix, _, kind = name.rpartition(".")
        if not prefix.endswith(".experts"):
            split[name] = tensor
            continue
        parts = ("gate", "up") if kind == "gate_up_proj" else ("down",)
        for expert, matrix in enumerate(tensor):
            for part, rows in zip(parts, matrix.chunk(len(parts)), strict=True):
                split[f"{prefix}.{expert}.{part}_proj.weight"] = rows.clone()
    return split


def _read_qwen_mtp(model, tensors: dict[str, torch.Tensor], folder: Path) -> None:
    """Has the package's converter, which knows the published names, fill in the model."""
    folder.mkdir(parents=True)
    _write(folder, {}, tensors)
    converted = references.mtp_converter.MTPConverter().convert_to_state_dict(folder)
    missing, unexpected = model.load_state_dict(converted, strict=False)
    assert not unexpected
    assert not any(name.startswith("mtp_layers.") for name in missing)


def _as_qwen(head: Head, model, folder: Path, target: Path) -> Written:
    """Qwen3.5 is published inside a multimodal checkpoint, and Qwen3-Next with no count of MTPs."""
    pattern = re.compile("|".join(map(re.escape, QWEN_MTP_NAMES)))
    own = {
        pattern.sub(lambda old: QWEN_MTP_NAMES[old[0]], name, count=1): tensor
        for name, tensor in _tensors(model, without=BORROWED).items()
    }
    own = own if head.layout == "qwen-fused-experts" else _one_by_one(own)
    _read_qwen_mtp(model, own, folder / "converted")
    config = json.loads((target / "config.json").read_text())
    tensors = load_file(target / "model.safetensors")
    if config["model_type"].endswith("_text"):
        text = config | {"mtp_num_hidden_layers": 1}
        config = {"model_type": text["model_type"].removesuffix("_text"), "text_config": text}
        nest = re.compile(r"^model\.(language_model\.)?")
        tensors = {nest.sub("model.language_model.", name): t for name, t in tensors.items()}
    _write(folder, config, tensors | own)
    return Written(folder, "mtp", head.reference(model, target), model)


def _beside_fp8_target(written: Written, folder: Path) -> Written:
    """Also rounds the weights of the reference, as the engine is meant to."""
    tensors = load_file(written.target / "model.safetensors")
    own = {name: tensor for name, tensor in tensors.items() if name.startswith("mtp.")}
    alone = fp8_checkpoints.copy_with(written.target, folder.with_name(f"{folder.name}-mtp"), own)
    meant = fp8_checkpoints.write_blocks(alone, folder)
    save_file(tensors | load_file(folder / "model.safetensors"), folder / "model.safetensors")
    if own:
        _read_qwen_mtp(written.model, meant, folder / "meant")
    rounded = () if own else ("fc.weight", "_proj.weight")
    references.round_to_fp8(written.model, ("lm_head.weight", *rounded))
    return replace(written, target=folder)


LAYOUTS = {
    "qwen": _as_qwen,
    "qwen-fused-experts": _as_qwen,
    "speculators": _as_speculators,
    "original": _as_original_eagle3,
    "original-pickle": _as_original_eagle3,
    "specforge": _as_original_eagle3,
    "deepspec": _as_deepspec,
    "z-lab": _as_zlab,
    "z-lab-default-taps": _as_zlab,
    "z-lab-dflash2": _as_zlab_dflash2,
    "angelslim": _as_angelslim,
    "specforge-dspark": _as_specforge_dspark,
    "mimo": _as_mimo,
}
