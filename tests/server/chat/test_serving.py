"""Chat through the running server, and what start-up makes of a template."""

import shutil
from pathlib import Path

import grpc
import pytest
from transformers import AutoTokenizer

from bench.server import serve
from tests.server.chat.conversations import turn
from tests.server.harness import failure_of, run_outrider

TEMPLATE = (
    "{{ greeting }}{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)
UNSUPPORTED = "{{ messages }}\n{{ messages | shuffle }}"
CAUSE = "line 2: the filter 'shuffle' is not supported"
MESSAGES = [turn("user", "Ride ahead"), turn("assistant", "The road")]
SHORT = {"stopping": {"max_tokens": 6, "ignore_eos": True}, "logprobs": 0}


@pytest.fixture
def model(target: Path, tmp_path: Path) -> Path:
    return shutil.copytree(target, tmp_path / "model")


def serve_model(build_dir: Path, model: Path, *flags: object):
    return serve(build_dir, ["--model", model, "--device", "cpu", "--max-model-len", 256, *flags])


def refusal_of(client, **chat: object) -> str:
    code, message = failure_of(lambda: client.generate(chat=chat, **SHORT))
    assert code == grpc.StatusCode.INVALID_ARGUMENT
    return message


def test_a_template_in_its_own_file_is_used(build_dir, model):
    (model / "chat_template.jinja").write_text(TEMPLATE)
    tokenizer = AutoTokenizer.from_pretrained(model)
    with serve_model(build_dir, model) as server:
        client = server.client
        assert client.server_info().supports_chat
        many = refusal_of(client, messages=MESSAGES * 5001)
        assert many == "messages has 10002 entries, and the limit is 10000"
        long = refusal_of(client, messages=[turn("user", "a" * (1 << 22))] * 2)
        assert long == "messages has 8388616 bytes, and the limit is 8388608"
        kwargs = refusal_of(client, messages=MESSAGES, chat_template_kwargs=" " * (2**20 + 1))
        assert kwargs == "chat_template_kwargs has 1048577 bytes, and the limit is 1048576"
        for fields, arguments in [
            ({}, {"add_generation_prompt": True}),
            ({"add_generation_prompt": False}, {}),
            ({"continue_final_message": True}, {"continue_final_message": True}),
            (
                {"chat_template_kwargs": '{"greeting": "Hail. "}'},
                {"add_generation_prompt": True, "greeting": "Hail. "},
            ),
        ]:
            ids = tokenizer.apply_chat_template(MESSAGES, **arguments)["input_ids"]
            reply = client.generate(chat={"messages": MESSAGES} | fields, **SHORT)
            assert reply.usage.prompt_tokens == len(ids)
            assert reply.logprobs == client.generate(tokens={"ids": ids}, **SHORT).logprobs


def test_a_model_without_a_template_refuses_chat(client):
    assert not client.server_info().supports_chat
    assert "the model has no chat template" in refusal_of(client, messages=MESSAGES)


def test_an_unsupported_template_of_the_model_costs_only_chat(build_dir, model):
    (model / "chat_template.jinja").write_text(UNSUPPORTED)
    checked = run_outrider(build_dir, "check", "--model", model, "--device", "cpu")
    assert checked.returncode == 0
    assert any(line.startswith("error:") and CAUSE in line for line in checked.stdout.splitlines())
    with serve_model(build_dir, model) as server:
        assert any("error" in line and CAUSE in line for line in server.log().splitlines())
        assert f"chat_template.jinja: {CAUSE}" in refusal_of(server.client, messages=MESSAGES)
        assert len(server.client.generate(prompt="Ride", **SHORT).token_ids) == 6


def test_the_configured_template_replaces_the_models(build_dir, model, tmp_path):
    (model / "chat_template.jinja").write_text(UNSUPPORTED)
    override = tmp_path / "override.jinja"
    override.write_text("{{ messages[-1].content }}")
    with serve_model(build_dir, model, "--chat-template", override) as server:
        reply = server.client.generate(chat={"messages": MESSAGES}, **SHORT)
        assert reply.logprobs == server.client.generate(prompt="The road", **SHORT).logprobs
        assert CAUSE not in server.log()


@pytest.mark.parametrize("command", [["check"], ["serve", "--grpc-port", 0, "--http-port", 0]])
def test_an_unsupported_configured_template_stops_start_up(build_dir, target, tmp_path, command):
    override = tmp_path / "override.jinja"
    override.write_text(UNSUPPORTED)
    done = run_outrider(build_dir, *command, "--model", target, "--chat-template", override)
    assert done.returncode == 1
    assert f"chat_template: {override}: {CAUSE}" in done.stderr
