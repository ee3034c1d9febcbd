"""HTTP itself, and clients that leave, stall or crowd in. Timeouts are in listener_test.cc."""

import json
import resource
import socket
from contextlib import ExitStack, suppress

import pytest

from bench.probes import thread_count
from bench.server import serve
from tests.server.harness import (
    run_outrider,
    start_endless,
    stuck_downloading,
    wait_for_load,
)
from tests.server.http.clients import (
    ENDLESS,
    connect,
    events_of,
    http_client,
    post_bytes,
    response_on,
    send_post,
)

SHORT = {"prompt": "hi", "max_tokens": 3, "ignore_eos": True}
HEALTH = b"GET /health HTTP/1.1\r\nHost: x\r\n\r\n"
POST = b"POST /v1/completions HTTP/1.1\r\nHost: x\r\n"


def tokens_on(connection):
    with response_on(connection) as response:
        return json.load(response)["usage"]["completion_tokens"]


def read_to_end(connection):
    with connection.makefile("rb") as file:
        return file.read()


def test_one_connection_takes_many_requests(server):
    with connect(server) as connection:
        connection.sendall(post_bytes(**SHORT, stream=True))
        assert events_of(response_on(connection).read())[-1]["choices"][0]["finish_reason"]
        for byte in post_bytes(**SHORT):
            connection.send(bytes([byte]))
        assert tokens_on(connection) == 3
        last = b"HEAD / HTTP/1.1\r\nConnection: close\r\n\r\n"
        connection.sendall(post_bytes(**SHORT) + HEALTH + last)
        _, completion, health, page = read_to_end(connection).split(b"HTTP/1.1 200 OK\r\n")
    assert b"text_completion" in completion
    assert health.endswith(b'{"status":"ready"}')
    assert page.endswith(b"\r\n\r\n")


def test_expect_continue_and_a_chunked_body(server):
    with connect(server) as connection:
        connection.sendall(POST + b"Expect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n")
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        body = json.dumps(SHORT).encode()
        for chunk in (body[:9], body[9:], b""):
            connection.sendall(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        assert tokens_on(connection) == 3


def test_an_http_1_0_stream_ends_by_closing(server):
    with connect(server) as connection:
        connection.sendall(post_bytes(**SHORT, stream=True).replace(b"HTTP/1.1", b"HTTP/1.0"))
        assert events_of(read_to_end(connection).partition(b"\r\n\r\n")[2])


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"\x16\x03\x01 not HTTP\r\n\r\n", 400),
        (POST + b"Content-Length: 2\r\nTransfer-Encoding: chunked\r\n\r\n", 400),
        (POST + b"Transfer-Encoding: gzip\r\n\r\n" + HEALTH, 400),
        (POST + b"Transfer-Encoding: chunked\r\n\r\n1;" + b"x" * 100_000, 400),
        (POST + b"Transfer-Encoding: chunked\r\n\r\n1000001\r\n", 413),
        (POST + b"Expect: 100-continue\r\nContent-Length: 99999999999\r\n\r\n", 413),
        (POST + b"A: b\r\n" * 10_000 + b"\r\n", 431),
        (b"POST /none HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s" % (len(HEALTH), HEALTH), 404),
    ],
    ids=["garbage", "two lengths", "coding", "chunk header", "chunk", "length", "head", "unread"],
)
def test_bad_framing_gets_one_answer_and_ends_the_connection(server, sent, status):
    with connect(server) as connection:
        connection.sendall(sent)
        received = read_to_end(connection)
    assert received.startswith(b"HTTP/1.1 %d " % status)
    assert received.count(b"Content-Length: ") == 1


@pytest.mark.usefixtures("client")  # which checks that the KV pool is empty afterwards
@pytest.mark.parametrize("stream", [False, True])
def test_leaving_cancels_and_a_full_queue_refuses(server, stream):
    long_prefill = ENDLESS | {"prompt": [7] * 100_000}
    with send_post(server, **ENDLESS, stream=stream):
        wait_for_load(server, running=1)
        with send_post(server, **long_prefill, stream=stream):
            wait_for_load(server, running=2)
            with send_post(server, **ENDLESS, stream=stream, n=2), http_client(server) as http:
                wait_for_load(server, running=2, waiting=2)
                refusal = http.post("/v1/completions", json=SHORT | {"stream": stream})
                assert refusal.status_code == 429
                assert "max_num_queued_reqs" in refusal.json()["error"]["message"]
            wait_for_load(server, running=2)
        wait_for_load(server, running=1)
    wait_for_load(server, running=0)


def test_choices_that_were_admitted_end_with_one_that_was_not(server, client):
    other = start_endless(client)
    with http_client(server) as http:
        assert http.post("/v1/completions", json=ENDLESS | {"n": 4}).status_code == 429
        wait_for_load(server, running=1)
    other.cancel()


def test_a_client_that_stops_reading_holds_nobody_up_and_loses_nothing(server, client):
    stopping = {"max_tokens": 1500, "ignore_eos": True}
    with connect(server) as stalled:
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 32 << 10)
        fields = {"logprobs": 20, "stream": True, "return_token_ids": True}
        stalled.sendall(post_bytes(prompt="hi", **stopping, **fields))
        response = response_on(stalled)
        expected = client.generate(prompt="hi", stopping=stopping).token_ids
        wait_for_load(server, running=0)
        events = events_of(response.read())
    assert [token for event in events for token in event["choices"][0]["token_ids"]] == expected


def test_a_thousand_requests_need_no_threads_and_survive_a_lack_of_descriptors(
    build_dir, config_file
):
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    flags = ["--config", config_file, "--max-num-queued-reqs", 1000]
    with ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, hard))  # the server has to raise it
        try:
            server = stack.enter_context(serve(build_dir, flags))
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
        with ExitStack() as streams:
            for _ in range(1000):
                streams.enter_context(send_post(server, **ENDLESS, stream=True))
            wait_for_load(server, running=2, waiting=998)
            assert thread_count(server) < 100

            resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (500, hard))
            late = stack.enter_context(send_post(server, **SHORT))
            server.wait_for(lambda: "have to wait: Too many open files" in server.log())
        assert tokens_on(late) == 3
        assert server.log().count("have to wait") == 1


def test_sigterm_turns_readiness_off_and_lets_replies_finish(build_dir, config_file):
    flags = ["--config", config_file, "--max-num-seqs", 1]
    with serve(build_dir, flags) as server, http_client(server) as http:
        assert http.get("/health").status_code == 200
        running = start_endless(server.client)
        with send_post(server, **SHORT) as queued:
            wait_for_load(server, running=1, waiting=1)
            server.process.terminate()
            server.wait_for(lambda: not server.client.is_ready())
            for refusal in (http.get("/health"), http.post("/v1/completions", json=SHORT)):
                assert refusal.status_code == 503
                assert refusal.json()["error"]["message"] == "the server is stopping"
            assert http.get("/metrics").status_code == 200
            running.cancel()
            assert tokens_on(queued) == 3
        assert server.process.wait(30) == 0


def test_a_stream_that_outlasts_the_drain_ends_with_an_error(build_dir, config_file):
    with (
        serve(build_dir, ["--config", config_file, "--shutdown-timeout", 0.1]) as server,
        send_post(server, **ENDLESS, stream=True) as connection,
    ):
        response = response_on(connection)
        server.process.terminate()
        assert events_of(response.read())[-1]["error"]["message"] == "the server is stopping"
        assert server.process.wait(30) == 0


def test_while_starting(build_dir, tmp_path):
    with stuck_downloading(build_dir, tmp_path) as server, http_client(server) as http:
        statuses = [http.get(path).status_code for path in ("/health", "/v1/models", "/")]
        assert statuses == [503, 503, 200]


def test_a_taken_port_is_an_error_if_it_was_asked_for(build_dir, config_file, server):
    port = server.http_address.rpartition(":")[2]
    flags = ["--config", config_file, "--grpc-port", 0, "--http-port", port]
    result = run_outrider(build_dir, "serve", *flags)
    assert result.returncode == 1
    assert f"port {port}: http_port is taken" in result.stderr


def test_without_the_default_port_grpc_serves_alone(build_dir, config_file):
    with ExitStack() as stack:
        with suppress(OSError):  # it is as good if something else holds it
            stack.enter_context(socket.create_server(("127.0.0.1", 8000)))
        server = stack.enter_context(serve(build_dir, ["--config", config_file], http_port=None))
        assert "serving gRPC alone" in server.log()


def test_http_can_be_turned_off(build_dir, config_file):
    with serve(build_dir, ["--config", config_file, "--no-enable-http"], http_port=None) as server:
        assert "HTTP" not in server.log()
