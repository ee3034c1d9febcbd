"""A server with a chat template, and clients of it."""

from collections.abc import Iterator

import httpx
import pytest
from openai import OpenAI

from bench.server import Server, serve
from bench.tiny_models import write_draft
from tests.server.http.clients import http_client, openai_client

TEMPLATE = (
    "{{ greeting }}{% for m in messages %}[{{ m.role }}]{{ m.content }};{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{% endif %}"
)


@pytest.fixture(scope="session")
def chat_flags(config_file, target, tmp_path_factory) -> list[object]:
    """Its drafts are right only part of the time."""
    folder = tmp_path_factory.mktemp("chat")
    (folder / "template.jinja").write_text(TEMPLATE)
    return [
        *("--config", config_file, "--chat-template", folder / "template.jinja"),
        *("--served-model-name", "our/tiny <b>one</b>", "--max-num-queued-reqs", 16),
        *("--speculative-config.model", write_draft(folder / "draft", target)),
        *("--speculative-config.num-speculative-tokens", 3, "--speculative-config.lookup"),
    ]


@pytest.fixture(scope="session")
def chat_server(build_dir, chat_flags) -> Iterator[Server]:
    with serve(build_dir, chat_flags) as running:
        yield running


@pytest.fixture(scope="session")
def model(chat_server) -> str:
    return chat_server.client.server_info().model


@pytest.fixture(scope="session")
def api(chat_server) -> Iterator[OpenAI]:
    with openai_client(chat_server) as connection:
        yield connection


@pytest.fixture(scope="session")
def http(chat_server) -> Iterator[httpx.Client]:
    with http_client(chat_server) as connection:
        yield connection
