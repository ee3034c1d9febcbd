"""The limits of docs/limits.md, on a server under a memory cap.

At a limit a request is served. Past it, by one or by as much as a request can hold, it is refused
with the cause, and the server goes on.
"""

import json
import re
import resource
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import grpc
import pytest
from tokenizers import Tokenizer

from bench.server import serve
from bench.tiny_models import TOKENIZER_SIZE, TinyModel, write_model
from tests.server.harness import failure_of
from tests.server.http.clients import connect, http_client, response_on

KIB = 1 << 10
MIB = 1 << 20
HEADROOM_BYTES = 768 * MIB  # beyond what the idle server holds
CONTEXT_TOKENS = 64
VOCAB_SIZE = 1100  # room for more ids than logit_bias takes

# It does as much work as its kwargs ask for, and gives a short prompt whatever the messages hold.
TEMPLATE = """
{%- for _ in range(items | default(0)) %}{% endfor %}
{%- set kib, thousand = 'a' * 1024, range(1000) %}
{%- for _ in range(thousands | default(0)) %}{% for _ in thousand %}{% endfor %}{% endfor %}
{%- for _ in range(built | default(0)) %}{% set mib = kib * 1024 %}{% endfor %}
{%- for _ in range(printed | default(0)) %}{{ kib * 1024 }}{% endfor %}
{%- macro descend(levels) %}{% if levels %}{{ descend(levels - 1) }}{% endif %}{% endmacro %}
{{- descend(levels | default(0)) }}{{ messages | length }}"""

MESSAGE = {"role": "user", "content": "Hi"}


@pytest.fixture(scope="module")
def capped(build_dir, device, tmp_path_factory):
    model = TinyModel(vocab_size=VOCAB_SIZE, max_positions=CONTEXT_TOKENS)
    folder = write_model(tmp_path_factory.mktemp("limits"), model)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_tokens([f"<{number}>" for number in range(TOKENIZER_SIZE, VOCAB_SIZE)])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    flags = ["--model", folder, "--device", device, "--cpu-threads", 1, "--kv-cache-tokens", 4096]
    with serve(build_dir, [*flags, "--speculative-config.method", "ngram"]) as server:
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        cap = int(re.search(r"VmData:\s+(\d+)", status)[1]) * KIB + HEADROOM_BYTES
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (cap, cap))
        yield server


@pytest.fixture(autouse=True)
def goes_on_serving(capped):
    def reply():
        return capped.client.generate(
            prompt="The", sampling={"seed": 1}, stopping={"max_tokens": 4}
        )

    before = reply()
    yield
    assert reply().token_ids == before.token_ids


def generate(server, stopping=(), **fields):
    prompt = {} if fields.keys() & {"prompt", "tokens", "chat"} else {"prompt": "The"}
    server.client.generate(stopping={"max_tokens": 1, **dict(stopping)}, **prompt, **fields)


def chat(server, messages=(MESSAGE,), kwargs="{}"):
    generate(server, chat={"messages": messages, "chat_template_kwargs": kwargs})


def complete(server, **fields):
    path = "chat/completions" if "messages" in fields else "completions"
    prompt = {} if "messages" in fields else {"prompt": "The"}
    return post(server, json.dumps({"max_tokens": 1} | prompt | fields, separators=",:"), path)


def post(server, body, path="completions"):
    with http_client(server) as http:
        return http.post(f"/v1/{path}", content=body, headers={"content-type": "application/json"})


def nested(depth):
    return '{"a":' * depth + "0" + "}" * depth


def chat_nested(server, depth):
    body = json.dumps({"messages": [MESSAGE], "max_tokens": 1, "chat_template_kwargs": None})
    return post(server, body.replace("null", nested(depth - 1)), "chat/completions")


def said(total_bytes):
    return [{"role": "user", "content": "a" * (total_bytes - len("user"))}]


@dataclass(frozen=True)
class Limit:
    most: int
    far_past: int
    words: str  # a pattern for the refusal
    send: Callable  # (server, amount)


GRPC_LIMITS = {
    "text": Limit(8 * MIB, 15 * MIB, "text.*8388608", lambda s, n: s.client.tokenize("a" * n)),
    "prompt_tokens": Limit(
        CONTEXT_TOKENS - 1,
        4 * MIB,
        "max_model_len",
        lambda s, n: generate(s, tokens={"ids": [1] * n}),
    ),
    "prompt_text": Limit(
        CONTEXT_TOKENS - 1, 8 * MIB, "max_model_len", lambda s, n: generate(s, prompt="~" * n)
    ),
    "prediction": Limit(
        CONTEXT_TOKENS,
        15 * MIB,
        "prediction",
        lambda s, n: generate(s, speculation={"prediction": "~" * n}),
    ),
    "request_id": Limit(
        256, 15 * MIB, "request_id.*256", lambda s, n: generate(s, request_id="a" * n)
    ),
    "stop_strings": Limit(
        64, 5 * MIB, "stop.*(64|fields)", lambda s, n: generate(s, {"stop": ["a"] * n})
    ),
    "stop_bytes": Limit(KIB, 15 * MIB, "stop.*1024", lambda s, n: generate(s, {"stop": ["a" * n]})),
    "logit_bias": Limit(
        1024,
        100_000,
        "logit_bias.*(1024|fields)",
        lambda s, n: generate(s, sampling={"logit_bias": dict.fromkeys(range(n), 1)}),
    ),
    "logprobs": Limit(20, 2**31 - 1, "logprobs.*20", lambda s, n: generate(s, logprobs=n)),
    "detokenize": Limit(MIB, 4 * MIB, "ids.*1048576", lambda s, n: s.client.detokenize([1] * n)),
    "messages": Limit(
        10_000, 100_000, "messages.*10000|131072 fields", lambda s, n: chat(s, [MESSAGE] * n)
    ),
    "message_bytes": Limit(8 * MIB, 15 * MIB, "messages.*8388608", lambda s, n: chat(s, said(n))),
    "kwargs_bytes": Limit(
        MIB, 15 * MIB, "kwargs.*1048576", lambda s, n: chat(s, kwargs="{}".ljust(n))
    ),
    "kwargs_depth": Limit(32, 100_000, "kwargs.*32", lambda s, n: chat(s, kwargs=nested(n))),
    "range": Limit(100_000, 10**12, "range", lambda s, n: chat(s, kwargs=f'{{"items": {n}}}')),
}

HTTP_LIMITS = {
    "depth": Limit(
        32,
        MIB,
        "deeper than 32",
        chat_nested,
    ),
    "prompt_tokens": Limit(
        CONTEXT_TOKENS - 1, 2_000_000, "max_model_len", lambda s, n: complete(s, prompt=[1] * n)
    ),
    "prompts": Limit(256, MIB, "prompt.*256", lambda s, n: complete(s, prompt=["a"] * n)),
    "choices": Limit(256, 10**9, "n .*256", lambda s, n: complete(s, n=n)),
    "stop_strings": Limit(64, MIB, "stop.*64", lambda s, n: complete(s, stop=["a"] * n)),
    "stop_bytes": Limit(KIB, 15 * MIB, "stop.*1024", lambda s, n: complete(s, stop="a" * n)),
    "stop_token_ids": Limit(
        1024, MIB, "stop_token_ids.*1024", lambda s, n: complete(s, stop_token_ids=[1] * n)
    ),
    "logit_bias": Limit(
        1024,
        100_000,
        "logit_bias.*1024",
        lambda s, n: complete(s, logit_bias=dict.fromkeys(range(n), 1)),
    ),
    "messages": Limit(
        10_000, 400_000, "messages.*10000", lambda s, n: complete(s, messages=[MESSAGE] * n)
    ),
    "message_bytes": Limit(
        8 * MIB, 15 * MIB, "messages.*8388608", lambda s, n: complete(s, messages=said(n))
    ),
    "parts": Limit(
        10_000,
        400_000,
        "content.*10000",
        lambda s, n: complete(
            s, messages=[{"role": "user", "content": [{"type": "text", "text": "a"}] * n}]
        ),
    ),
}


@pytest.mark.parametrize("name", GRPC_LIMITS)
def test_grpc_limit(capped, name):
    limit = GRPC_LIMITS[name]
    limit.send(capped, limit.most)
    for amount in (limit.most + 1, limit.far_past):
        code, details = failure_of(lambda amount=amount: limit.send(capped, amount))
        assert code == grpc.StatusCode.INVALID_ARGUMENT, details
        assert re.search(limit.words, details)


@pytest.mark.parametrize("name", HTTP_LIMITS)
def test_http_limit(capped, name):
    limit = HTTP_LIMITS[name]
    served = limit.send(capped, limit.most)
    assert served.status_code == 200, served.text
    for amount in (limit.most + 1, limit.far_past):
        refused = limit.send(capped, amount)
        assert refused.status_code == 400, refused.text
        assert re.search(limit.words, refused.json()["error"]["message"])


# What an expression costs is the interpreter's business, so these limits are not met exactly.
@pytest.mark.parametrize(
    ("key", "served", "refused", "words"),
    [
        ("thousands", 1000, 100_000, "steps"),
        ("built", 100, 100_000, "bytes"),
        ("printed", 0, 17, "16777216"),
        ("levels", 100, 10**9, "deep"),
    ],
)
def test_template_work(capped, key, served, refused, words):
    chat(capped, kwargs=json.dumps({key: served}))
    code, details = failure_of(lambda: chat(capped, kwargs=json.dumps({key: refused})))
    assert code == grpc.StatusCode.INVALID_ARGUMENT
    assert words in details
    response = complete(capped, messages=[MESSAGE], chat_template_kwargs={key: refused})
    assert response.status_code == 400
    assert words in response.json()["error"]["message"]


def test_size_of_a_grpc_message(capped):
    code, details = failure_of(lambda: generate(capped, prompt="a" * 16 * MIB))
    assert code == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert str(16 * MIB) in details


GENERATE = "outrider.v1.Generation/Generate"
METHODS = [
    GENERATE,
    *(f"outrider.v1.Generation/{name}" for name in ("Tokenize", "Detokenize", "GetServerInfo")),
    *(f"grpc.health.v1.Health/{name}" for name in ("Check", "Watch")),
    "grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
]


def refusal_of_bytes(server, method, request: bytes, code="INVALID_ARGUMENT", **options):
    call = server.client.channel.unary_stream(f"/{method}")
    status, details = failure_of(lambda: list(call(request, timeout=60, **options)))
    assert status.name == code, details
    return details


def test_fields_in_a_grpc_message(capped):
    """An empty one takes two bytes on the wire, and many times that once it is parsed."""
    chat_of_14_mib = b"\x22\x80\x80\x80\x07"
    empty_messages = chat_of_14_mib + b"\x0a\x00" * 7 * MIB
    assert "messages takes" in refusal_of_bytes(capped, GENERATE, empty_messages)
    assert "not a valid GenerateRequest" in refusal_of_bytes(capped, GENERATE, chat_of_14_mib)


@pytest.mark.parametrize("method", METHODS)
def test_unknown_fields_in_any_grpc_message(capped, method):
    assert "unknown field takes" in refusal_of_bytes(capped, method, b"\x9a\x06\x00" * 5 * MIB)
    assert "not a valid" in refusal_of_bytes(capped, method, b"\x9a\x06\x05")


@pytest.mark.parametrize("compression", [grpc.Compression.Gzip, grpc.Compression.Deflate])
def test_a_compressed_grpc_message_counts_as_inflated(capped, compression):
    prompt = b"\x0a\x80\x80\x01" + b"a b " * 4 * KIB
    tokenize = capped.client.channel.unary_unary("/outrider.v1.Generation/Tokenize")
    assert tokenize(prompt, compression=compression) == tokenize(prompt)
    for method in METHODS:
        details = refusal_of_bytes(
            capped, method, bytes(16 * MIB + 1), "RESOURCE_EXHAUSTED", compression=compression
        )
        assert f"inflates to more than {16 * MIB}" in details


def test_a_grpc_message_that_would_inflate_past_the_memory_cap(capped):
    options = {"code": "RESOURCE_EXHAUSTED", "compression": grpc.Compression.Gzip}
    assert "inflates" in refusal_of_bytes(capped, GENERATE, bytes(HEADROOM_BYTES), **options)


def test_size_of_an_http_body(capped):
    body = json.dumps({"prompt": "The", "max_tokens": 1}).ljust(16 * MIB)
    assert post(capped, body).status_code == 200
    for announced in (16 * MIB + 1, 1 << 40):
        with connect(capped) as connection:
            connection.sendall(
                b"POST /v1/completions HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n"
                % announced
            )
            assert response_on(connection).status == 413


def test_size_of_an_http_head(capped):
    with http_client(capped) as http:
        assert http.get("/health", headers={"x-padding": "a" * 31 * KIB}).status_code == 200
        assert http.get("/health", headers={"x-padding": "a" * 33 * KIB}).status_code == 431


def test_values_in_an_http_body(capped):
    """Empty objects take the most memory for their bytes."""
    parsed = complete(capped, stop=[{}] * 1_000_000)
    assert "stop" in parsed.json()["error"]["message"]
    refused = complete(capped, stop=[{}] * 5_000_000)
    assert refused.status_code == 400
    assert "2097152 values" in refused.json()["error"]["message"]


def test_copies_of_an_http_body(capped):
    body = json.dumps({"prompt": "The", "max_tokens": 1, "n": 64})
    assert post(capped, body.ljust(MIB)).status_code == 200
    refused = post(capped, body.ljust(MIB + 1))
    assert refused.status_code == 400
    assert "size of the body" in refused.json()["error"]["message"]
