"""OpenAI's Responses API, through its own client."""

import json

import pytest
from openai import BadRequestError
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from tests.server.agents.reciter import ANSWER, CALLS, REASONING, SCHEMAS, TEXT
from tests.server.http.clients import typed_events_of

TOOLS = [
    {"type": "function", "name": name, "parameters": schema, "strict": False}
    for name, schema in SCHEMAS.items()
]
QUESTION = {"role": "user", "content": "Will it rain?"}
REQUEST = {"model": "reciter", "input": [QUESTION], "tools": TOOLS}


def check_first_turn(response):
    reasoning, message, *calls = response.output
    assert (reasoning.content[0].text, message.content[0].text) == (REASONING, TEXT)
    assert [(call.name, json.loads(call.arguments)) for call in calls] == CALLS
    assert response.status == "completed"
    assert response.usage.output_tokens_details.reasoning_tokens == 4


@pytest.mark.parametrize("drafts", range(4))
def test_a_response_and_its_results_through_the_stream_helper(api, drafts):
    extra = {"max_draft_tokens": drafts}
    check_first_turn(api.responses.create(**REQUEST, extra_body=extra))
    with api.responses.stream(**REQUEST, extra_body=extra) as stream:
        response = stream.get_final_response()
    check_first_turn(response)
    results = [
        {"type": "function_call_output", "call_id": call.call_id, "output": "sun"}
        for call in response.output[2:]
    ]
    answer = api.responses.create(**REQUEST | {"input": [QUESTION, *response.output, *results]})
    assert answer.output_text == ANSWER


def test_each_item_opens_fills_and_closes_under_one_id(http):
    events = typed_events_of(http.post("/v1/responses", json=REQUEST | {"stream": True}).content)
    adapter = TypeAdapter(ResponseStreamEvent)
    for number, event in enumerate(events):
        assert adapter.validate_python(event).sequence_number == number
    assert (events[0]["type"], events[-1]["type"]) == ("response.created", "response.completed")
    output = Response.model_validate(events[-1]["response"]).output
    indices = [event["output_index"] for event in events[2:-1]]
    assert indices == sorted(indices)
    assert len({item.id for item in output}) == 4
    for index, item in enumerate(output):
        added, *inner, done = (event for event in events if event.get("output_index") == index)
        assert (added["type"], added["item"]["id"]) == ("response.output_item.added", item.id)
        assert done["item"] == events[-1]["response"]["output"][index]
        assert {event["item_id"] for event in inner} == {item.id}
        whole = item.arguments if item.type == "function_call" else item.content[0].text
        assert "".join(event.get("delta", "") for event in inner) == whole


def test_a_response_that_is_cut_short_is_incomplete(api):
    *_, last = api.responses.create(**REQUEST, max_output_tokens=5, stream=True)
    assert last.type == "response.incomplete"
    assert last.response.incomplete_details.reason == "max_output_tokens"
    assert [item.status for item in last.response.output] == ["completed", "incomplete"]


def test_a_request_shaped_like_codexs(http):
    def message(role: str, text: str) -> dict:
        parts = [{"type": "input_text", "text": text}]
        return {"type": "message", "id": "msg_1", "role": role, "content": parts}

    namespace = {"type": "namespace", "name": "agents", "description": "More.", "tools": TOOLS}
    request = {
        "model": "reciter",
        "instructions": "You write code.",
        "input": [message("developer", "A"), message("developer", "B"), message("user", "Go")],
        "tools": [*TOOLS, namespace, {"type": "web_search", "external_web_access": False}],
        "tool_choice": "auto",
        "parallel_tool_calls": False,
        "reasoning": {"summary": "auto"},
        "store": False,
        "stream": True,
        "include": ["reasoning.encrypted_content"],
        "prompt_cache_key": "thread",
        "client_metadata": {"installation": "1"},
    }
    response = typed_events_of(http.post("/v1/responses", json=request).content)[-1]["response"]
    assert [item["type"] for item in response["output"]] == [
        "reasoning",
        "message",
        "function_call",
    ]
    usage = response["usage"]
    assert usage["total_tokens"] == usage["input_tokens"] + usage["output_tokens"]


@pytest.mark.parametrize(
    ("fields", "param", "code"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id", None),
        ({"conversation": "conv_1"}, "conversation", None),
        ({"input": [{"type": "item_reference", "id": "msg_1"}]}, "input[0].type", None),
        ({"tools": [{"type": "file_search"}]}, "tools[0].type", None),
        ({"input": "🐎x" * 3000}, "prompt", "context_length_exceeded"),
    ],
)
def test_what_a_response_cannot_do_is_refused(api, fields, param, code):
    with pytest.raises(BadRequestError) as caught:
        api.responses.create(**REQUEST | fields, stream=True)
    assert (caught.value.param, caught.value.code) == (param, code)
