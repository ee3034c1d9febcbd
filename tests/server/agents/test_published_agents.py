"""The vendors' clients, and the example agent, against a published model."""

import subprocess
import sys
from typing import Literal

import pytest
from openai import pydantic_function_tool
from pydantic import BaseModel

from bench.paths import REPOSITORY
from bench.server import serve
from tests.server.http.clients import anthropic_client, openai_client

pytestmark = pytest.mark.published

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
QUESTION = [{"role": "user", "content": "Which city is the capital of France? Answer in JSON."}]
WEATHER = [{"role": "user", "content": "What is the weather in Paris?"}]


class City(BaseModel):
    capital: str
    continent: Literal["Asia", "Europe", "Africa"]


class Weather(BaseModel):
    """Gives the weather in a city."""

    city: str


PARIS = City(capital="Paris", continent="Europe")


@pytest.fixture(scope="module")
def published(build_dir, device):
    flags = ["--model", MODEL, "--device", device, "--max-model-len", 512, "--max-num-seqs", 2]
    with serve(build_dir, [*flags, "--strict-requests"]) as server:
        yield server


def test_openais_parse_and_stream_helpers(published):
    request = {"model": MODEL, "temperature": 0}
    with openai_client(published) as api:
        chat = request | {"messages": QUESTION, "response_format": City, "max_tokens": 60}
        assert api.chat.completions.parse(**chat).choices[0].message.parsed == PARIS
        with api.responses.stream(**request, input=QUESTION, text_format=City) as stream:
            assert stream.get_final_response().output_parsed == PARIS
        tools = {"tools": [pydantic_function_tool(Weather)], "tool_choice": "required"}
        with api.chat.completions.stream(
            **request, **tools, messages=WEATHER, parallel_tool_calls=False
        ) as stream:
            [call] = stream.get_final_completion().choices[0].message.tool_calls
        assert call.function.parsed_arguments == Weather(city="Paris")


def test_anthropics_tool_loop(published):
    numbers = {"type": "object", "properties": {name: {"type": "integer"} for name in "ab"}}
    tool = {"name": "multiply", "description": "Multiplies two whole numbers."}
    request = {"model": MODEL, "max_tokens": 60, "extra_body": {"temperature": 0}}
    request["tools"] = [tool | {"input_schema": numbers | {"required": ["a", "b"]}}]
    messages = [{"role": "user", "content": "What is 1234 times 5678?"}]
    with anthropic_client(published, "unused") as claude:
        choice = {"type": "tool", "name": "multiply"}
        [call] = claude.messages.create(**request, messages=messages, tool_choice=choice).content
        assert call.input == {"a": 1234, "b": 5678}
        result = {"type": "tool_result", "tool_use_id": call.id, "content": "7006652"}
        messages += [
            {"role": "assistant", "content": [call]},
            {"role": "user", "content": [result]},
        ]
        with claude.messages.stream(**request, messages=messages) as stream:
            assert "7006652" in stream.get_final_text().replace(",", "")


def test_the_example_agent(published):
    command = [sys.executable, REPOSITORY / "examples" / "agent.py", "What is 1234 times 5678?"]
    command += ["--base-url", f"{published.http_url}/v1"]
    call, *answer = subprocess.check_output(command, text=True, env={}).splitlines()
    assert call == 'multiply({"a":1234,"b":5678}) = 7006652'
    assert "7006652" in "".join(answer).replace(",", "")
