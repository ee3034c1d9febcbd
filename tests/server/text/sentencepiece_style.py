"""Tokenizers trained on the corpus with the pipelines of Llama 2 and Mistral."""

import functools
import json

from tokenizers import Tokenizer, models, processors, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

from bench.text.pipelines import BYTE_TOKENS, sentencepiece_decoder
from tests.server.text.corpus import PROSE, TECHNICAL

SPECIAL = ["<unk>", "<s>", "</s>"]
LEGACY_NORMALIZER = norm.Sequence([norm.Prepend("▁"), norm.Replace(" ", "▁")])


@functools.cache
def trained_model() -> dict:
    """Most scripts are left to the bytes, and merges span words, so a misplaced cut shows."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre.Metaspace(split=False)
    trainer = trainers.BpeTrainer(vocab_size=1200, limit_alphabet=150, show_progress=False)
    tokenizer.train_from_iterator(PROSE + TECHNICAL + ["    " * 8] * 4, trainer)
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
