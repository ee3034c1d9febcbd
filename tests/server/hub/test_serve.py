"""What `outrider serve` says, and leaves in the cache, when it cannot download its model."""

import json
import resource
import subprocess
from importlib.metadata import distribution

import pytest
from transformers import AutoTokenizer

from bench.server import serve
from bench.tiny_models import hybrid_model, write_model
from tests.server.http.clients import http_client
from tests.server.hub.downloader import FILES, WEIGHTS
from tests.server.hub.mock_hub import MODEL, Fault


@pytest.fixture
def files(target):
    """A real model's small files, which the server checks before it asks for the weights."""
    return FILES | {
        name: (target / name).read_bytes() for name in ("config.json", "tokenizer.json")
    }


@pytest.fixture
def failed_serve(build_dir, hub, downloader, files):
    """Runs the server behind `prefix`, and gives its last log line and all other output."""
    hub.publish(files)

    def run(prefix=(), flags=(), **options) -> tuple[str, str]:
        command = [*prefix, build_dir / "outrider", "serve", "--model", MODEL]
        command += ["--grpc-port", "0", "--http-port", "0", *flags]
        result = subprocess.run(
            command,
            env=downloader.environment,
            cwd=downloader.home,
            capture_output=True,
            text=True,
            timeout=60,
            check=False,
            **options,
        )
        assert result.returncode == 1, result.stderr
        return result.stderr.splitlines()[-1], result.stdout

    return run


def test_a_broken_download(hub, downloader, failed_serve):
    hub.faults[WEIGHTS] = [Fault(body=bytes(len(FILES[WEIGHTS])))] * 2
    error, _ = failed_serve()
    assert f"cannot get the model {MODEL}: {WEIGHTS} arrived twice with a wrong checksum" in error
    downloader.assert_no_weights_entry()
    assert not downloader.partial.exists()


@pytest.mark.parametrize(
    ("changed", "flags", "cause"),
    [
        ({"config.json": b'{"model_type": "t5"}'}, [], "t5"),
        ({"tokenizer.json": b'{"model": {"type": "Unigram"}}'}, [], "Unigram"),
        ({}, ["--max-model-len", "1m"], "max_model_len is 1000000"),
    ],
)
def test_weights_of_no_use_are_not_downloaded(hub, files, failed_serve, changed, flags, cause):
    hub.publish(files | changed)
    assert cause in failed_serve(flags=flags)[0]
    assert not hub.downloads(WEIGHTS)


def test_the_cache_and_the_token_can_be_flags(hub, downloader, failed_serve):
    failed_serve(flags=["--download-dir", "models", "--hf-token", "made-up"])
    assert list((downloader.home / "models").rglob(WEIGHTS))
    assert hub.requests[0].authorization == "Bearer made-up"


def test_a_file_size_limit(downloader, failed_serve):
    limit = (100_000, 100_000)
    error, _ = failed_serve(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit))
    assert f"cannot write {WEIGHTS}" in error
    assert "File too large" in error
    downloader.assert_no_weights_entry()
    assert not downloader.partial.exists()


@pytest.mark.parametrize(
    ("room", "cause"),
    [("size=200k", f"{WEIGHTS} needs 300.0 kB"), ("nr_inodes=16", "No space left on device")],
)
def test_a_full_disk(downloader, failed_serve, room, cause):
    own_mounts = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*own_mounts, "true"], check=False).returncode != 0:
        pytest.skip("mount namespaces are not permitted, so there is no small disk to fill")
    # The disk ends with the namespace, so its files are listed from inside.
    script = f'mount -t tmpfs -o {room} small "$0" && "$@"; status=$?; find "$0"; exit $status'
    downloader.cache.mkdir(parents=True)
    error, files = failed_serve([*own_mounts, "sh", "-c", script, downloader.cache])
    assert cause in error
    assert "config.json" in files
    for leftover in (".incomplete", WEIGHTS, "refs"):
        assert leftover not in files


def test_a_multimodal_checkpoint_is_fetched_and_chats_in_text(
    build_dir, device, hub, downloader, tmp_path
):
    """With Qwen3.5's own template, and an end-of-sequence id that only its text_config has."""
    folder = write_model(tmp_path / "published", hybrid_model(with_vision=True))
    config = json.loads((folder / "config.json").read_text())
    config["text_config"]["eos_token_id"] = end = 77
    template = distribution("trl").locate_file("trl/chat_templates/qwen3_5_think.jinja")
    files = {name: (folder / name).read_bytes() for name in ("tokenizer.json", "model.safetensors")}
    files |= {"config.json": json.dumps(config).encode(), "preprocessor_config.json": b"{}"}
    hub.publish(files | {"chat_template.jinja": template.read_bytes()})
    messages = [{"role": "user", "content": [{"type": "text", "text": "Hello"}]}]
    flags = ["--model", MODEL, "--device", device, "--max-num-seqs", 2]
    with serve(build_dir, flags, env=downloader.environment) as server, http_client(server) as http:
        asked = {"messages": messages, "logit_bias": {end: 100}, "return_token_ids": True}
        reply = http.post("/v1/chat/completions", json=asked).raise_for_status().json()
        assert "format of tool calls: qwen3_xml; of reasoning: qwen3" in server.log()
    assert not hub.downloads("preprocessor_config.json")
    assert reply["choices"][0]["token_ids"] == [end]
    assert reply["prompt_token_ids"] == AutoTokenizer.from_pretrained(folder).apply_chat_template(
        messages, chat_template=template.read_text(), add_generation_prompt=True, return_dict=False
    )
