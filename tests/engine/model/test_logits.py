"""The forward pass gives Transformers' logits, to within the rounding of its dtype."""

import functools
import math
import os
import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
import torch
from huggingface_hub import snapshot_download
from huggingface_hub.errors import LocalEntryNotFoundError
from transformers import AutoTokenizer

from bench.tiny_models import (
    ROPE_THETA,
    TOKENIZER_SIZE,
    TinyModel,
    gemma_model,
    gpt_oss_model,
    hybrid_model,
    write_model,
)
from tests.engine.model.parity import (
    Engine,
    excess,
    load_reference,
    reference_logits,
    rounding_error,
    without_near_ties,
)

# Long enough to cross KV pages and attention tiles, and no multiple of either.
TINY_IDS = random.Random(0).choices(range(TOKENIZER_SIZE), k=299)


def scaled(rope_type, **parameters):
    return tuple({"rope_type": rope_type, "factor": 4.0, **parameters}.items())


def yarn(**parameters):
    """With 256 original positions, some pairs are kept, some blended and some slowed down."""
    return scaled("yarn", original_max_position_embeddings=256, **parameters)


# A short original window puts frequencies in all three bands: kept, blended and scaled.
LLAMA3 = scaled(
    "llama3",
    factor=8.0,
    low_freq_factor=1.0,
    high_freq_factor=4.0,
    original_max_position_embeddings=64,
)

# Widths and counts that the ranks do not divide.
QWEN3_MOE = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 72}
GRANITE = {
    "num_local_experts": 5,
    "num_experts_per_tok": 3,
    "embedding_multiplier": 12.0,
    "residual_multiplier": 0.6,
    "attention_multiplier": 0.1,
    "logits_scaling": 6.0,
}
GEMMA_EXPERTS = {
    "enable_moe_block": True,
    "num_experts": 6,
    "top_k_experts": 2,
    "moe_intermediate_size": 72,
}
GEMMA_E = {
    "attention_k_eq_v": False,
    "hidden_size_per_layer_input": 40,
    "num_kv_shared_layers": 2,
    "use_double_wide_mlp": True,
}

WINDOW = 37
SLIDING = {"use_sliding_window": True, "sliding_window": WINDOW}
SLIDING_FIRST = ("sliding_attention", "full_attention")


def tiny_model(architecture, settings, **fields):
    return TinyModel(architecture=architecture, settings=tuple(settings.items()), **fields)


# Each with the rank counts to run it at.
TINY_MODELS = {
    "llama": (TinyModel(), [1]),
    "llama-fp16-tied-mha": (TinyModel(dtype="float16", tied=True, kv_heads=4, head_dim=64), [1]),
    "llama3-sharded": (TinyModel(rope_scaling=LLAMA3, sharded=True, head_dim=128), [1]),
    "llama3-legacy-keys": (TinyModel(rope_scaling=LLAMA3, legacy_rope_keys=True), [1]),
    # The engine takes intermediate sizes in units of 8, of which this has a prime number.
    "llama-3-kv-heads-nothing-divides": (
        TinyModel(query_heads=9, kv_heads=3, vocab_size=397, intermediate_size=328, tied=True),
        [1, 2, 4],
    ),
    # These three run past max_position_embeddings, into the context that the scaling adds.
    "llama-linear": (TinyModel(max_positions=128, rope_scaling=scaled("linear")), [1]),
    "qwen2-yarn": (
        TinyModel(
            architecture="qwen2", max_positions=256, rope_scaling=yarn(), legacy_rope_keys=True
        ),
        [1],
    ),
    "qwen3-yarn-tuned": (
        TinyModel(
            architecture="qwen3",
            max_positions=280,
            rope_scaling=yarn(beta_fast=16, beta_slow=2, truncate=False, attention_factor=0.9),
        ),
        [1],
    ),
    "llama-yarn-mscale": (TinyModel(rope_scaling=yarn(mscale=2.0, mscale_all_dim=0.5)), [1]),
    "mistral": (TinyModel(architecture="mistral", head_dim=64), [1, 2]),
    "mistral-past-its-window": (TinyModel(architecture="mistral", sliding_window=WINDOW), [1, 2]),
    "qwen2-sliding-last": (tiny_model("qwen2", SLIDING | {"max_window_layers": 1}), [1]),
    "qwen3-sliding-first": (tiny_model("qwen3", SLIDING | {"layer_types": SLIDING_FIRST}), [1]),
    "qwen2": (TinyModel(architecture="qwen2", legacy_rope_keys=True), [1]),
    "qwen2-fp16-5-kv-heads": (
        TinyModel(architecture="qwen2", dtype="float16", query_heads=15, kv_heads=5, sharded=True),
        [1, 2],
    ),
    "qwen3": (TinyModel(architecture="qwen3", head_dim=128, tied=True), [1]),
    "qwen3-fp16-1-kv-head": (
        TinyModel(architecture="qwen3", dtype="float16", kv_heads=1, head_dim=64, vocab_size=401),
        [1, 4],
    ),
    "qwen3-moe-published": (
        tiny_model("qwen3_moe", QWEN3_MOE | {"norm_topk_prob": True}, legacy_rope_keys=True),
        [1, 2, 4],
    ),
    "qwen3-moe-saved-some-dense": (
        tiny_model(
            "qwen3_moe", QWEN3_MOE | {"decoder_sparse_step": 2, "mlp_only_layers": [1]}, layers=4
        ),
        [1],
    ),
    "qwen3-moe-stacked-fp16": (
        tiny_model("qwen3_moe", QWEN3_MOE, original_names=False, dtype="float16"),
        [1, 2],
    ),
    "granite-published": (
        tiny_model(
            "granitemoe",
            GRANITE,
            intermediate_size=72,
            tied=True,
            vocab_size=387,
            legacy_rope_keys=True,
        ),
        [1, 2, 4],
    ),
    "granite-stacked": (tiny_model("granitemoe", GRANITE, original_names=False), [1]),
    "llama-attention-bias": (tiny_model("llama", {"attention_bias": True}), [2]),
    "gpt-oss": (gpt_oss_model(intermediate_size=72, legacy_rope_keys=True), [1, 2, 4]),
    "smollm3": (tiny_model("smollm3", {"no_rope_layers": [1, 0]}, tied=True), [1, 2, 4]),
    "qwen3.5-published": (hybrid_model(with_vision=True, head_dim=256, tied=True), [1, 2, 4]),
    "qwen3.5-saved-fp16": (
        hybrid_model(dtype="float16", settings={"linear_num_value_heads": 6}),
        [1, 4],
    ),
    "qwen3.5-moe-published": (
        hybrid_model("qwen3_5_moe_text", with_vision=True, original_names=False),
        [1, 2, 4],
    ),
    "qwen3.5-moe-saved-wider-shared": (
        hybrid_model("qwen3_5_moe_text", settings={"shared_expert_intermediate_size": 104}),
        [1, 2],
    ),
    "qwen3-next": (
        hybrid_model("qwen3_next", settings={"norm_topk_prob": False, "mlp_only_layers": [1]}),
        [1, 2, 4],
    ),
    "gemma4-31b-published": (gemma_model(with_vision=True), [1, 2, 4]),
    "gemma4-31b-saved-real-heads": (
        gemma_model(head_dim=256, settings={"global_head_dim": 512}),
        [1],
    ),
    "gemma4-12b-published": (gemma_model("gemma4_unified_text", with_vision=True), [1]),
    "gemma4-26b-published": (gemma_model(with_vision=True, settings=GEMMA_EXPERTS), [1, 2, 4]),
    "gemma4-e-published": (gemma_model(with_vision=True, layers=6, settings=GEMMA_E), [1, 2, 4]),
}


@dataclass(frozen=True)
class Case:
    model: str
    dtype: str
    ranks: int

    def __str__(self):
        return f"{self.model}-{self.dtype}-{self.ranks}"


# float32 is the sharp test of the logic; the checkpoint's own dtype is what users run.
CASES = [
    Case(name, dtype, ranks)
    for name, (model, rank_counts) in TINY_MODELS.items()
    for dtype in (model.dtype, "float32")
    for ranks in rank_counts
]


def runs_on(device, dtype):
    return device == "cpu" or dtype != "float32"


@functools.cache
def ids_for(folder):
    return without_near_ties(load_reference(folder), TINY_IDS)


@pytest.fixture(scope="module")
def engine(build_dir, device):
    return Engine(build_dir / "tests" / "dump_logits", device)


@pytest.fixture(scope="module")
def tiny_runs(request, engine, tmp_path_factory):
    """Maps each selected case to its folder and its future logits.

    Starting CUDA and NCCL takes seconds, so on a GPU the cases run side by side.
    """
    specs = (getattr(item, "callspec", None) for item in request.session.items)
    cases = dict.fromkeys(spec.params["tiny"] for spec in specs if spec and "tiny" in spec.params)
    folders, runs = {}, {}
    with ThreadPoolExecutor(6 if engine.device == "cuda" else 1) as pool:
        for case in sorted(cases, key=lambda case: -case.ranks):
            if not runs_on(engine.device, case.dtype):
                continue
            if case.model not in folders:
                model, _ = TINY_MODELS[case.model]
                folders[case.model] = write_model(tmp_path_factory.mktemp(case.model), model)
            folder = folders[case.model]
            runs[case] = (
                folder,
                pool.submit(engine.logits, folder, ids_for(folder), case.dtype, case.ranks),
            )
    return runs


def tiny_excess(tiny_runs, case, load=load_reference):
    folder, logits = tiny_runs[case]
    reference = load(folder)
    error = rounding_error(reference.config, case.dtype, len(TINY_IDS))
    return excess(logits.result(), reference_logits(reference, ids_for(folder)), error)


@pytest.mark.parametrize("tiny", CASES, ids=str)
def test_tiny_checkpoint(tiny, tiny_runs, device):
    if not runs_on(device, tiny.dtype):
        pytest.skip("float32 runs on the CPU only")
    assert tiny_excess(tiny_runs, tiny) <= 1


def with_plain_rope(theta):
    parameters = {"rope_type": "default", "rope_theta": theta}
    return lambda folder: load_reference(folder, rope_parameters=parameters)


def with_scaling(scaling):
    parameters = {"rope_theta": ROPE_THETA, **dict(scaling)}
    return lambda folder: load_reference(folder, rope_parameters=parameters)


def with_keys(**keys):
    return functools.partial(load_reference, **keys)


def with_expert_setting(name, value):
    def load(folder):
        model = load_reference(folder)
        for layer in model.model.layers:
            setattr(layer.mlp.experts, name, value)
        return model

    return load


def with_constant(name, value, block="1.self_attn"):
    def load(folder):
        model = load_reference(folder)
        model.get_parameter(f"model.layers.{block}.{name}").data.fill_(value)
        return model

    return load


def with_gemma_fault(module, change):
    """`change` gets the first module whose name ends so."""

    def load(folder):
        model = load_reference(folder)
        modules = model.model.language_model.named_modules()
        change(next(found for name, found in modules if name.endswith(module)))
        return model

    return load


def ones_for(name):
    return lambda module: getattr(module, name).data.fill_(1)


def set_to(name, value):
    return lambda module: setattr(module, name, value)


def skipped(module):
    module.forward = lambda x: x


def as_partial_rope(rotary):
    """Gives the pairs that turn Qwen's frequencies, which span the turning part alone."""
    rotary.full_attention_inv_freq **= 4


def share_first_layers_kv(layers):
    layers[0].self_attn.store_full_length_kv = True
    layers[2].self_attn.store_full_length_kv = False


GEMMA_FAULTS = {
    "31b": {
        "scaled-attention": ("1.self_attn", set_to("scaling", 0.8)),
        "dropped-value-norm": ("0.self_attn.v_norm", skipped),
        "dropped-norm-of-keys-as-values": ("1.self_attn.v_norm", skipped),
        "partial-rope": ("rotary_emb", as_partial_rope),
        "longer-window": ("", lambda model: setattr(model.config, "sliding_window", 25)),
        "dropped-cap": ("", lambda model: setattr(model.config, "final_logit_softcapping", None)),
        "dropped-post-norm": ("1.post_attention_layernorm", ones_for("weight")),
        "dropped-last-post-norm": ("1.post_feedforward_layernorm", skipped),
        "dropped-layer-scalar": ("layers.0", ones_for("layer_scalar")),
        "silu": ("0.mlp", set_to("act_fn", torch.nn.SiLU())),
    },
    "26b": {
        "dropped-expert-scales": ("0.router", ones_for("per_expert_scale")),
        "dropped-router-scale": ("0.router", ones_for("scale")),
        "dropped-experts-norm": ("0.pre_feedforward_layernorm_2", ones_for("weight")),
        "dropped-mlp-post-norm": ("0.post_feedforward_layernorm_1", ones_for("weight")),
        "silu-experts": ("0.experts", set_to("act_fn", torch.nn.SiLU())),
    },
    "e": {
        "dropped-table-scale": ("embed_tokens_per_layer", ones_for("embed_scale")),
        "dropped-projection-norm": ("per_layer_projection_norm", ones_for("weight")),
        "earlier-kv-source": ("layers", share_first_layers_kv),
    },
}


@pytest.mark.parametrize(
    ("tiny", "faulty"),
    [
        pytest.param(Case(model, "bfloat16", 1), faulty, id=fault)
        for fault, model, faulty in [
            ("wrong-theta", "llama", with_plain_rope(1.1 * ROPE_THETA)),
            ("dropped-scaling", "llama3-sharded", with_plain_rope(ROPE_THETA)),
            ("dropped-linear", "llama-linear", with_plain_rope(ROPE_THETA)),
            ("linear-for-yarn", "qwen2-yarn", with_scaling(scaled("linear"))),
            ("dropped-attention-factor", "qwen2-yarn", with_scaling(yarn(attention_factor=1.0))),
            ("dropped-truncate", "qwen2-yarn", with_scaling(yarn(truncate=False))),
            ("dropped-mscale", "llama-yarn-mscale", with_scaling(yarn())),
            ("dropped-window", "mistral-past-its-window", with_keys(sliding_window=None)),
            ("wider-window", "mistral-past-its-window", with_keys(sliding_window=WINDOW + 1)),
            ("shorter-window", "qwen3-sliding-first", with_keys(sliding_window=WINDOW - 1)),
            ("other-layer-slides", "qwen2-sliding-last", with_keys(layer_types=[*SLIDING_FIRST])),
            ("dropped-query-bias", "qwen2", with_constant("q_proj.bias", 0)),
            ("dropped-value-bias", "qwen2", with_constant("v_proj.bias", 0)),
            ("dropped-key-norm", "qwen3", with_constant("k_norm.weight", 1)),
            ("dropped-renormalisation", "qwen3-moe-published", with_keys(norm_topk_prob=False)),
            ("one-expert-more", "qwen3-moe-published", with_keys(num_experts_per_tok=3)),
            ("wrong-embedding-multiplier", "granite-published", with_keys(embedding_multiplier=10)),
            ("wrong-residual-multiplier", "granite-published", with_keys(residual_multiplier=0.7)),
            (
                "usual-attention-scale",
                "granite-published",
                with_keys(attention_multiplier=32**-0.5),
            ),
            ("wrong-logits-scaling", "granite-published", with_keys(logits_scaling=5)),
            ("dropped-sinks", "gpt-oss", with_constant("sinks", -100)),
            ("one-sink-for-all", "gpt-oss", with_constant("sinks", 4, "0.self_attn")),
            ("dropped-output-bias", "gpt-oss", with_constant("o_proj.bias", 0)),
            ("dropped-router-bias", "gpt-oss", with_constant("router.bias", 0, "1.mlp")),
            ("dropped-down-bias", "gpt-oss", with_constant("down_proj_bias", 0, "1.mlp.experts")),
            ("no-clamp", "gpt-oss", with_expert_setting("limit", math.inf)),
            ("silu-for-its-glu", "gpt-oss", with_expert_setting("alpha", 1)),
            ("gpt-oss-wider-window", "gpt-oss", with_keys(sliding_window=25)),
            ("rope-in-every-layer", "smollm3", with_keys(no_rope_layers=[1, 1])),
            ("no-decay", "qwen3.5-published", with_constant("A_log", -20, "0.linear_attn")),
            ("dropped-dt-bias", "qwen3.5-published", with_constant("dt_bias", 0, "0.linear_attn")),
            (
                "constant-beta",
                "qwen3.5-published",
                with_constant("in_proj_b.weight", 0, "2.linear_attn"),
            ),
            (
                "dropped-gated-norm",
                "qwen3.5-published",
                with_constant("norm.weight", 1, "2.linear_attn"),
            ),
            ("dropped-query-norm", "qwen3.5-published", with_constant("q_norm.weight", 0)),
            (
                "half-a-head-turns",
                "qwen3-next",
                with_scaling((("rope_type", "default"), ("partial_rotary_factor", 0.5))),
            ),
            ("added-renormalisation", "qwen3-next", with_keys(norm_topk_prob=True)),
            (
                "constant-shared-gate",
                "qwen3.5-moe-published",
                with_constant("shared_expert_gate.weight", 0, "1.mlp"),
            ),
            *(
                (f"gemma4-{fault}", f"gemma4-{size}-published", with_gemma_fault(*change))
                for size, faults in GEMMA_FAULTS.items()
                for fault, change in faults.items()
            ),
        ]
    ],
)
def test_the_loosest_tolerance_catches_a_fault(tiny, faulty, tiny_runs):
    assert tiny_excess(tiny_runs, tiny) <= 1 < tiny_excess(tiny_runs, tiny, faulty)


@pytest.mark.parametrize("tiny", [Case("llama", "bfloat16", 1)], ids=str)
@pytest.mark.parametrize("change", [math.nan, math.inf, 2.0])
def test_one_bad_logit_fails(tiny, change, tiny_runs):
    folder, logits = tiny_runs[tiny]
    spoiled = logits.result().copy()
    spoiled[-1, -1] += change
    error = rounding_error(load_reference(folder).config, tiny.dtype, len(TINY_IDS))
    assert excess(spoiled, logits.result(), error) > 1


PUBLISHED_MODEL = os.environ.get("OUTRIDER_PUBLISHED_MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")
PUBLISHED_CHAT = [
    {"role": "user", "content": "Write a Python function that doubles 21. Réponds vite, 谢谢!"},
    {"role": "assistant", "content": "def double(n):\n    return 2 * n\n\nprint(double(21))"},
]


@pytest.fixture(scope="module")
def published(device):
    """The model's folder, token ids, config and reference logits."""
    offline = device == "cuda"  # GPU machines often have no network
    try:
        folder = snapshot_download(
            PUBLISHED_MODEL, allow_patterns=["*.json", "*.safetensors"], local_files_only=offline
        )
    except LocalEntryNotFoundError:
        if offline:
            pytest.skip(f"{PUBLISHED_MODEL} is not in the Hugging Face cache")
        raise
    ids = AutoTokenizer.from_pretrained(folder).apply_chat_template(PUBLISHED_CHAT)["input_ids"]
    reference = load_reference(folder)
    return folder, ids, reference.config, reference_logits(reference, ids)


@pytest.mark.published
@pytest.mark.parametrize("ranks", [1, 2, 4])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_published_checkpoint(dtype, ranks, published, engine):
    if not runs_on(engine.device, dtype):
        pytest.skip("float32 runs on the CPU only")
    folder, ids, config, expected = published
    actual = engine.logits(folder, ids, dtype, ranks)
    assert excess(actual, expected, rounding_error(config, dtype, len(ids))) <= 1
