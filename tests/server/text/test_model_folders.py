"""A folder's tokenizer files together give the ids and text that Transformers gives."""

import json
import random

import pytest
from tokenizers import AddedToken
from transformers import AutoTokenizer

from tests.server.text.byte_level import o200k_harmony, qwen
from tests.server.text.corpus import CORPUS, random_strings
from tests.server.text.sentencepiece_style import gemma4

SPELLINGS = ("<a>", "<b>", "<|c|>", "[d]", "<e>", "the", "~")
FLAGS = ("lstrip", "rstrip", "normalized", "special")


def write_json(file, content):
    file.write_text(json.dumps(content, sort_keys=True))


def check_folder(parity, config):
    config["tokenizer_class"] = "PreTrainedTokenizerFast"
    write_json(parity.folder / "tokenizer_config.json", config)
    reference = AutoTokenizer.from_pretrained(parity.folder)
    texts = [" ".join(SPELLINGS), *random_strings(20, seed=3, fragments=SPELLINGS)]
    ids = [reference.encode(text) for text in texts]
    assert [answer[1] for answer in parity.ours(parity.folder, texts)] == ids, config
    decoded = [[reference.decode(i, skip_special_tokens=s) for s in (False, True)] for i in ids]
    assert parity.ours(parity.folder, ids) == decoded, config
    return ids


def test_a_token_that_only_the_config_lists(parity):
    tokenizer = qwen()
    parity.save(tokenizer)
    new_id = tokenizer.get_vocab_size()
    ids = check_folder(parity, {"added_tokens_decoder": {new_id: {"content": "<a>"}}})
    assert ids[0][0] == new_id


@pytest.mark.parametrize("make", [gemma4, o200k_harmony])
def test_the_folders_of_gemma_4_and_gpt_oss(parity, make):
    make().save_pretrained(parity.folder)
    reference = AutoTokenizer.from_pretrained(parity.folder)
    cases = ("HTTPServer", "McDonald'S", "ǅungla", "aB'LL", "ʰA\u0301", "1234567", "?!\n//", "▁ ")
    fragments = (*reference.get_added_vocab(), *cases)
    texts = [*CORPUS, *random_strings(1000, seed=4, fragments=fragments)]
    ids = [reference.encode(text) for text in texts]
    assert [answer[1] for answer in parity.ours(parity.folder, texts)] == ids
    decoded = [[reference.decode(i, skip_special_tokens=s) for s in (False, True)] for i in ids]
    assert parity.ours(parity.folder, ids) == decoded


@pytest.mark.parametrize("seed", range(24))
def test_random_folders(parity, seed):
    rng = random.Random(seed)

    def flags():
        return {flag: rng.random() < 0.4 for flag in FLAGS}

    def some():
        return rng.sample(SPELLINGS, rng.randint(0, 3))

    def named():
        names = ("eos_token", "pad_token", "bos_token", "image_token")
        return dict(zip(names, some(), strict=False))

    tokenizer = qwen()
    tokenizer.add_tokens([AddedToken(spelling, **flags()) for spelling in some()])
    parity.save(tokenizer)
    first_id = tokenizer.get_vocab_size()
    config = named() | {"additional_special_tokens": some(), "add_bos_token": True}
    if seed % 2:
        listed = enumerate(some(), first_id)
        config["added_tokens_decoder"] = {i: {"content": text, **flags()} for i, text in listed}
    write_json(parity.folder / "special_tokens_map.json", named())
    new = [spelling for spelling in some() if tokenizer.token_to_id(spelling) is None]
    write_json(parity.folder / "added_tokens.json", {s: i for i, s in enumerate(new, first_id)})
    check_folder(parity, config)
