"""Small tokenizers with every supported part, as `tokenizers` writes them, each with a text."""

import itertools
from collections.abc import Iterator

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, processors
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

from bench.text.pipelines import sentencepiece_decoder
from tests.server.text.byte_level import BEHAVIORS

_TEXT = (
    "<s> abab Ab  ba's 123\r\n<b>e\u0301 É ﬁ 한 \u1100\u1161 🐎Σ \U0001fae8\x01\x02\x09\x0a <b> "
)
_TOKENS = ["<unk>", "a", "b", "ab", "abab", "Ġ", "Ġab", "▁", "▁ab", "<0xC3>", "<0xA9>", "Ã", "©"]
_MERGES = [("a", "b"), ("ab", "ab"), ("Ġ", "ab"), ("▁", "ab")]
_NORMALIZERS = [
    None,
    norm.NFC(),
    norm.Sequence([norm.NFKD(), norm.Lowercase(), norm.Strip()]),
    norm.Sequence([norm.Prepend("▁"), norm.Replace(" ", "▁")]),
    norm.Sequence([norm.NFD(), norm.NFKC(), norm.Replace(Regex(r"\s{2,}|\d$"), " ")]),
]
_WORDS = Regex(r"(?i:'s)|[^\s\p{L}]*|\s+(?!\S)")
_PRE_TOKENIZERS_AND_DECODERS = [
    (None, sentencepiece_decoder()),
    (pre.ByteLevel(), decoders.ByteLevel()),
    (pre.Sequence([pre.Digits(), pre.ByteLevel(use_regex=False)]), decoders.ByteLevel()),
    *(
        (pre.Metaspace("▁", when), decoders.Metaspace("▁", when))
        for when in ("first", "always", "never")
    ),
    *((pre.Split(_WORDS, behavior), sentencepiece_decoder()) for behavior in BEHAVIORS),
]


def tokenizers_with_text() -> Iterator[bytes]:
    normalizers = itertools.cycle(_NORMALIZERS)
    ends = itertools.cycle(_PRE_TOKENIZERS_AND_DECODERS)
    for flags in itertools.product([False, True], repeat=4):
        options = dict(zip(["fuse_unk", "byte_fallback", "ignore_merges"], flags, strict=False))
        vocabulary = {token: id for id, token in enumerate(_TOKENS)}
        tokenizer = Tokenizer(models.BPE(vocabulary, _MERGES, unk_token="<unk>", **options))
        tokenizer.normalizer = next(normalizers)
        tokenizer.pre_tokenizer, tokenizer.decoder = next(ends)
        options = dict(zip(["single_word", "lstrip", "rstrip", "normalized"], flags, strict=True))
        tokenizer.add_special_tokens([AddedToken("<s>", **options)])
        tokenizer.add_tokens([AddedToken("<b>", **options)])
        if flags[-1]:
            begin = ("<s>", tokenizer.token_to_id("<s>"))
            template = processors.TemplateProcessing(single="<s> $A", special_tokens=[begin])
            tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
        yield f"{tokenizer.to_str()}\0{_TEXT}".encode()
