"""SentencePiece-style tokenizers, trained here with the pipelines of Llama 2 and Mistral."""

import itertools
import json
import random

import pytest
from tokenizers import AddedToken, decoders, models
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

from bench.text.pipelines import BYTE_TOKENS, sentencepiece_decoder
from tests.server.harness import update_json
from tests.server.text.corpus import CORPUS, PROSE, random_strings
from tests.server.text.sentencepiece_style import SPECIAL, llama2, mistral

FRAGMENTS = (*SPECIAL, "▁", "▁▁", "<0x41>", " <s> ", "the")
SCHEMES = ["always", "first", "never"]


def check(parity, tokenizer, count=300):
    """Compares the ids of texts, and the text of those ids and of whole characters in any order."""
    file = parity.save(tokenizer)
    encoded = parity.check_ids(file, CORPUS + random_strings(count, seed=1, fragments=FRAGMENTS))
    vocabulary = tokenizer.get_vocab()
    whole = sorted(i for token, i in vocabulary.items() if token not in BYTE_TOKENS[0x80:])
    spaces = [vocabulary[token] for token in ("▁", "▁▁", "<s>", "<0x20>") if token in vocabulary]
    rng = random.Random(2)
    scrambled = [rng.choices(spaces, k=i % 4) + rng.choices(whole, k=i % 7) for i in range(count)]
    parity.check_text(file, encoded + scrambled)


@pytest.mark.parametrize("make", [llama2, mistral])
def test_model_pipelines(parity, make):
    check(parity, make(), count=3000)


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("split", [False, True])
def test_metaspace(parity, scheme, split):
    tokenizer = mistral(byte_fallback=False)
    tokenizer.pre_tokenizer = pre.Metaspace(prepend_scheme=scheme, split=split)
    tokenizer.decoder = decoders.Metaspace(prepend_scheme=scheme, split=split)
    check(parity, tokenizer)


BEFORE_METASPACE = {
    "strip": (norm.Strip(), []),
    "nfkc": (norm.NFKC(), []),
    "prepend": (norm.Prepend("e"), []),
    "deletion": (norm.Replace("\n", ""), []),
    "digits": (None, [pre.Digits(individual_digits=True)]),
    "removed_delimiter": (None, [pre.Split("\n", "removed")]),
}


@pytest.mark.parametrize("name", BEFORE_METASPACE)
def test_only_the_very_start_is_first(parity, name):
    tokenizer = mistral()
    tokenizer.normalizer, steps = BEFORE_METASPACE[name]
    tokenizer.pre_tokenizer = pre.Sequence([*steps, tokenizer.pre_tokenizer])
    tokenizer.add_tokens([AddedToken("the", normalized=True)])
    check(parity, tokenizer)


def test_metaspace_as_older_versions_wrote_it(parity):
    file = parity.save(mistral())
    old = {"type": "Metaspace", "replacement": "▁", "add_prefix_space": True}
    update_json(file, pre_tokenizer=old)
    parity.check_ids(file, CORPUS + random_strings(300, seed=1, fragments=FRAGMENTS))


def test_special_tokens_that_are_normalized(parity):
    """Only ids: Hugging Face fails to skip a special token whose text the normaliser changed."""
    tokenizer = llama2()
    tokenizer.add_special_tokens(
        [AddedToken("<pad>", normalized=True), AddedToken("<s>", normalized=True)]
    )
    texts = random_strings(300, seed=1, fragments=(*FRAGMENTS, "<pad>"))
    parity.check_ids(parity.save(tokenizer), texts)


DECODERS = {
    "two_spaces": sentencepiece_decoder(stripped_spaces=2),
    "no_strip": decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    ),
    "metaspace_then_bytes": decoders.Sequence([decoders.Metaspace(), decoders.ByteFallback()]),
}


@pytest.mark.parametrize("name", DECODERS)
def test_decoders(parity, name):
    tokenizer = mistral()
    tokenizer.decoder = DECODERS[name]
    check(parity, tokenizer)


@pytest.mark.parametrize("fuse", [False, True])
@pytest.mark.parametrize("byte_tokens", [[], BYTE_TOKENS[:0xE0]], ids=["no_bytes", "some_bytes"])
def test_characters_without_bytes_are_unknown(parity, fuse, byte_tokens):
    check(parity, mistral(byte_tokens, fuse_unk=fuse))


def test_a_megabyte_as_one_word(parity):
    parity.check_ids(parity.save(mistral()), ["the " * 2**17 + "ha" * 2**18, " " * 30_000])


@pytest.mark.parametrize("seed", range(3))
def test_merges_in_any_order(parity, seed):
    """A converted vocabulary has every way to make a token: a merge can enable an earlier one."""
    rng = random.Random(seed)
    words = ["".join(each) for size in range(1, 6) for each in itertools.product("ab", repeat=size)]
    merges = [(word[:cut], word[cut:]) for word in words for cut in range(1, len(word))]
    tokenizer = mistral()
    tokenizer.model = models.BPE(
        {word: i for i, word in enumerate(SPECIAL + words)}, rng.sample(merges, 100)
    )
    texts = ["".join(rng.choices("ab", [1, 1 + i % 9], k=20 * i)) for i in range(100)]
    parity.check_ids(parity.save(tokenizer), texts)


def test_bytes_that_form_no_character_spare_their_neighbours(parity):
    """Hugging Face replaces the whole run of bytes, which a stream has partly sent by then."""
    rng = random.Random(3)
    parts = [b"\n", "한".encode(), "🙂".encode(), b"\xe4\xb8", b"\xf0", b"\x80", b"\xff"]
    runs = [b"".join(rng.choices(parts, k=6)) for _ in range(200)]
    ids = [[len(SPECIAL) + byte for byte in run] for run in runs]
    texts = [text for text, _ in parity.ours(parity.save(mistral()), ids)]
    assert texts == [run.decode(errors="replace") for run in runs]


@pytest.mark.parametrize(
    "decoder",
    [sentencepiece_decoder(), DECODERS["metaspace_then_bytes"]],
    ids=["strip", "metaspace"],
)
def test_a_reply_continues_its_prompt(parity, decoder):
    """The pieces are what the reply adds to the prompt's text, wherever a text is cut in two."""
    tokenizer = mistral()
    tokenizer.decoder = decoder
    requests, expected = [], []
    for ids in (tokenizer.encode(text).ids for text in PROSE):
        for cut in range(len(ids)):
            prompt = tokenizer.decode(ids[:cut])
            if "\ufffd" not in prompt:
                requests.append({"prompt": ids[:cut], "reply": ids[cut:]})
                expected.append(tokenizer.decode(ids).removeprefix(prompt))
    assert sum(text.startswith(" ") for text in expected) > 20
    assert ["".join(pieces) for pieces in parity.ours(parity.save(tokenizer), requests)] == expected


def test_a_character_is_sent_with_its_last_byte(parity):
    reply = [len(SPECIAL) + byte for byte in "\n🙂".encode()]
    answers = parity.ours(parity.save(mistral()), [{"prompt": [], "reply": reply}])
    assert answers == [["\n", "", "", "", "🙂", ""]]


def test_file_saved_by_transformers(parity, tmp_path):
    from transformers import LlamaTokenizer

    model = json.loads(mistral().to_str())["model"]
    reference = LlamaTokenizer(
        vocab=model["vocab"], merges=list(map(tuple, model["merges"])), add_bos_token=True
    )
    reference.save_pretrained(tmp_path)
    encoded = parity.check_ids(tmp_path / "tokenizer.json", CORPUS)
    assert encoded == [reference.encode(text) for text in CORPUS]
    parity.check_text(tmp_path / "tokenizer.json", encoded)
