"""Crowds of the largest requests of each route, on a server under a memory cap.

Past the common limit some are refused or cut off, and the server goes on.
"""

import json
import os
import re
import resource
import select
import signal
import socket
from contextlib import ExitStack, closing, suppress
from http.client import IncompleteRead
from pathlib import Path

import pytest
from tokenizers import Tokenizer

from bench.probes import await_idle, metrics
from bench.server import serve
from bench.tiny_models import TOKENIZER_SIZE, TinyModel, write_model
from tests.server.bare_grpc import BareCall
from tests.server.harness import CONTEXT_TOKENS
from tests.server.http.clients import connect, http_client, response_on
from tests.server.processes import wait_for_ranks

MIB = 1 << 20
HEADROOM_BYTES = 768 * MIB
LONG_TOKEN, LONG_TOKEN_BYTES = TOKENIZER_SIZE, 1000
HI = [{"role": "user", "content": "Hi"}]
# Each zero takes two bytes here, and forty once it is parsed.
SCHEMA = {"type": "object", "examples": [0] * 400_000}


def status_of(server, key: str) -> int:
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(rf"{key}:\s+(\d+) kB", status)[1]) << 10


def has_thread_sanitizer(build_dir: Path) -> bool:
    return b"__tsan_init" in (build_dir / "outrider").read_bytes()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    model = TinyModel(layers=1, vocab_size=TOKENIZER_SIZE + 1, max_positions=CONTEXT_TOKENS)
    folder = write_model(tmp_path_factory.mktemp("crowds"), model)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_tokens(["w" * LONG_TOKEN_BYTES])
    tokenizer.save(str(folder / "tokenizer.json"))
    # It names the tools without writing them, so that their size is not that of the prompt.
    template = "{% for t in tools or [] %}{{ t.function.name }}{% endfor %}<tool_call>"
    (folder / "chat_template.jinja").write_text(template)
    return folder


@pytest.fixture
def capped(build_dir, device, folder):
    """A failed allocation may cost only a request, so the peak is checked too."""
    flags = ["--model", folder, "--device", device, "--cpu-threads", 1, "--rank-timeout", 600]
    with serve(
        build_dir, [*flags, "--max-num-seqs", 32, "--kv-cache-tokens", CONTEXT_TOKENS]
    ) as server:
        cap = status_of(server, "VmData") + HEADROOM_BYTES
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (cap, cap))
        Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")  # resets the peak
        before = status_of(server, "VmRSS")
        yield server
        if not has_thread_sanitizer(build_dir):  # whose shadow multiplies resident memory
            assert status_of(server, "VmHWM") - before < HEADROOM_BYTES * 0.85
        await_idle(server, timeout_s=20)
        assert server.client.generate(prompt="The", stopping={"max_tokens": 2}).token_ids


def post_unread(server, crowd: ExitStack, path: str, body: bytes) -> socket.socket:
    connection = crowd.enter_context(connect(server))
    head = f"POST {path} HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n\r\n"
    connection.sendall(head.encode() + body)
    return connection


def count_answered(connections: list[socket.socket]) -> int:
    return len(select.select(connections, [], [], 0)[0])


OPEN_REQUESTS = {
    "chat_tools": (
        64,
        "/v1/chat/completions",
        {
            "messages": HI,
            "tools": [{"type": "function", "function": {"name": "f", "parameters": SCHEMA}}],
        },
    ),
    "messages_tools": (
        64,
        "/v1/messages",
        {"messages": HI, "tools": [{"name": "f", "input_schema": SCHEMA}]},
    ),
    "responses_tools": (
        64,
        "/v1/responses",
        {"input": HI, "tools": [{"type": "function", "name": "f", "parameters": SCHEMA}]},
    ),
    "responses_settings": (64, "/v1/responses", {"input": HI, "metadata": {"a": "a" * 14 * MIB}}),
    "chat_echo": (
        128,
        "/v1/chat/completions",
        {"messages": [{"role": "assistant", "content": "a" * 7 * MIB}], "echo": True},
    ),
    "stop_strings": (
        16,
        "/v1/completions",
        {"prompt": "The", "n": 64, "stop": [f"{i:1024}" for i in range(64)]},
    ),
}


@pytest.mark.parametrize("name", OPEN_REQUESTS)
def test_requests_that_wait_with_much_to_remember(capped, name):
    """Each takes effect before the next is sent: it is queued, or one is refused."""
    count, path, fields = OPEN_REQUESTS[name]
    body = json.dumps(fields, separators=",:").encode()
    replies = fields.get("n", 1)
    connections = []

    def settled() -> int:
        load = capped.client.server_info().load
        open_requests = (load.running_requests + load.waiting_requests) // replies
        return open_requests + count_answered(connections)

    [rank] = wait_for_ranks(capped, 1)
    os.kill(rank, signal.SIGSTOP)  # so that all stay open
    with ExitStack() as crowd:
        crowd.callback(os.kill, rank, signal.SIGCONT)
        for sent in range(1, count + 1):
            connections.append(post_unread(capped, crowd, path, body))
            capped.wait_for(lambda sent=sent: settled() >= sent)
            if count_answered(connections) >= 2:
                break
        refused = select.select(connections, [], [], 0)[0]
        assert 0 < len(refused) < len(connections)
        for connection in refused:
            with response_on(connection) as response:
                assert response.status == 429


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        ("/detokenize", {"tokens": [LONG_TOKEN] * 32_000}),
        ("/tokenize", {"prompt": "\1" * 2 * MIB, "return_token_strs": True}),
    ],
    ids=["detokenize", "tokenize"],
)
def test_unread_answers_over_http(capped, path, fields):
    body = json.dumps(fields).encode()
    with ExitStack() as crowd:
        responses = []
        for _ in range(9 if path == "/detokenize" else 14):
            response = response_on(post_unread(capped, crowd, path, body))
            responses.append(crowd.enter_context(response))
        complete = 0
        for response in responses:
            with suppress(ConnectionError, IncompleteRead):
                complete += response.status == 200 and response.read().endswith(b"}")
        assert 0 < complete < len(responses)


def test_unread_answers_over_grpc(capped):
    request = (b"\x08" + bytes([LONG_TOKEN & 127 | 128, LONG_TOKEN >> 7])) * 32_000
    with ExitStack() as crowd:
        for _ in range(16):
            call = BareCall(capped.address, "/outrider.v1.Generation/Detokenize")
            crowd.enter_context(closing(call)).send(request)
            while not call.is_answered and not call.is_cut_off:
                call.read_frame()


def test_requests_that_stop_arriving_on_both_ports(capped):
    body = bytes(15 * MIB)
    head = b"POST /v1/completions HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n" % len(body)
    with ExitStack() as crowd:
        for _ in range(64):
            with suppress(ConnectionError):
                call = BareCall(capped.address, "/outrider.v1.Generation/Generate")
                crowd.enter_context(closing(call)).send(body, withheld_bytes=1)
            with suppress(ConnectionError):
                crowd.enter_context(connect(capped)).sendall(head + body[:-1])
        with http_client(capped) as http:
            assert http.post("/v1/completions", json={"prompt": "The", "max_tokens": 2}).is_success


def test_both_ports_share_one_limit_on_arriving_requests(capped):
    """Of 256 MiB, HTTP takes 180 and gRPC asks for 90. Either fits alone."""
    body = bytes(15 * MIB)
    head = b"POST /v1/completions HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n" % len(body)

    def begin_calls(crowd: ExitStack) -> list[BareCall]:
        calls = [BareCall(capped.address, "/outrider.v1.Generation/Generate") for _ in range(6)]
        for call in calls:
            crowd.enter_context(closing(call)).send(body, withheld_bytes=1)
        return calls

    def all_calls_fit() -> bool:
        with ExitStack() as crowd:
            return all(call.is_open() for call in begin_calls(crowd))

    with ExitStack() as uploads:
        with ExitStack() as crowd:
            calls = begin_calls(crowd)
            assert all(call.is_open() for call in calls)
            connections = [uploads.enter_context(connect(capped)) for _ in range(13)]
            for connection in connections:
                connection.sendall(head + body[:-1])
            capped.wait_for(lambda: count_answered(connections) > 0)
            with response_on(select.select(connections, [], [], 0)[0][0]) as response:
                assert response.status == 429
            assert not all(call.is_open() for call in calls)
        assert not all_calls_fit()
        assert capped.client.generate(prompt="The", stopping={"max_tokens": 2}).token_ids
    capped.wait_for(all_calls_fit)


def test_a_whole_reply_takes_little_more_than_twice_its_size(capped):
    fields = {"messages": HI, "n": 256, "max_tokens": 40, "ignore_eos": True}
    before = status_of(capped, "VmRSS")
    with http_client(capped) as http:
        reply = http.post(
            "/v1/chat/completions", json=fields | {"logprobs": True, "top_logprobs": 20}
        )
    size = len(reply.raise_for_status().content)
    assert size > 10 * MIB
    assert status_of(capped, "VmHWM") - before < 2.5 * size


def test_a_reply_that_is_sure_to_pass_the_limit_is_refused_before_it_is_made(capped):
    fields = {"prompt": "The", "n": 256, "max_tokens": 4000, "logprobs": 20}
    before = metrics(capped)["generation_tokens_total"]
    with http_client(capped) as http:
        for certainty in ({"ignore_eos": True}, {"min_tokens": 3999}):
            refused = http.post("/v1/completions", json=fields | certainty)
            assert refused.status_code == 400
            assert "the reply would hold more than" in refused.text
    assert metrics(capped)["generation_tokens_total"] - before < 4000


@pytest.mark.parametrize("unit", ["~ ", "~"], ids=["words", "one word"])
def test_the_tokenizer_gives_up_on_a_prompt_far_past_the_context(capped, unit):
    def refusal(characters: int) -> str:
        with http_client(capped) as http:
            prompt = unit * (characters // len(unit))
            error = http.post("/v1/completions", json={"prompt": prompt}).json()["error"]
        assert error["code"] == "context_length_exceeded"
        return error["message"]

    assert "counting stopped" in refusal(8 * MIB)
    exact = len(capped.client.tokenize(unit * (250_000 // len(unit))))
    assert f"prompt is too long: {exact} tokens > {CONTEXT_TOKENS - 1} maximum." in refusal(250_000)
