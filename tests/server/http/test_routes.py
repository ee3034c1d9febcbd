"""The routes and headers that stand beside generation."""

import pytest

from bench.server import serve
from tests.server.harness import run_outrider
from tests.server.http.clients import ENDLESS, events_of, http_client

TEXT = "/v1/completions"
BODY = {"prompt": "hi", "max_tokens": 2}
APP = "https://app.example"


def test_tokenize_and_detokenize(http, tokenizer):
    text = "The rider 🐎"
    expected = tokenizer.encode(text)
    answer = http.post("/tokenize", json={"prompt": text, "return_token_strs": True}).json()
    assert (answer["tokens"], answer["token_strs"]) == (expected.ids, expected.tokens)
    assert answer["count"] == len(expected.ids)
    assert http.post("/detokenize", json={"tokens": expected.ids}).json() == {"prompt": text}
    assert http.post("/detokenize", json={"tokens": [-1]}).json()["error"]["param"] == "tokens"

    chat = {"messages": [{"role": "user", "content": "hi"}], "add_generation_prompt": False}
    assert http.post("/tokenize", json=chat).json()["tokens"] == tokenizer.encode("[user]hi;").ids


def test_version(http, chat_server):
    assert http.get("/version").json() == {"version": chat_server.client.server_info().version}


def test_the_fingerprint_follows_the_conditions_of_the_promise(http, build_dir, target, device):
    def fingerprint(*flags):
        with (
            serve(build_dir, ["--model", target, "--device", device, *flags]) as server,
            http_client(server) as other,
        ):
            assert other.post(TEXT, json=BODY).json()["system_fingerprint"].startswith("fp_")
            return server.client.server_info().system_fingerprint

    [with_drafts] = {
        event["system_fingerprint"]
        for event in events_of(http.post(TEXT, json=BODY | {"stream": True}).content)
    }
    assert fingerprint("--max-model-len", 64) == with_drafts
    assert fingerprint("--max-model-len", 64, "--dtype", "float16") != with_drafts


def test_a_request_id_header_comes_back(http):
    for path in (TEXT, "/nowhere"):
        response = http.post(path, json=BODY, headers={"X-Request-Id": "trace-7"})
        assert response.headers["x-request-id"] == "trace-7"
    headers = {"X-Request-Id": "trace-7"}
    with http.stream("POST", TEXT, json=ENDLESS | {"stream": True}, headers=headers):
        assert http.post(TEXT, json=BODY, headers=headers).json()["id"] == "cmpl-trace-7"
    for odd in ("a b", "a" * 257):
        assert "x-request-id" not in http.get("/health", headers={"X-Request-Id": odd}).headers


@pytest.mark.parametrize("key", [None, "sesame"])
def test_only_allowed_origins_get_cors_headers(build_dir, config_file, key):
    flags = ["--config", config_file, "--allowed-origins", '["https://App.example/", "http://b:1"]']
    flags += ["--api-key", key] if key else []
    with serve(build_dir, flags, api_key=key) as server, http_client(server) as http:
        asking = {"Origin": APP, "Access-Control-Request-Headers": "authorization, x-stainless-os"}
        preflight = http.options(TEXT, headers=asking)
        assert (preflight.status_code, preflight.headers["access-control-allow-origin"]) == (
            200,
            APP,
        )
        assert preflight.headers["access-control-allow-headers"] == "authorization, x-stainless-os"

        headers = {"Origin": APP, "Authorization": f"Bearer {key}"}
        for fields, status in (({"stream": True}, 200), ({"top_p": 2}, 400)):
            response = http.post(TEXT, json=BODY | fields, headers=headers)
            assert response.status_code == status
            assert response.headers["access-control-allow-origin"] == APP
        assert http.post(TEXT, json=BODY, headers={"Origin": APP}).status_code == (
            401 if key else 200
        )
        assert http.post("/tokenize", json={"prompt": "a"}).status_code == (401 if key else 200)

        refused = http.options(TEXT, headers={"Origin": APP + ".org"})
        assert refused.status_code == (401 if key else 403)
        assert "access-control-allow-origin" not in refused.headers


def test_an_origin_that_no_browser_sends_is_refused(build_dir, config_file):
    result = run_outrider(build_dir, "check", "--config", config_file, "--allowed-origins", "a.com")
    assert result.returncode == 1
    assert "allowed_origins[0] must be * or like" in result.stderr
