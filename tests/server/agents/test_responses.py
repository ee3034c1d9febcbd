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


def test_an_input_item_may_declare_the_tools(http):
    question = {"role": "user", "content": "Go"}
    item = {"type": "additional_tools", "role": "developer", "tools": TOOLS}
    declared, listed = (
        http.post("/v1/responses", json=body).raise_for_status().json()
        for body in ({"input": [item, question]}, {"input": [question], "tools": TOOLS})
    )
    assert declared["usage"]["input_tokens"] == listed["usage"]["input_tokens"]
    assert declared["output"][-1]["type"] == "function_call"


def test_a_search_for_tools_goes_to_the_client_and_its_finds_can_be_called(api):
    schema = {"type": "object", "properties": {"topic": {"const": "sky"}}, "required": ["topic"]}
    search = {"type": "tool_search", "execution": "client", "parameters": schema}
    asked = {
        "model": "reciter",
        "tools": [search],
        "parallel_tool_calls": False,
        "reasoning": {"effort": "none"},
    }
    question = {"role": "user", "content": "Go"}
    events = list(
        api.responses.create(**asked, input=[question], tool_choice="required", stream=True)
    )
    assert [event.type for event in events[2:-1]] == [
        "response.output_item.added",
        "response.output_item.done",
    ]
    [call] = events[-1].response.output
    assert (call.type, call.execution, call.arguments) == (
        "tool_search_call",
        "client",
        {"topic": "sky"},
    )

    found = [{"type": "namespace", "name": "sky", "tools": [{"type": "function", "name": "now"}]}]
    result = {"type": "tool_search_output", "call_id": call.call_id, "tools": found}
    for declared in ([], found):
        [used] = api.responses.create(
            **asked | {"tools": [search, *declared]},
            input=[question, call, result, question],
            tool_choice={"type": "function", "name": "sky__now"},
        ).output
        assert (used.type, used.namespace, used.name) == ("function_call", "sky", "now")


def test_logprobs_cover_the_answer_and_not_the_reasoning(api):
    response = api.responses.create(
        model="reciter", input="Go", include=["message.output_text.logprobs"]
    )
    [part] = response.output[-1].content
    assert response.output[0].type == "reasoning"
    assert "".join(entry.token for entry in part.logprobs).lstrip() == part.text


@pytest.mark.parametrize(
    ("fields", "param", "code"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id", None),
        ({"conversation": "conv_1"}, "conversation", None),
        ({"input": [{"type": "item_reference", "id": "msg_1"}]}, "input[0].type", None),
        ({"tools": [{"type": "file_search"}]}, "tools[0].type", None),
        ({"include": ["message.output_text.logprobs"]}, "include", None),
        ({"tools": [{"type": "tool_search"}]}, "tools[0].execution", None),
        ({"top_logprobs": 2}, "top_logprobs", None),
        ({"input": "🐎x" * 3000}, "prompt", "context_length_exceeded"),
    ],
)
def test_what_a_response_cannot_do_is_refused(api, fields, param, code):
    with pytest.raises(BadRequestError) as caught:
        api.responses.create(**REQUEST | fields, stream=True)
    assert (caught.value.param, caught.value.code) == (param, code)
