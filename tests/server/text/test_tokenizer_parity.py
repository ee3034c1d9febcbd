"""Every supported part of tokenizer.json, on tokenizers trained here."""

import itertools
import json

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, processors
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

from tests.server.text.byte_level import BEHAVIORS, llama3, qwen, then_bytes, trained
from tests.server.text.corpus import CORPUS, random_strings


@pytest.mark.parametrize("make", [llama3, qwen])
def test_model_pipelines(parity, make):
    parity.check(parity.save(make()), count=3000)


def test_merges_written_as_strings(parity):
    file = parity.save(qwen())
    content = json.loads(file.read_text())
    content["model"]["merges"] = [f"{left} {right}" for left, right in content["model"]["merges"]]
    file.write_text(json.dumps(content))
    parity.check(file)


NORMALIZERS = {
    "nfc": norm.NFC(),
    "nfd": norm.NFD(),
    "nfkc": norm.NFKC(),
    "nfkd": norm.NFKD(),
    "lowercase": norm.Lowercase(),
    "strip_left": norm.Strip(left=True, right=False),
    "strip_right": norm.Strip(left=False, right=True),
    "replace_string": norm.Replace(".", "[stop]"),
    "replace_regex": norm.Replace(Regex(r"\s{2,}|\d$"), " "),
    "prepend": norm.Prepend("▁"),
    "sequence": norm.Sequence([norm.Strip(), norm.Sequence([norm.Prepend("É"), norm.NFD()])]),
}


@pytest.mark.parametrize("name", NORMALIZERS)
def test_normalizers(parity, name):
    tokenizer = qwen()
    tokenizer.normalizer = NORMALIZERS[name]
    parity.check(parity.save(tokenizer), fragments=("<|im_end|>", "\u0301", "\u0323", "\u1161"))


@pytest.mark.parametrize("behavior", BEHAVIORS)
@pytest.mark.parametrize("invert", [False, True])
def test_split(parity, behavior, invert):
    for pattern in [" ", Regex(r"[\s\p{P}]"), Regex(r"\p{Ll}*"), Regex(r"^.|(?=e)|\d$")]:
        tokenizer = trained()
        tokenizer.pre_tokenizer = then_bytes(pre.Split(pattern, behavior, invert))
        parity.check_ids(parity.save(tokenizer), CORPUS + random_strings(100, seed=3))


PRE_TOKENIZERS = {
    "byte_level": pre.ByteLevel(add_prefix_space=False),
    "prefix_space": pre.ByteLevel(add_prefix_space=True),
    "each_digit": then_bytes(pre.Digits(individual_digits=True)),
    "numbers": pre.Sequence([pre.Digits(), pre.ByteLevel(add_prefix_space=True, use_regex=False)]),
    "after_byte_level": pre.Sequence([pre.ByteLevel(), pre.Digits(), pre.Split("Ġ", "isolated")]),
}


@pytest.mark.parametrize("name", PRE_TOKENIZERS)
def test_pre_tokenizers(parity, name):
    tokenizer = qwen()
    tokenizer.model = trained().model
    tokenizer.pre_tokenizer = PRE_TOKENIZERS[name]
    parity.check(parity.save(tokenizer))


@pytest.mark.parametrize("flags", list(itertools.product([False, True], repeat=4)), ids=str)
def test_added_tokens(parity, flags):
    options = dict(zip(["single_word", "lstrip", "rstrip", "normalized"], flags, strict=True))
    contents = ("<a>", "<a><b>", "<b", "Cat", "cats", "é", "a b", "日本", "\n\n!")
    tokenizer = trained()
    tokenizer.normalizer = norm.Sequence([norm.NFC(), norm.Lowercase()])
    tokenizer.add_tokens([AddedToken(content, **options) for content in contents])
    tokenizer.add_special_tokens([AddedToken("<s>", **options), "<A>"])
    parity.check(parity.save(tokenizer), fragments=(*contents, "<s>", "<A>", "CAT", "e\u0301", "_"))


def test_template_on_both_sides(parity):
    tokenizer = qwen()
    tokenizer.post_processor = processors.TemplateProcessing(
        single="open $A close open",
        special_tokens=[{"id": "open", "ids": [5, 6], "tokens": ["x", "y"]}, ("close", 7)],
    )
    parity.check(parity.save(tokenizer))


@pytest.mark.parametrize(("unknown", "fuse"), [(None, False), ("?", False), ("?", True)])
def test_bytes_that_the_vocabulary_lacks(parity, unknown, fuse):
    tokenizer = trained()
    vocabulary = {token: i for i, token in enumerate([*"?aehtĠ", "th", "the", "aa"])}
    merges = [("t", "h"), ("th", "e"), ("a", "a")]
    tokenizer.model = models.BPE(vocabulary, merges, unk_token=unknown, fuse_unk=fuse)
    parity.check(parity.save(tokenizer), fragments=("t\x04h", "the"))


def test_stored_truncation_and_padding_are_not_applied(parity):
    tokenizer = qwen()
    expected = [tokenizer.encode(text).ids for text in CORPUS]
    tokenizer.enable_truncation(8)
    tokenizer.enable_padding(length=8)
    assert [ids for ids, _ in parity.ours(parity.save(tokenizer), CORPUS)] == expected


def test_long_runs(parity):
    """A megabyte without a space, and runs that invite backtracking or deep recursion."""
    short = 30_000
    runs = [
        "ha" * 2**19,
        " " * short + "x",
        " \n" * short,
        "a" + "\u0301\u0323" * short,
        "<|im_" * short,
    ]
    parity.check_ids(parity.save(qwen()), runs)


def blocks_of_characters(context: str) -> list[str]:
    """Each code point of the planes with letters, bar the middle of the largest uniform runs."""
    spans = [(0, 0x3500), (0x4D00, 0x4F00), (0x9F00, 0xAD00), (0xD700, 0xD800), (0xF800, 0x20100),
             (0x2A600, 0x2A800), (0x2B700, 0x2B900), (0x2EB00, 0x2EF00), (0x2F800, 0x2FB00),
             (0x31300, 0x31400), (0x32300, 0x32400)]  # fmt: skip
    return [
        "".join(context.format(chr(point)) for point in range(start, start + 128))
        for first, end in spans
        for start in range(first, end, 128)
    ]


def bytes_only() -> Tokenizer:
    alphabet = sorted(pre.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({token: i for i, token in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = then_bytes()
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def test_class_of_every_character(parity):
    tokenizer = bytes_only()
    classes = [r"\s", r"\p{Lu}", r"\p{Ll}", r"\p{L}", r"\d", r"\p{N}", r"\p{M}", r"\p{P}", r"\p{S}"]
    # Each class becomes a control character of its own, which no later class matches.
    steps = [norm.Replace(Regex(name), chr(14 + i)) for i, name in enumerate(classes)]
    tokenizer.normalizer = norm.Sequence(steps)
    parity.check_ids(parity.save(tokenizer), blocks_of_characters("{}"))


@pytest.mark.parametrize("name", ["nfc", "nfkc", "lowercase"])
def test_normal_form_of_every_character(parity, name):
    tokenizer = bytes_only()
    tokenizer.normalizer = NORMALIZERS[name]
    # Any mark moves past one of these two, which have the highest and lowest combining class.
    context = "{}" if name == "lowercase" else "\u0345{}\u0334 "
    parity.check_ids(parity.save(tokenizer), blocks_of_characters(context))
