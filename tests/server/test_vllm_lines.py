"""Servers that are started as vLLM would be."""

import json
import os
import re
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, suppress

import httpx
import pytest

from bench.process import LoggedProcess
from bench.server import serve
from tests.server.harness import run_outrider, update_json
from tests.support.programs import running

SMALL = ["--max-model-len", 64, "--max-num-seqs", 1, "--cpu-threads", 1]
REQUEST = {"prompt": [7, 8, 9] * 8, "max_tokens": 8, "logprobs": 0, "seed": 1, "ignore_eos": True}


def logprobs_of(server):
    reply = httpx.post(f"{server.http_url}/v1/completions", json=REQUEST, timeout=60)
    return reply.raise_for_status().json()["choices"][0]["logprobs"]


def test_a_line_of_vllms_starts_beside_another_server(build_dir, target, device, tmp_path):
    words = [build_dir / "outrider", "serve", target, "--port", 0, "--trust-remote-code", *SMALL]
    words += ["--device", device, *(["-tp", 2] if device == "cpu" else [])]
    with ExitStack() as stack:
        with suppress(OSError):  # if it is taken already, that will do
            stack.enter_context(socket.create_server(("127.0.0.1", 50051)))
        log = stack.enter_context((tmp_path / "log").open("w"))
        environment = os.environ | {"VLLM_API_KEY": "made-up"}
        process = stack.enter_context(
            subprocess.Popen(list(map(str, words)), stderr=log, env=environment)
        )
        stack.callback(process.terminate)
        server = LoggedProcess(process, tmp_path / "log")
        server.wait_for_log("ready after")
        url = server.wait_for_log(r"serving HTTP at (\S+)")[1] + "/v1/models"
        assert httpx.get(url).status_code == 401
        models = httpx.get(url, headers={"Authorization": "Bearer made-up"}).json()
    assert models["data"][0]["id"] == str(target)
    assert "--trust-remote-code has no effect here" in server.log()
    assert "port 50051 is taken, so gRPC is on" in server.log()


def test_overrides_equal_edited_files(build_dir, target, device, tmp_path):
    rope = {"rope_parameters": {"rope_type": "default", "rope_theta": 50.0}}
    edited = shutil.copytree(target, tmp_path / "edited")
    update_json(edited / "config.json", **rope)
    update_json(edited / "generation_config.json", do_sample=True, temperature=2, top_k=30)
    overrides = ["--hf-overrides", json.dumps(rope)]
    overrides += ["--override-generation-config", '{"temperature": 2, "top_k": 30}']
    (tmp_path / "temporary").mkdir()
    environment = os.environ | {"TMPDIR": str(tmp_path / "temporary")}
    replies = []
    for flags in ([target, *overrides], [edited], [target, *overrides[2:]], [target]):
        with serve(build_dir, [*flags, "--device", device, *SMALL], env=environment) as server:
            replies.append(logprobs_of(server))
    assert replies[0] == replies[1] != replies[2] != replies[3]
    assert not list((tmp_path / "temporary").glob("outrider-*"))
    assert (target / "model.safetensors").exists()


def test_neutral_defaults_keep_the_end_of_sequence_ids(build_dir, target, device):
    flags = [target, "--generation-config", "vllm", "--device", device, *SMALL]
    with serve(build_dir, flags) as server:
        generate = server.client.generate
        sampled = generate(prompt="a", sampling={"seed": 1, "temperature": 1})
        assert generate(prompt="a", sampling={"seed": 1}).token_ids == sampled.token_ids
        assert generate(prompt="a", sampling={"logit_bias": {6: 100}}).finish_reason == "stop"


def test_a_default_that_cannot_be_honoured_is_refused(build_dir, target):
    flag = "--override-generation-config.max_new_tokens=5"
    assert (
        "max_new_tokens is not supported" in run_outrider(build_dir, "check", target, flag).stderr
    )


def test_a_line_is_checked_without_its_model(build_dir, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    result = run_outrider(build_dir, "check", "--config-only", "no/such-model", "--seed", 1)
    assert result.returncode == 0
    assert result.stdout.startswith("--seed has no effect here")


@pytest.mark.parametrize("command", [["health"], ["generate", "hi"], ["bench"]])
def test_a_client_says_which_port_it_takes(build_dir, server, command):
    for address in (server.http_url, server.http_address):
        result = run_outrider(build_dir, *command, "--address", address)
        assert "--address takes the gRPC port" in result.stderr


def test_the_log_as_json_lines(build_dir, target, device):
    flags = [target, "--served-model-name", 'a"\n\x1bé', "--log-format", "json", "--device", device]
    words = [build_dir / "outrider", "serve", "--port", 0, "--grpc-port", 0, *flags, *SMALL]
    with running(*words) as log:
        while "try this" not in log():
            time.sleep(0.01)
        entries = [json.loads(line) for line in log().splitlines()]
    assert any('served_model_name=a"\n\x1bé' in entry["message"] for entry in entries)
    for entry in entries:
        assert entry.keys() == {"time", "level", "pid", "message"}
        assert re.fullmatch(r"[\d-]{10}T[\d:.]{12}Z", entry["time"])


def test_the_log_level_hides_what_is_below_it(build_dir, tmp_path):
    flags = [tmp_path, "--port", 0, "--grpc-port", 0, "--log-level"]
    assert " info listening" in run_outrider(build_dir, "serve", *flags, "INFO").stderr
    [line] = run_outrider(build_dir, "serve", *flags, "WARNING").stderr.splitlines()
    assert " error " in line
