"""Tiny seeded drafters made of other people's classes, and the logits that those compute for them.

The classes come from vLLM's `speculators`, z-lab's `dflash` and SGLang's `specforge`. Importing
this module skips the importing tests where those are missing.
"""

import sys
import types
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch import Tensor, nn
from transformers import AutoConfig, PreTrainedConfig
from transformers.models.qwen2 import modeling_qwen2 as qwen2

from bench.tiny_models import random_weight
from bench.train.llama import TargetPass

# The models import one type alias from this module, which would bring `datasets` and `openai`.
sys.modules.setdefault("speculators.train.data", types.SimpleNamespace(BatchType=dict))
_, speculators, zlab, specforge = (
    pytest.importorskip(name, reason=f"the reference {name} is missing; see requirements-dev.txt")
    for name in ("loguru", "speculators", "dflash.model", "specforge.modeling.draft")
)

# (the target's pass over the committed tokens, the drafts) -> [drafts, the target's vocabulary]
StepLogits = Callable[[TargetPass, list[int]], Tensor]


def layer_config(target: PreTrainedConfig, model_type: str, **changes) -> PreTrainedConfig:
    """Layers unlike the target's wherever they may be, so that borrowing its settings shows."""
    settings = {
        "vocab_size": target.vocab_size,
        "hidden_size": target.hidden_size,
        "intermediate_size": 96,
        "num_hidden_layers": 1,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 64,
        "max_position_embeddings": target.max_position_embeddings,
        "rope_parameters": {"rope_type": "default", "rope_theta": 90.0},
        "rms_norm_eps": 1e-3,
        **changes,
    }
    return AutoConfig.for_model(model_type, **settings, attn_implementation="sdpa")


def new_speculator(method: str, target: Path, layers: PreTrainedConfig, drafts: int, **settings):
    """A model of the speculators package, whose weights are yet to be filled in."""
    if method == "mtp" and layers.model_type == "qwen2":
        _teach_mtp_qwen2()
    config = speculators.SpeculatorModelConfig.registry[method](
        transformer_layer_config=layers,
        speculators_config={
            "algorithm": method,
            "proposal_methods": [{"proposal_type": "greedy", "speculative_tokens": drafts}],
            "default_proposal_method": "greedy",
            "verifier": speculators.VerifierConfig.from_pretrained(str(target)),
        },
        **settings,
    )
    return speculators.SpeculatorModel.registry[method](config).eval()


def _teach_mtp_qwen2() -> None:
    """MiMo's layer is a Qwen2's, for which the package has the parts but no class."""
    models = speculators.models
    definitions = models.mtp.model_definitions
    layer, norm = qwen2.Qwen2DecoderLayer, qwen2.Qwen2RMSNorm
    definitions.mtp_model_classes["qwen2"] = models.base_components.ModelComponents(
        definitions._create_mtp_layer_class("Qwen2Mtp", layer, norm),
        layer,
        norm,
        qwen2.Qwen2RotaryEmbedding,
    )


def randomise(model: nn.Module) -> None:
    """With values that bfloat16 holds exactly."""
    generator = torch.Generator().manual_seed(0)
    for name, weight in model.named_parameters():
        kind = "norm.weight" if weight.dim() == 1 and not name.endswith(".bias") else name
        weight.data.copy_(random_weight(kind, weight.shape, generator).bfloat16())


def by_target_id(model: nn.Module, logits: Tensor) -> Tensor:
    if model.t2d is None:
        return logits
    return torch.full((len(logits), len(model.t2d)), -torch.inf).masked_scatter(model.t2d, logits)


def _then(text: TargetPass, ids: list[int]) -> Tensor:
    return torch.cat([text.tokens, torch.tensor([ids], dtype=torch.int64)], 1)


def _padded(features: Tensor, length: int) -> Tensor:
    """Zeros from the anchor on, where the target has computed nothing yet."""
    known = features[:, :-1]
    return nn.functional.pad(known, (0, 0, 0, length - known.shape[1]))


def eagle3_logits(model, taps: list[int]) -> StepLogits:
    """By the package's training pass, which unrolls a step from every position."""

    def logits(text, drafts):
        ids = _then(text, drafts)[:, 1:]
        passes = []
        hook = model.lm_head.register_forward_hook(lambda _, __, out: passes.append(out))
        features = _padded(text.tapped(taps), ids.shape[1])
        model(features, ids, torch.zeros_like(ids), ttt_steps=len(drafts))
        hook.remove()
        return by_target_id(model, torch.cat(passes)[:, text.tokens.shape[1] - 2])

    return logits


def specforge_eagle3_logits(model, taps: list[int]) -> StepLogits:
    """By SpecForge's layer, run over the context and the step so far."""

    def logits(text, drafts):
        embeddings = model.embed_input_ids(_then(text, drafts)[:, 1:])
        features = model.project_hidden_states(text.tapped(taps)[:, :-1])
        for _ in drafts:
            rows = features.shape[1]
            out = model.backbone(
                embeddings[:, :rows], features, None, None, torch.arange(rows)[None]
            )
            features = torch.cat([features, out[:, -1:]], 1)
        return by_target_id(model, model.compute_logits(features[0, -len(drafts) :]))

    return logits


def mtp_logits(model, *, tap: int = -1, blanks_first_embedding: bool = False) -> StepLogits:
    """By the package's layer, run over the context and the step so far.

    Its training pass is no reference beyond the first draft: there, a later draft attends to the
    other positions' later drafts instead of the context.
    """

    def logits(text, drafts):
        embeddings = model.embed_tokens(_then(text, drafts)[:, 1:])
        if blanks_first_embedding:
            embeddings[:, 0] = 0
        features = text.streams[tap][:, :-1]
        for _ in drafts:
            rows = features.shape[1]
            rope = model.rotary_emb(features, torch.arange(rows)[None])
            out = model.mtp_layers[0](features, embeddings[:, :rows], position_embeddings=rope)
            features = torch.cat([features, out[:, -1:]], 1)
        return model.lm_head(features[0, -len(drafts) :])

    return logits


def _block_outputs(model, taps: list[int], text: TargetPass, drafts: list[int]) -> tuple:
    """What the package's training pass hands to its loss, with the one anchor that we want."""
    ids = _then(text, drafts + model.block_size * [0])
    anchor = torch.arange(ids.shape[1])[None] == text.tokens.shape[1] - 1
    features, last = (_padded(x, ids.shape[1]) for x in (text.tapped(taps), text.streams[-1]))
    with mock.patch(f"{type(model).__module__}.compute_metrics", return_value=(0, {})) as loss:
        model(features, ids, anchor, last, torch.zeros_like(ids), max_anchors=1)
    return loss.call_args.args


def block_logits(model, taps: list[int], *, row_shift: int = 0) -> StepLogits:
    """DFlash's or DSpark's."""
    first = (0 if model.config.sample_from_anchor else 1) + row_shift

    def logits(text, drafts):
        rows = _block_outputs(model, taps, text, drafts)[0][0]
        return by_target_id(model, rows.roll(-first, 0)[: len(drafts)])

    return logits


def block_confidences(model, taps: list[int]) -> StepLogits:
    """DSpark's log odds that each row's draft is accepted."""
    return lambda text, drafts: _block_outputs(model, taps, text, drafts)[2][0]


def zlab_logits(folder: Path) -> StepLogits:
    """By the authors' own reading of the folder."""
    model = zlab.DFlashDraftModel.from_pretrained(folder, dtype=torch.float32)

    def logits(text, drafts):
        block = _then(text, (model.block_size - 1) * [model.mask_token_id])
        hidden = model(
            position_ids=torch.arange(block.shape[1])[None],
            noise_embedding=text.target.model.embed_tokens(block[:, -model.block_size :]),
            target_hidden=zlab.extract_context_feature(text.streams, model.target_layer_ids)[
                :, :-1
            ],
        )
        return model.compute_logits(hidden[0, 1 : 1 + len(drafts)], text.target.lm_head)

    return logits


def evaluate(step_logits: StepLogits, text: TargetPass, length: int, drafts: list[int]) -> Tensor:
    """For the step after the first `length` tokens of `text`. It is shown none of the others."""
    streams = [stream[:, :length] for stream in text.streams]
    committed = TargetPass(text.target, text.tokens[:, :length], streams, text.logits[:, :length])
    with torch.no_grad(), torch.compiler.set_stance("force_eager"):
        return step_logits(committed, drafts)
