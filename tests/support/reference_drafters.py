"""Tiny seeded drafters made of other people's classes, and the logits that those compute for them.

The classes come from vLLM's `speculators`, z-lab's `dflash`, SGLang's `specforge` and Tencent's
`angelslim`. A missing package is an error. Only a run on a GPU, whose machine may have no way to
install them, skips instead.
"""

import importlib
import importlib.metadata
import os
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


def _reference(name: str) -> types.ModuleType:
    if os.environ.get("OUTRIDER_TEST_DEVICE") == "cuda":
        pytest.importorskip(name, reason=f"the reference {name} is missing from this GPU machine")
    return importlib.import_module(name)


def angelslim_dflash() -> types.ModuleType:
    """Loaded from its folder alone, since the packages above it import a whole training stack."""
    package = sys.modules.setdefault("angelslim_draft", types.ModuleType("angelslim_draft"))
    root = importlib.metadata.distribution("angelslim").locate_file("angelslim")
    package.__path__ = [str(root / "compressor/speculative/train/models/draft")]
    return importlib.import_module("angelslim_draft.qwen_dflash")


# The models import one type alias from this module, which would bring `datasets` and `openai`.
sys.modules.setdefault("speculators.train.data", types.SimpleNamespace(BatchType=dict))
_, speculators, zlab, specforge = map(
    _reference, ("loguru", "speculators", "dflash.model", "specforge.modeling.draft")
)
mtp_converter = _reference("speculators.convert.mtp.converter")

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
        values = random_weight(kind, weight.shape, generator)
        if name.endswith("base_kernel"):
            values *= (weight.shape[2] / weight.shape[1]) ** 0.5 / 2
        if name.endswith("kernel_projection.weight"):
            values /= 2
        if name.endswith("_codebook"):
            values *= weight.shape[1] ** 0.25  # so that the selector counts as much as the logits
        weight.data.copy_(values.bfloat16())


def round_to_fp8(model: nn.Module, names: tuple[str, ...]) -> None:
    """With a scale for each row, in the weights whose names end so."""
    for name, weight in model.named_parameters():
        if name.endswith(names):
            scale = weight.data.abs().amax(1, keepdim=True) / torch.finfo(torch.float8_e4m3fn).max
            weight.data = (weight.data / scale).to(torch.float8_e4m3fn).float() * scale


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


def mtp_logits(
    model, *, tap: int = -1, blanks_first_embedding: bool = False, reads_normed: bool = False
) -> StepLogits:
    """By the package's layer, run over the context and the step so far.

    Its training pass is no reference beyond the first draft: there, a later draft attends to the
    other positions' later drafts instead of the context.
    """

    def logits(text, drafts):
        embeddings = model.embed_tokens(_then(text, drafts)[:, 1:])
        if blanks_first_embedding:
            embeddings[:, 0] = 0
        features = text.streams[tap][:, :-1]
        if reads_normed:
            features = text.target.model.norm(features)
        for _ in drafts:
            rows = features.shape[1]
            positions = torch.arange(rows)[None]
            if hasattr(model.rotary_emb, "mrope_section"):
                positions = positions.expand(3, -1, -1)  # text has one position on all three axes
            rope = model.rotary_emb(features, positions)
            out = model.mtp_layers[0](features, embeddings[:, :rows], position_embeddings=rope)
            features = torch.cat([features, out[:, -1:]], 1)
        return model.lm_head(features[0, -len(drafts) :])

    return logits


def _block_inputs(model, taps: list[int], text: TargetPass, drafts: list[int]) -> tuple:
    """For the package's training pass, with the one anchor that we want."""
    ids = _then(text, drafts + model.block_size * [0])
    anchor = torch.arange(ids.shape[1])[None] == text.tokens.shape[1] - 1
    features, last = (_padded(x, ids.shape[1]) for x in (text.tapped(taps), text.streams[-1]))
    return features, ids, anchor, last, torch.zeros_like(ids)


def _block_outputs(model, taps: list[int], text: TargetPass, drafts: list[int]) -> tuple:
    """What that pass hands to its loss."""
    with mock.patch(f"{type(model).__module__}.compute_metrics", return_value=(0, {})) as loss:
        model(*_block_inputs(model, taps, text, drafts), max_anchors=1)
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


def _tokens_before(text: TargetPass, drafts: list[int]) -> Tensor:
    """The token before each draft."""
    return _then(text, drafts)[0, -len(drafts) - 1 : -1]


def _at_candidates(logits: Tensor, candidates: Tensor, scores: Tensor) -> Tensor:
    return torch.full_like(logits, -torch.inf).scatter(-1, candidates, scores)


def dflash2_logits(model, taps: list[int], *, follows_drafts: bool = True) -> StepLogits:
    """The selector's scores, and -inf for the tokens that are no candidates."""
    first = 0 if model.config.sample_from_anchor else 1

    def logits(text, drafts):
        outputs = model._backbone_forward(*_block_inputs(model, taps, text, drafts), max_anchors=1)
        hidden, unary = (rows[0, first : first + len(drafts)] for rows in outputs[:2])
        before = _tokens_before(text, drafts)
        before = before if follows_drafts else before[:1].expand_as(before)
        return _at_candidates(unary, *model.candidate_selector.select(unary, hidden, before))

    return logits


def _block_states(model, text: TargetPass, scale: float = 1, **options) -> Tensor:
    """[block_size, hidden], from z-lab's class or one that keeps its signature."""
    block = _then(text, (model.block_size - 1) * [model.mask_token_id])
    return model(
        position_ids=torch.arange(block.shape[1])[None],
        noise_embedding=zlab._raw_input_embeddings(
            text.target, block[:, -model.block_size :], scale
        ),
        target_hidden=zlab.extract_context_feature(text.streams, model.target_layer_ids)[:, :-1],
        **options,
    )[0]


def zlab_logits(folder: Path) -> StepLogits:
    """By the authors' own reading of the folder.

    They run Gemma only in their MLX back end, which takes over the scale of its embedding.
    """
    model = zlab.DFlashDraftModel.from_pretrained(folder, dtype=torch.float32)

    def logits(text, drafts):
        targets_scale = getattr(text.target.get_input_embeddings(), "embed_scale", 1)
        scale = zlab._draft_value(model.config, "input_embedding_scale", targets_scale)
        hidden = _block_states(model, text, scale)[1 : 1 + len(drafts)]
        return model.compute_logits(hidden, text.target.lm_head)

    return logits


def zlab_dflash2_logits(folder: Path) -> StepLogits:
    """The same for DFlash 2. Its selector shows its scores only to its sampler."""
    model = zlab.DFlash2DraftModel.from_pretrained(folder, dtype=torch.float32)
    scale = zlab._draft_value(model.config, "input_embedding_scale", 1)

    def logits(text, drafts):
        hidden = _block_states(model, text, scale)[1 : 1 + len(drafts), None]
        with mock.patch.object(zlab, "_sampling_probs", wraps=zlab._sampling_probs) as sampler:
            before = _tokens_before(text, drafts)
            _, candidates, _ = model.propose(hidden, before, text.target.lm_head, temperature=1)
        shape = text.logits[0, :1].expand(len(drafts), -1)
        return _at_candidates(shape, candidates[:, 0], sampler.call_args.args[0][:, 0])

    return logits


def angelslim_logits(model) -> StepLogits:
    return lambda text, drafts: text.target.lm_head(_block_states(model, text)[1 : 1 + len(drafts)])


def specforge_dspark_logits(model) -> StepLogits:
    """With the masks and the rows of SpecForge's training, where the anchor's row drafts too."""
    make_mask = _reference(
        "specforge.algorithms.common.dflash_family_model"
    ).create_dflash_sdpa_mask

    def logits(text, drafts):
        anchor = text.tokens.shape[1] - 1
        block = (torch.tensor([[anchor]]), torch.tensor([[True]]), anchor, model.block_size, "cpu")
        masks = {
            "full_attention": make_mask(*block),
            "sliding_attention": make_mask(*block, model.sliding_window),
        }
        hidden = _block_states(model, text, attention_mask=masks)[: len(drafts)]
        return model.apply_logits_head(
            text.target.lm_head(hidden),
            prev_token_ids=_tokens_before(text, drafts),
            hidden_states=hidden,
        )

    return logits


def evaluate(step_logits: StepLogits, text: TargetPass, length: int, drafts: list[int]) -> Tensor:
    """For the step after the first `length` tokens of `text`. It is shown none of the others."""
    streams = [stream[:, :length] for stream in text.streams]
    committed = TargetPass(text.target, text.tokens[:, :length], streams, text.logits[:, :length])
    with torch.no_grad(), torch.compiler.set_stance("force_eager"):
        return step_logits(committed, drafts)
