"""A model like Mistral 7B v0.1, with a sliding window and a SentencePiece-style tokenizer."""

import re

import pytest

from bench.server import serve
from bench.tiny_models import TinyModel, write_model
from tests.server.harness import update_json
from tests.server.text.sentencepiece_style import mistral

WINDOW_TOKENS = 48


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    tokenizer = mistral()
    model = TinyModel(
        architecture="mistral", vocab_size=tokenizer.get_vocab_size(), sliding_window=WINDOW_TOKENS
    )
    written = write_model(tmp_path_factory.mktemp("mistral"), model)
    tokenizer.save(str(written / "tokenizer.json"))
    update_json(written / "tokenizer_config.json", eos_token="</s>")
    return written


def test_a_reply_keeps_its_first_space_and_runs_past_the_window(build_dir, device, folder):
    tokenizer = mistral()
    prompt = "The ferry leaves"
    word = min(token for token in tokenizer.get_vocab() if re.fullmatch("▁[a-z]+", token))
    one_word = {"temperature": 0, "logit_bias": {tokenizer.token_to_id(word): 100}}
    flags = ["--model", folder, "--device", device, "--kv-cache-tokens", 1024]
    with serve(build_dir, flags) as server:
        stopping = {"max_tokens": 4 * WINDOW_TOKENS}
        reply = server.client.generate(prompt=prompt, sampling=one_word, stopping=stopping)
    assert reply.finish_reason == "length"
    assert reply.text == word.replace("▁", " ") * 4 * WINDOW_TOKENS


def test_a_chats_reply_starts_as_transformers_decodes_it(build_dir, device, folder, tmp_path):
    tokenizer = mistral()
    word = min(token for token in tokenizer.get_vocab() if re.fullmatch("▁[a-z]+", token))
    one_word = {"temperature": 0, "logit_bias": {tokenizer.token_to_id(word): 100}}
    (template := tmp_path / "template.jinja").write_text("{{ messages[0].content }}")
    flags = ["--model", folder, "--device", device, "--chat-template", template]
    with serve(build_dir, [*flags, "--kv-cache-tokens", 1024]) as server:
        chat = {"messages": [{"role": "user", "content": "The ferry leaves"}]}
        reply = server.client.generate(chat=chat, sampling=one_word, stopping={"max_tokens": 2})
    assert reply.text == tokenizer.decode(reply.token_ids) == f"{word[1:]} {word[1:]}"


def test_truncation_keeps_the_first_token_that_the_tokenizer_adds(build_dir, device, folder):
    prompt, reference = "The ferry leaves at noon", mistral()
    whole = reference.encode(prompt).ids
    reference.enable_truncation(4, direction="left")
    with serve(build_dir, ["--model", folder, "--device", device]) as server:
        for side, expected in (("UNSPECIFIED", reference.encode(prompt).ids), ("LEFT", whole[-4:])):
            fields = {"truncate_prompt_tokens": 4, "truncation_side": f"TRUNCATION_SIDE_{side}"}
            parts = server.client.stream(
                prompt=prompt, stopping={"max_tokens": 1}, return_prompt_token_ids=True, **fields
            )
            assert [token for part in parts for token in part.prompt_token_ids] == expected
    assert reference.encode(prompt).ids == [whole[0], *whole[-3:]]
