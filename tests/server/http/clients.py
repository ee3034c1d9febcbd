"""Ways to talk to the HTTP port: two vendors' clients, plain HTTP, and a bare socket."""

import json
import socket
from http.client import HTTPResponse

import anthropic
import httpx
from openai import DefaultHttpxClient, OpenAI

from bench.server import Server

PATIENCE_SECONDS = 60
ENDLESS = {"prompt": [1, 2, 3], "max_tokens": None, "ignore_eos": True}


def openai_client(server: Server, api_key: str = "unused", **options: object) -> OpenAI:
    return OpenAI(
        base_url=f"{server.http_url}/v1",
        api_key=api_key,
        max_retries=0,
        http_client=DefaultHttpxClient(trust_env=False, **options),
    )


def anthropic_client(server: Server, api_key: str) -> anthropic.Anthropic:
    return anthropic.Anthropic(
        base_url=server.http_url,
        api_key=api_key,
        max_retries=0,
        http_client=anthropic.DefaultHttpxClient(trust_env=False),
    )


def http_client(server: Server, **options: object) -> httpx.Client:
    return httpx.Client(
        base_url=server.http_url, trust_env=False, timeout=PATIENCE_SECONDS, **options
    )


def events_of(body: bytes) -> list[dict]:
    """The JSON events of a stream, which must have come to its end."""
    *events, last, rest = body.split(b"\n\n")
    assert (last, rest) == (b"data: [DONE]", b"")
    return [json.loads(event.removeprefix(b"data: ")) for event in events]


def typed_events_of(body: bytes) -> list[dict]:
    """The events of a stream that names each after its type, without the comments."""
    events = []
    for block in body.removesuffix(b"\n\n").split(b"\n\n"):
        if block != b":":
            name, data = block.split(b"\n")
            events.append(json.loads(data.removeprefix(b"data: ")))
            assert name.decode() == f"event: {events[-1]['type']}"
    return events


def connect(server: Server) -> socket.socket:
    host, _, port = server.http_address.rpartition(":")
    return socket.create_connection((host, int(port)), timeout=PATIENCE_SECONDS)


def post_bytes(**fields: object) -> bytes:
    body = json.dumps(fields).encode()
    return b"POST /v1/completions HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n%s" % (
        len(body),
        body,
    )


def send_post(server: Server, **fields: object) -> socket.socket:
    connection = connect(server)
    connection.sendall(post_bytes(**fields))
    return connection


def response_on(connection: socket.socket) -> HTTPResponse:
    """Reads the status and headers. The socket stays open until both have been closed."""
    response = HTTPResponse(connection)
    response.begin()
    return response
