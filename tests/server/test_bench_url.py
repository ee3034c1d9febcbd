"""`outrider bench --url`, against Outrider's HTTP port and against a stand-in for other servers."""

import json
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.server.harness import run_outrider


@pytest.fixture
def bench(build_dir, tmp_path):
    def run(*flags):
        report = tmp_path / "report.json"
        result = run_outrider(build_dir, "bench", "--json", report, "--warmup-tokens", 0, *flags)
        return result, json.loads(report.read_text())["runs"] if report.exists() else None

    return run


class OtherServer(BaseHTTPRequestHandler):
    """Streams its server's `parts`, each after its pause, and keeps the requests."""

    def log_message(self, *_):
        pass

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.path, self.headers["Authorization"], body))
        self.send_response(self.server.status)
        self.end_headers()
        for pause_s, part in self.server.parts:
            time.sleep(pause_s)
            self.wfile.write(part)


@pytest.fixture
def other():
    with ThreadingHTTPServer(("127.0.0.1", 0), OtherServer) as server:
        server.requests, server.status = [], 200
        server.flags = ["--url", f"http://127.0.0.1:{server.server_port}/api/", "--model", "m"]
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def event(**fields):
    return f"data: {json.dumps(fields)}\r\n\r\n".encode()


def test_both_protocols_count_the_same(bench, server):
    flags = ["--concurrency", 2, "--requests", 3, "--prompt-tokens", 40, "--max-tokens", 30]
    flags += ["--ignore-eos", "--temperature", 1]
    _, [grpc] = bench("--address", server.address, "--max-draft-tokens", 8, *flags)
    result, runs = bench("--url", server.http_url, "--vocab-size", 200, *flags)
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith("tiny, through the OpenAI API")
    for name in ("requests", "prompt_tokens", "completion_tokens", "cached_tokens"):
        assert runs[0][name] == grpc[name]
    assert runs[0]["max_draft_tokens"] is runs[0]["accepted_length"] is None
    _, again = bench("--url", server.http_url + "/v1", "--vocab-size", 200, *flags)
    assert (again[0]["replies_hash"], again[0]["cached_tokens"]) == (runs[0]["replies_hash"], 0)


def test_the_first_token_is_not_the_role(bench, other, tmp_path):
    word = event(choices=[{"delta": {"content": "a"}}], usage=None)
    usage = event(choices=[], usage={"prompt_tokens": 9, "completion_tokens": 5})
    role = event(choices=[{"delta": {"role": "assistant", "content": ""}}])
    other.parts = [(0, role + b": alive\n\n" + word[:20]), (0.2, word[20:]), (0, word + usage)]
    (tmp_path / "prompts.txt").write_text("Hi")
    flags = ["--prompts", tmp_path / "prompts.txt", "--chat", "--api-key", "made-up"]
    _, [run] = bench(*other.flags, *flags, "--concurrency", 1, "--keep-cache", "--stop", "x")
    assert run["first_token_median_ms"] >= 200
    assert (run["prompt_tokens"], run["completion_tokens"]) == (9, 5)
    body = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "stop": ["x"], "seed": 0}
    body |= {"max_tokens": 256, "stream": True, "stream_options": {"include_usage": True}}
    assert other.requests == [("/api/chat/completions", "Bearer made-up", body)]


def test_waiting_for_a_stream_counts_as_latency(bench, other):
    other.parts = [(0.1, event(choices=[{"text": "a"}], usage={"completion_tokens": 1}))]
    _, [run] = bench(*other.flags, "--concurrency", 1, "--request-rate", 1000, "--requests", 3)
    assert run["first_token_median_ms"] >= 195


@pytest.mark.parametrize(
    ("status", "reply", "complaint"),
    [
        (400, b'{"error": {"message": "too long"}}', "HTTP 400: too long"),
        (422, b'{"detail": "unexpected: cache_salt"}', "--keep-cache sends none"),
        (401, b"no", "pass --api-key"),
        (200, event(error={"message": "out of memory"}), "out of memory"),
        (200, event(choices=[{"text": "a"}]), "gave no usage"),
        (200, b'data: {"choices": 5, "usage": {"completion_tokens": "x"}}\n', "gave no usage"),
    ],
)
def test_a_failed_request_is_explained(bench, other, status, reply, complaint):
    other.status, other.parts = status, [(0, reply)]
    result, _ = bench(*other.flags, "--concurrency", 2)
    assert result.returncode == 1
    assert complaint in result.stderr


def test_an_absent_server(bench):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        result, _ = bench("--url", f"http://127.0.0.1:{unused.getsockname()[1]}")
    assert "--url: Couldn't connect" in result.stderr.replace("Could not", "Couldn't")
