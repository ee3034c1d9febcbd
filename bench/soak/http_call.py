"""A visit over the OpenAI API, on a connection of its own."""

import json
import socket
from http import HTTPStatus
from http.client import HTTPConnection, HTTPResponse
from typing import Any

from bench.soak.transcript import TIMEOUT_S, Refusal, Transcript
from bench.soak.workload import Visit

MODEL_NAME = "tiny"


class HttpCall:
    def __init__(self, address: str, visit: Visit) -> None:
        self.transcript = Transcript()
        self._streams = visit.streams
        self._response: HTTPResponse | None = None
        self._connection = HTTPConnection(address, timeout=TIMEOUT_S)
        if visit.conduct.stalls:
            self._connection.sock = _narrow_socket(self._connection.host, self._connection.port)
        path = "/v1/completions" if visit.request.messages is None else "/v1/chat/completions"
        headers = {"Content-Type": "application/json"}
        self._connection.request("POST", path, json.dumps(_body(visit)).encode(), headers)

    def read_part(self) -> bool:
        response = self._response = self._response or self._connection.getresponse()
        if response.status != HTTPStatus.OK or not self._streams:
            self._add(json.load(response), response.status)
            return False
        for line in response:
            if line.startswith(b"data: [DONE]"):
                return False
            if line.startswith(b"data: "):
                self._add(json.loads(line.removeprefix(b"data: ")), response.status)
                return True
        raise ConnectionError("the stream ended without [DONE]")

    def close(self) -> None:
        if self._response:
            self._response.close()
        self._connection.close()

    def _add(self, part: dict[str, Any], status: int) -> None:
        if "error" in part:
            self.transcript.refusal = Refusal(str(status), part["error"]["message"])
            return
        if usage := part.get("usage"):
            self.transcript.usage = (usage["prompt_tokens"], usage["completion_tokens"])
        for entry in part["choices"]:
            choice = self.transcript.choices[entry["index"]]
            message = entry.get("message") or entry.get("delta") or {}
            choice.text += entry.get("text") or message.get("content") or ""
            choice.token_ids += entry.get("token_ids") or []
            choice.logprobs += _logprobs_by_token(entry.get("logprobs"))
            choice.finish_reason = entry.get("finish_reason")


def _body(visit: Visit) -> dict[str, Any]:
    request = visit.request
    body = request.options | {"model": MODEL_NAME, "return_token_ids": True}
    if visit.streams:
        body |= {"stream": True, "stream_options": {"include_usage": True}}
    if visit.max_draft_tokens is not None:
        body["max_draft_tokens"] = visit.max_draft_tokens
    if request.messages is None:
        return body | {"prompt": request.prompt, "logprobs": request.logprobs}
    if request.logprobs is not None:
        body |= {"logprobs": True, "top_logprobs": request.logprobs}
    return body | {"messages": request.messages}


def _logprobs_by_token(logprobs: dict[str, Any] | None) -> list[Any]:
    if logprobs is None:
        return []
    if "content" in logprobs:
        return list(logprobs["content"])
    columns = (logprobs[name] for name in ("tokens", "token_logprobs", "top_logprobs"))
    return list(zip(*columns, strict=True))


def _narrow_socket(host: str, port: int) -> socket.socket:
    """With loopback's usual segments, the kernel would buffer megabytes on the server's behalf."""
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 536)
    connection.settimeout(TIMEOUT_S)
    connection.connect((host, port))
    return connection
