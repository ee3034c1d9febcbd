"""Bad and unsupported requests get OpenAI's error object, with the cause."""

import json
import random

import pytest

from bench.tiny_models import TOKENIZER_SIZE
from tests.server.harness import CONTEXT_TOKENS, invalid_requests

TEXT, CHAT = "/v1/completions", "/v1/chat/completions"
USER = {"role": "user", "content": "hi"}
VALID = {TEXT: {"prompt": "hi", "max_tokens": 1}, CHAT: {"messages": [USER], "max_tokens": 1}}
VALID |= {"/v1/messages": VALID[CHAT], "/v1/responses": {"input": "hi", "max_output_tokens": 1}}
NAMES = ["type", "text", "content", "role", "7", "include_usage", "function", "name", "format"]


def error_of(response, status):
    assert response.status_code == status, response.text
    error = response.json()["error"]
    assert error.keys() == {"message", "type", "param", "code"}
    return error


@pytest.mark.parametrize(
    ("path", "fields", "param"),
    [
        (TEXT, {"tools": [{"type": "function", "function": {"name": "f"}}]}, "tools"),
        (CHAT, {"tool_choice": "required"}, "tool_choice"),
        (CHAT, {"response_format": {"type": "xml"}}, "response_format.type"),
        (CHAT, {"guided_regex": "a+"}, "guided_regex"),
        (CHAT, {"prompt": "hi"}, "prompt"),
        (CHAT, {"top_logprobs": 2}, "top_logprobs"),
        (CHAT, {"messages": [USER | {"name": 1}]}, "messages[0].name"),
        (CHAT, {"messages": [USER, USER | {"role": "tool"}]}, "messages[1].tool_call_id"),
        (CHAT, {"messages": [{"role": "user"}]}, "messages[0].content"),
        (
            CHAT,
            {"messages": [USER | {"content": [{"type": "image_url"}]}]},
            "messages[0].content[0].type",
        ),
        (CHAT, {"messages": None}, "messages"),
        (CHAT, {"echo": "yes"}, "echo"),
        (TEXT, {"best_of": 2}, "best_of"),
        (TEXT, {"truncate_prompt_tokens": 0}, "truncate_prompt_tokens"),
        (TEXT, {"stream_options": {"include_usage": 1}}, "stream_options.include_usage"),
        (TEXT, {"temperature": "1"}, "temperature"),
        (TEXT, {"temperature": 1e300}, "temperature"),
        (TEXT, {"max_tokens": 2**32 + 1}, "max_tokens"),
        (TEXT, {"max_tokens": 1.5}, "max_tokens"),
        (TEXT, {"prompt": [1, "a"]}, "prompt[1]"),
        (TEXT, {"prompt": None}, "prompt"),
        (TEXT, {"logit_bias": {"the": 1}}, "logit_bias"),
        (TEXT, {"stop": ["a" * 1025]}, "stop[0]"),
        (TEXT, {"n": 0}, "n"),
        (TEXT, {"n": 200, "prompt": ["a", "b"]}, "n"),
        (TEXT, {"n": 200, "prompt": "a" * 400_000}, "n"),
        (TEXT, {"n": 64}, "n"),  # more than the queue holds, which no retry would mend
        (TEXT, {"top_p": 2}, "top_p"),
        (TEXT, {"repetition_penalty": 1e-38}, "repetition_penalty"),
        (TEXT, {"min_tokens": 1, "stop_token_ids": list(range(TOKENIZER_SIZE))}, "min_tokens"),
        (TEXT, {"prompt": ["hi", "🐎x" * 100_000]}, "prompt[1]"),
    ],
)
def test_a_field_is_named(http, path, fields, param):
    error = error_of(http.post(path, json=VALID[path] | fields), 400)
    assert (error["type"], error["param"]) == ("invalid_request_error", param)
    assert error["message"].startswith(param + " ")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"top_p": 2}, "top_p"),
        ({"prompt": [[1], [10**6]]}, "1000000"),
        ({"prompt": "🐎x" * 100_000}, "max_model_len"),
    ],
)
def test_the_request_path_refuses_with_a_status_too(http, stream, fields, words):
    response = http.post(TEXT, json=VALID[TEXT] | fields | {"stream": stream})
    assert words in error_of(response, 400)["message"]


def test_a_prompt_past_the_context_is_refused_as_clients_expect(http):
    error = error_of(http.post(TEXT, json={"prompt": [1] * CONTEXT_TOKENS}), 400)
    assert error["code"] == "context_length_exceeded"
    assert f"maximum context length is {CONTEXT_TOKENS} tokens" in error["message"]


def test_an_unknown_field_is_served_and_logged_once(http, chat_server):
    fields = {
        "chat_id": "secret",
        "store": True,
        "messages": [USER | {"name": "Ann", "a\nb": 1}] * 2,
    }
    for _ in range(2):
        assert http.post(CHAT, json=VALID[CHAT] | fields).status_code == 200
    log = chat_server.log()
    assert (log.count('"chat_id"'), log.count('"messages[].a?b"')) == (1, 1)
    assert "secret" not in log


def test_neutral_values_pass(http):
    neutral = {
        "tools": [],
        "tool_choice": "none",
        "response_format": {"type": "text"},
        "echo": False,
        "best_of": 1,
        "stop": [],
        "n": 1.0,
        "user": "someone",
        "temperature": None,
        "guided_json": None,
        "messages": [USER, {"role": "assistant", "content": "", "tool_calls": [], "refusal": None}],
    }
    assert http.post(CHAT, json=VALID[CHAT] | neutral).status_code == 200


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"", "not JSON"),
        (b'{"prompt": "hi",}', "line 1, column 17"),
        (b'{"prompt": "\xff"}', "UTF-8"),
        (b"[]", "the body must be an object"),
        (b"[" * 8_000_000, "deeper than 32"),
        (b'{"prompt": [' + b"1," * 3_000_000 + b"1]}", "more than 2097152 values"),
    ],
    ids=["empty", "comma", "bytes", "list", "deep", "wide"],
)
def test_bodies_that_are_no_request(http, body, words):
    assert words in error_of(http.post(TEXT, content=body), 400)["message"]


def test_refusals_are_counted(http, chat_server):
    before = invalid_requests(chat_server)
    for fields in ({"best_of": 2}, {"top_p": 2}):
        http.post(TEXT, json=VALID[TEXT] | fields)
    assert invalid_requests(chat_server) == before + 2


def test_brackets_in_a_string_are_not_nesting(http):
    assert http.post(TEXT, json={"prompt": '\\"' + "[" * 40, "max_tokens": 1}).status_code == 200


def test_a_stream_is_refused_whichever_of_its_prompts_is_at_fault(http):
    body = {"prompt": ["hi", "x " * 300_000], "stream": True, "max_tokens": 1}
    assert "max_model_len" in error_of(http.post(TEXT, json=body), 400)["message"]


def test_wrong_model_path_method_and_size(http):
    error = error_of(http.post(TEXT, json=VALID[TEXT] | {"model": "other"}), 404)
    assert error["code"] == "model_not_found"
    assert CHAT in error_of(http.post("/chat/completions%FF", json={}), 404)["message"]
    error_of(response := http.get(TEXT), 405)
    assert response.headers["allow"] == "POST"
    error_of(http.post("/health"), 405)
    error_of(http.post(TEXT, content=b" " * ((16 << 20) + 1)), 413)
    error_of(http.get("/health", headers={"Cookie": "a" * 40_000}), 431)


def test_any_value_in_any_field_is_served_or_refused(http):
    keys = "model prompt messages n seed stop stop_token_ids logit_bias logprobs top_logprobs top_k"
    keys += " prediction stream stream_options chat_template_kwargs min_tokens request_id"
    keys += " tools tool_choice response_format structured_outputs prompt_logprobs echo input text"
    keys += " reasoning reasoning_effort system thinking output_config stop_sequences"
    rng = random.Random(1)

    def value(depth):
        choices = [None, True, 0, 2, -1, 2**63, 2**70, 0.5, -1e39, "", "text", "content", "\0"]
        if depth < 3:
            names = rng.sample(NAMES, 2)
            choices += 3 * [[value(depth + 1)], {name: value(depth + 1) for name in names}]
        return rng.choice(choices)

    statuses = set()
    for _ in range(800):
        path = rng.choice(list(VALID))
        body = json.dumps(VALID[path] | {rng.choice(keys.split()): value(0)})
        statuses.add(status := http.post(path, content=body).status_code)
        assert status in (200, 400, 404), body
    assert {200, 400} <= statuses
