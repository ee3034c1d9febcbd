"""A server of the reciting model, which drafts for itself, and clients of it."""

from collections.abc import Iterator

import httpx
import pytest
from anthropic import Anthropic
from openai import OpenAI

from bench.server import Server, serve
from tests.server.agents.reciter import write_reciter
from tests.server.http.clients import anthropic_client, http_client, openai_client

KEY = "sk-recite"


@pytest.fixture(scope="session")
def reciter_flags(device, tmp_path_factory) -> list[object]:
    folder = write_reciter(tmp_path_factory.mktemp("reciter"))
    return [
        *("--model", folder, "--served-model-name", "reciter", "--device", device),
        *("--cpu-threads", 1, "--max-num-seqs", 4, "--speculative-config.model", folder),
        *("--speculative-config.num-speculative-tokens", 3, "--speculative-config.adaptive=false"),
    ]


@pytest.fixture(scope="session")
def reciter(build_dir, reciter_flags) -> Iterator[Server]:
    """It is strict, so the tests show that every field that they send is known."""
    flags = [*reciter_flags, "--api-key", KEY, "--strict-requests"]
    with serve(build_dir, flags, api_key=KEY) as running:
        yield running


@pytest.fixture(scope="session")
def api(reciter) -> Iterator[OpenAI]:
    with openai_client(reciter, KEY) as connection:
        yield connection


@pytest.fixture(scope="session")
def claude(reciter) -> Iterator[Anthropic]:
    with anthropic_client(reciter, KEY) as connection:
        yield connection


@pytest.fixture(scope="session")
def http(reciter) -> Iterator[httpx.Client]:
    with http_client(reciter, headers={"Authorization": f"Bearer {KEY}"}) as connection:
        yield connection
