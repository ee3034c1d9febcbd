"""Tokenizers trained on the corpus with the pipelines of Llama 2, Mistral and Gemma 4."""

import functools
import json
from collections import Counter

from tokenizers import Tokenizer, models, processors, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre
from transformers import GemmaTokenizer

from bench.text.pipelines import BYTE_TOKENS, sentencepiece_decoder
from tests.server.text.corpus import PROSE, TECHNICAL

SPECIAL = ["<unk>", "<s>", "</s>"]
LEGACY_NORMALIZER = norm.Sequence([norm.Prepend("▁"), norm.Replace(" ", "▁")])

GEMMA_MARKERS = {
    "sot_token": "<|turn>",
    "eot_token": "<turn|>",
    "soc_token": "<|channel>",
    "eoc_token": "<channel|>",
    "think_token": "<|think|>",
    "escape_token": '<|"|>',
    "std_token": "<|tool>",
    "etd_token": "<tool|>",
    "stc_token": "<|tool_call>",
    "etc_token": "<tool_call|>",
    "str_token": "<|tool_response>",
    "etr_token": "<tool_response|>",
}


@functools.cache
def trained_model() -> dict:
    """Most scripts are left to the bytes, and merges span words, so a misplaced cut shows."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre.Metaspace(split=False)
    texts = PROSE + TECHNICAL + ["    " * 8] * 4
    # The trainer itself would break ties between rare characters at random.
    alphabet = [c for c, _ in Counter("".join(texts).replace(" ", "▁")).most_common(150)]
    trainer = trainers.BpeTrainer(
        vocab_size=1200, initial_alphabet=alphabet, limit_alphabet=150, show_progress=False
    )
    tokenizer.train_from_iterator(texts, trainer)
    return json.loads(tokenizer.to_str())["model"]


def mistral(byte_tokens=BYTE_TOKENS, **options) -> Tokenizer:
    model = trained_model()
    vocabulary = {token: i for i, token in enumerate([*SPECIAL, *byte_tokens, *model["vocab"]])}
    options = {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True} | options
    tokenizer = Tokenizer(models.BPE(vocabulary, list(map(tuple, model["merges"])), **options))
    tokenizer.pre_tokenizer = pre.Metaspace(prepend_scheme="first", split=False)
    tokenizer.decoder = sentencepiece_decoder()
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return tokenizer


def llama2() -> Tokenizer:
    tokenizer = mistral()
    tokenizer.normalizer = LEGACY_NORMALIZER
    tokenizer.pre_tokenizer = None
    return tokenizer


def gemma4() -> GemmaTokenizer:
    """Transformers' own class builds the pipeline, as it did for the published files."""
    model = trained_model()
    first = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", *GEMMA_MARKERS.values()]
    vocabulary = {token: i for i, token in enumerate([*first, *BYTE_TOKENS, *model["vocab"]])}
    merges = list(map(tuple, model["merges"]))
    return GemmaTokenizer(vocabulary, merges, extra_special_tokens=dict(GEMMA_MARKERS))
