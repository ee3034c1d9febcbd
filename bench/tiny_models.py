"""Seeded tiny checkpoints, written by Transformers exactly as it writes published ones.

target = write_model(tmp_path / "target", TinyModel(architecture="qwen3", tied=True))
draft = write_draft(tmp_path / "draft", target)
"""

import json
import math
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    PreTrainedConfig,
)

from bench.train.tokenizer import EOS_TOKEN_ID, save_tokenizer, train_tokenizer

TOKENIZER_SIZE = 384
ROPE_THETA = 500.0  # far from the usual default, so that falling back to it shows

_TOKENIZER_TEXT = """
The rider went ahead of the column and reported what lay on the road. When the report was right,
the column moved on without stopping; when it was wrong, nothing was lost but the rider's time.
def count(tokens): return sum(1 for token in tokens if token is not None)  # 0123456789
Der Reiter überquert die Brücke. Всадник едет впереди. 기수가 앞서 달린다. 騎手が先を行く。🐎🐎
"""


@dataclass(frozen=True, kw_only=True)
class TinyModel:
    """What to write. Equal descriptions give equal files."""

    architecture: Literal[
        "llama",
        "mistral",
        "qwen2",
        "qwen3",
        "qwen3_moe",
        "granitemoe",
        "smollm3",
        "qwen3_5_text",
        "qwen3_5_moe_text",
        "qwen3_next",
        "gemma4_text",
        "gemma4_unified_text",
        "gpt_oss",
    ] = "llama"
    dtype: Literal["bfloat16", "float16"] = "bfloat16"
    layers: int = 2
    intermediate_size: int = 256
    query_heads: int = 4  # the hidden size is 32 times this
    kv_heads: int = 2
    head_dim: Literal[32, 64, 128, 256] = 32
    vocab_size: int = TOKENIZER_SIZE  # rows beyond the tokenizer's ids are padding
    max_positions: int = 1024
    rope_scaling: tuple[tuple[str, Any], ...] = ()  # further RoPE parameters, as items
    sliding_window: int | None = None  # for Mistral
    legacy_rope_keys: bool = False  # rope_theta and rope_scaling, in place of rope_parameters
    settings: tuple[tuple[str, Any], ...] = ()  # further keys of the config, as items
    original_names: bool = True  # False saves experts as Transformers holds them in memory
    tied: bool = False
    sharded: bool = False
    with_vision: bool = False  # as Qwen3.5 and Gemma 4 are published: in a multimodal checkpoint


def hybrid_model(architecture: Any = "qwen3_5_text", **fields: Any) -> TinyModel:
    """A model of the Qwen3.5 family that a GPU can run, with two layers of DeltaNet to one."""
    settings: dict[str, Any] = {
        "layer_types": ["linear_attention", "full_attention", "linear_attention"],
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
    }
    if architecture != "qwen3_5_text":
        settings |= {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 72}
        settings["shared_expert_intermediate_size"] = 72
    settings |= fields.pop("settings", {})
    fields = {"layers": len(settings["layer_types"]), "head_dim": 64} | fields
    items = ((key, tuple(v) if isinstance(v, list) else v) for key, v in settings.items())
    return TinyModel(architecture=architecture, settings=tuple(items), **fields)


def gemma_model(architecture: Any = "gemma4_text", **fields: Any) -> TinyModel:
    """A Gemma 4 that a GPU can run. Unless told otherwise it has the features of the 31B."""
    settings: dict[str, Any] = {
        "layer_types": ("sliding_attention", "full_attention") * (fields.get("layers", 2) // 2),
        "sliding_window": 24,
        "global_head_dim": 64,
        "attention_k_eq_v": True,
        "num_global_key_value_heads": 1,
        "final_logit_softcapping": 6.0,
    }
    if architecture == "gemma4_text":
        settings["hidden_size_per_layer_input"] = 0
        settings["vocab_size_per_layer_input"] = TOKENIZER_SIZE + 8
    settings |= fields.pop("settings", {})
    fields.setdefault("tied", True)
    return TinyModel(architecture=architecture, settings=tuple(settings.items()), **fields)


def gpt_oss_model(**fields: Any) -> TinyModel:
    """With the published RoPE scaled down, so that some pairs are kept, blended and slowed."""
    settings = {"num_local_experts": 6, "num_experts_per_tok": 2, "sliding_window": 24}
    settings |= fields.pop("settings", {})
    fields = {"head_dim": 64, "intermediate_size": 96} | fields
    yarn = {"factor": 4.0, "original_max_position_embeddings": 256, "truncate": False}
    return TinyModel(
        architecture="gpt_oss",
        settings=tuple(settings.items()),
        rope_scaling=(("rope_type", "yarn"), *yarn.items()),
        **fields,
    )


def write_model(folder: Path, model: TinyModel | None = None) -> Path:
    """Writes the configs, weights and tokenizer of `model` into `folder`, and returns it."""
    model = model or TinyModel()
    if model.vocab_size < TOKENIZER_SIZE:
        raise ValueError(f"vocab_size must cover the tokenizer's {TOKENIZER_SIZE} ids")
    config, dtype = _config(model), getattr(torch, model.dtype)
    if model.with_vision:
        network = AutoModelForImageTextToText.from_config(_with_vision(config), dtype=dtype)
    else:
        network = AutoModelForCausalLM.from_config(config, dtype=dtype)
    scales_by_one_plus = "linear_attention" in (getattr(config, "layer_types", None) or ())
    generator = torch.Generator().manual_seed(0)
    for name, weight in network.named_parameters():
        weight.data.copy_(random_weight(name, weight.shape, generator))
        if scales_by_one_plus and name.endswith("norm.weight") and "linear_attn" not in name:
            weight.data.sub_(1)
    if model.architecture.startswith("gemma"):
        randomise_gemma(network, generator)
    network.save_pretrained(
        folder,
        max_shard_size="200KB" if model.sharded else "1GB",
        save_original_format=model.original_names,
    )
    if model.legacy_rope_keys:
        _respell_rope(folder / "config.json")
    if model.architecture.startswith("gemma") and model.with_vision:
        _respell_gemma_heads(folder / "config.json")
    save_tokenizer(train_tokenizer([_TOKENIZER_TEXT], TOKENIZER_SIZE), folder)
    return folder


def write_draft(folder: Path, target: Path, *, noise: float = 0.05) -> Path:
    """Writes a draft that agrees with `target` part of the time, and returns `folder`.

    It is the target with Gaussian noise of `noise` times each tensor's own spread added: 0 gives
    an exact copy, and the default picks the target's token about two times in three.
    """
    network = AutoModelForCausalLM.from_pretrained(target)
    generator = torch.Generator().manual_seed(1)
    for weight in network.parameters():
        spread = noise * weight.data.float().std()
        weight.data.add_(spread * torch.randn(weight.shape, generator=generator))
    network.save_pretrained(folder)
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json"):
        shutil.copy(target / name, folder)
    return folder


def _config(model: TinyModel) -> PreTrainedConfig:
    rope: dict[str, Any] = {"rope_type": "default", "rope_theta": ROPE_THETA}
    rope |= model.rope_scaling
    if model.architecture.startswith("gemma"):
        full = {"rope_type": "proportional", "partial_rotary_factor": 0.25}
        rope = {"sliding_attention": rope, "full_attention": full | {"rope_theta": 3 * ROPE_THETA}}
    window = {"sliding_window": model.sliding_window} if model.architecture == "mistral" else {}
    return AutoConfig.for_model(
        model.architecture,
        vocab_size=model.vocab_size,
        hidden_size=32 * model.query_heads,
        intermediate_size=model.intermediate_size,
        num_hidden_layers=model.layers,
        num_attention_heads=model.query_heads,
        num_key_value_heads=model.kv_heads,
        head_dim=model.head_dim,
        max_position_embeddings=model.max_positions,
        rope_parameters=rope,
        tie_word_embeddings=model.tied,
        bos_token_id=EOS_TOKEN_ID,
        eos_token_id=EOS_TOKEN_ID,
        pad_token_id=EOS_TOKEN_ID if model.architecture.startswith("gemma") else None,
        **window,
        **{key: list(v) if isinstance(v, tuple) else v for key, v in model.settings},
    )


def _with_vision(text: PreTrainedConfig) -> PreTrainedConfig:
    small = {"hidden_size": 16, "intermediate_size": 16, "patch_size": 2}
    qwen = {"depth": 1, "num_heads": 2, "num_position_embeddings": 4}
    towers: dict[str, Any] = {"vision_config": small | qwen | {"out_hidden_size": text.hidden_size}}
    if text.model_type == "gemma4_text":
        small |= {"num_hidden_layers": 1, "num_attention_heads": 2}
        towers = {
            "vision_config": small | {"num_key_value_heads": 2, "position_embedding_size": 4},
            "audio_config": small | {"output_proj_dims": 16},
        }
    if text.model_type == "gemma4_unified_text":
        vision = {"patch_size": 2, "mm_embed_dim": 16, "mm_posemb_size": 4, "output_proj_dims": 16}
        towers = {"vision_config": vision, "audio_config": {"audio_embed_dim": 16}}
    return AutoConfig.for_model(
        text.model_type.removesuffix("_text"),
        text_config=text.to_dict(),
        tie_word_embeddings=text.tie_word_embeddings,
        **towers,
    )


def random_weight(name: str, shape: torch.Size, generator: torch.Generator) -> torch.Tensor:
    """Keeps activations near unit size, so that every tensor leaves its mark on the logits.

    Transformers' own initialisation would not: its biases are 0, its norm weights are 1 and its
    attention is nearly uniform, which hides RoPE.
    """
    normal = torch.randn(shape, generator=generator)
    if name.endswith("norm.weight"):
        # The last norm spreads the logits. A large tied embedding would repeat its input token.
        return (3 if name.endswith("model.norm.weight") else 1) * (1 + 0.25 * normal)
    if name.endswith(".bias"):
        return 0.5 * normal
    if name.endswith(".sinks"):
        return 4 + normal  # enough to count beside hundreds of keys
    if name.endswith("gate_up_proj_bias"):
        return normal + 9 * normal.sign() * (normal.abs() > 2)  # some pass gpt-oss's limit of 7
    if name.endswith("down_proj_bias"):
        return 0.5 * normal
    if name.endswith(".A_log"):
        # From heads that remember hundreds of tokens to heads that remember a few.
        return torch.linspace(-6, -1, shape[0])
    return normal / math.sqrt(shape[-1])


def randomise_gemma(network: torch.nn.Module, generator: torch.Generator) -> None:
    """Mends what random_weight() cannot tell from a name and a shape."""
    for name, tensor in network.state_dict().items():
        if name.endswith(("layernorm_1.weight", "layernorm_2.weight", "per_expert_scale")):
            tensor.copy_(random_weight("norm.weight", tensor.shape, generator))
        if name.endswith("router.scale"):
            tensor.copy_(random_weight("norm.weight", tensor.shape, generator) * len(tensor) ** 0.5)
        if name.endswith("q_norm.weight"):
            tensor.mul_(len(tensor) ** -0.5)  # its attention has no scale of its own
        if name.endswith("layer_scalar"):
            tensor.uniform_(0.5, 0.8, generator=generator)
        if name.endswith("embed_tokens_per_layer.weight"):
            tensor.mul_(2)


def _respell_gemma_heads(config_file: Path) -> None:
    """Published configs give the sizes of all full layers in two keys."""
    config = json.loads(config_file.read_text())
    text = config["text_config"]
    full, *_ = text.pop("per_layer_config").values()
    text["global_head_dim"] = full["head_dim"]
    text["num_global_key_value_heads"] = full.get("num_key_value_heads")
    config_file.write_text(json.dumps(config, indent=2))


def _respell_rope(config_file: Path) -> None:
    """Rewrites config.json as Transformers 4 wrote it, which most published models still are."""
    config = json.loads(config_file.read_text())
    rope = config.pop("rope_parameters")
    config["rope_theta"] = rope.pop("rope_theta")
    config["rope_scaling"] = None if rope["rope_type"] == "default" else rope
    config["torch_dtype"] = config.pop("dtype")
    if config["model_type"] == "qwen3_moe":
        config["num_experts"] = config.pop("num_local_experts")
    config_file.write_text(json.dumps(config, indent=2))
