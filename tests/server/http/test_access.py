"""The API key and TLS on both ports and in the commands, and browsers on other origins."""

import os
import re
import ssl
import subprocess

import httpx
import pytest
from grpc import StatusCode
from openai import AuthenticationError

from bench.client import Client
from bench.server import serve
from tests.server.harness import failure_of, run_outrider
from tests.server.http.clients import http_client, openai_client

KEY = "sk-open-sesame"
SHORT = {"prompt": "hi", "max_tokens": 1}


@pytest.fixture(scope="module")
def pems(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    curve = "-pkeyopt ec_paramgen_curve:P-256"
    names = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1,DNS:llm.test"
    for command in (
        f"req -x509 -nodes -newkey ec {curve} {names} -keyout key -out cert",
        f"req -x509 -nodes -newkey ec {curve} {names} -keyout other-key -out other-cert",
        "pkey -in key -aes128 -passout pass:secret -out locked-key",
    ):
        subprocess.run(["openssl", *command.split()], cwd=folder, check=True, capture_output=True)
    certificate = (folder / "cert").read_text()
    (folder / "cut-chain").write_text(certificate + certificate[:200])
    return folder


@pytest.fixture(scope="module")
def guarded(build_dir, chat_flags, pems):
    flags = [*chat_flags, "--tls-cert", pems / "cert", "--tls-key", pems / "key"]
    env = os.environ | {"OUTRIDER_API_KEY": KEY}
    with serve(build_dir, flags, env=env, api_key=KEY, tls_ca=pems / "cert") as server:
        yield server
        assert KEY not in server.log()


@pytest.fixture(scope="module")
def trust(pems):
    return ssl.create_default_context(cafile=pems / "cert")


def test_openais_client_over_tls(guarded, trust, model):
    request = {"model": model, "prompt": "hi " * 9000, "stream": True}
    with openai_client(guarded, "wrong", verify=trust) as api:
        with pytest.raises(AuthenticationError) as caught:
            api.completions.create(**request)
        assert caught.value.code == "invalid_api_key"
        request |= {"prompt": "hi", "max_tokens": 50, "extra_body": {"ignore_eos": True}}
        chunks = list(api.with_options(api_key=KEY).completions.create(**request))
    expected = guarded.client.generate(prompt="hi", stopping={"max_tokens": 50, "ignore_eos": True})
    assert "".join(chunk.choices[0].text for chunk in chunks) == expected.text


@pytest.mark.parametrize("header", ["", "Bearer", KEY, f"Bearer {KEY[:-1]}", f"Bearer {KEY}x"])
def test_http_needs_the_key_only_for_the_api(guarded, trust, header):
    with http_client(guarded, verify=trust, headers={"Authorization": header}) as http:
        for path in ("/v1/models", "/%761/models", "/v1/models/x"):
            assert http.get(path).status_code == 401
        for path in ("/v1/completions", "/v1/chat/completions"):
            assert http.post(path, json=SHORT).status_code == 401
        for path in ("/health", "/metrics", "/", "/playground.js"):
            assert http.get(path).status_code == 200
        assert http.get("/v1/models", headers={"Authorization": f"bearer {KEY}"}).status_code == 200


@pytest.mark.parametrize("api_key", [None, "wrong"])
def test_grpc_needs_the_key_except_for_health(guarded, build_dir, pems, api_key):
    with Client(guarded.address, build_dir, api_key=api_key, tls_ca=pems / "cert") as client:
        assert client.is_ready()
        for call in (
            lambda: client.generate(prompt="hi"),
            lambda: client.tokenize("hi"),
            lambda: client.detokenize([1]),
            client.server_info,
        ):
            assert failure_of(call)[0] == StatusCode.UNAUTHENTICATED


def test_neither_port_takes_plain_text(guarded, build_dir):
    with Client(guarded.address, build_dir, api_key=KEY) as client:
        assert failure_of(client.server_info)[0] == StatusCode.UNAVAILABLE
    with pytest.raises(httpx.TransportError):
        httpx.get(f"http://{guarded.http_address}/health", trust_env=False)


def test_commands(guarded, build_dir, pems, monkeypatch):
    def run(command, *flags):
        return run_outrider(build_dir, command, "--address", guarded.address, *flags)

    ca, request = ("--tls-ca", pems / "cert"), ("--max-tokens", 2, "--chat", "hi")
    assert run("health").returncode == 0
    assert run("health", *ca, "--tls-server-name", "llm.test").returncode == 0
    assert run("health", *ca, "--tls-server-name", "other.test").returncode == 1
    assert run("health", "--tls").returncode == 1
    assert run("generate", *ca, "--api-key", KEY, *request).returncode == 0
    assert "pass --api-key" in run("generate", *ca, *request).stderr
    monkeypatch.setenv("OUTRIDER_API_KEY", KEY)
    assert "pass --tls" in run("generate", *request).stderr
    assert run("generate", "--tls-ca", pems / "other-cert", *request).returncode == 1
    load = ("--concurrency", 1, "--requests", 1, "--prompt-tokens", 4, "--max-tokens", 2)
    assert run("bench", *ca, *load).returncode == 0


def test_the_requests_in_the_log_work(guarded, pems):
    env = os.environ | {"OUTRIDER_API_KEY": KEY, "no_proxy": "*"}
    env |= dict.fromkeys(["CURL_CA_BUNDLE", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"], pems / "cert")
    lines = guarded.wait_for_log(r"try this.*\n(.*)\n(.*)\n")
    generate, curl = (
        subprocess.run(line, shell=True, env=env, capture_output=True, text=True, check=True)
        for line in lines.groups()
    )
    assert "drafts accepted" in generate.stderr
    assert '"chat.completion"' in curl.stdout


@pytest.mark.parametrize(
    ("cert", "key", "words"),
    [
        ("absent", "key", "tls_cert: .*absent is not a file"),
        ("key", "cert", "tls_cert: .* holds no PEM certificate"),
        ("cut-chain", "key", "tls_cert: certificate 2 of .* is damaged"),
        ("cert", "cert", "tls_key: .* holds no PEM private key"),
        ("cert", "locked-key", "tls_key: .* is encrypted"),
        ("cert", "other-key", "tls_key: .* is not the key of"),
    ],
)
def test_bad_tls_files(build_dir, config_file, pems, cert, key, words):
    flags = ["--config", config_file, "--grpc-port", 0, "--http-port", 0]
    flags += ["--tls-cert", pems / cert, "--tls-key", pems / key]
    for command in ("check", "serve"):
        result = run_outrider(build_dir, command, *flags)
        assert result.returncode == 1
        assert re.search(words, result.stderr)


def test_a_key_that_no_header_can_carry_is_refused(build_dir, config_file, monkeypatch):
    monkeypatch.setenv("OUTRIDER_API_KEY", KEY + "\n")
    result = run_outrider(build_dir, "check", "--config", config_file)
    assert "OUTRIDER_API_KEY must be printable ASCII" in result.stderr
    assert KEY not in result.stderr
    overridden = run_outrider(build_dir, "check", "--config", config_file, "--api-key", KEY)
    assert overridden.returncode == 0


@pytest.mark.parametrize(
    ("host", "origin", "status"),
    [
        ("127.0.0.1:8000", "http://127.0.0.1:8000", 200),
        ("localhost:8000", "http://localhost:8000", 200),
        ("[::1]:8000", "http://[::1]:8000", 200),
        ("llm.test", None, 200),
        ("127.0.0.1:8000", "https://other.test", 403),
        ("127.0.0.1:8000", "http://127.0.0.1:3000", 403),
        ("127.0.0.1:8000", "null", 403),
        ("rebound.test:8000", "http://rebound.test:8000", 403),
    ],
)
def test_without_a_key_only_our_own_page_may_post(http, host, origin, status):
    headers = {"Host": host} | ({"Origin": origin} if origin else {})
    response = http.post("/v1/completions", json=SHORT, headers=headers)
    assert response.status_code == status
    assert "access-control-allow-origin" not in response.headers


def test_with_a_key_the_page_works_under_any_name(guarded, trust):
    headers = {"Host": "llm.test", "Origin": "https://llm.test", "Authorization": f"Bearer {KEY}"}
    with http_client(guarded, verify=trust, headers=headers) as http:
        assert http.post("/v1/completions", json=SHORT).status_code == 200
