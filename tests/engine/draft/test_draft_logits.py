"""Every draft's logits are those of a reference, over steps that accept some of their drafts.

Verification hides a drafter's faults from the output, so only this shows them.
"""

import json
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from bench.train.llama import run_target
from tests.engine.draft.assistant import Assistant, assistant_logits
from tests.engine.draft.checkpoints import (
    DRAFTS,
    FAVOURED_IDS,
    PROMPT_IDS,
    REPLY_IDS,
    TARGET,
    DraftModel,
    Head,
    Written,
    write_target,
)
from tests.engine.model.parity import excess, fp8_input_error, load_reference, rounding_error
from tests.support import reference_drafters as references
from tests.support.programs import output_of

EAGLE3 = Head("eagle3", layer_type="llama", reduced=True)
EAGLE3_QWEN3 = Head("eagle3", taps=[1, 2, 4, 6, 7], own_embedding=True)
DFLASH = Head("dflash", settings={"block_size": DRAFTS + 1}, layers=2, taps=[2, 6])
DFLASH_FROM_ANCHOR = DFLASH.but(settings={"block_size": DRAFTS, "sample_from_anchor": True})
DSPARK = DFLASH.but(method="dspark", settings={"block_size": DRAFTS, "markov_rank": 16})
SELECTOR = {"block_size": DRAFTS + 1, "selector_rank": 24, "selector_top_k": 16}
DFLASH2 = DFLASH.but(method="dflash2", settings=SELECTOR)
QWEN_MTP = Head("mtp", layout="qwen")
# What the speculators package trains unless it is told otherwise, but for the sizes.
TRAINED_EAGLE3 = EAGLE3.but(
    settings=dict.fromkeys(("norm_before_residual", "norm_before_fc", "norm_output"), True),
    sliding=(0,),
)
ZLAB_SLIDING = DFLASH.but(layout="z-lab", sliding=(0,))
SCALED_AND_CAPPED = {
    "input_embedding_scale": 3.0,
    "output_multiplier": 0.7,
    "final_logit_softcapping": 2.0,
}

# Each with its target's architecture.
DRAFTERS = {
    "draft-model": (DraftModel(), "llama"),
    "eagle3": (EAGLE3, "llama"),
    **{
        f"eagle3-{flag}": (EAGLE3.but(settings={flag: True}), "llama")
        for flag in ("norm_before_residual", "norm_before_fc", "fc_norm", "norm_output")
    },
    "eagle3-two-layers": (EAGLE3.but(layers=2, taps=[0, 3]), "llama"),
    "eagle3-qwen3": (EAGLE3_QWEN3, "qwen3"),
    "eagle3-original": (EAGLE3.but(layout="original"), "llama"),
    "eagle3-original-pickle": (EAGLE3.but(layout="original-pickle"), "llama"),
    "eagle3-specforge": (EAGLE3.but(layout="specforge"), "llama"),
    "eagle3-deepspec": (EAGLE3_QWEN3.but(layout="deepspec"), "qwen3"),
    "mtp": (Head("mtp"), "qwen3"),
    "mtp-mimo": (Head("mtp", layout="mimo"), "qwen2"),
    "dflash": (DFLASH, "qwen3"),
    "dflash-from-anchor": (DFLASH_FROM_ANCHOR, "qwen3"),
    "dflash-long-block-reduced": (DFLASH.but(settings={"block_size": 8}, reduced=True), "llama"),
    "dflash-z-lab": (DFLASH.but(layout="z-lab"), "qwen3"),
    "dflash-z-lab-default-taps": (DFLASH.but(layout="z-lab-default-taps"), "qwen3"),
    "dflash-deepspec": (DFLASH_FROM_ANCHOR.but(layout="deepspec"), "qwen3"),
    "dspark": (DSPARK, "qwen3"),
    "dspark-after-anchor-reduced": (
        DSPARK.but(
            settings={"block_size": DRAFTS + 2, "markov_rank": 16, "sample_from_anchor": False},
            reduced=True,
        ),
        "qwen3",
    ),
    "dspark-deepspec": (DSPARK.but(layout="deepspec"), "qwen3"),
    "dspark-specforge": (DSPARK.but(layout="specforge-dspark"), "qwen3"),
    "dflash-angelslim": (DFLASH.but(layout="angelslim"), "qwen3"),
    "eagle3-no-lm-head": (EAGLE3.but(own_lm_head=False, reduced=False), "llama"),
    "eagle3-no-lm-head-reduced": (EAGLE3.but(own_lm_head=False), "llama"),
    "dflash2": (DFLASH2, "qwen3"),
    "dflash2-odd-sizes": (
        DFLASH2.but(
            settings={"block_size": 6, "conv_kernel_size": 3, "conv_group_size": 128}
            | {"selector_rank": 264, "selector_top_k": 37, "sample_from_anchor": True}
        ),
        "llama",
    ),
    "dflash2-z-lab": (DFLASH2.but(layout="z-lab-dflash2"), "qwen3"),
    "dflash2-z-lab-scaled": (
        DFLASH2.but(
            layout="z-lab-dflash2",
            settings=SELECTOR | {"conv_group_size": 4},
            keys={"dflash_config": SCALED_AND_CAPPED},
        ),
        "qwen3",
    ),
    "eagle3-sliding": (TRAINED_EAGLE3, "llama"),
    "eagle3-second-layer-sliding": (EAGLE3.but(layers=2, sliding=(1,)), "llama"),
    "dflash-sliding": (DFLASH.but(sliding=(0, 1)), "qwen3"),
    "dflash2-sliding": (DFLASH2.but(sliding=(0, 1)), "qwen3"),
    "dspark-sliding": (DSPARK.but(sliding=(1,)), "qwen3"),
    "dflash-z-lab-sliding": (ZLAB_SLIDING, "qwen3"),
    "dflash-z-lab-causal": (ZLAB_SLIDING.but(keys={"is_causal": True}), "qwen3"),
    "dflash2-z-lab-sliding": (
        DFLASH2.but(layout="z-lab-dflash2", sliding=(0, 1), keys={"is_causal": False}),
        "qwen3",
    ),
    "dspark-specforge-sliding": (DSPARK.but(layout="specforge-dspark", sliding=(0,)), "qwen3"),
    "mtp-qwen3.5": (QWEN_MTP, "qwen3_5_text"),
    "mtp-qwen3.5-speculators": (Head("mtp"), "qwen3_5_text"),
    "mtp-qwen3.5-experts": (QWEN_MTP, "qwen3_5_moe_text"),
    "mtp-qwen3.5-fused-experts": (QWEN_MTP.but(layout="qwen-fused-experts"), "qwen3_5_moe_text"),
    "mtp-qwen3.5-fp8": (QWEN_MTP.but(fp8_target=True), "qwen3_5_text"),
    "mtp-qwen3.5-experts-fp8": (QWEN_MTP.but(fp8_target=True), "qwen3_5_moe_text"),
    "mtp-qwen3-next": (QWEN_MTP, "qwen3_next"),
    "dflash2-beside-fp8": (DFLASH2.but(fp8_target=True), "qwen3"),
    "eagle3-on-qwen3.5": (TRAINED_EAGLE3, "qwen3_5_text"),
    "dflash2-on-qwen3.5": (DFLASH2.but(sliding=(0,)), "qwen3_5_text"),
    "dspark-on-qwen3.5": (DSPARK, "qwen3_5_moe_text"),
    "eagle3-on-granite": (EAGLE3.but(taps=[0, 3, 6]), "granitemoe"),
    "eagle3-on-gpt-oss": (TRAINED_EAGLE3.but(sliding=(), attention_bias=True), "gpt_oss"),
    "dflash-z-lab-on-gpt-oss": (DFLASH.but(layout="z-lab", attention_bias=True), "gpt_oss"),
    "dflash-on-qwen3-moe": (DFLASH, "qwen3_moe"),
    "assistant": (Assistant(), "gemma4_text"),
    "assistant-ordered": (Assistant(ordered=True), "gemma4_text"),
    "assistant-unified-untied": (Assistant(tied=False), "gemma4_unified_text"),
    "eagle3-on-gemma4": (EAGLE3.but(taps=[0, 3, 7], activation="gelu_pytorch_tanh"), "gemma4_text"),
    "dflash-on-gemma4": (DFLASH, "gemma4_text"),
    "dflash-z-lab-on-gemma4": (
        ZLAB_SLIDING.but(keys={"final_logit_softcapping": 2.0}),
        "gemma4_text",
    ),
    "dflash-z-lab-on-gemma4-raw": (
        ZLAB_SLIDING.but(keys={"dflash_config": {"input_embedding_scale": 1.0}}),
        "gemma4_text",
    ),
}
ONE_OF_EACH_METHOD = [
    "draft-model",
    "eagle3",
    "mtp-mimo",
    "mtp-qwen3.5",
    "assistant-ordered",
    "dflash",
    "dflash2",
    "dspark",
]

# The same weights in another layout.
RESPELLINGS = {
    "eagle3-original": "eagle3",
    "eagle3-original-pickle": "eagle3",
    "eagle3-specforge": "eagle3",
    "eagle3-deepspec": "eagle3-qwen3",
    "mtp-qwen3.5-speculators": "mtp-qwen3.5",
    "mtp-qwen3.5-fused-experts": "mtp-qwen3.5-experts",
    "dflash-z-lab": "dflash",
    "dflash-z-lab-default-taps": "dflash",
    "dflash-deepspec": "dflash-from-anchor",
    "dflash-angelslim": "dflash",
    "dflash2-z-lab": "dflash2",
    "dspark-deepspec": "dspark",
    "dspark-specforge": "dspark",
}


@dataclass(frozen=True)
class Case:
    drafter: str
    dtype: str | None = None  # the device's widest: float32 is the sharp test of the logic
    ranks: int = 1
    chunk_tokens: int = 64

    def __str__(self):
        return "-".join(str(part) for part in vars(self).values() if part)


@dataclass(frozen=True)
class Dump:
    tokens: list[int]
    steps: list[dict]
    logits: np.ndarray  # [the drafts of all steps, vocab_size]


class Runs:
    """Writes each checkpoint once, and runs the engine once on each case."""

    def __init__(self, program: Path, device: str, folder: Path, pool: ThreadPoolExecutor):
        self._program, self._device, self._folder, self._pool = program, device, folder, pool
        self.target_folder = cache(lambda name: write_target(folder / name, name))
        self.target = cache(lambda architecture: load_reference(self.target_folder(architecture)))
        self.written = cache(self._write_drafter)
        self._futures = {}

    def settle(self, case: Case) -> Case:
        widest = "float32" if self._device == "cpu" else "bfloat16"
        return replace(case, dtype=case.dtype or widest)

    def start(self, case: Case):
        case = self.settle(case)
        if case not in self._futures:
            self._futures[case] = self._pool.submit(self._run, case, self.written(case.drafter))
        return self._futures[case]

    def dump(self, case: Case) -> Dump:
        return self.start(case).result()

    def excess(self, case: Case, reference=None) -> float:
        """How many times the tolerance the engine's logits are from the reference's."""
        drafter, architecture = DRAFTERS[case.drafter]
        dump, target = self.dump(case), self.target(architecture)
        text = run_target(target, torch.tensor([dump.tokens]))
        reference = reference or self.written(case.drafter).reference
        expected = np.concatenate(
            [
                references.evaluate(reference, text, step["length"], step["drafts"])
                for step in dump.steps
                if step["drafts"]
            ]
        )
        dtype = self.settle(case).dtype
        # Rounding to 16 bits may swap the last candidates or clusters with the next best.
        nominates = drafter.method == "dflash2" or drafter == Assistant(ordered=True)
        swaps = 0.1 if nominates and dtype != "float32" else 0
        ours, theirs = ~np.isneginf(dump.logits), np.isfinite(expected)
        if (ours.sum(1) != theirs.sum(1)).any() or (ours & ~theirs).sum() > swaps * ours.sum():
            return math.inf
        actual = np.where(ours, dump.logits, expected)[theirs].reshape(len(ours), -1)
        # A head inherits the error of the target's layers, and a chain that of its earlier passes.
        passes = DRAFTS if drafter.method in ("eagle3", "mtp") else 1
        before = 0 if drafter.method == "draft_model" else TARGET.layers
        path = SimpleNamespace(
            num_hidden_layers=before + passes * drafter.layers,
            hidden_size=target.config.hidden_size,
            intermediate_size=TARGET.intermediate_size,
        )
        error = rounding_error(path, dtype, len(dump.tokens))
        if self._device == "cuda" and drafter.fp8_target:
            error += fp8_input_error(SimpleNamespace(num_hidden_layers=passes * drafter.layers))
        return excess(actual, expected[theirs].reshape(actual.shape), error)

    def _write_drafter(self, name: str) -> Written:
        drafter, architecture = DRAFTERS[name]
        return drafter.write(self._folder / name, self.target_folder(architecture))

    def _run(self, case: Case, written: Written) -> Dump:
        out = self._folder / str(case)
        prompt, reply, favoured = (
            ",".join(map(str, ids)) for ids in (PROMPT_IDS, REPLY_IDS, FAVOURED_IDS)
        )
        arguments = [
            *(self._program, written.target, written.drafter, self._device, case.dtype, case.ranks),
            *(DRAFTS, case.chunk_tokens, reply, out, prompt, favoured),
        ]
        output_of(*arguments)
        record = json.loads(Path(f"{out}.json").read_text())
        logits = np.fromfile(f"{out}.bin", np.float32).reshape(-1, record["vocab_size"])
        return Dump(record["tokens"], record["steps"], logits)


@pytest.fixture(scope="module")
def runs(request, build_dir, device, tmp_path_factory):
    """Starting CUDA and NCCL takes seconds, so on a GPU the selected cases run side by side."""
    specs = (getattr(item, "callspec", None) for item in request.session.items)
    cases = [v for spec in specs if spec for v in spec.params.values() if isinstance(v, Case)]
    with ThreadPoolExecutor(8 if device == "cuda" else 1) as pool:
        folder = tmp_path_factory.mktemp("drafts")
        runs = Runs(build_dir / "tests" / "dump_drafts", device, folder, pool)
        for case in sorted(cases, key=lambda case: case.ranks):
            runs.start(case)
        yield runs


@pytest.mark.parametrize(
    "case",
    [
        *(Case(name) for name in DRAFTERS),
        *(Case(name, ranks=2) for name in [*ONE_OF_EACH_METHOD, "dflash-z-lab-on-gpt-oss"]),
        *(Case(name, "bfloat16") for name in [*ONE_OF_EACH_METHOD, "eagle3-qwen3"]),
    ],
    ids=str,
)
def test_logits_match_the_reference(case, runs):
    assert runs.excess(case) <= 1

    dump = runs.dump(case)
    drafts = [draft for step in dump.steps for draft in step["drafts"]]
    bias = 100 * np.isin(np.arange(dump.logits.shape[1]), FAVOURED_IDS)
    assert drafts == (dump.logits + bias).argmax(1).tolist()
    assert dump.tokens == PROMPT_IDS + REPLY_IDS
    assert any(0 < step["accepted"] < len(step["drafts"]) for step in dump.steps[:-2])
    assert {step["accepted"] for step in dump.steps[:-2] if step["drafts"]} == {*range(DRAFTS + 1)}


@pytest.mark.parametrize(
    ("case", "twin"),
    [
        *((Case(name), Case(original)) for name, original in RESPELLINGS.items()),
        *((Case(name, chunk_tokens=3), Case(name)) for name in ONE_OF_EACH_METHOD),
    ],
    ids=str,
)
def test_neither_layout_nor_chunked_prefill_changes_a_bit(case, twin, runs):
    dump, expected = runs.dump(case), runs.dump(twin)
    assert dump.steps == expected.steps
    assert dump.logits.tobytes() == expected.logits.tobytes()


def test_the_makers_windows_are_told_apart(runs):
    """Speculators measures a window from the anchor, and z-lab from each row."""
    model = runs.written("dflash-z-lab-sliding").model
    assert runs.excess(Case("dflash-z-lab-sliding"), references.block_logits(model, [2, 6])) > 1


FAULTS = {
    "eagle3-tap": ("eagle3", lambda model: references.eagle3_logits(model, [2, 4, 6])),
    "mtp-tap": (
        "mtp-mimo",
        lambda m: references.mtp_logits(m, tap=-2, blanks_first_embedding=True),
    ),
    "mtp-before-final-norm": ("mtp-qwen3.5", references.mtp_logits),
    "assistant-window": ("assistant", lambda model: assistant_logits(model, window=5)),
    "assistant-position": ("assistant", lambda model: assistant_logits(model, position_step=1)),
    "dflash-tap": ("dflash", lambda model: references.block_logits(model, [1, 5])),
    "dflash-row": ("dflash", lambda m: references.block_logits(m, DFLASH.taps, row_shift=-1)),
    "dflash2-predecessor": (
        "dflash2",
        lambda model: references.dflash2_logits(model, DFLASH2.taps, follows_drafts=False),
    ),
    "dspark-row": ("dspark", lambda m: references.block_logits(m, DSPARK.taps, row_shift=1)),
}


@pytest.mark.parametrize(
    ("case", "faulty"),
    [pytest.param(Case(name, "bfloat16"), f, id=fault) for fault, (name, f) in FAULTS.items()],
)
def test_the_loosest_tolerance_catches_a_fault(case, faulty, runs):
    assert runs.excess(case, faulty(runs.written(case.drafter).model)) > 1
