"""Other people's clients against a published model. Transformers gives the expected prompt."""

import json
from functools import partial

import pytest
from transformers import AutoTokenizer

from bench.server import serve
from tests.server.http.clients import openai_client
from tests.support.programs import output_of, tool

pytestmark = pytest.mark.published

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
KEY = "sk-published"
MESSAGES = [{"role": "user", "content": "What is the capital of France?"}]


@pytest.fixture(scope="module")
def published(build_dir, device):
    flags = ["--model", MODEL, "--device", device, "--api-key", KEY, "--cpu-threads", 1]
    flags += ["--max-model-len", 256, "--max-num-seqs", 2]
    with serve(build_dir, flags, api_key=KEY) as server:
        yield server


@pytest.fixture
def grpcurl():
    return partial(output_of, tool("grpcurl"), "-plaintext")


def test_openais_client(published):
    with openai_client(published, KEY) as api:
        request = {"model": MODEL, "temperature": 0, "max_tokens": 20}
        reply = api.chat.completions.create(messages=MESSAGES, **request)
        [choice] = reply.choices
        assert "Paris" in choice.message.content
        prompt = AutoTokenizer.from_pretrained(MODEL).apply_chat_template(
            MESSAGES, add_generation_prompt=True, return_dict=False
        )
        assert reply.usage.prompt_tokens == len(prompt)
        text = api.completions.create(prompt=prompt, **request).choices[0].text
        assert text == choice.message.content
        chunks = api.chat.completions.create(messages=MESSAGES, stream=True, **request)
        assert "".join(chunk.choices[0].delta.content for chunk in chunks) == text
        chunks = api.completions.create(prompt=prompt, stream=True, **request)
        assert "".join(chunk.choices[0].text for chunk in chunks) == text


def test_grpcurl_through_reflection_alone(published, grpcurl):
    address = published.address
    assert "outrider.v1.Generation" in grpcurl(address, "list").split()
    assert json.loads(grpcurl(address, "grpc.health.v1.Health/Check")) == {"status": "SERVING"}
    request = {
        "chat": {"messages": MESSAGES},
        "sampling": {"temperature": 0},
        "stopping": {"max_tokens": 20},
    }
    flags = ["-H", f"Authorization: Bearer {KEY}", "-d", json.dumps(request)]
    printed = grpcurl(*flags, address, "outrider.v1.Generation/Generate")
    responses = json.loads("[" + printed.replace("}\n{", "},{") + "]")
    assert "Paris" in "".join(response.get("text", "") for response in responses)
    assert responses[-1]["usage"]["steps"] > 0
