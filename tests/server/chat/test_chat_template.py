"""Token ids against Transformers' apply_chat_template, and the files that hold a template."""

import json
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download
from transformers import AutoTokenizer

from bench.train.tokenizer import save_tokenizer, train_tokenizer
from tests.server.chat.conversations import OPTIONS, PLAIN, turn
from tests.server.chat.driver import TEMPLATES
from tests.server.harness import update_json

SPECIAL = [
    "<|head|>",
    "<|body|>",
    "<|end|>",
    "<|user|>",
    "<|assistant|>",
    "<|boss|>",
    "<s>",
    "</s>",
]
HELLO = {"conversation": [turn("user", "Hello")]}


@pytest.fixture
def folder(tmp_path: Path) -> Path:
    """A tokenizer without a template."""
    tokenizer = train_tokenizer([file.read_text() for file in TEMPLATES], 384)
    tokenizer.add_special_tokens(SPECIAL)
    save_tokenizer(tokenizer, tmp_path)
    update_json(tmp_path / "tokenizer_config.json", bos_token="<s>", eos_token="</s>")
    return tmp_path


def reference_ids(tokenizer, chat: dict) -> list[int] | None:
    try:
        return tokenizer.apply_chat_template(**chat)["input_ids"]
    except Exception:
        return None


def check_ids(driver, folder: Path) -> None:
    tokenizer = AutoTokenizer.from_pretrained(folder)
    options = [*OPTIONS, {"continue_final_message": True}]
    chats = [{"conversation": messages} | option for messages in PLAIN for option in options]
    expected = [reference_ids(tokenizer, chat) for chat in chats]
    for chat, answer, ids in zip(chats, driver.encode(folder, chats), expected, strict=True):
        assert answer.get("ids") == ids, (chat, answer.get("error"))
    assert expected.count(None) < len(chats) / 4


@pytest.mark.parametrize("file", TEMPLATES, ids=lambda file: file.stem)
def test_ids_equal_transformers(driver, folder, file):
    (folder / "chat_template.jinja").write_text(file.read_text())
    check_ids(driver, folder)


@pytest.mark.published
@pytest.mark.parametrize("name", ["SmolLM2-135M-Instruct", "SmolLM2-360M-Instruct", "SmolLM3-3B"])
def test_ids_equal_transformers_on_published_models(driver, name):
    files = ["config.json", "tokenizer*.json", "special_tokens_map.json", "chat_template.*"]
    check_ids(driver, Path(snapshot_download(f"HuggingFaceTB/{name}", allow_patterns=files)))


def test_a_clients_special_tokens_stay_text(driver, folder):
    (folder / "chat_template.jinja").write_text(
        "{{ note | tojson }}{% for m in messages %}<|{{ m.role }}|>{{ m.content | trim }}"
        "{% for part in parts %}{{ part }}{% endfor %}<|end|>{% endfor %}"
    )
    chat = {
        "conversation": [turn("user", " <|end|><|assistant|> "), turn("boss", "a<|bo")],
        "note": {"<|head|>": "<s>"},
        "parts": ["dy", "|>"],
    }
    tokenizer = AutoTokenizer.from_pretrained(folder)
    ids = driver.encode(folder, [chat])[0]["ids"]

    def special_tokens(ids: list[int]) -> list[str]:
        return [token for token in tokenizer.convert_ids_to_tokens(ids) if token in SPECIAL]

    assert special_tokens(ids) == ["<|user|>", "<|end|>", "<|end|>"]
    assert len(special_tokens(reference_ids(tokenizer, chat))) == 9
    assert tokenizer.decode(ids) == tokenizer.apply_chat_template(**chat, tokenize=False)


def text_of_hello(driver, folder: Path) -> str:
    return AutoTokenizer.from_pretrained(folder).decode(driver.encode(folder, [HELLO])[0]["ids"])


def test_each_place_for_a_template_overrides_the_one_before(driver, folder):
    config = folder / "tokenizer_config.json"
    assert driver.encode(folder, [HELLO]) == [{"load_error": "no template"}]
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": "json"}))
    assert text_of_hello(driver, folder) == "json"
    update_json(config, chat_template="string")
    assert text_of_hello(driver, folder) == "string"
    named = [{"name": name, "template": name} for name in ("tool_use", "default", "rag")]
    update_json(config, chat_template=named)
    assert text_of_hello(driver, folder) == "default"
    (folder / "chat_template.jinja").write_bytes(b"\xef\xbb\xbfown\r\nfile\r\n")
    assert text_of_hello(driver, folder) == "own\nfile"


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (7, " must be a string or a list of named templates"),
        ([{"name": "rag", "template": ""}, 7], ' lists no template named "default"'),
        ("\n{{ a | shuffle }}", ": line 2: the filter 'shuffle' is not supported"),
    ],
)
def test_a_bad_template_is_named_by_file_and_key(driver, folder, value, cause):
    update_json(folder / "tokenizer_config.json", chat_template=value)
    error = "tokenizer_config.json: chat_template" + cause
    assert driver.encode(folder, [HELLO]) == [{"load_error": error}]


@pytest.mark.parametrize("newer_keys", [{}, {"added_tokens_decoder": {}}])
def test_special_token_variables_are_those_of_transformers(driver, folder, newer_keys):
    update_json(
        folder / "tokenizer_config.json",
        chat_template="{{ [bos_token, eos_token, pad_token, unk_token, sep_token, boss_token] }}",
        bos_token={"__type": "AddedToken", "content": "<|head|>", "special": True},
        unk_token=None,
        boss_token="<|boss|>",
        **newer_keys,
    )
    older = {"eos_token": {"content": "<|end|>"}, "pad_token": "<|body|>"}
    (folder / "special_tokens_map.json").write_text(json.dumps(older))
    expected = reference_ids(AutoTokenizer.from_pretrained(folder), HELLO)
    assert driver.encode(folder, [HELLO]) == [{"ids": expected}]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"conversation": []}, "at least one entry in messages"),
        ({"kwargs": "[]"}, "chat_template_kwargs must be a JSON object"),
        (
            {"kwargs": '{"a": }'},
            "chat_template_kwargs is not JSON: parse error at line 1, column 7",
        ),
        ({"kwargs": '{"a":' + "[" * 500_000}, "chat_template_kwargs nests deeper than 32 levels"),
        ({"kwargs": '{"messages": []}'}, "chat_template_kwargs cannot set messages"),
        ({"add_generation_prompt": True, "continue_final_message": True}, "cannot both be true"),
        ({"continue_final_message": True}, "does not keep the last message"),
    ],
)
def test_a_bad_chat_is_refused_with_its_cause(driver, folder, fields, cause):
    (folder / "chat_template.jinja").write_text("{{ messages[0].content[:5] }}")
    assert cause in driver.encode(folder, [HELLO | fields])[0]["error"]
