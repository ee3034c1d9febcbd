"""The commands, as a user runs them."""

import json
import re
import shlex
import shutil
import subprocess

import pytest

from bench.server import serve
from tests.server.harness import run_outrider, update_json


def test_version_is_the_servers(build_dir, client):
    version = client.server_info().version
    assert re.fullmatch(r"\d+\.\d+\.\d+", version)
    assert run_outrider(build_dir, "--version").stdout == f"outrider {version}\n"


def test_help_lists_the_public_commands(build_dir):
    commands = re.findall(r"^  ([a-z]+) ", run_outrider(build_dir, "--help").stdout, re.MULTILINE)
    assert commands == ["serve", "check", "generate", "health", "bench"]
    for arguments in ([], ["rank", "-1"]):
        assert run_outrider(build_dir, *arguments).returncode == 1


def test_health(build_dir, server):
    assert run_outrider(build_dir, "health", "--address", server.address).returncode == 0


def test_the_request_in_the_log_works(server, tmp_path):
    line = server.wait_for(
        lambda: re.search(r"^ +(.* generate --address .*)\n", server.log(), re.M)
    )
    command = [*shlex.split(line[1]), "--ignore-eos"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "256 tokens, ended by the length limit" in result.stderr
    assert re.search(r"[\d.]+ tokens/s", result.stderr)
    assert re.search(r"(\d+) of \1 drafts accepted \(100%\)", result.stderr)


def test_generate_escapes_control_characters(build_dir, server, tokenizer):
    (escape,) = tokenizer.encode("\x1b").ids
    flags = ["--address", server.address, "--logit-bias", f"{escape}=100", "--max-tokens", 2]
    assert run_outrider(build_dir, "generate", *flags, "hi").stdout == "\\x1b\\x1b\n"


def test_generate_shows_a_refusal(build_dir, server):
    result = run_outrider(build_dir, "generate", "--address", server.address, "--top-p", 7, "hi")
    assert (result.returncode, result.stdout) == (1, "")
    assert "top_p" in result.stderr


def test_a_taken_port_fails_before_the_model_is_read(build_dir, server, tmp_path):
    port = server.address.rpartition(":")[2]
    result = run_outrider(build_dir, "serve", "--model", tmp_path, "--grpc-port", port)
    assert result.returncode == 1
    assert f"cannot listen on {server.address}" in result.stderr


def test_check_needs_no_gpu(build_dir, config_file):
    flags = ["--device", "cuda", "--tensor-parallel-size", 2, "--devices", "0,0"]
    result = run_outrider(build_dir, "check", "--config", config_file, *flags)
    assert result.returncode == 0, result.stderr
    assert "speculative_config.method=draft_model\n" in result.stdout
    # Two models of two layers, each with the key and value of one head of 32 bfloat16 numbers.
    assert f"{2 * 2 * 2 * 32 * 2:.1f} B of KV cache per token" in result.stdout


def test_a_made_up_draft_may_have_less_padding(build_dir, target, draft, device, tmp_path):
    for folder in (target, draft):  # without the tokenizer, which would say where padding starts
        (tmp_path / folder.name).mkdir()
        shutil.copy(folder / "config.json", tmp_path / folder.name)
    flags = ["--model", tmp_path / target.name, "--speculative-config.model", tmp_path / draft.name]
    flags += ["--load-format", "random", "--device", device, "--max-model-len", 64]
    last_id = json.loads((target / "config.json").read_text())["vocab_size"] - 1
    with serve(
        build_dir, [*flags, "--max-num-seqs", 1, "--speculative-config.adaptive=false"]
    ) as server:
        stopping = {"max_tokens": 8, "ignore_eos": True}
        reply = server.client.generate(tokens={"ids": [last_id] * 2}, stopping=stopping)
    assert len(reply.token_ids) == 8
    assert reply.usage.draft_tokens > 0


def swap_two_tokens(folder):
    file = json.loads((folder / "tokenizer.json").read_text())
    vocab = file["model"]["vocab"]
    vocab["a"], vocab["b"] = vocab["b"], vocab["a"]
    (folder / "tokenizer.json").write_text(json.dumps(file))


def truncate_weights(folder):
    file = folder / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-100])


@pytest.mark.parametrize("command", ["check", "serve"])
@pytest.mark.parametrize(
    ("flag", "damage", "cause"),
    [
        ("--speculative-config.model", swap_two_tokens, "speculative_config.model: .*token"),
        ("--speculative-config.model", truncate_weights, "model.safetensors"),
        ("--model", lambda folder: (folder / "tokenizer.json").unlink(), "no tokenizer.json"),
        ("--model", lambda folder: (folder / "config.json").write_text("{"), "config.json"),
        ("--model", lambda folder: update_json(folder / "config.json", model_type="t5"), "t5"),
        (
            "--model",
            lambda folder: update_json(folder / "generation_config.json", top_p=7),
            "top_p",
        ),
    ],
)
def test_a_bad_checkpoint_is_refused(
    build_dir, config_file, target, tmp_path, command, flag, damage, cause
):
    folder = shutil.copytree(target, tmp_path / "damaged")
    damage(folder)
    flags = ["--config", config_file, "--device", "cpu", "--grpc-port", 0, "--http-port", 0]
    flags += [flag, folder]
    result = run_outrider(build_dir, command, *flags)
    assert result.returncode == 1
    assert re.search(cause, result.stderr)


@pytest.mark.parametrize("command", ["check", "serve"])
def test_a_bad_config_is_refused(build_dir, tmp_path, command):
    file = tmp_path / "bad.json"
    file.write_text('{\n  "max_modle_len\\u001b": 5\n}')
    result = run_outrider(build_dir, command, "--config", file)
    assert result.returncode == 1
    assert (
        f'{file}:2: unknown key "max_modle_len\\x1b"; the nearest is max_model_len' in result.stderr
    )
